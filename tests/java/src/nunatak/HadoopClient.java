package nunatak;

import java.io.IOException;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.DataFiles;
import org.apache.iceberg.FileScanTask;
import org.apache.iceberg.PartitionSpec;
import org.apache.iceberg.Schema;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.hadoop.HadoopCatalog;
import org.apache.iceberg.io.CloseableIterable;
import org.apache.iceberg.types.Types;

/**
 * Uses Java's HadoopCatalog directly. Arguments: the warehouse, a table, the metadata codec for a new
 * table, and a Parquet file of two rows. It prints how many rows a scan would read, and then appends the file.
 */
public class HadoopClient {
  public static void main(String[] args) throws IOException {
    TableIdentifier name = TableIdentifier.parse(args[1]);
    try (HadoopCatalog catalog = new HadoopCatalog(new Configuration(), args[0])) {
      if (!catalog.tableExists(name)) {
        Schema schema = new Schema(Types.NestedField.optional(1, "id", Types.LongType.get()));
        Map<String, String> properties = Map.of("write.metadata.compression-codec", args[2]);
        catalog.createTable(name, schema, PartitionSpec.unpartitioned(), properties);
      }
      Table table = catalog.loadTable(name);
      long rows = 0;
      try (CloseableIterable<FileScanTask> tasks = table.newScan().planFiles()) {
        for (FileScanTask task : tasks) {
          rows += task.file().recordCount();
        }
      }
      System.out.println(rows);
      DataFiles.Builder file = DataFiles.builder(table.spec()).withInputFile(table.io().newInputFile(args[3]));
      table.newAppend().appendFile(file.withRecordCount(2).build()).commit();
    }
  }
}
