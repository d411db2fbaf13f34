package nunatak;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.GenericFileWriterFactory;
import org.apache.iceberg.data.GenericRecord;
import org.apache.iceberg.encryption.EncryptedFiles;
import org.apache.iceberg.rest.RESTCatalog;

/**
 * Appends one row after another to a local table, until standard input ends. Arguments: a token, the table, the first id, and an
 * address for each thread. It prints the id of each row whose commit was acknowledged.
 */
public class Appenders {
  public static void main(String[] args) throws Exception {
    AtomicLong ids = new AtomicLong(Long.parseLong(args[2]));
    AtomicBoolean isStopping = new AtomicBoolean();
    List<Thread> threads = new ArrayList<>();
    for (String uri : List.of(args).subList(3, args.length)) {
      RESTCatalog catalog = new RESTCatalog();
      catalog.initialize("java", Map.of("uri", uri, "token", args[0], "io-impl", LocalIO.class.getName(), "rest-metrics-reporting-enabled", "false"));
      Table table = catalog.loadTable(TableIdentifier.parse(args[1]));
      threads.add(new Thread(() -> {
        while (!isStopping.get()) {
          tryToAppend(table, ids.getAndIncrement());
        }
      }));
    }
    threads.forEach(Thread::start);
    System.in.readAllBytes();
    isStopping.set(true);
    for (Thread thread : threads) {
      thread.join();
    }
    System.exit(0);
  }

  private static void tryToAppend(Table table, long id) {
    try {
      Thread.sleep(400);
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
