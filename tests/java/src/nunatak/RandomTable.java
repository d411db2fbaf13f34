package nunatak;

import static org.apache.iceberg.types.Types.NestedField.optional;
import static org.apache.iceberg.types.Types.NestedField.required;

import java.io.IOException;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;
import org.apache.iceberg.AppendFiles;
import org.apache.iceberg.DataFile;
import org.apache.iceberg.FileFormat;
import org.apache.iceberg.FileScanTask;
import org.apache.iceberg.NullOrder;
import org.apache.iceberg.PartitionField;
import org.apache.iceberg.PartitionKey;
import org.apache.iceberg.PartitionSpec;
import org.apache.iceberg.ReplaceSortOrder;
import org.apache.iceberg.RowDelta;
import org.apache.iceberg.Schema;
import org.apache.iceberg.Table;
import org.apache.iceberg.TableUtil;
import org.apache.iceberg.UpdatePartitionSpec;
import org.apache.iceberg.catalog.Catalog;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.GenericFileWriterFactory;
import org.apache.iceberg.data.GenericRecord;
import org.apache.iceberg.data.InternalRecordWrapper;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.deletes.BaseDVFileWriter;
import org.apache.iceberg.deletes.PositionDelete;
import org.apache.iceberg.encryption.EncryptedFiles;
import org.apache.iceberg.encryption.EncryptedOutputFile;
import org.apache.iceberg.expressions.Expressions;
import org.apache.iceberg.expressions.Literal;
import org.apache.iceberg.expressions.Term;
import org.apache.iceberg.io.OutputFileFactory;
import org.apache.iceberg.transforms.Transform;
import org.apache.iceberg.transforms.Transforms;
import org.apache.iceberg.types.Type;
import org.apache.iceberg.types.TypeUtil;
import org.apache.iceberg.types.Types;
import org.apache.iceberg.util.ContentFileUtil;

/** A table with real Parquet files and a random history: evolution of every kind, and deletes of every kind. */
class RandomTable {
  private static final Schema SCHEMA =
      new Schema(
          required(1, "id", Types.LongType.get()),
          optional(2, "flag", Types.BooleanType.get()),
          optional(3, "small", Types.IntegerType.get()),
          optional(4, "ratio", Types.FloatType.get()),
          optional(5, "nans", Types.DoubleType.get()),
          optional(6, "price", Types.DecimalType.of(9, 2)),
          optional(7, "on", Types.DateType.get()),
          optional(8, "clock", Types.TimeType.get()),
          optional(9, "local", Types.TimestampType.withoutZone()),
          optional(10, "zoned", Types.TimestampType.withZone()),
          optional(11, "Label", Types.StringType.get()),
          optional(12, "key", Types.UUIDType.get()),
          optional(13, "pair", Types.FixedType.ofLength(2)),
          optional(14, "blob", Types.BinaryType.get()),
          optional(15, "place", Types.StructType.of(optional(16, "city", Types.StringType.get()), required(17, "floor", Types.IntegerType.get()))));
  private static final List<String> TRANSFORMS =
      List.of("identity", "bucket[3]", "truncate[2]", "truncate[10]", "year", "month", "day", "hour");

  final Table table;
  private final RandomValues values;
  private final boolean hasEqualityDeletes;
  private final boolean isRich;
  /** Columns that files depend on, which Java cannot do without. */
  private final Set<Integer> kept = new HashSet<>(Set.of(1, 5, 12));
  private int names;

  RandomTable(Catalog catalog, TableIdentifier name, RandomValues values, int formatVersion, boolean hasEqualityDeletes) throws IOException {
    this(catalog, name, values, formatVersion, hasEqualityDeletes, false);
  }

  /** A rich table also has lists, maps, nested keys and the types and defaults of version 3, which only a rewrite has to handle. */
  RandomTable(Catalog catalog, TableIdentifier name, RandomValues values, int formatVersion, boolean hasEqualityDeletes, boolean isRich) throws IOException {
    this.values = values;
    this.hasEqualityDeletes = hasEqualityDeletes;
    this.isRich = isRich;
    Map<String, String> properties =
        Map.of("format-version", "" + formatVersion, "commit.manifest.min-count-to-merge", "4",
            // Bounds of UUIDs are a deliberate difference.
            "write.metadata.metrics.column.key", "counts",
            "write.avro.compression-codec", values.pick(List.of("gzip", "zstd", "snappy", "uncompressed")));
    table = catalog.createTable(name, SCHEMA, PartitionSpec.unpartitioned(), properties);
    if (isRich) {
      table.updateSchema()
          .addColumn("stops", Types.ListType.ofOptional(1, Types.StructType.of(optional(2, "key", Types.UUIDType.get()))))
          .addColumn("tags", Types.MapType.ofOptional(1, 2, Types.StringType.get(), Types.DecimalType.of(1, 0)))
          .commit();
    }
    if (!values.oneIn(4)) {
      evolveSpec();
    }
    append();
    for (int step = 0; step < 20; step++) {
      step();
    }
  }

  int version() {
    return TableUtil.formatVersion(table);
  }

  void step() throws IOException {
    List<FileScanTask> live = new ArrayList<>();
    try (var tasks = table.newScan().planFiles()) {
      tasks.forEach(live::add);
    }
    live.sort((a, b) -> a.file().location().compareTo(b.file().location()));
    int choice = live.size() < 2 ? 0 : values.random.nextInt(18);
    switch (version() == 1 && choice >= 13 ? 0 : choice) {
      case 0, 1, 2, 3, 4 -> append();
      case 5, 6 -> evolveSpec();
      case 7, 8 -> evolveSchema();
      case 9 -> table.newDelete().deleteFile(values.pick(live).file()).commit();
      case 10 -> table.rewriteManifests().clusterBy(file -> file.recordCount() % 2).commit();
      case 11 -> table.updateProperties().set("write.metadata.metrics.default", values.pick(List.of("none", "counts", "truncate(1)", "full"))).commit();
      case 12 -> table.updateProperties().set("format-version", "" + Math.min(3, version() + values.random.nextInt(2))).commit();
      case 13, 14, 15 -> deletePositions(live);
      default -> deleteByKeys();
    }
  }

  private List<Types.NestedField> primitiveColumns() {
    return RandomValues.plainColumns(table.schema());
  }

  /** Returns the names of up to three columns that Java orders as the specification does. They are never dropped. */
  List<String> columnsToOrderBy() {
    var columns = primitiveColumns().stream().filter(column -> column.type().typeId() != Type.TypeID.UUID).toList();
    return Stream.generate(() -> values.pick(columns).fieldId()).limit(3).distinct().peek(kept::add).map(table.schema()::findColumnName).toList();
  }

  void replaceSortOrder() {
    ReplaceSortOrder order = table.replaceSortOrder();
    for (String name : columnsToOrderBy()) {
      var transforms = TRANSFORMS.stream().map(Transforms::fromString).filter(transform -> transform.canTransform(table.schema().findType(name)));
      var transform = values.pick(transforms.toList());
      Term term = Expressions.transform(name, (Transform<?, ?>) transform);
      NullOrder nulls = values.pick(List.of(NullOrder.values()));
      order = values.oneIn(2) ? order.asc(term, nulls) : order.desc(term, nulls);
    }
    order.commit();
  }

  /** Adds what only version 3 has, to a table whose files lack it. */
  void addColumnsOfVersion3() throws IOException {
    table.updateSchema()
        .addColumn("place", "room" + ++names, Types.StringType.get(), null, Literal.of("hall"))
        .addColumn("stops.element", "wait" + ++names, Types.IntegerType.get(), null, Literal.of(5))
        .addColumn("variant" + ++names, Types.VariantType.get())
        .addColumn("unknown" + ++names, Types.UnknownType.get())
        .commit();
    append();
  }

  private void evolveSpec() {
    UpdatePartitionSpec update = table.updateSpec();
    List<PartitionField> fields = table.spec().fields().stream().filter(field -> !field.transform().isVoid()).toList();
    if (fields.size() > 1 || (!fields.isEmpty() && values.oneIn(2))) {
      update.removeField(values.pick(fields).name()).commit();
      return;
    }
    while (true) {
      Types.NestedField column = values.pick(primitiveColumns());
      var transform = Transforms.fromString(values.pick(TRANSFORMS));
      // JSON has no NaN, so Java cannot read a plan that has one in a partition.
      boolean isTaken = fields.stream().anyMatch(field -> field.sourceId() == column.fieldId() && field.transform().dedupName().equals(transform.dedupName()));
      if (transform.canTransform(column.type()) && !column.name().equals("nans") && !isTaken) {
        kept.add(column.fieldId());
        update.addField("part " + ++names, Expressions.transform(table.schema().findColumnName(column.fieldId()), transform)).commit();
        return;
      }
    }
  }

  private void evolveSchema() {
    var update = table.updateSchema();
    Types.NestedField column = values.pick(primitiveColumns());
    String name = table.schema().findColumnName(column.fieldId());
    Type.PrimitiveType wider =
        switch (column.type().typeId()) {
          case INTEGER -> Types.LongType.get();
          case FLOAT -> Types.DoubleType.get();
          case DECIMAL -> Types.DecimalType.of(20, 2);
          default -> null;
        };
    if (values.oneIn(4)) {
      update.addColumn("added" + ++names, version() == 3 ? Types.TimestampNanoType.withoutZone() : Types.IntegerType.get());
    } else if (wider != null) {
      update.updateColumn(name, wider);
    } else if (!kept.contains(column.fieldId()) && !name.contains(".") && values.oneIn(2)) {
      update.deleteColumn(name);
    } else if (!Set.of("id", "nans", "key").contains(name)) {
      update.renameColumn(name, "renamed" + ++names);
    }
    update.commit();
  }

  private EncryptedOutputFile newFile() {
    return EncryptedFiles.plainAsEncryptedOutput(table.io().newOutputFile("%s/data/%04d.parquet".formatted(table.location(), ++names)));
  }

  private PartitionKey partitionOf(Record row, PartitionSpec spec) {
    PartitionKey key = new PartitionKey(spec, table.schema());
    key.partition(new InternalRecordWrapper(table.schema().asStruct()).wrap(row));
    return key;
  }

  private List<DataFile> writeRows() throws IOException {
    Map<String, List<Record>> partitions = new LinkedHashMap<>();
    Record first = values.row(table.schema().asStruct(), null);
    for (int count = values.random.nextInt(5); count >= 0; count--) {
      Record row = values.row(table.schema().asStruct(), first);
      partitions.computeIfAbsent(table.spec().partitionToPath(partitionOf(row, table.spec())), path -> new ArrayList<>()).add(row);
    }
    List<DataFile> files = new ArrayList<>();
    for (List<Record> rows : partitions.values()) {
      var writer = new GenericFileWriterFactory.Builder(table).build().newDataWriter(newFile(), table.spec(), partitionOf(rows.get(0), table.spec()));
      try (writer) {
        writer.write(rows);
      }
      files.add(writer.toDataFile());
    }
    return files;
  }

  private void append() throws IOException {
    AppendFiles append = values.oneIn(2) ? table.newAppend() : table.newFastAppend();
    writeRows().forEach(append::appendFile);
    writeRows().forEach(append::appendFile);
    append.commit();
  }

  private void deletePositions(List<FileScanTask> live) throws IOException {
    FileScanTask chosen = values.pick(live);
    RowDelta delta = table.newRowDelta().validateFromSnapshot(table.currentSnapshot().snapshotId());
    if (version() == 3) {
      var writer = new BaseDVFileWriter(OutputFileFactory.builderFor(table, 1, ++names).format(FileFormat.PUFFIN).build(), path -> null);
      try (writer) {
        for (FileScanTask task : new HashSet<>(List.of(chosen, values.pick(live)))) {
          task.deletes().stream().filter(ContentFileUtil::isDV).forEach(delta::removeDeletes);
          writer.delete(task.file().location(), 0, task.spec(), task.file().partition());
        }
      }
      writer.result().deleteFiles().forEach(delta::addDeletes);
    } else {
      var writer = new GenericFileWriterFactory.Builder(table).build().newPositionDeleteWriter(newFile(), chosen.spec(), chosen.file().partition());
      try (writer) {
        for (FileScanTask task : live) {
          boolean isNeighbour = task.spec().specId() == chosen.spec().specId() && task.file().partition().equals(chosen.file().partition());
          if (task == chosen || (isNeighbour && !values.oneIn(3))) {
            writer.write(PositionDelete.<Record>create().set(task.file().location(), 0));
          }
        }
      }
      delta.addDeletes(writer.toDeleteFile());
    }
    // Position deletes apply to the rows of their own commit, and equality deletes do not.
    writeRows().forEach(delta::addRows);
    delta.commit();
  }

  private void deleteByKeys() throws IOException {
    if (!hasEqualityDeletes) {
      return;
    }
    Types.NestedField column = values.pick(table.schema().columns());
    boolean canBeKey = Set.of("integer", "long", "string", "date", "boolean", "decimal").contains(column.type().typeId().name().toLowerCase());
    Schema keys = table.schema().select(canBeKey && values.oneIn(2) ? List.of(column.name()) : canBeKey ? List.of("id", column.name()) : List.of("id"));
    if (isRich && values.oneIn(3)) {
      keys = TypeUtil.select(table.schema(), Set.of(table.schema().findType("place").asStructType().fields().get(0).fieldId()));
    }
    int[] ids = TypeUtil.getProjectedIds(keys).stream().filter(id -> table.schema().findType(id).isPrimitiveType()).sorted().mapToInt(id -> id).peek(kept::add).toArray();
    PartitionSpec spec = values.oneIn(3) ? table.specs().get(0) : table.spec();
    Record row = values.row(table.schema().asStruct(), null);
    var factory = new GenericFileWriterFactory.Builder(table).equalityFieldIds(ids).equalityDeleteRowSchema(keys).build();
    var writer = factory.newEqualityDeleteWriter(newFile(), spec, partitionOf(row, spec));
    try (writer) {
      Record key = GenericRecord.create(keys);
      for (Types.NestedField field : keys.columns()) {
        key.setField(field.name(), field.type().isStructType() ? values.row(field.type().asStructType(), null) : row.getField(field.name()));
      }
      writer.write(List.of(key, values.row(keys.asStruct(), key)));
    }
    RowDelta delta = table.newRowDelta().addDeletes(writer.toDeleteFile());
    writeRows().forEach(delta::addRows);
    delta.commit();
  }
}
