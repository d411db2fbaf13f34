package nunatak;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.GenericFileWriterFactory;
import org.apache.iceberg.data.GenericRecord;
import org.apache.iceberg.encryption.EncryptedFiles;
import org.apache.iceberg.rest.RESTCatalog;

/**
 * Appends one row after another to a local table, until standard input ends. Arguments: a token, the table, the first id, and an
 * address for each thread. Each line of input says how many appends it may try from then on. It prints the id of each row whose
 * commit was acknowledged.
 */
public class Appenders {
  private static final Duration PAUSE = Duration.ofMillis(400);

  public static void main(String[] args) throws Exception {
    AtomicLong ids = new AtomicLong(Long.parseLong(args[2]));
    AtomicBoolean isStopping = new AtomicBoolean();
    AtomicLong allowed = new AtomicLong();
    List<Thread> threads = new ArrayList<>();
    for (String uri : List.of(args).subList(3, args.length)) {
      RESTCatalog catalog = new RESTCatalog();
      catalog.initialize("java", Map.of("uri", uri, "token", args[0], "io-impl", LocalIO.class.getName(), "rest-metrics-reporting-enabled", "false"));
      Table table = catalog.loadTable(TableIdentifier.parse(args[1]));
      threads.add(new Thread(() -> {
        while (!isStopping.get()) {
          LockSupport.parkNanos(PAUSE.toNanos());
          if (allowed.getAndDecrement() > 0) {
            tryToAppend(table, ids.getAndIncrement());
          }
        }
      }));
    }
    threads.forEach(Thread::start);
    new Scanner(System.in).forEachRemaining(count -> allowed.set(Long.parseLong(count)));
    isStopping.set(true);
    for (Thread thread : threads) {
      thread.join();
    }
    System.exit(0);
  }

  private static void tryToAppend(Table table, long id) {
    try {
      var file = table.io().newOutputFile(table.locationProvider().newDataLocation("java-" + id + ".parquet"));
      var writer = new GenericFileWriterFactory.Builder(table).build().newDataWriter(EncryptedFiles.plainAsEncryptedOutput(file), table.spec(), null);
      try (writer) {
        writer.write(GenericRecord.create(table.schema()).copy("id", id));
      }
      table.newAppend().appendFile(writer.toDataFile()).commit();
      System.out.println(id);
    } catch (Exception failure) {
      System.err.println(id + ": " + failure);
    }
  }
}
