import java.io.IOException;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.UUID;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.CatalogUtil;
import org.apache.iceberg.FileFormat;
import org.apache.iceberg.IcebergBuild;
import org.apache.iceberg.Table;
import org.apache.iceberg.Transaction;
import org.apache.iceberg.catalog.Catalog;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.GenericAppenderFactory;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.encryption.EncryptedFiles;

/**
 * Copies a table with the release of Iceberg in old-client.xml. Arguments: a table with the column
 * `id`, the name of the copy, and the catalog's properties as key=value.
 *
 * <p>It writes the rows twice: in the transaction that creates the copy, as CREATE TABLE AS SELECT
 * does, and then in a plain append. It prints the release, and the ids that it reads from the copy.
 */
class OldClient {
  public static void main(String[] args) throws Exception {
    Map<String, String> properties = new HashMap<>();
    for (String argument : Arrays.copyOfRange(args, 2, args.length)) {
      String[] pair = argument.split("=", 2);
      properties.put(pair[0], pair[1]);
    }
    Catalog catalog = CatalogUtil.buildIcebergCatalog("old", properties, new Configuration());
    Table source = catalog.loadTable(TableIdentifier.parse(args[0]));
    TableIdentifier copy = TableIdentifier.parse(args[1]);

    Transaction creation = catalog.newCreateTableTransaction(copy, source.schema());
    appendRows(source, creation.table());
    creation.commitTransaction();
    appendRows(source, catalog.loadTable(copy));

    System.out.println(IcebergBuild.version());
    try (var rows = IcebergGenerics.read(catalog.loadTable(copy)).build()) {
      rows.forEach(row -> System.out.println(row.getField("id")));
    }
    // The clients' threads would keep the process alive.
    System.exit(0);
  }

  private static void appendRows(Table source, Table target) throws IOException {
    String location = target.locationProvider().newDataLocation(UUID.randomUUID() + ".parquet");
    var file = EncryptedFiles.plainAsEncryptedOutput(target.io().newOutputFile(location));
    var writer = new GenericAppenderFactory(target.schema(), target.spec()).newDataWriter(file, FileFormat.PARQUET, null);
    try (writer; var rows = IcebergGenerics.read(source).build()) {
      rows.forEach(writer::write);
    }
    target.newAppend().appendFile(writer.toDataFile()).commit();
  }
}
