package nunatak;

import static nunatak.PlanningAgreementTests.list;
import static org.assertj.core.api.Assertions.assertThat;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;
import java.util.stream.LongStream;
import org.apache.iceberg.ManageSnapshots;
import org.apache.iceberg.ManifestContent;
import org.apache.iceberg.ManifestFile;
import org.apache.iceberg.ManifestFiles;
import org.apache.iceberg.ReachableFileUtil;
import org.apache.iceberg.Snapshot;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.Namespace;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.rest.RESTCatalog;
import org.apache.iceberg.util.JsonUtil;
import org.apache.iceberg.util.SnapshotUtil;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** The server expires the snapshots that Java would, and leaves exactly the files that Java can still reach. */
public class MaintenanceAgreementTests {
  private static final RESTCatalog CATALOG = PlanningAgreementTests.catalog("client");
  private static final HttpClient HTTP = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  private static final Set<String> SEEN = new TreeSet<>();

  static LongStream seeds() {
    return LongStream.range(0, Long.getLong("seeds"));
  }

  @BeforeAll
  static void createNamespace() {
    CATALOG.createNamespace(Namespace.of("aging"));
  }

  @AfterAll
  static void checkCoverage() {
    assertThat(SEEN).contains("deleted .avro", "deleted .parquet", "removed a ref", "kept an old snapshot");
  }

  @ParameterizedTest
  @MethodSource("seeds")
  void expiryAndOrphans(long seed) throws Exception {
    RandomValues values = new RandomValues(seed);
    TableIdentifier name = TableIdentifier.of("aging", "t" + seed);
    Table table = new RandomTable(CATALOG, name, values, 1 + (int) seed % 3, true).table;
    addRefs(table, values);
    int retained = 1 + values.random.nextInt(4);
    Thread.sleep(5);
    Set<Long> expected = new TreeSet<>(snapshotIds(table));
    table.expireSnapshots().expireOlderThan(System.currentTimeMillis()).retainLast(retained).apply().forEach(gone -> expected.remove(gone.snapshotId()));
    Map<Long, List<String>> rows = rowsOf(table, expected);
    Set<String> before = stored(table);
    Set<String> strays = new TreeSet<>(before);
    strays.removeAll(reachable(table));

    String expire = "{\"operation\": \"expire-snapshots\", \"olderThanMs\": 0, \"retainLast\": " + retained;
    JsonNode foreseen = run(name, expire + ", \"dryRun\": true}");
    assertThat(stored(table)).isEqualTo(before);
    JsonNode changes = run(name, expire + "}");
    assertThat(changes).isEqualTo(foreseen);
    table.refresh();
    assertThat(snapshotIds(table)).containsExactlyInAnyOrderElementsOf(expected);
    Set<String> needed = reachable(table);
    needed.addAll(strays);
    assertThat(stored(table)).isEqualTo(needed);

    Files.writeString(folder(table).resolve("data/stray.parquet"), "");
    Thread.sleep(5);
    assertThat(run(name, "{\"operation\": \"remove-orphans\", \"olderThanMs\": 0}").get("deletedFiles").asInt()).isEqualTo(strays.size() + 1);
    assertThat(stored(table)).isEqualTo(reachable(table));
    assertThat(rowsOf(table, expected)).isEqualTo(rows);

    changes.get("sample").forEach(file -> SEEN.add("deleted " + file.asText().replaceFirst(".*\\.", ".")));
    SEEN.add(changes.get("removedRefs").isEmpty() ? "removed no ref" : "removed a ref");
    SEEN.add(expected.size() > retained ? "kept an old snapshot" : "kept only the last");
  }

  private static void addRefs(Table table, RandomValues values) {
    List<Long> history = SnapshotUtil.currentAncestorIds(table);
    ManageSnapshots refs = table.manageSnapshots().createTag("tag", values.pick(history)).createBranch("branch", values.pick(history));
    switch (values.random.nextInt(4)) {
      case 0 -> refs.setMinSnapshotsToKeep("branch", 3);
      case 1 -> refs.setMaxSnapshotAgeMs("branch", 3_600_000);
      default -> refs.setMaxRefAgeMs("tag", 1).setMaxRefAgeMs("branch", 1);
    }
    refs.commit();
    // What was rolled back is on no branch.
    if (values.oneIn(3)) {
      table.manageSnapshots().rollbackTo(history.get(2)).commit();
    }
  }

  private static List<Long> snapshotIds(Table table) {
    List<Long> ids = new ArrayList<>();
    table.snapshots().forEach(snapshot -> ids.add(snapshot.snapshotId()));
    return ids;
  }

  private static Map<Long, List<String>> rowsOf(Table table, Set<Long> snapshots) throws IOException {
    Map<Long, List<String>> rows = new HashMap<>();
    for (long id : snapshots) {
      rows.put(id, list(IcebergGenerics.read(table).useSnapshot(id).select("id").build(), row -> "" + row.getField("id")).stream().sorted().toList());
    }
    return rows;
  }

  private static Path folder(Table table) {
    return Path.of(URI.create(table.location()));
  }

  static Set<String> stored(Table table) throws IOException {
    try (var paths = Files.walk(folder(table))) {
      return paths.filter(Files::isRegularFile).map(path -> path.getFileName().toString()).collect(Collectors.toCollection(TreeSet::new));
    }
  }

  static Set<String> reachable(Table table) throws IOException {
    List<String> paths = new ArrayList<>(ReachableFileUtil.metadataFileLocations(table, false));
    for (Snapshot snapshot : table.snapshots()) {
      paths.add(snapshot.manifestListLocation());
      for (ManifestFile manifest : snapshot.allManifests(table.io())) {
        paths.add(manifest.path());
        paths.addAll(manifest.content() == ManifestContent.DATA
            ? list(ManifestFiles.read(manifest, table.io(), table.specs()), file -> file.location())
            : list(ManifestFiles.readDeleteManifest(manifest, table.io(), table.specs()), file -> file.location()));
      }
    }
    return paths.stream().map(path -> path.replaceFirst(".*/", "")).collect(Collectors.toCollection(TreeSet::new));
  }

  /** Waits for the job, and gives its changes. */
  static JsonNode run(TableIdentifier name, String request) throws Exception {
    String jobs = System.getProperty("uri").replace("/catalog", "/management") + "/v1/catalogs/default/namespaces/" + name.namespace() + "/tables/" + name.name() + "/maintenance";
    JsonNode job = send(HttpRequest.newBuilder(URI.create(jobs)).POST(HttpRequest.BodyPublishers.ofString(request)));
    while (job.get("state").asText().equals("running")) {
      Thread.sleep(20);
      job = send(HttpRequest.newBuilder(URI.create(jobs + "/" + job.get("id").asText())));
    }
    assertThat(job.get("state").asText()).as("%s", job).isEqualTo("finished");
    return job.get("changes");
  }

  private static JsonNode send(HttpRequest.Builder request) throws Exception {
    HttpResponse<String> reply = HTTP.send(request.header("Authorization", "Bearer " + System.getProperty("token")).build(), HttpResponse.BodyHandlers.ofString());
    assertThat(reply.statusCode()).as(reply.body()).isLessThan(300);
    return JsonUtil.mapper().readTree(reply.body());
  }
}
