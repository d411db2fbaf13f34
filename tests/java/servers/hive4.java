import java.io.IOException;
import java.lang.reflect.Method;
import java.net.ConnectException;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import java.util.Set;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hive.metastore.HiveMetaStore;
import org.apache.hadoop.hive.metastore.IHMSHandler;
import org.apache.hadoop.hive.metastore.RetryingHMSHandler;
import org.apache.hadoop.hive.metastore.api.MetaException;
import org.apache.hadoop.hive.metastore.conf.MetastoreConf;
import org.apache.hadoop.hive.metastore.security.HadoopThriftAuthBridge;
import org.apache.hadoop.security.UserGroupInformation;

/**
 * Runs Hive 4's own main class on the given port, in such a way that clients can compete for locks.
 *
 * <p>Each further argument is a properties file with the settings of another listener on the same database.
 */
public class Hive4 {
  public static void main(String[] args) throws Throwable {
    // Hive finds the class by its name.
    Thread.currentThread().setContextClassLoader(Hive4.class.getClassLoader());
    System.setProperty("metastore.hmshandler.proxy", OneLockCallAtATime.class.getName());
    for (int i = 1; i < args.length; i++) {
      startListener(Path.of(args[i]));
    }
    HiveMetaStore.main(new String[] {"-p", args[0]});
  }

  static void startListener(Path file) throws Exception {
    var properties = new Properties();
    try (var reader = Files.newBufferedReader(file)) {
      properties.load(reader);
    }
    var conf = MetastoreConf.newMetastoreConf();
    properties.stringPropertyNames().forEach(key -> conf.set(key, properties.getProperty(key)));
    if (MetastoreConf.getBoolVar(conf, MetastoreConf.ConfVars.USE_THRIFT_SASL)) {
      // Otherwise Hadoop would look only in core-site.xml to learn whether it should use Kerberos.
      UserGroupInformation.setConfiguration(conf);
    }

    int port = MetastoreConf.getIntVar(conf, MetastoreConf.ConfVars.SERVER_PORT);
    Runnable serve =
        () -> {
          try {
            HiveMetaStore.startMetaStore(port, HadoopThriftAuthBridge.getBridge(), conf);
          } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1);
          }
        };
    var thread = new Thread(serve);
    thread.setDaemon(true);
    thread.start();
    // Hive keeps a starting server in static fields, so two must not start at once.
    waitUntilServing(port);
  }

  /** The port opens early, but only a server that has started hangs up on a client that sends nothing. */
  static void waitUntilServing(int port) throws IOException, InterruptedException {
    while (true) {
      try (var socket = new Socket("127.0.0.1", port)) {
        socket.shutdownOutput();
        socket.getInputStream().readAllBytes();
        return;
      } catch (ConnectException notListeningYet) {
        Thread.sleep(20);
      }
    }
  }

  /**
   * On Derby, check_lock takes a row and then a mutex, and lock takes them in the other order. Together
   * they hang for minutes. None of these calls waits for a table's lock, so they can take turns.
   */
  public static class OneLockCallAtATime extends RetryingHMSHandler {
    private static final Set<String> LOCK_CALLS = Set.of("lock", "check_lock", "unlock", "heartbeat", "show_locks");

    public OneLockCallAtATime(Configuration conf, IHMSHandler handler, boolean local) throws MetaException {
      super(conf, handler, local);
    }

    @Override
    public Object invoke(Object proxy, Method method, Object[] args) throws Throwable {
      if (!LOCK_CALLS.contains(method.getName())) {
        return super.invoke(proxy, method, args);
      }
      // Each listener has an instance of its own.
      synchronized (OneLockCallAtATime.class) {
        return super.invoke(proxy, method, args);
      }
    }
  }
}
