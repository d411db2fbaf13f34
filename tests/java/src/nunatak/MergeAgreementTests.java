package nunatak;

import static nunatak.PlanningAgreementTests.list;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.Consumer;
import java.util.function.Predicate;
import java.util.stream.LongStream;
import org.apache.iceberg.AppendFiles;
import org.apache.iceberg.BaseTable;
import org.apache.iceberg.DataFile;
import org.apache.iceberg.DataFiles;
import org.apache.iceberg.FileMetadata;
import org.apache.iceberg.FileScanTask;
import org.apache.iceberg.ManifestFile;
import org.apache.iceberg.PartitionSpec;
import org.apache.iceberg.Schema;
import org.apache.iceberg.Snapshot;
import org.apache.iceberg.Table;
import org.apache.iceberg.TableMetadata;
import org.apache.iceberg.TableOperations;
import org.apache.iceberg.Transaction;
import org.apache.iceberg.catalog.Namespace;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.exceptions.CommitFailedException;
import org.apache.iceberg.expressions.Expressions;
import org.apache.iceberg.io.CloseableIterable;
import org.apache.iceberg.io.FileIO;
import org.apache.iceberg.io.LocationProvider;
import org.apache.iceberg.rest.RESTCatalog;
import org.apache.iceberg.types.Types;
import org.apache.iceberg.util.SnapshotUtil;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/**
 * Two tables get the same random history, in which most appends are built on an old version. The server merges those of one
 * table, and Java retries those of the other. Every snapshot has to come out the same.
 */
public class MergeAgreementTests {
  private static final RESTCatalog CATALOG = PlanningAgreementTests.catalog("client");
  private static final Schema SCHEMA = new Schema(
      Types.NestedField.optional(1, "id", Types.LongType.get()), Types.NestedField.optional(2, "part", Types.IntegerType.get()));
  private static final int STEPS = 30;
  private static final Set<String> SEEN = new TreeSet<>();

  static LongStream seeds() {
    return LongStream.range(0, Long.getLong("seeds"));
  }

  @BeforeAll
  static void createNamespace() {
    CATALOG.createNamespace(Namespace.of("merging"));
  }

  @AfterAll
  static void checkCoverage() {
    assertThat(SEEN).contains("merged in v1", "merged in v2", "merged in v3", "merged a transaction", "merged on a branch",
        "kept the client's merging", "dropped the client's merging", "merged manifests itself", "left to a retry");
  }

  @ParameterizedTest
  @MethodSource("seeds")
  void mergesGiveWhatRetriesWould(long seed) throws IOException {
    History merged = new History(seed, true);
    History retried = new History(seed, false);
    for (int step = 0; step < STEPS; step++) {
      merged.step();
      retried.step();
    }
    assertThat(merged.describe()).isEqualTo(retried.describe());
    assertThat(retried.retries).isGreaterThan(merged.retries);
    merged.checkRowIds();
  }

  private static class Refused extends RuntimeException {}

  /** Shows an old version until the first commit has been sent, as a writer sees it that others have overtaken. */
  private static class Overtaken implements TableOperations {
    final TableOperations real;
    final TableMetadata old;
    Snapshot firstSent;
    List<ManifestFile> manifestsSent;
    int commits;
    boolean allowsRetry = true;

    Overtaken(TableOperations real, TableMetadata old) {
      this.real = real;
      this.old = old;
    }

    public TableMetadata current() {
      return commits == 0 ? old : real.current();
    }

    public TableMetadata refresh() {
      return commits == 0 ? old : real.refresh();
    }

    public void commit(TableMetadata base, TableMetadata next) {
      if (commits++ == 0) {
        firstSent = next.snapshots().get(next.snapshots().size() - 1);
        manifestsSent = firstSent.allManifests(io());
      }
      try {
        real.commit(base, next);
      } catch (CommitFailedException conflict) {
        throw allowsRetry ? conflict : new Refused();
      }
    }

    public FileIO io() {
      return real.io();
    }

    public String metadataFileLocation(String name) {
      return real.metadataFileLocation(name);
    }

    public LocationProvider locationProvider() {
      return real.locationProvider();
    }
  }

  private static class History {
    final Random random;
    final boolean merges;
    final int version;
    final boolean clientMergesManifests;
    final BaseTable table;
    final List<TableMetadata> versions = new ArrayList<>();
    /** The server has to merge any append that is built on this one of the versions, or on a later one. */
    int firstWithoutDoubt;
    int names;
    int retries;

    History(long seed, boolean merges) {
      this.random = new Random(seed);
      this.merges = merges;
      this.version = 1 + (int) seed % 3;
      this.clientMergesManifests = seed % 6 < 3;
      Map<String, String> properties = Map.of("format-version", "" + version, "nunatak.merge-appends", "" + merges,
          "commit.retry.min-wait-ms", "1", "commit.manifest.min-count-to-merge", "3", "commit.manifest-merge.enabled", "" + clientMergesManifests);
      PartitionSpec spec = PartitionSpec.builderFor(SCHEMA).identity("part").build();
      table = (BaseTable) CATALOG.createTable(TableIdentifier.of("merging", "t" + seed + merges), SCHEMA, spec, properties);
    }

    void step() throws IOException {
      versions.add(table.operations().refresh());
      int choice = table.currentSnapshot() == null ? 99 : random.nextInt(24);
      switch (choice) {
        case 0, 1 -> deleteAFile();
        case 2 -> deleteByKey();
        case 3 -> table.rewriteManifests().clusterBy(file -> 0).commit();
        case 4 -> table.updateSchema().addColumn("c" + ++names, Types.StringType.get()).commit();
        case 5 -> inDoubt(() -> table.updateSpec().addField("b" + ++names, Expressions.bucket("id", names + 1)).commit());
        case 6 -> inDoubt(this::rollBack);
        case 7, 8 -> {
          if (!table.refs().containsKey("side")) {
            inDoubt(() -> table.manageSnapshots().createBranch("side").commit());
          }
        }
        default -> append();
      }
    }

    void inDoubt(Runnable change) {
      change.run();
      firstWithoutDoubt = versions.size();
    }

    void rollBack() {
      List<Long> ancestors = SnapshotUtil.currentAncestorIds(table);
      table.manageSnapshots().rollbackTo(ancestors.get(Math.min(random.nextInt(3), ancestors.size() - 1))).commit();
    }

    void deleteAFile() throws IOException {
      List<String> files = list(table.newScan().planFiles(), task -> task.file().location()).stream().sorted().toList();
      if (!files.isEmpty()) {
        table.newDelete().deleteFile(files.get(random.nextInt(files.size()))).commit();
      }
    }

    void deleteByKey() {
      if (version > 1) {
        var file = FileMetadata.deleteFileBuilder(table.specs().get(0)).ofEqualityDeletes(1).withPartitionPath("part=" + random.nextInt(3));
        table.newRowDelta().addDeletes(file.withPath("/deletes-" + ++names + ".parquet").withFileSizeInBytes(10).withRecordCount(1).build()).commit();
      }
    }

    /** Returns a change that appends the same new files each time that it is called. */
    Consumer<AppendFiles> newFiles(PartitionSpec spec, String branch) {
      List<DataFile> files = new ArrayList<>();
      for (int count = 1 + random.nextInt(2); count > 0; count--) {
        StringBuilder path = new StringBuilder("part=" + random.nextInt(3));
        spec.fields().stream().skip(1).forEach(field -> path.append("/" + field.name() + "=0"));
        files.add(DataFiles.builder(spec).withPartitionPath(path.toString()).withPath("/data-" + ++names + ".parquet")
            .withFileSizeInBytes(100 + names).withRecordCount(1 + random.nextInt(9)).build());
      }
      return append -> {
        files.forEach(append::appendFile);
        append.toBranch(branch).commit();
      };
    }

    /**
     * Java's own retry of a transaction uses merged manifests again, with the sequence numbers and row ids of its first try. So a
     * refused transaction starts afresh here.
     */
    void appendTwice(Table stale, Overtaken operations, List<Consumer<AppendFiles>> changes) {
      operations.allowsRetry = false;
      for (Table on : List.of(stale, table)) {
        Transaction transaction = on.newTransaction();
        changes.forEach(change -> change.accept(transaction.newAppend()));
        try {
          transaction.commitTransaction();
          return;
        } catch (Refused refused) {
          operations.commits++;
        }
      }
    }

    void append() {
      int base = Math.max(0, versions.size() - 1 - random.nextInt(4));
      TableMetadata old = versions.get(base);
      Overtaken operations = new Overtaken(table.operations(), old);
      Table stale = new BaseTable(operations, "stale");
      String branch = old.ref("side") != null && random.nextInt(4) == 0 ? "side" : "main";
      int kind = random.nextInt(5);
      if (kind == 0) {
        appendTwice(stale, operations, List.of(newFiles(old.spec(), branch), newFiles(old.spec(), branch)));
      } else {
        newFiles(old.spec(), branch).accept(kind == 1 ? stale.newFastAppend() : stale.newAppend());
      }
      retries += operations.commits - 1;
      if (merges) {
        assertThat(operations.commits == 1 || base < firstWithoutDoubt).as("an append was refused with no cause").isTrue();
        note(operations, kind == 0, branch);
      }
    }

    void note(Overtaken operations, boolean isTransaction, String branch) {
      Snapshot sent = operations.firstSent;
      Snapshot stored = table.operations().refresh().snapshot(sent.snapshotId());
      if (operations.commits > 1) {
        SEEN.add("left to a retry");
      } else if (!stored.manifestListLocation().equals(sent.manifestListLocation())) {
        SEEN.add("merged in v" + version);
        SEEN.add(isTransaction ? "merged a transaction" : "merged one snapshot");
        SEEN.add(branch.equals("main") ? "merged on main" : "merged on a branch");
        Predicate<ManifestFile> isMerged = manifest -> manifest.snapshotId() == sent.snapshotId() && manifest.hasExistingFiles();
        List<ManifestFile> listed = stored.allManifests(table.io());
        operations.manifestsSent.stream().filter(isMerged)
            .forEach(manifest -> SEEN.add(listed.contains(manifest) ? "kept the client's merging" : "dropped the client's merging"));
        if (listed.stream().filter(isMerged).anyMatch(manifest -> !operations.manifestsSent.contains(manifest))) {
          SEEN.add("merged manifests itself");
        }
      }
    }

    /** Leaves out what differs by chance: ids, times, paths, and how the files are spread over manifests. */
    List<String> describe() throws IOException {
      table.refresh();
      List<Long> ids = new ArrayList<>();
      table.snapshots().forEach(snapshot -> ids.add(snapshot.snapshotId()));
      List<String> lines = new ArrayList<>();
      new TreeMap<>(table.refs()).forEach((name, reference) -> lines.add(name + " " + ids.indexOf(reference.snapshotId())));
      lines.add("log " + table.history().stream().map(entry -> ids.indexOf(entry.snapshotId())).toList());
      for (Snapshot snapshot : table.snapshots()) {
        Map<String, String> summary = new TreeMap<>(snapshot.summary());
        summary.keySet().removeIf(key -> key.startsWith("manifests-") || key.equals("entries-processed"));
        lines.add("%d on %d: number %d, schema %d, %s".formatted(
            ids.indexOf(snapshot.snapshotId()), ids.indexOf(snapshot.parentId()), snapshot.sequenceNumber(), snapshot.schemaId(), summary));
        lines.addAll(list(filesOf(snapshot), this::describe).stream().sorted().toList());
        if (snapshot.operation().equals("append")) {
          var added = table.newIncrementalAppendScan().fromSnapshotInclusive(snapshot.snapshotId()).toSnapshot(snapshot.snapshotId());
          lines.add("added " + list(added.planFiles(), task -> task.file().location()).stream().sorted().toList());
        }
      }
      return lines;
    }

    CloseableIterable<FileScanTask> filesOf(Snapshot snapshot) {
      return table.newScan().useSnapshot(snapshot.snapshotId()).planFiles();
    }

    /** Each merged manifest uses up row ids, so those agree only if no client merges any. */
    String describe(FileScanTask task) {
      var file = task.file();
      return "%s %s numbers %d %d, row id %s, deletes %s".formatted(file.location(), task.spec().partitionToPath(file.partition()),
          file.dataSequenceNumber(), file.fileSequenceNumber(), clientMergesManifests ? "any" : file.firstRowId(),
          task.deletes().stream().map(delete -> delete.location()).sorted().toList());
    }

    /** Each row keeps one id through all snapshots, and no other row has it. */
    void checkRowIds() throws IOException {
      Map<Long, String> owners = new HashMap<>();
      Map<String, Long> firstIds = new HashMap<>();
      for (Snapshot snapshot : version < 3 ? List.<Snapshot>of() : table.snapshots()) {
        list(filesOf(snapshot), task -> {
          var file = task.file();
          assertThat(firstIds.computeIfAbsent(file.location(), name -> file.firstRowId())).isEqualTo(file.firstRowId());
          for (long row = 0; row < file.recordCount(); row++) {
            assertThat(owners.computeIfAbsent(file.firstRowId() + row, id -> file.location())).isEqualTo(file.location());
          }
          return "";
        });
      }
    }
  }
}
