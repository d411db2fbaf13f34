package nunatak;

import static nunatak.MaintenanceAgreementTests.reachable;
import static nunatak.MaintenanceAgreementTests.run;
import static nunatak.MaintenanceAgreementTests.stored;
import static nunatak.PlanningAgreementTests.list;
import static org.assertj.core.api.Assertions.assertThat;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.LongStream;
import org.apache.iceberg.FileScanTask;
import org.apache.iceberg.MetadataColumns;
import org.apache.iceberg.Schema;
import org.apache.iceberg.SortOrderComparators;
import org.apache.iceberg.StructLike;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.Namespace;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.data.InternalRecordWrapper;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.expressions.Binder;
import org.apache.iceberg.expressions.Evaluator;
import org.apache.iceberg.expressions.Expression;
import org.apache.iceberg.rest.RESTCatalog;
import org.apache.iceberg.types.TypeUtil;
import org.apache.iceberg.util.ContentFileUtil;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** Java reads the same rows after the server has rewritten a table's manifests or data files, and can go on writing. */
public class RewriteAgreementTests {
  private static final RESTCatalog CATALOG = PlanningAgreementTests.catalog("client");
  private static final Set<String> SEEN = new TreeSet<>();
  private static final int FILTERS = 8;
  private static final String Z_ORDER = "nunatak.compaction.z-order";

  static LongStream seeds() {
    return LongStream.range(0, Long.getLong("seeds"));
  }

  @BeforeAll
  static void createNamespace() {
    CATALOG.createNamespace(Namespace.of("rewriting"));
  }

  @AfterAll
  static void checkCoverage() {
    assertThat(SEEN).contains("merged manifests", "applied a deletion vector", "applied POSITION_DELETES", "applied EQUALITY_DELETES",
        "kept row lineage", "sorted", "z-ordered", "kept a variant", "applied a nested key", "filtered");
  }

  @ParameterizedTest
  @MethodSource("seeds")
  void manifestsAndData(long seed) throws Exception {
    RandomValues values = new RandomValues(seed);
    TableIdentifier name = TableIdentifier.of("rewriting", "t" + seed);
    RandomTable random = new RandomTable(CATALOG, name, values, 1 + (int) seed % 3, true, true);
    Table table = random.table;
    // The second round meets the server's own files.
    for (int round = 0; round < 2; round++) {
      // This also numbers the rows of a table that has just been upgraded.
      table.newFastAppend().commit();
      if (random.version() == 3) {
        random.addColumnsOfVersion3();
      }
      if (seed % 4 == 1 || seed % 4 == 2) {
        random.replaceSortOrder();
      } else if (seed % 4 == 3) {
        table.updateProperties().set(Z_ORDER, String.join(",", random.columnsToOrderBy())).commit();
      }
      Set<String> strays = stored(table);
      strays.removeAll(reachable(table));
      if (values.oneIn(2)) {
        rewriteManifests(table, name);
        compact(random, name, values);
      } else {
        compact(random, name, values);
        rewriteManifests(table, name);
      }
      strays.addAll(reachable(table));
      assertThat(stored(table)).isEqualTo(strays);
      for (int step = 0; step < 6; step++) {
        random.step();
      }
    }
  }

  private static List<String> plan(Table table) throws IOException {
    return list(table.newScan().includeColumnStats().planFiles(),
        task -> PlanningAgreementTests.inFull(task) + task.file().dataSequenceNumber() + " " + task.file().fileSequenceNumber());
  }

  private static void rewriteManifests(Table table, TableIdentifier name) throws Exception {
    List<String> before = plan(table);
    JsonNode rewritten = run(name, "{\"operation\": \"rewrite-manifests\"}").get("rewritten");
    table.refresh();
    assertThat(plan(table)).containsExactlyInAnyOrderElementsOf(before);
    assertThat(table.currentSnapshot().allManifests(table.io()).stream().filter(manifest -> manifest.hasAddedFiles() || manifest.hasExistingFiles())
        .map(manifest -> manifest.content() + " " + manifest.partitionSpecId()).toList()).doesNotHaveDuplicates();
    SEEN.add(rewritten.get("manifests").asInt() > rewritten.get("newManifests").asInt() ? "merged manifests" : "merged none");
  }

  private static List<String> rows(Table table, Schema schema) throws IOException {
    // Java adds the columns that it needs for deletes to the rows that it returns.
    return list(IcebergGenerics.read(table).project(schema).build(),
        row -> PlanningAgreementTests.text(schema.columns().stream().map(column -> row.getField(column.name())).toList()));
  }

  private static void compact(RandomTable random, TableIdentifier name, RandomValues values) throws Exception {
    Table table = random.table;
    Schema schema = random.version() == 3 ? MetadataColumns.schemaWithRowLineage(table.schema()) : table.schema();
    List<String> before = rows(table, schema);
    List<FileScanTask> tasks = new ArrayList<>();
    list(table.newScan().planFiles(), task -> "" + tasks.add(task));

    JsonNode foreseen = run(name, "{\"operation\": \"compact\", \"dryRun\": true}").get("rewritten");
    JsonNode changes = run(name, "{\"operation\": \"compact\"}");
    table.refresh();
    assertThat(rows(table, schema)).containsExactlyInAnyOrderElementsOf(before);
    assertThat(changes.at("/rewritten/dataFiles")).isEqualTo(foreseen.get("dataFiles"));
    assertThat(changes.get("notes")).isEmpty();
    assertThat(list(table.newScan().planFiles(), task -> task.spec().specId() + task.spec().partitionToPath(task.file().partition()))).doesNotHaveDuplicates();
    assertThat(list(table.newScan().planFiles(), task -> "" + task.deletes().size())).allMatch("0"::equals);
    assertThat(table.currentSnapshot().summary().get("total-records")).isEqualTo("" + before.size());
    tasks.forEach(task -> task.deletes().forEach(delete -> SEEN.add("applied " + (ContentFileUtil.isDV(delete) ? "a deletion vector" : delete.content()))));
    SEEN.add(random.version() == 3 && foreseen.get("dataFiles").asInt() > 0 ? "kept row lineage" : "had no lineage");
    SEEN.add(before.toString().contains("Variant(") ? "kept a variant" : "had no variant");
    tasks.stream().flatMap(task -> task.deletes().stream()).filter(delete -> delete.equalityFieldIds() != null)
        .forEach(delete -> SEEN.add(table.schema().findColumnName(delete.equalityFieldIds().get(0)).contains(".") ? "applied a nested key" : "applied a key"));
    SEEN.add(table.properties().containsKey(Z_ORDER) && foreseen.get("dataFiles").asInt() > 0 ? "z-ordered" : "had no z-order");
    assertThat(table.currentSnapshot().summary().getOrDefault("total-delete-files", "0")).isEqualTo("0");
    if (table.sortOrder().isSorted()) {
      checkOrder(table);
    }
    checkStatistics(table, values);
    assertThat(run(name, "{\"operation\": \"compact\"}").at("/rewritten/dataFiles").asInt()).isZero();
  }

  /** Each file names the table's sort order, and Java's own comparator finds its rows in that order. */
  private static void checkOrder(Table table) throws IOException {
    assertThat(list(table.newScan().planFiles(), task -> "" + task.file().sortOrderId())).containsOnly("" + table.sortOrder().orderId());
    Schema schema = TypeUtil.join(table.schema(), new Schema(MetadataColumns.FILE_PATH));
    Map<Object, List<StructLike>> files = new HashMap<>();
    list(IcebergGenerics.read(table).project(schema).build(), row -> {
      StructLike wrapped = new InternalRecordWrapper(schema.asStruct()).wrap(row);
      return "" + files.computeIfAbsent(row.getField(MetadataColumns.FILE_PATH.name()), path -> new ArrayList<>()).add(wrapped);
    });
    for (List<StructLike> rows : files.values()) {
      assertThat(rows).as("%s", table.sortOrder()).isSortedAccordingTo(SortOrderComparators.forSchema(schema, table.sortOrder()));
      SEEN.add(rows.size() > 5 ? "sorted" : "sorted a few");
    }
  }

  /** No filter misses a row because of the bounds or the partition summaries that the server has written. */
  private static void checkStatistics(Table table, RandomValues values) throws IOException {
    List<Record> all = new ArrayList<>();
    list(IcebergGenerics.read(table).build(), row -> "" + all.add(row));
    InternalRecordWrapper wrapper = new InternalRecordWrapper(table.schema().asStruct());
    for (int round = 0; round < FILTERS; round++) {
      Expression filter = values.filter(table, table.schema(), 1);
      List<String> expected;
      List<String> found;
      try {
        Evaluator evaluator = new Evaluator(table.schema().asStruct(), filter);
        // Java orders nulls and NaNs among the values when it tests a row, and not when it tests a file.
        expected = all.stream().filter(row -> hasOrderedValues(row, filter, table.schema(), wrapper) && evaluator.eval(wrapper.wrap(row))).map(PlanningAgreementTests::text).toList();
        found = list(IcebergGenerics.read(table).where(filter).build(), PlanningAgreementTests::text);
      } catch (RuntimeException beyondJava) {
        continue;
      }
      assertThat(found).as("%s", filter).containsAll(expected);
      SEEN.add(!expected.isEmpty() && expected.size() < all.size() ? "filtered" : "filtered nothing");
    }
  }

  private static boolean hasOrderedValues(Record row, Expression filter, Schema schema, InternalRecordWrapper wrapper) {
    return Binder.boundReferences(schema.asStruct(), List.of(filter), true).stream()
        .map(id -> schema.accessorForField(id).get(wrapper.wrap(row)))
        .allMatch(value -> value != null && !value.equals(Double.NaN));
  }
}
