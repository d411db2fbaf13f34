import java.util.Map;
import org.apache.iceberg.FileScanTask;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.expressions.Expression;
import org.apache.iceberg.expressions.ExpressionParser;
import org.apache.iceberg.rest.RESTCatalog;

/**
 * Arguments: the catalog's address, name and token, who plans, the table, a filter as JSON, and a number of seconds.
 * It plans for that long, and prints the files and the milliseconds of each plan.
 */
public class PlanTimer {
  public static void main(String[] args) throws Exception {
    try (RESTCatalog catalog = new RESTCatalog()) {
      catalog.initialize("bench", Map.of("uri", args[0], "warehouse", args[1], "token", args[2], "scan-planning-mode", args[3],
          "header.X-Iceberg-Access-Delegation", "vended-credentials", "io-impl", "org.apache.iceberg.aws.s3.S3FileIO",
          "rest-metrics-reporting-enabled", "false"));
      Table table = catalog.loadTable(TableIdentifier.parse(args[4]));
      Expression filter = ExpressionParser.fromJson(args[5]);
      long end = System.nanoTime() + Long.parseLong(args[6]) * 1_000_000_000;
      for (int round = 0; round < 4 || System.nanoTime() < end; round++) {
        long start = System.nanoTime();
        int files = 0;
        try (var tasks = table.newScan().filter(filter).planFiles()) {
          for (FileScanTask task : tasks) {
            files++;
          }
        }
        System.out.println(files + " " + (System.nanoTime() - start) / 1e6);
      }
    }
  }
}
