import java.io.File;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.hdfs.MiniDFSNNTopology;
import org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider;
import org.apache.hadoop.security.NullGroupsMapping;

/**
 * Runs HDFS on loopback in the working directory, with one DataNode.
 *
 * <p>Given PORT, it has one NameNode and no security. Given PORT PORT PRINCIPAL KEYTAB, it has two
 * NameNodes and demands Kerberos. The file "ready" appears once it takes writes.
 */
class Hdfs {
  public static void main(String[] args) throws Exception {
    var settings = new HdfsConfiguration();
    // A lone DataNode must be chosen however busy it is.
    settings.setBoolean("dfs.namenode.redundancy.considerLoad", false);
    if (args.length == 1) {
      runPlain(settings, Integer.parseInt(args[0]));
    } else {
      runSecured(settings, Integer.parseInt(args[0]), Integer.parseInt(args[1]), args[2], args[3]);
    }
  }

  static void runPlain(Configuration settings, int port) throws Exception {
    var cluster = builder(settings).nameNodePort(port).build();
    cluster.waitClusterUp();

    writeClientSettings(
        Map.of(),
        Map.of(
            "dfs.ha.namenodes.testcluster", "nn1",
            "dfs.namenode.rpc-address.testcluster.nn1", "127.0.0.1:" + port));
    var url = "http://127.0.0.1:" + cluster.getNameNode().getHttpAddress().getPort() + "/webhdfs/v1";
    Files.writeString(Path.of("webhdfs-url"), url);
    Files.writeString(Path.of("ready"), "");
    cluster.getNameNode().join();
  }

  static void runSecured(Configuration settings, int firstPort, int secondPort, String principal, String keytab)
      throws Exception {
    var coreSite = Map.of("hadoop.security.authentication", "kerberos", "hadoop.rpc.protection", "privacy");
    var hdfsSite =
        Map.of(
            "dfs.ha.namenodes.testcluster", "nn1,nn2",
            "dfs.namenode.rpc-address.testcluster.nn1", "127.0.0.1:" + firstPort,
            "dfs.namenode.rpc-address.testcluster.nn2", "127.0.0.1:" + secondPort,
            "dfs.namenode.kerberos.principal", principal,
            "dfs.data.transfer.protection", "privacy",
            "dfs.encrypt.data.transfer.cipher.suites", "AES/CTR/NoPadding");
    coreSite.forEach(settings::set);
    hdfsSite.forEach(settings::set);
    settings.set("dfs.namenode.keytab.file", keytab);
    settings.set("dfs.datanode.kerberos.principal", principal);
    settings.set("dfs.datanode.keytab.file", keytab);
    settings.setBoolean("dfs.block.access.token.enable", true);
    // Otherwise a secured DataNode starts only with HTTPS, or on ports that need root.
    settings.setBoolean("ignore.secure.ports.for.testing", true);
    // The principals are not users of this machine, so it cannot know their groups.
    settings.set("hadoop.security.group.mapping", NullGroupsMapping.class.getName());

    var nameservice =
        new MiniDFSNNTopology.NSConf("testcluster")
            .addNN(new MiniDFSNNTopology.NNConf("nn1").setIpcPort(firstPort))
            .addNN(new MiniDFSNNTopology.NNConf("nn2").setIpcPort(secondPort));
    var cluster = builder(settings).nnTopology(new MiniDFSNNTopology().addNameservice(nameservice)).build();
    activate(cluster, 0);
    cluster.getNameNodeRpc(0).setPermission("/", new FsPermission("777"));

    writeClientSettings(coreSite, hdfsSite);
    Files.writeString(Path.of("ready"), "");
    failOverOnRequest(cluster);
  }

  /** A test asks for a failover by creating a file, which is deleted when the failover is done. */
  static void failOverOnRequest(MiniDFSCluster cluster) throws Exception {
    var request = Path.of("fail-over");
    for (int active = 0; ; active = 1 - active) {
      while (!Files.exists(request)) {
        Thread.sleep(50);
      }
      cluster.transitionToStandby(active);
      activate(cluster, 1 - active);
      Files.delete(request);
    }
  }

  static void activate(MiniDFSCluster cluster, int nameNode) throws Exception {
    cluster.transitionToActive(nameNode);
    // The DataNode learns from a heartbeat which NameNode is active, and sends one only every three seconds.
    cluster.triggerHeartbeats();
  }

  static MiniDFSCluster.Builder builder(Configuration settings) {
    return new MiniDFSCluster.Builder(settings, new File("hdfs").getAbsoluteFile());
  }

  /** Writes the given settings into the folder "conf", with those that both kinds of cluster share. */
  static void writeClientSettings(Map<String, String> ownCoreSite, Map<String, String> ownHdfsSite)
      throws Exception {
    var coreSite = new HashMap<>(ownCoreSite);
    coreSite.put("fs.defaultFS", "hdfs://testcluster");
    write("core-site.xml", coreSite);

    var hdfsSite = new HashMap<>(ownHdfsSite);
    hdfsSite.put("dfs.nameservices", "testcluster");
    hdfsSite.put("dfs.client.failover.proxy.provider.testcluster", ConfiguredFailoverProxyProvider.class.getName());
    hdfsSite.put("dfs.replication", "1");
    write("hdfs-site.xml", hdfsSite);
  }

  static void write(String name, Map<String, String> properties) throws Exception {
    var configuration = new Configuration(false);
    properties.forEach(configuration::set);
    try (OutputStream file = Files.newOutputStream(Files.createDirectories(Path.of("conf")).resolve(name))) {
      configuration.writeXml(file);
    }
  }
}
