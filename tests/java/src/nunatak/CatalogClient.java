package nunatak;

import java.io.IOException;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.CatalogUtil;
import org.apache.iceberg.DataFiles;
import org.apache.iceberg.FileScanTask;
import org.apache.iceberg.Schema;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.Catalog;
import org.apache.iceberg.catalog.Namespace;
import org.apache.iceberg.catalog.SupportsNamespaces;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.io.CloseableIterable;
import org.apache.iceberg.types.Types;

/**
 * Uses one of Java's catalogs directly. Arguments: a table, a Parquet file of two rows, and the catalog's
 * name and properties as key=value. It prints how many rows a scan would read, and then appends the file.
 */
public class CatalogClient {
  public static void main(String[] args) throws Exception {
    Map<String, String> properties = new HashMap<>();
    for (String argument : Arrays.copyOfRange(args, 2, args.length)) {
      String[] pair = argument.split("=", 2);
      properties.put(pair[0], pair[1]);
    }
    String name = properties.getOrDefault("name", "java");
    // Hadoop adds this file only on the first use of HDFS, after the REST client has copied its settings.
    Configuration hadoop = new Configuration();
    hadoop.addResource("hdfs-site.xml");
    Catalog catalog = CatalogUtil.buildIcebergCatalog(name, properties, hadoop);
    try (AutoCloseable closing = (AutoCloseable) catalog) {
      Table table = loadOrCreate(catalog, TableIdentifier.parse(args[0]));
      System.out.println(rows(table));
      DataFiles.Builder file = DataFiles.builder(table.spec()).withInputFile(table.io().newInputFile(args[1]));
      table.newAppend().appendFile(file.withRecordCount(2).build()).commit();
    }
  }

  private static Table loadOrCreate(Catalog catalog, TableIdentifier name) {
    if (catalog.tableExists(name)) {
      return catalog.loadTable(name);
    }
    SupportsNamespaces namespaces = (SupportsNamespaces) catalog;
    // Nessie refuses a namespace whose parent is missing.
    for (int depth = 1; depth <= name.namespace().length(); depth++) {
      Namespace namespace = Namespace.of(Arrays.copyOf(name.namespace().levels(), depth));
      if (!namespaces.namespaceExists(namespace)) {
        namespaces.createNamespace(namespace);
      }
    }
    return catalog.createTable(name, new Schema(Types.NestedField.optional(1, "id", Types.LongType.get())));
  }

  private static long rows(Table table) throws IOException {
    long rows = 0;
    try (CloseableIterable<FileScanTask> tasks = table.newScan().planFiles()) {
      for (FileScanTask task : tasks) {
        rows += task.file().recordCount();
      }
    }
    return rows;
  }
}
