import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.iceberg.DataFiles;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.exceptions.CommitFailedException;
import org.apache.iceberg.rest.RESTCatalog;

/**
 * Arguments: the table, the number of writers, the seconds to warm up and to measure, and the catalog's properties as key=value.
 * Each writer appends one file after another, without writing its rows. It prints the appends that were accepted while it
 * measured, and then all that were accepted and all that were refused.
 */
public class AppendCounter {
  public static void main(String[] args) throws Exception {
    Map<String, String> properties = new HashMap<>(Map.of("io-impl", "org.apache.iceberg.aws.s3.S3FileIO",
        "http-client.apache.max-connections", "500", "rest-metrics-reporting-enabled", "false"));
    for (String pair : List.of(args).subList(4, args.length)) {
      properties.put(pair.split("=", 2)[0], pair.split("=", 2)[1]);
    }
    RESTCatalog catalog = new RESTCatalog();
    catalog.initialize("bench", properties);
    long start = System.nanoTime() + Long.parseLong(args[2]) * 1_000_000_000;
    long end = start + Long.parseLong(args[3]) * 1_000_000_000;
    AtomicInteger measured = new AtomicInteger();
    AtomicInteger accepted = new AtomicInteger();
    AtomicInteger refused = new AtomicInteger();
    List<Thread> writers = new ArrayList<>();
    for (int count = Integer.parseInt(args[1]); count > 0; count--) {
      Table table = catalog.loadTable(TableIdentifier.parse(args[0]));
      writers.add(new Thread(() -> {
        while (System.nanoTime() < end) {
          String path = table.location() + "/data/" + UUID.randomUUID() + ".parquet";
          try {
            table.newAppend().appendFile(DataFiles.builder(table.spec()).withPath(path).withFileSizeInBytes(1000).withRecordCount(1).build()).commit();
            accepted.incrementAndGet();
            long now = System.nanoTime();
            measured.addAndGet(now >= start && now < end ? 1 : 0);
          } catch (CommitFailedException conflict) {
            refused.incrementAndGet();
          }
        }
      }));
    }
    Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> {
      failure.printStackTrace();
      System.exit(1);
    });
    writers.forEach(Thread::start);
    for (Thread writer : writers) {
      writer.join();
    }
    System.out.println(measured + " " + accepted + " " + refused);
    System.exit(0);
  }
}
