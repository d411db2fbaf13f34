import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.types.Row;
import org.apache.flink.util.ExceptionUtils;

/**
 * Runs one session of Flink SQL in this process, on loopback. Like Flink's own SQL client, it plans
 * every job as a streaming job.
 *
 * <p>Each line of the standard input is a statement. Its answer is one line of JSON, which comes when
 * the statement's job has ended: `{"rows": [...]}` or `{"error": "..."}`.
 */
class FlinkSql {
  private static final Map<String, String> SETTINGS =
      Map.of(
          "rest.bind-address", "127.0.0.1",
          "rest.address", "127.0.0.1",
          "jobmanager.bind-host", "127.0.0.1",
          "taskmanager.bind-host", "127.0.0.1",
          "parallelism.default", "1",
          "restart-strategy.type", "none",
          "execution.checkpointing.interval", "1 s");

  public static void main(String[] args) throws Exception {
    var session = TableEnvironment.create(Configuration.fromMap(SETTINGS));
    var statements = new BufferedReader(new InputStreamReader(System.in));
    for (String statement; (statement = statements.readLine()) != null; ) {
      System.out.println(new ObjectMapper().writeValueAsString(answer(session, statement)));
    }
    // Flink's threads would keep the process alive.
    System.exit(0);
  }

  private static Map<String, Object> answer(TableEnvironment session, String statement) {
    try {
      return Map.of("rows", rows(session.executeSql(statement)));
    } catch (Exception failure) {
      return Map.of("error", ExceptionUtils.stringifyException(failure));
    }
  }

  private static List<List<Object>> rows(TableResult result) {
    List<List<Object>> rows = new ArrayList<>();
    // Closing the iterator would cancel the job, which fails because its cluster has ended with it.
    result.collect().forEachRemaining(row -> rows.add(fields(row)));
    return rows;
  }

  private static List<Object> fields(Row row) {
    return IntStream.range(0, row.getArity()).mapToObj(row::getField).toList();
  }
}
