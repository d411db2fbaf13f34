import java.net.InetSocketAddress;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.HiveMetaStore;
import org.apache.hadoop.hive.metastore.TUGIBasedProcessor;
import org.apache.hadoop.hive.metastore.txn.TxnDbUtil;
import org.apache.hadoop.hive.thrift.TUGIContainingTransport;
import org.apache.thrift.protocol.TBinaryProtocol;
import org.apache.thrift.protocol.TProtocol;
import org.apache.thrift.server.ServerContext;
import org.apache.thrift.server.TServerEventHandler;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TServerSocket;
import org.apache.thrift.transport.TTransport;

/** Serves Hive 2's metastore on the given loopback port. Hive's own main class takes every interface. */
class Hive2 {
  public static void main(String[] args) throws Exception {
    var conf = new HiveConf(HiveMetaStore.HMSHandler.class);
    // The lock tables are the only ones that are not created on first use.
    TxnDbUtil.prepDb(conf);
    var handler = HiveMetaStore.newRetryingHMSHandler(new HiveMetaStore.HMSHandler("hive2", conf, false), conf);

    long limit = conf.getLongVar(HiveConf.ConfVars.METASTORESERVERMAXMESSAGESIZE);
    var socket = new TServerSocket(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])));
    var server =
        new TThreadPoolServer(
            new TThreadPoolServer.Args(socket)
                .processor(new TUGIBasedProcessor<>(handler))
                .transportFactory(new TUGIContainingTransport.Factory())
                .protocolFactory(new TBinaryProtocol.Factory(true, true, limit, limit)));
    server.setServerEventHandler(
        new TServerEventHandler() {
          public void preServe() {}

          public ServerContext createContext(TProtocol input, TProtocol output) {
            return null;
          }

          public void processContext(ServerContext context, TTransport input, TTransport output) {}

          /** Drops what this thread has cached from the database, as Hive does when a client leaves. */
          public void deleteContext(ServerContext context, TProtocol input, TProtocol output) {
            try {
              handler.shutdown();
            } catch (Exception error) {
              throw new IllegalStateException(error);
            }
          }
        });
    server.serve();
  }
}
