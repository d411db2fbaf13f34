import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.common.JobID;
import org.apache.flink.api.common.JobStatus;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.connector.file.src.reader.TextLineInputFormat;
import org.apache.flink.runtime.jobgraph.SavepointRestoreSettings;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.types.logical.BigIntType;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.flink.CatalogLoader;
import org.apache.iceberg.flink.TableLoader;
import org.apache.iceberg.flink.sink.FlinkSink;

/**
 * Runs a Flink cluster in this process, on loopback, with one job at a time. The job reads lines
 * "id,version" from the files that appear in a folder. It upserts them into the table `latest` of a
 * namespace, and appends them to its table `log`.
 *
 * <p>Each line of the standard input is a command, and gets one line as its answer:
 *
 * <ul>
 *   <li>`start URI CREDENTIAL NAMESPACE FOLDER [CHECKPOINT]` answers with the job's id once all its
 *       tasks run, or with the reason why it has failed.
 *   <li>`checkpoint COUNT` waits for that many more rows, and answers with the checkpoint's path.
 *   <li>`cancel` stops the job, and keeps its last checkpoint.
 * </ul>
 */
class Flink {
  private static final Semaphore ROWS_READ = new Semaphore(0);
  private static final Configuration SETTINGS =
      Configuration.fromMap(
          Map.of(
              "rest.bind-address", "127.0.0.1",
              "rest.address", "127.0.0.1",
              "jobmanager.bind-host", "127.0.0.1",
              "taskmanager.bind-host", "127.0.0.1",
              "parallelism.default", "1",
              "restart-strategy.type", "none",
              // Only the command `checkpoint` takes one.
              "execution.checkpointing.interval", "1000 d",
              "execution.checkpointing.dir", Path.of("checkpoints").toUri().toString(),
              "execution.checkpointing.externalized-checkpoint-retention", "RETAIN_ON_CANCELLATION"));

  public static class Parse implements MapFunction<String, RowData> {
    @Override
    public RowData map(String line) {
      String[] fields = line.split(",");
      ROWS_READ.release();
      return GenericRowData.of(Long.valueOf(fields[0]), Long.valueOf(fields[1]));
    }
  }

  private final MiniCluster cluster =
      new MiniCluster(
          new MiniClusterConfiguration.Builder()
              .setConfiguration(SETTINGS)
              .withRandomPorts()
              .setCommonBindAddress("127.0.0.1")
              .build());
  private JobID job;

  public static void main(String[] args) throws Exception {
    var flink = new Flink();
    flink.cluster.start();
    var commands = new BufferedReader(new InputStreamReader(System.in));
    try {
      for (String line; (line = commands.readLine()) != null; ) {
        String[] words = line.split("\t");
        System.out.println(
            switch (words[0]) {
              case "start" -> flink.start(words);
              case "checkpoint" -> flink.checkpoint(Integer.parseInt(words[1]));
              case "cancel" -> flink.cancel();
              default -> throw new IllegalArgumentException(line);
            });
      }
    } catch (Exception | Error failure) {
      failure.printStackTrace();
    }
    // The cluster's threads would keep the process alive.
    System.exit(0);
  }

  private String start(String[] words) throws Exception {
    var properties = Map.of("uri", words[1], "credential", words[2], "warehouse", "default");
    var catalog = CatalogLoader.rest("lake", new org.apache.hadoop.conf.Configuration(), properties);
    var files =
        FileSource.forRecordStreamFormat(new TextLineInputFormat(), new org.apache.flink.core.fs.Path(words[4]))
            .monitorContinuously(Duration.ofMillis(100))
            .build();
    var environment = new StreamExecutionEnvironment(SETTINGS);
    DataStream<RowData> rows =
        environment
            .fromSource(files, WatermarkStrategy.noWatermarks(), "files")
            .uid("files")
            .map(new Parse(), InternalTypeInfo.ofFields(new BigIntType(), new BigIntType()));
    sink(rows, catalog, words[3], "latest").upsert(true).equalityFieldColumns(List.of("id")).append();
    sink(rows, catalog, words[3], "log").append();

    var graph = environment.getStreamGraph().getJobGraph();
    if (words.length > 5) {
      graph.setSavepointRestoreSettings(SavepointRestoreSettings.forPath(words[5]));
    }
    job = cluster.submitJob(graph).get().getJobID();
    while (!isRunning()) {
      if (cluster.getJobStatus(job).get().isTerminalState()) {
        return "failed: " + causes(cluster.requestJobResult(job).get().getSerializedThrowable().orElseThrow());
      }
      Thread.sleep(50);
    }
    return job.toString();
  }

  private static FlinkSink.Builder sink(DataStream<RowData> rows, CatalogLoader catalog, String namespace, String table) {
    var loader = TableLoader.fromCatalog(catalog, TableIdentifier.of(namespace, table));
    return FlinkSink.forRowData(rows).tableLoader(loader).uidPrefix(table);
  }

  /** A task counts as running only once it has restored its state. */
  private boolean isRunning() throws Exception {
    var graph = cluster.getExecutionGraph(job).get();
    boolean isRunning = graph.getState() == JobStatus.RUNNING;
    for (var task : graph.getAllExecutionVertices()) {
      isRunning &= task.getExecutionState() == org.apache.flink.runtime.execution.ExecutionState.RUNNING;
    }
    return isRunning;
  }

  private static String causes(Throwable failure) {
    String own = String.valueOf(failure.getMessage()).replace('\n', ' ');
    return failure.getCause() == null ? own : own + ": " + causes(failure.getCause());
  }

  private String checkpoint(int rows) throws Exception {
    if (!ROWS_READ.tryAcquire(rows, 2, TimeUnit.MINUTES)) {
      throw new IllegalStateException("The job has not read " + rows + " more rows");
    }
    return cluster.triggerCheckpoint(job).get();
  }

  private String cancel() throws Exception {
    cluster.cancelJob(job).get();
    return cluster.requestJobResult(job).get().getApplicationStatus().toString();
  }
}
