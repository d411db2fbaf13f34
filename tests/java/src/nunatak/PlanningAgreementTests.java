package nunatak;

import static org.assertj.core.api.Assertions.assertThat;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.function.Function;
import java.util.function.UnaryOperator;
import java.util.stream.LongStream;
import java.util.stream.Stream;
import org.apache.iceberg.DataFile;
import org.apache.iceberg.DeleteFile;
import org.apache.iceberg.FileContent;
import org.apache.iceberg.FileScanTask;
import org.apache.iceberg.Scan;
import org.apache.iceberg.Table;
import org.apache.iceberg.TableScan;
import org.apache.iceberg.catalog.Namespace;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.expressions.Expression;
import org.apache.iceberg.expressions.Expressions;
import org.apache.iceberg.io.CloseableIterable;
import org.apache.iceberg.rest.RESTCatalog;
import org.apache.iceberg.rest.requests.PlanTableScanRequest;
import org.apache.iceberg.rest.requests.PlanTableScanRequestParser;
import org.apache.iceberg.util.ByteBuffers;
import org.apache.iceberg.util.ContentFileUtil;
import org.apache.iceberg.util.JsonUtil;
import org.apache.iceberg.util.SnapshotUtil;
import org.apache.iceberg.variants.Variant;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** Random scans of random tables, planned once by Java itself and once by the server. */
public class PlanningAgreementTests {
  private static final int FILTERS_PER_TABLE = 40;
  private static final RESTCatalog OWN = catalog("client");
  private static final RESTCatalog SERVER = catalog("server");
  private static final HttpClient HTTP = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  private static final Map<String, Integer> SEEN = new TreeMap<>();

  static RESTCatalog catalog(String mode) {
    RESTCatalog catalog = new RESTCatalog();
    catalog.initialize(mode, Map.of("uri", System.getProperty("uri"), "token", System.getProperty("token"),
        "io-impl", LocalIO.class.getName(), "scan-planning-mode", mode, "rest-metrics-reporting-enabled", "false"));
    return catalog;
  }

  static LongStream seeds() {
    return LongStream.range(0, Long.getLong("seeds"));
  }

  @BeforeAll
  static void createNamespace() {
    OWN.createNamespace(Namespace.of("random"));
  }

  /** Guards against a generator that has stopped reaching some case. */
  @AfterAll
  static void checkCoverage() {
    System.out.println(SEEN);
    assertThat(SEEN).containsKeys("some files ruled out", "time travel", "incremental", "rows", "row ids", "statistics",
        "deletion vector", "position deletes of a file", "position deletes of a partition", "global equality deletes",
        "equality deletes of a partition");
    assertThat(SEEN.getOrDefault("scans that Java cannot plan", 0)).isLessThan(SEEN.get("scans") / 20);
    assertThat(SEEN.getOrDefault("scans that Java cannot read", 0)).isLessThan(SEEN.get("rows") / 4);
  }

  private static void note(String what, boolean happened) {
    if (happened) {
      SEEN.merge(what, 1, Integer::sum);
    }
  }

  @ParameterizedTest
  @MethodSource("seeds")
  void plans(long seed) throws Exception {
    RandomValues values = new RandomValues(seed);
    TableIdentifier name = TableIdentifier.of("random", "t" + seed);
    // PyIceberg reads these tables afterwards, and cannot read equality deletes.
    Table own = new RandomTable(OWN, name, values, 1 + (int) seed % 3, seed % 4 != 0).table;
    Table served = SERVER.loadTable(name);
    assertThat(served.newScan().getClass().getSimpleName()).isEqualTo("RESTTableScan");
    int all = list(own.newScan().planFiles(), task -> "").size();

    for (int round = 0; round < FILTERS_PER_TABLE; round++) {
      Expression filter = round == 0 ? Expressions.alwaysTrue() : values.filter(own, own.schema(), 3);
      List<String> statistics = List.of("id", values.pick(own.schema().columns()).name());
      boolean isCaseSensitive = values.oneIn(2);
      UnaryOperator<TableScan> scan = base -> base.caseSensitive(isCaseSensitive).filter(filter).includeColumnStats(statistics);
      List<String> expected = ownPlan(scan.apply(own.newScan()), PlanningAgreementTests::inFull);
      if (expected == null) {
        continue;
      }
      assertThat(list(scan.apply(served.newScan()).planFiles(), PlanningAgreementTests::inFull)).as("%s on %s", filter, own.specs())
          .containsExactlyInAnyOrderElementsOf(expected);
      note("scans", true);
      note("some files ruled out", !expected.isEmpty() && expected.size() < all);
      switch (round % 5) {
        case 0 -> compareRows(own, served, filter);
        case 1, 2 -> compareEarlier(own, served, values);
        case 3 -> compareIncremental(own, name, filter, values);
        default -> { }
      }
    }
  }

  private static void compareRows(Table own, Table served, Expression filter) throws Exception {
    Function<Table, Callable<List<String>>> rows = table -> () -> list(IcebergGenerics.read(table).where(filter).build(), PlanningAgreementTests::text);
    List<String> expected;
    try {
      expected = rows.apply(own).call();
    } catch (RuntimeException beyondJava) {
      note("scans that Java cannot read", true);
      return;
    }
    assertThat(rows.apply(served).call()).as("%s", filter).containsExactlyInAnyOrderElementsOf(expected);
    note("rows", !expected.isEmpty());
  }

  private static void compareEarlier(Table own, Table served, RandomValues values) throws IOException {
    List<Long> history = SnapshotUtil.currentAncestorIds(own);
    long id = values.pick(history.subList(1, history.size()));
    Expression filter = values.filter(own, SnapshotUtil.schemaFor(own, id), 2);
    List<String> expected = ownPlan(own.newScan().useSnapshot(id).filter(filter), PlanningAgreementTests::withDeletes);
    if (expected == null) {
      return;
    }
    assertThat(list(served.newScan().useSnapshot(id).filter(filter).planFiles(), PlanningAgreementTests::withDeletes)).as("%s at %s", filter, id)
        .containsExactlyInAnyOrderElementsOf(expected);
    note("time travel", true);
  }

  /** Java's client never sends an incremental scan to the server. */
  private static void compareIncremental(Table own, TableIdentifier name, Expression filter, RandomValues values) throws Exception {
    List<Long> history = SnapshotUtil.currentAncestorIds(own);
    int newer = values.random.nextInt(history.size() - 1);
    long end = history.get(newer);
    long start = values.pick(history.subList(newer + 1, history.size()));
    String body = PlanTableScanRequestParser.toJson(PlanTableScanRequest.builder().withStartSnapshotId(start).withEndSnapshotId(end).withFilter(filter).build());
    HttpRequest request = HttpRequest.newBuilder(URI.create(System.getProperty("uri") + "/v1/default/namespaces/random/tables/" + name.name() + "/plan"))
        .header("Authorization", "Bearer " + System.getProperty("token")).POST(HttpRequest.BodyPublishers.ofString(body)).build();
    HttpResponse<String> reply = HTTP.send(request, HttpResponse.BodyHandlers.ofString());
    assertThat(reply.statusCode()).as(reply.body()).isEqualTo(200);
    JsonNode plan = JsonUtil.mapper().readTree(reply.body());
    List<String> expected = ownPlan(own.newIncrementalAppendScan().fromSnapshotExclusive(start).toSnapshot(end).filter(filter), task -> task.file().location());
    if (expected == null) {
      return;
    }
    assertThat(plan.findValuesAsText("file-path")).as(body).containsExactlyInAnyOrderElementsOf(expected);
    note("incremental", !expected.isEmpty());
  }

  /** Null where Java's planner crashes, which is on a null in a partition that it looks for in a set of strings. */
  private static List<String> ownPlan(Scan<?, FileScanTask, ?> scan, Function<FileScanTask, String> describe) throws IOException {
    try {
      return list(scan.planFiles(), describe);
    } catch (NullPointerException crash) {
      assertThat(crash).hasMessage("Invalid object: null");
      note("scans that Java cannot plan", true);
      return null;
    }
  }

  static <T> List<String> list(CloseableIterable<T> items, Function<T, String> describe) throws IOException {
    List<String> described = new ArrayList<>();
    try (items) {
      items.forEach(item -> described.add(describe.apply(item)));
    }
    return described;
  }

  private static String withDeletes(FileScanTask task) {
    return task.file().location() + " " + task.deletes().stream().map(delete -> describe(delete, task)).sorted().toList();
  }

  private static String describe(DeleteFile delete, FileScanTask task) {
    boolean isEquality = delete.content() == FileContent.EQUALITY_DELETES;
    note("deletion vector", ContentFileUtil.isDV(delete));
    note("position deletes of a file", ContentFileUtil.isFileScoped(delete) && !ContentFileUtil.isDV(delete));
    note("position deletes of a partition", !isEquality && !ContentFileUtil.isFileScoped(delete));
    note(delete.partition().size() == 0 ? "global equality deletes" : "equality deletes of a partition", isEquality);
    return text(Arrays.asList(delete.location(), delete.content(), delete.format(), delete.specId(), delete.recordCount(), delete.fileSizeInBytes(),
        delete.equalityFieldIds(), ContentFileUtil.referencedDataFileLocation(delete), delete.contentOffset(), delete.contentSizeInBytes()));
  }

  static String inFull(FileScanTask task) {
    DataFile file = task.file();
    note("row ids", file.firstRowId() != null);
    note("statistics", file.lowerBounds() != null && !file.lowerBounds().isEmpty());
    List<?> statistics = Stream.of(file.columnSizes(), file.valueCounts(), file.nullValueCounts(), file.nanValueCounts(), file.lowerBounds(), file.upperBounds())
        .map(map -> map == null ? List.of() : new TreeMap<>(map).entrySet().stream().map(entry -> List.of(entry.getKey(), entry.getValue())).toList()).toList();
    return text(Arrays.asList(withDeletes(task), file.format(), file.specId(), task.spec().partitionToPath(file.partition()), file.recordCount(),
        file.fileSizeInBytes(), file.splitOffsets(), file.sortOrderId(), file.firstRowId(), statistics));
  }

  static String text(Object value) {
    if (value instanceof Record row) {
      return text(row.struct().fields().stream().map(field -> text(row.getField(field.name()))).toList());
    } else if (value instanceof List<?> items) {
      return items.stream().map(PlanningAgreementTests::text).toList().toString();
    } else if (value instanceof Variant variant) {
      return "Variant(" + variant.value() + ")";
    } else if (value instanceof ByteBuffer buffer) {
      return text(ByteBuffers.toByteArray(buffer));
    }
    return value instanceof byte[] bytes ? HexFormat.of().formatHex(bytes) : String.valueOf(value);
  }
}
