package nunatak;

import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.OffsetDateTime;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.UUID;
import java.util.stream.Stream;
import org.apache.iceberg.PartitionField;
import org.apache.iceberg.Schema;
import org.apache.iceberg.Table;
import org.apache.iceberg.data.GenericRecord;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.expressions.Expression;
import org.apache.iceberg.expressions.Expression.Operation;
import org.apache.iceberg.expressions.Expressions;
import org.apache.iceberg.expressions.UnboundTerm;
import org.apache.iceberg.transforms.Transform;
import org.apache.iceberg.types.Type;
import org.apache.iceberg.types.Type.TypeID;
import org.apache.iceberg.types.TypeUtil;
import org.apache.iceberg.types.Types;
import org.apache.iceberg.util.DateTimeUtil;
import org.apache.iceberg.variants.Variant;
import org.apache.iceberg.variants.VariantValue;
import org.apache.iceberg.variants.Variants;

/** Rows and filters from the same few values, many of them at the edge of a partition, so that they often meet. */
class RandomValues {
  private static final List<LocalDateTime> MOMENTS =
      List.of("1968-12-31T23:59:59.999999", "1969-01-01T00:00", "1969-11-30T12:00", "1969-12-31T23:00", "1970-01-01T00:00",
              "2024-02-29T23:59:59.999999", "2024-03-01T00:00", "2024-03-01T00:59:59.999999", "2024-03-01T01:00", "2025-01-01T00:00")
          .stream().map(LocalDateTime::parse).toList();
  private static final List<String> TEXTS = List.of("", "a", "ab", "abc", "abd", "ac", "b", "ba", "é", "éa", "漢字かな", "\uffffz");
  private static final List<Operation> COMPARISONS =
      List.of(Operation.LT, Operation.LT_EQ, Operation.GT, Operation.GT_EQ, Operation.EQ, Operation.EQ, Operation.NOT_EQ);

  final Random random;

  RandomValues(long seed) {
    random = new Random(seed * 7919 + 13);
  }

  <T> T pick(List<T> choices) {
    return choices.get(random.nextInt(choices.size()));
  }

  boolean oneIn(int chances) {
    return random.nextInt(chances) == 0;
  }

  /** Returns the columns that have one comparable value in each row, in the order of their ids. */
  static List<Types.NestedField> plainColumns(Schema schema) {
    return TypeUtil.indexById(schema.asStruct()).values().stream()
        .filter(field -> field.type().isPrimitiveType() && field.type().typeId() != TypeID.UNKNOWN && schema.accessorForField(field.fieldId()) != null)
        .sorted((a, b) -> a.fieldId() - b.fieldId())
        .toList();
  }

  /** Keeps most of `similar`, so that a file's bounds are narrow. */
  Record row(Types.StructType type, Record similar) {
    Record row = GenericRecord.create(type);
    for (Types.NestedField field : type.fields()) {
      if (similar != null && !oneIn(6)) {
        row.setField(field.name(), similar.getField(field.name()));
      } else if (field.name().equals("nans") && oneIn(3)) {
        row.setField(field.name(), Double.NaN);
      } else if (field.isRequired() || !oneIn(6)) {
        row.setField(field.name(), value(field.type()));
      }
    }
    return row;
  }

  private Object value(Type type) {
    int number = pick(List.of(-129, -11, -10, -1, 0, 1, 9, 10, 11, 128));
    LocalDateTime moment = pick(MOMENTS);
    return switch (type.typeId()) {
      case STRUCT -> row(type.asStructType(), null);
      case LIST -> Stream.generate(() -> value(type.asListType().elementType())).limit(random.nextInt(3)).toList();
      case MAP -> Map.of(pick(TEXTS), BigDecimal.valueOf(number % 10));
      case VARIANT -> Variant.of(Variants.emptyMetadata(), pick(List.<VariantValue>of(Variants.of(number), Variants.of(pick(TEXTS)), Variants.ofNull())));
      case UNKNOWN -> null;
      case BOOLEAN -> random.nextBoolean();
      case INTEGER -> number;
      case LONG -> oneIn(8) ? (long) number << 33 : (long) number;
      case FLOAT -> number / 10f;
      case DOUBLE -> number / 4d;
      case DECIMAL -> BigDecimal.valueOf(number, ((Types.DecimalType) type).scale());
      case DATE -> moment.toLocalDate();
      case TIME -> moment.toLocalTime();
      case TIMESTAMP -> ((Types.TimestampType) type).shouldAdjustToUTC() ? moment.atOffset(ZoneOffset.UTC) : moment;
      case TIMESTAMP_NANO -> moment.plusNanos(pick(List.of(0, 1, 999)));
      case STRING -> pick(TEXTS);
      case UUID -> new UUID(number, 7);
      case FIXED -> new byte[] {(byte) number, 1};
      case BINARY -> ByteBuffer.wrap(pick(TEXTS).getBytes(java.nio.charset.StandardCharsets.UTF_8));
      default -> throw new IllegalArgumentException(type.toString());
    };
  }

  /** In one of the forms that engines give to Java. */
  private Object literal(Type type) {
    Object value = value(type);
    boolean asText = random.nextBoolean() || type.typeId() == TypeID.TIMESTAMP_NANO;
    if (value instanceof LocalDate date) {
      return asText ? date.toString() : (Object) DateTimeUtil.daysFromDate(date);
    } else if (value instanceof LocalTime time) {
      return asText ? time.toString() : (Object) DateTimeUtil.microsFromTime(time);
    } else if (value instanceof LocalDateTime moment) {
      return asText ? moment.toString() : (Object) DateTimeUtil.microsFromTimestamp(moment);
    } else if (value instanceof OffsetDateTime moment) {
      return asText ? moment.withOffsetSameInstant(ZoneOffset.ofHours(2)).toString() : (Object) DateTimeUtil.microsFromTimestamptz(moment);
    }
    return type.typeId() == TypeID.INTEGER && oneIn(20) ? pick(List.of(1L << 40, -1L << 40)) : value;
  }

  Expression filter(Table table, Schema schema, int depth) {
    return switch (depth == 0 ? 3 : random.nextInt(6)) {
      case 0 -> Expressions.and(filter(table, schema, depth - 1), filter(table, schema, depth - 1));
      case 1 -> Expressions.or(filter(table, schema, depth - 1), filter(table, schema, depth - 1));
      case 2 -> Expressions.not(filter(table, schema, depth - 1));
      default -> predicate(table, schema);
    };
  }

  @SuppressWarnings("unchecked")
  private Expression predicate(Table table, Schema schema) {
    List<PartitionField> partitioning = new ArrayList<>();
    table.specs().values().forEach(spec -> partitioning.addAll(spec.fields()));
    partitioning.removeIf(field -> field.transform().isVoid() || schema.findField(field.sourceId()) == null);
    List<Integer> ids = plainColumns(schema).stream().map(Types.NestedField::fieldId).toList();
    PartitionField field = partitioning.isEmpty() || oneIn(3) ? null : pick(partitioning);
    int id = field == null ? pick(ids) : field.sourceId();
    String name = schema.findColumnName(id);
    Type type = schema.findType(id);
    UnboundTerm<Object> term = Expressions.ref(name);
    // Java takes a test of a transform for one of the column itself, if that is a partition field too.
    boolean isIdentity = partitioning.stream().anyMatch(other -> other.sourceId() == id && other.transform().isIdentity());
    if (field != null && !isIdentity && oneIn(4)) {
      Transform<Object, Object> transform = (Transform<Object, Object>) field.transform();
      Object value = transform.bind(type).apply(Expressions.predicate(Operation.EQ, name, literalInRange(type)).literal().to(type).value());
      return Expressions.predicate(pick(COMPARISONS), Expressions.transform(name, transform), List.of(value));
    }
    return switch (random.nextInt(7)) {
      case 0 -> Expressions.predicate(pick(List.of(Operation.IS_NULL, Operation.NOT_NULL)), term);
      case 1 -> Expressions.predicate(pick(List.of(Operation.IN, Operation.NOT_IN)), term, List.of(literal(type), literal(type), literal(type)));
      case 2, 3 -> switch (type.typeId()) {
        case STRING -> Expressions.predicate(pick(List.of(Operation.STARTS_WITH, Operation.NOT_STARTS_WITH)), term, List.of(pick(TEXTS)));
        case FLOAT, DOUBLE -> Expressions.predicate(pick(List.of(Operation.IS_NAN, Operation.NOT_NAN)), term);
        default -> Expressions.predicate(Operation.EQ, term, List.of(literal(type)));
      };
      // The order of UUIDs is a deliberate difference.
      default -> Expressions.predicate(type.typeId() == TypeID.UUID ? Operation.EQ : pick(COMPARISONS), term, List.of(literal(type)));
    };
  }

  private Object literalInRange(Type type) {
    return type.typeId() == TypeID.INTEGER ? value(type) : literal(type);
  }
}
