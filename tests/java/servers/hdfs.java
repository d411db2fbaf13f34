import java.io.File;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider;

/** Runs HDFS in the working directory, with one DataNode, and its NameNode on the given loopback port. */
class Hdfs {
  public static void main(String[] args) throws Exception {
    var settings = new HdfsConfiguration();
    // A lone DataNode must be chosen however busy it is.
    settings.setBoolean("dfs.namenode.redundancy.considerLoad", false);
    var cluster =
        new MiniDFSCluster.Builder(settings, new File("hdfs").getAbsoluteFile())
            .nameNodePort(Integer.parseInt(args[0]))
            .build();
    cluster.waitClusterUp();

    write("core-site.xml", Map.of("fs.defaultFS", "hdfs://testcluster"));
    write(
        "hdfs-site.xml",
        Map.of(
            "dfs.nameservices", "testcluster",
            "dfs.ha.namenodes.testcluster", "nn1",
            "dfs.namenode.rpc-address.testcluster.nn1", "127.0.0.1:" + args[0],
            "dfs.client.failover.proxy.provider.testcluster", ConfiguredFailoverProxyProvider.class.getName(),
            "dfs.replication", "1"));
    // Last and at once, since this file is the sign that the cluster takes writes.
    var url = "http://127.0.0.1:" + cluster.getNameNode().getHttpAddress().getPort() + "/webhdfs/v1";
    Files.move(Files.writeString(Path.of("webhdfs-url.part"), url), Path.of("webhdfs-url"));
    cluster.getNameNode().join();
  }

  static void write(String name, Map<String, String> properties) throws Exception {
    var configuration = new Configuration(false);
    properties.forEach(configuration::set);
    try (OutputStream file = Files.newOutputStream(Files.createDirectories(Path.of("conf")).resolve(name))) {
      configuration.writeXml(file);
    }
  }
}
