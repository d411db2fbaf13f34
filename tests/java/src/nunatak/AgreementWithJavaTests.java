package nunatak;

import static nunatak.Json.object;
import static org.assertj.core.api.Assertions.assertThat;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Supplier;
import java.util.stream.LongStream;
import java.util.zip.GZIPInputStream;
import org.apache.iceberg.Files;
import org.apache.iceberg.MetadataUpdateParser;
import org.apache.iceberg.PartitionSpecParser;
import org.apache.iceberg.RetryableValidationException;
import org.apache.iceberg.Schema;
import org.apache.iceberg.SchemaParser;
import org.apache.iceberg.SortOrderParser;
import org.apache.iceberg.TableMetadata;
import org.apache.iceberg.TableMetadataParser;
import org.apache.iceberg.io.InputFile;
import org.apache.iceberg.util.JsonUtil;
import org.apache.iceberg.view.ViewMetadata;
import org.apache.iceberg.view.ViewMetadataParser;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/**
 * Sends random commits both to the server and to Java's own builders. They must accept and refuse the
 * same ones, and Java must read each file that the server writes and find in it what it built itself.
 */
public class AgreementWithJavaTests {
  private static final String NAMESPACES = System.getProperty("uri") + "/v1/" + System.getProperty("warehouse") + "/namespaces";
  private static final int COMMITS_PER_SEED = 40;
  private static final HttpClient HTTP = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  private static final Map<String, Integer> ACCEPTED_ACTIONS = new TreeMap<>();
  private static final Map<Integer, Integer> STATUSES = new TreeMap<>();

  static LongStream seeds() {
    return LongStream.range(0, Long.getLong("seeds", 100));
  }

  @BeforeAll
  static void createNamespace() throws Exception {
    assertThat(post("", object("namespace", List.of("random"))).statusCode()).isEqualTo(200);
  }

  /** Guards against a generator that has stopped reaching some update or outcome. */
  @AfterAll
  static void checkCoverage() {
    System.out.println("statuses " + STATUSES + ", accepted updates " + ACCEPTED_ACTIONS);
    assertThat(ACCEPTED_ACTIONS).hasSize(25);
    assertThat(STATUSES).containsOnlyKeys(200, 400, 409);
  }

  @ParameterizedTest
  @MethodSource("seeds")
  void tables(long seed) throws Exception {
    RandomUpdates random = new RandomUpdates(seed);
    String path = "/random/tables/t" + seed;
    InputFile file = null;
    while (file == null) {
      ObjectNode request = random.createTable("t" + seed);
      file = compare(random, "/random/tables", request, () -> tableJson(create(request)), "table-uuid", "location");
    }
    String home = TableMetadataParser.read(file).location();

    for (int commit = 0; commit < COMMITS_PER_SEED; commit++) {
      TableMetadata base = TableMetadataParser.read(file);
      List<ObjectNode> updates = random.tableCommit(tableJson(base), home);
      InputFile next = compare(random, path, object("requirements", List.of(), "updates", updates), () -> {
        TableMetadata.Builder builder = TableMetadata.buildFrom(base);
        updates.forEach(update -> MetadataUpdateParser.fromJson(update.toString()).applyTo(builder));
        return tableJson(builder.build());
      });
      file = next == null ? file : next;
    }
    TableMetadataParser.read(file);
  }

  @ParameterizedTest
  @MethodSource("seeds")
  void views(long seed) throws Exception {
    RandomUpdates random = new RandomUpdates(seed);
    HttpResponse<String> created;
    do {
      created = post("/random/views", object("name", "v" + seed, "schema", random.schema(3), "view-version", random.viewVersion(0)));
    } while (created.statusCode() == 400);
    InputFile file = fileOf(created);
    String home = ViewMetadataParser.read(file).location();

    for (int commit = 0; commit < COMMITS_PER_SEED / 2; commit++) {
      ViewMetadata base = ViewMetadataParser.read(file);
      List<ObjectNode> updates = random.viewCommit(Json.parse(ViewMetadataParser.toJson(base)), home);
      InputFile next = compare(random, "/random/views/v" + seed, object("updates", updates), () -> {
        ViewMetadata.Builder builder = ViewMetadata.buildFrom(base);
        updates.forEach(update -> MetadataUpdateParser.fromJson(update.toString()).applyTo(builder));
        return Json.parse(ViewMetadataParser.toJson(builder.build()));
      });
      file = next == null ? file : next;
    }
    ViewMetadataParser.read(file);
  }

  private static TableMetadata create(JsonNode request) {
    Schema schema = SchemaParser.fromJson(request.get("schema"));
    return TableMetadata.newTableMetadata(
        schema,
        PartitionSpecParser.fromJson(request.get("partition-spec")).bind(schema),
        SortOrderParser.fromJson(request.get("write-order")).bind(schema),
        "file:/unused",
        JsonUtil.getStringMap("properties", request));
  }

  /** Java's builder lets through some metadata that its parser refuses. That counts as a refusal. */
  private static ObjectNode tableJson(TableMetadata table) {
    String json = TableMetadataParser.toJson(table);
    TableMetadataParser.fromJson(json);
    return Json.parse(json);
  }

  /** Returns the server's new file, or null if both sides refused the request. */
  private static InputFile compare(
      RandomUpdates random, String path, ObjectNode request, Supplier<ObjectNode> java, String... ignoredKeys) throws Exception {
    HttpResponse<String> reply = post(path, request);
    STATUSES.merge(reply.statusCode(), 1, Integer::sum);
    ObjectNode expected;
    try {
      expected = withShortTypeNames(java.get());
    } catch (RuntimeException refusal) {
      assertThat(reply.statusCode())
          .as("Java refused %s with %s; the server said %s", request, refusal, reply.body())
          .isEqualTo(refusal instanceof RetryableValidationException ? 409 : 400);
      return null;
    }
    assertThat(reply.statusCode()).as("Java accepted %s; the server said %s", request, reply.body()).isEqualTo(200);
    InputFile file = fileOf(reply);
    ObjectNode stored = readRaw(file);
    assertThat(Json.parse(reply.body()).get("metadata")).isEqualTo(stored);
    assertThat((Object) comparable(stored, random, ignoredKeys)).as("after %s", request).isEqualTo(comparable(expected, random, ignoredKeys));
    request.findValuesAsText("action").forEach(action -> ACCEPTED_ACTIONS.merge(action, 1, Integer::sum));
    return file;
  }

  /**
   * Java spells out the default parameters of a geospatial type. The server leaves them out, because
   * PyIceberg can parse these types only without parameters.
   */
  private static ObjectNode withShortTypeNames(ObjectNode metadata) {
    return Json.parse(
        metadata
            .toString()
            .replace("\"geometry(OGC:CRS84)\"", "\"geometry\"")
            .replace("\"geography(OGC:CRS84, spherical)\"", "\"geography\"")
            .replace("\"geography(srid:4269, spherical)\"", "\"geography(srid:4269)\""));
  }

  /** Removes what comes from the builder's own clock, and the order of what Java keeps in hash maps. */
  private static ObjectNode comparable(ObjectNode metadata, RandomUpdates random, String... ignoredKeys) {
    metadata.remove("last-updated-ms");
    metadata.remove(List.of(ignoredKeys));
    for (String log : List.of("snapshot-log", "version-log")) {
      for (JsonNode entry : metadata.path(log)) {
        if (!random.madeTimestamp(entry.get("timestamp-ms").asLong())) {
          ((ObjectNode) entry).put("timestamp-ms", "now");
        }
      }
    }
    List.of("statistics", "partition-statistics", "versions").forEach(key -> Json.sort(metadata.get(key)));
    // Java writes a null here in version 3, which the REST specification does not allow.
    if (metadata.path("current-snapshot-id").isNull()) {
      metadata.remove("current-snapshot-id");
    }
    // Java leaves out a view's properties when there are none.
    metadata.withObjectProperty("properties");
    return metadata;
  }

  private static InputFile fileOf(HttpResponse<String> reply) {
    String location = Json.parse(reply.body()).get("metadata-location").asText();
    InputFile local = Files.localInput(location.substring("file://".length()));
    // The location goes into the next version's metadata log, so it must keep the server's spelling.
    return new InputFile() {
      @Override
      public long getLength() {
        return local.getLength();
      }

      @Override
      public org.apache.iceberg.io.SeekableInputStream newStream() {
        return local.newStream();
      }

      @Override
      public String location() {
        return location;
      }

      @Override
      public boolean exists() {
        return local.exists();
      }
    };
  }

  private static ObjectNode readRaw(InputFile file) throws IOException {
    boolean gzipped = file.location().endsWith(".gz.metadata.json");
    try (InputStream stream = gzipped ? new GZIPInputStream(file.newStream()) : file.newStream()) {
      return (ObjectNode) JsonUtil.mapper().readTree(stream);
    }
  }

  private static HttpResponse<String> post(String path, JsonNode body) throws Exception {
    HttpRequest request =
        HttpRequest.newBuilder(URI.create(NAMESPACES + path))
            .header("Authorization", "Bearer " + System.getProperty("token"))
            .POST(HttpRequest.BodyPublishers.ofString(body.toString()))
            .build();
    return HTTP.send(request, HttpResponse.BodyHandlers.ofString());
  }
}
