package nunatak;

import static nunatak.Json.object;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;

/**
 * Makes seeded random requests from a table's or view's current JSON. Most are valid, and the rest are
 * wrong in the ways that real clients are. It stays clear of the cases, listed in docs/tables.md, where
 * Nunatak differs from Java on purpose.
 */
final class RandomUpdates {
  private static final List<String> TYPES =
      List.of(
          "boolean", "int", "long", "LONG", "float", "double", "decimal(9,2)", "date", "time", "timestamp",
          "timestamptz", "string", "uuid", "fixed[4]", "binary");
  private static final List<String> V3_TYPES =
      List.of(
          "timestamp_ns", "timestamptz_ns", "variant", "unknown", "geometry", "geometry(srid:3857)",
          "geography", "geography(OGC:CRS84, karney)", "geometry(OGC:CRS84)", "geography(OGC:CRS84, spherical)",
          "geography(srid:4269)", "geography(srid:4269, spherical)");
  private static final Map<String, Object> DEFAULTS =
      Map.of("int", 7, "boolean", true, "string", "x", "date", "2024-02-29", "double", 1.5, "decimal(9,2)", "1.50");
  private static final List<String> TRANSFORMS =
      List.of("identity", "identity", "identity", "bucket[4]", "Bucket[8]", "truncate[3]", "year", "day", "hour", "void");

  private final Random random;
  private final long startMillis = System.currentTimeMillis();
  private int lastColumnId = 1000;
  private long lastSnapshotId = 0;

  RandomUpdates(long seed) {
    this.random = new Random(seed);
  }

  /** The timestamps that this class makes lie in the past, unlike those from a builder's own clock. */
  boolean madeTimestamp(long millis) {
    return millis < startMillis - 1000;
  }

  private long timestamp() {
    return startMillis - 2000 - random.nextInt(5000);
  }

  private boolean oneIn(int chances) {
    return random.nextInt(chances) == 0;
  }

  private <T> T pick(List<T> choices) {
    return choices.get(random.nextInt(choices.size()));
  }

  /** The id of one of the objects, or now and then of none. */
  private long pickId(JsonNode objects, String key) {
    return objects.isEmpty() || oneIn(15) ? 777 : objects.get(random.nextInt(objects.size())).get(key).asLong();
  }

  private Object type(int version, int depth) {
    return switch (depth < 2 ? random.nextInt(12) : 3) {
      case 0 -> object("type", "struct", "fields", fields(version, depth + 1));
      case 1 -> object("type", "list", "element-id", ++lastColumnId, "element", type(version, depth + 1), "element-required", false);
      case 2 -> object("type", "map", "key-id", ++lastColumnId, "key", "string", "value-id", ++lastColumnId,
          "value", type(version, depth + 1), "value-required", false);
      default -> pick(oneIn(version >= 3 ? 4 : 60) ? V3_TYPES : TYPES);
    };
  }

  private ObjectNode field(int version, int depth) {
    int id = ++lastColumnId;
    Object type = type(version, depth);
    Object fallback = oneIn(version >= 3 ? 2 : 20) ? DEFAULTS.get(type) : null;
    return object("id", id, "name", "c" + id, "required", oneIn(4), "type", type, "doc", oneIn(5) ? "é\"" : null,
        "initial-default", fallback, "write-default", fallback);
  }

  private List<ObjectNode> fields(int version, int depth) {
    List<ObjectNode> fields = new ArrayList<>();
    for (int count = 1 + random.nextInt(depth == 0 ? 6 : 2); count > 0; count--) {
      fields.add(field(version, depth));
    }
    return fields;
  }

  ObjectNode schema(int version) {
    return object("type", "struct", "schema-id", 0, "fields", fields(version, 0));
  }

  private ObjectNode evolve(JsonNode current, int version) {
    ObjectNode schema = current.deepCopy();
    ArrayNode fields = schema.withArray("fields");
    int position = random.nextInt(fields.size());
    ObjectNode chosen = (ObjectNode) fields.get(position);
    switch (random.nextInt(8)) {
      case 0 -> chosen.put("name", oneIn(3) ? "p" + random.nextInt(4) : "r" + ++lastColumnId);
      case 1 -> {
        if (fields.size() > 1) {
          fields.remove(position);
        }
      }
      case 2 -> schema.putArray("identifier-field-ids").add(chosen.get("id"));
      case 3 -> {} // The same schema again.
      default -> fields.insert(position, field(version, 0));
    }
    return schema;
  }

  private long sourceId(JsonNode schema) {
    List<JsonNode> ids = schema.findValues("id");
    return oneIn(30) ? 777 : pick(ids).asLong();
  }

  private ObjectNode spec(JsonNode schema, int firstFieldId) {
    List<ObjectNode> fields = new ArrayList<>();
    for (int count = random.nextInt(3); fields.size() < count; ) {
      fields.add(object("name", "p" + random.nextInt(8), "transform", pick(TRANSFORMS),
          "source-id", sourceId(schema), "field-id", firstFieldId + fields.size()));
    }
    return object("spec-id", random.nextInt(3), "fields", fields);
  }

  private ObjectNode sortOrder(JsonNode schema) {
    List<ObjectNode> fields = new ArrayList<>();
    for (int count = random.nextInt(3); count > 0; count--) {
      fields.add(object("transform", pick(TRANSFORMS), "source-id", sourceId(schema),
          "direction", pick(List.of("asc", "desc")), "null-order", pick(List.of("nulls-first", "nulls-last"))));
    }
    return object("order-id", fields.isEmpty() ? 0 : 1 + random.nextInt(3), "fields", fields);
  }

  ObjectNode createTable(String name) {
    int version = 1 + random.nextInt(3);
    ObjectNode schema = schema(version);
    return object("name", name, "schema", schema, "partition-spec", spec(schema, 1000), "write-order", sortOrder(schema),
        "properties", object("format-version", "" + version, "write.metadata.compression-codec", oneIn(4) ? "gzip" : null));
  }

  private static ObjectNode update(String action, Object... keysAndValues) {
    return object("action", action).setAll(object(keysAndValues));
  }

  private ObjectNode setRef(long snapshotId) {
    String name = pick(List.of("main", "main", "main", "dev", "audit"));
    boolean tag = !name.equals("main") && oneIn(2);
    return update("set-snapshot-ref", "ref-name", name, "snapshot-id", snapshotId, "type", tag ? "tag" : "branch",
        "max-ref-age-ms", oneIn(5) ? random.nextInt(9) : null, "min-snapshots-to-keep", oneIn(9) ? 2 : null);
  }

  /** Adds one to three snapshots, and mostly points a reference at each. */
  private void append(JsonNode table, List<ObjectNode> updates) {
    int version = table.get("format-version").asInt();
    long sequence = table.path("last-sequence-number").asLong();
    long nextRowId = table.path("next-row-id").asLong();
    for (int count = 1 + random.nextInt(3); count > 0; count--) {
      long id = oneIn(40) ? lastSnapshotId : ++lastSnapshotId;
      sequence += version == 1 || oneIn(25) ? 0 : 1 + random.nextInt(2);
      int rows = random.nextInt(100);
      updates.add(update("add-snapshot", "snapshot", object(
          "sequence-number", sequence == 0 ? null : sequence, "snapshot-id", id,
          "parent-snapshot-id", oneIn(8) ? null : id + 1000, "timestamp-ms", timestamp(),
          "summary", oneIn(10) ? null : object("operation", oneIn(10) ? null : "append", "rows", "" + rows),
          "manifest-list", "snap-" + id + ".avro", "schema-id", table.get("current-schema-id"),
          "first-row-id", version < 3 ? null : Math.max(0, nextRowId - (oneIn(25) ? 1 : 0)),
          "added-rows", version < 3 ? null : rows)));
      nextRowId += rows;
      if (!oneIn(5)) {
        updates.add(setRef(id));
      }
    }
  }

  private ObjectNode changeProperties(String numericKey) {
    String key = pick(List.of("a", "b", "ü", numericKey));
    return oneIn(3)
        ? update("remove-properties", "removals", oneIn(5) ? List.of() : List.of(key))
        : update("set-properties", "updates", oneIn(9) ? object() : object(key, "" + (1 + random.nextInt(4))));
  }

  private static JsonNode byId(JsonNode objects, String key, JsonNode id) {
    for (JsonNode object : objects) {
      if (object.get(key).asLong() == id.asLong()) {
        return object;
      }
    }
    throw new AssertionError("no " + key + " " + id);
  }

  /** Adds an object and makes it the default, or only one of the two. */
  private void addAndSelect(List<ObjectNode> updates, ObjectNode add, String select, String key, long existingId) {
    boolean onlySelect = oneIn(4);
    if (!onlySelect) {
      updates.add(add);
    }
    if (onlySelect || !oneIn(4)) {
      updates.add(update(select, key, onlySelect ? existingId : -1));
    }
  }

  List<ObjectNode> tableCommit(JsonNode table, String location) {
    int version = table.get("format-version").asInt();
    JsonNode schema = byId(table.get("schemas"), "schema-id", table.get("current-schema-id"));
    JsonNode snapshots = table.get("snapshots");
    List<ObjectNode> updates = new ArrayList<>();
    boolean appended = false;
    int removable = snapshots.size();
    for (int count = 1 + random.nextInt(3); count > 0; count--) {
      long snapshotId = pickId(snapshots, "snapshot-id");
      switch (random.nextInt(20)) {
        case 0, 1 -> addAndSelect(updates, update("add-schema", "schema", evolve(schema, version)),
            "set-current-schema", "schema-id", pickId(table.get("schemas"), "schema-id"));
        case 2, 3 -> addAndSelect(updates,
            update("add-spec", "spec", spec(schema, version == 1 && !oneIn(9) ? 1000 : table.get("last-partition-id").asInt() + 1)),
            "set-default-spec", "spec-id", pickId(table.get("partition-specs"), "spec-id"));
        case 4 -> addAndSelect(updates, update("add-sort-order", "sort-order", sortOrder(schema)),
            "set-default-sort-order", "sort-order-id", pickId(table.get("sort-orders"), "order-id"));
        case 5 -> updates.add(setRef(snapshotId));
        case 6 -> updates.add(update("remove-snapshot-ref", "ref-name", pick(List.of("main", "dev", "audit"))));
        case 7, 8 -> {
          // Java fails when given more ids than the table has snapshots.
          if ((removable -= 2) >= 0) {
            updates.add(update("remove-snapshots", "snapshot-ids", List.of(snapshotId, pickId(snapshots, "snapshot-id"))));
          }
        }
        case 9 -> updates.add(changeProperties("write.metadata.previous-versions-max"));
        case 10 -> updates.add(oneIn(3)
            ? update("remove-statistics", "snapshot-id", pickId(table.get("statistics"), "snapshot-id"))
            : update("set-statistics", "statistics", object("snapshot-id", snapshotId, "statistics-path", "s" + random.nextInt(9),
                "file-size-in-bytes", 9, "file-footer-size-in-bytes", 3, "blob-metadata",
                List.of(object("type", "ndv", "snapshot-id", snapshotId, "sequence-number", 1, "fields", List.of(1))))));
        case 11 -> updates.add(oneIn(3)
            ? update("remove-partition-statistics", "snapshot-id", pickId(table.get("partition-statistics"), "snapshot-id"))
            : update("set-partition-statistics", "partition-statistics",
                object("snapshot-id", snapshotId, "statistics-path", "p" + random.nextInt(9), "file-size-in-bytes", 9)));
        case 12 -> updates.add(oneIn(3)
            ? update("remove-encryption-key", "key-id", "k" + random.nextInt(3))
            : update("add-encryption-key", "encryption-key", object("key-id", "k" + random.nextInt(3), "encrypted-key-metadata", "AAEC")));
        case 13 -> updates.add(switch (random.nextInt(3)) {
          case 0 -> update("upgrade-format-version", "format-version", 1 + random.nextInt(3));
          case 1 -> update("assign-uuid", "uuid", table.get("table-uuid"));
          default -> update("set-location", "location", location + "/" + random.nextInt(2));
        });
        default -> {
          if (!appended) {
            append(table, updates);
          }
          appended = true;
        }
      }
    }
    // Last, because Java's builder goes on finding what was removed earlier in the same commit.
    if (oneIn(12)) {
      updates.add(update("remove-schemas", "schema-ids", List.of(pickId(table.get("schemas"), "schema-id"))));
    } else if (oneIn(12)) {
      updates.add(update("remove-partition-specs", "spec-ids", List.of(pickId(table.get("partition-specs"), "spec-id"))));
    }
    return updates;
  }

  ObjectNode viewVersion(long schemaId) {
    List<ObjectNode> representations = new ArrayList<>();
    representations.add(object("type", "sql", "sql", "select " + random.nextInt(4), "dialect", "spark"));
    if (oneIn(8)) {
      representations.add(object("type", "sql", "sql", "select 1", "dialect", pick(List.of("trino", "SPARK"))));
    }
    return object("version-id", 1 + random.nextInt(3), "timestamp-ms", timestamp(), "schema-id", schemaId, "summary", object(),
        "default-catalog", oneIn(4) ? "c" : null, "default-namespace", List.of("ns"), "representations", representations);
  }

  /** The id -1 only follows something new. Java refuses it after what the view already has, and the server does not. */
  List<ObjectNode> viewCommit(JsonNode view, String location) {
    List<ObjectNode> updates = new ArrayList<>();
    for (int count = 1 + random.nextInt(2); count > 0; count--) {
      long schemaId = pickId(view.get("schemas"), "schema-id");
      switch (random.nextInt(9)) {
        case 0 -> updates.add(changeProperties("version.history.num-entries"));
        case 1 -> updates.add(update("set-properties", "updates", object("replace.drop-dialect.allowed", "" + !oneIn(3))));
        case 2 -> updates.add(update("set-location", "location", location + "/" + random.nextInt(2)));
        default -> {
          if (oneIn(3)) {
            ObjectNode schema = evolve(view.get("schemas").get(0), 3);
            if (!oneIn(4)) {
              schema.withArray("fields").add(field(3, 0));
              schemaId = -1;
            }
            updates.add(update("add-schema", "schema", schema));
          }
          ObjectNode add = update("add-view-version", "view-version", viewVersion(schemaId));
          addAndSelect(updates, add, "set-current-view-version", "view-version-id", pickId(view.get("versions"), "version-id"));
          if (updates.get(updates.size() - 1).path("view-version-id").asInt() == -1) {
            add.withObjectProperty("view-version").withObjectProperty("summary").put("new", "" + ++lastColumnId);
          }
        }
      }
    }
    return updates;
  }
}
