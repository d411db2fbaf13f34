//! What writing a manifest needs to know about a partition spec: the types of its values, their
//! form in Avro, and their summaries for the manifest list.

use apache_avro::types::Value;
use nunatak_catalog::{ErrorKind, Result};
use nunatak_metadata::partition::{PartitionField, PartitionSpec};
use nunatak_metadata::schema::{Primitive, Schema};
use nunatak_metadata::table::TableMetadata;
use serde_json::{Value as Json, json};

use crate::datum::{Datum, to_big_endian};
use crate::manifest::Partition;
use crate::manifest_list::Summary;
use crate::transform::result_type;

/// A partition spec with the type of each of its fields.
pub(crate) struct TypedSpec<'a> {
    pub spec: &'a PartitionSpec,
    /// The schema for the manifest's header: one that has all the spec's source columns, or else
    /// the current one.
    pub schema: &'a Schema,
    pub types: Vec<Primitive>,
}

impl<'a> TypedSpec<'a> {
    pub fn new(table: &'a TableMetadata, id: i32) -> Result<Self> {
        let unknown = |what: String| {
            ErrorKind::Unsupported.with(format!("Cannot write manifests: {what} is unknown"))
        };
        let spec = table.specs().iter().find(|spec| spec.spec_id == id);
        let spec = spec.ok_or_else(|| unknown(format!("partition spec {id}")))?;
        let current = table.current_schema()?;
        // A source column may have been dropped or widened since the spec was made. So its type is
        // looked up in the current schema first, and then in the others from newest to oldest.
        let mut schemas: Vec<_> = table.schemas().collect();
        schemas.sort_by_key(|schema| {
            std::cmp::Reverse((schema.schema_id == current.schema_id, schema.schema_id))
        });
        let source = |schema: &Schema, field: &PartitionField| {
            schema
                .columns()
                .by_id(*field.source.sources().first()?)?
                .column_type
                .as_primitive()
                .cloned()
        };
        let types = spec.fields.iter().map(|field| {
            let unknown_type = || unknown(format!("the type of partition field {}", field.name));
            let source_type = schemas.iter().find_map(|schema| source(schema, field));
            let ty = result_type(field.source.kind(), &source_type.ok_or_else(unknown_type)?);
            if field.field_id.is_none() || avro_type(&ty, 0).is_none() {
                return Err(unknown_type());
            }
            Ok(ty)
        });
        let complete = schemas.iter().find(|schema| {
            spec.fields
                .iter()
                .all(|field| source(schema, field).is_some())
        });
        Ok(Self {
            spec,
            schema: complete.unwrap_or(&current),
            types: types.collect::<Result<_>>()?,
        })
    }

    pub fn field_ids(&self) -> Vec<i32> {
        self.spec
            .fields
            .iter()
            .filter_map(|field| field.field_id)
            .collect()
    }

    /// Summarises each partition field over the files of one manifest.
    pub(super) fn summaries<'p>(
        &self,
        partitions: impl Iterator<Item = &'p Partition> + Clone,
    ) -> Vec<Summary> {
        let summary = |(index, ty): (usize, &Primitive)| {
            let values = partitions
                .clone()
                .map(|partition| partition.get(index).and_then(Option::as_ref));
            let ordered = values.clone().flatten().filter(|value| !value.is_nan());
            let to_bound = |value: &Datum<'_>| value.to_bound(ty).map(Box::from);
            let lower = ordered.clone().min().and_then(to_bound);
            let upper = ordered.max().and_then(to_bound);
            let has_nan = Some(values.clone().flatten().any(Datum::is_nan));
            Summary {
                has_null: values.into_iter().any(|value| value.is_none()),
                has_nan,
                lower,
                upper,
            }
        };
        self.types.iter().enumerate().map(summary).collect()
    }
}

/// Escapes the characters that Avro does not allow in a name, in the way that Java does.
pub(super) fn avro_name(name: &str) -> String {
    let spelled = name
        .chars()
        .enumerate()
        .map(|(index, character)| match character {
            '0'..='9' if index == 0 => format!("_{character}"),
            _ if character.is_ascii_alphanumeric() || character == '_' => character.into(),
            _ => format!("_x{:X}", u32::from(character)),
        });
    spelled.collect()
}

/// Returns the fewest bytes that hold every decimal of this precision.
fn decimal_bytes(precision: u32) -> Option<usize> {
    let largest = 10i128.checked_pow(precision)? - 1;
    Some(to_big_endian(largest).len())
}

/// Returns the Avro schema for partition values of a type, or `None` if there is none. Avro needs a
/// unique name for each `fixed` type, which is made from `field_id`.
pub(super) fn avro_type(ty: &Primitive, field_id: i32) -> Option<Json> {
    use Primitive as P;
    let name = format!("value_{field_id}");
    let timestamp = |unit: &str, is_utc: bool| {
        json!({
            "type": "long", "logicalType": unit, "adjust-to-utc": is_utc,
        })
    };
    Some(match ty {
        P::Boolean | P::Int | P::Long | P::Float | P::Double | P::String => ty.to_string().into(),
        // The specification asks for Avro's `fixed` here. But Java's reader of manifests expects a
        // length in front of such a value, and other readers expect none. All of them go by the
        // file's own schema, so `bytes` is the only form that they all get right.
        P::Binary | P::Fixed(_) => "bytes".into(),
        P::Date => json!({"type": "int", "logicalType": "date"}),
        P::Time => json!({"type": "long", "logicalType": "time-micros"}),
        P::Timestamp | P::Timestamptz => timestamp("timestamp-micros", *ty == P::Timestamptz),
        P::TimestampNs | P::TimestamptzNs => timestamp("timestamp-nanos", *ty == P::TimestamptzNs),
        P::Uuid => json!({"type": "fixed", "name": name, "size": 16, "logicalType": "uuid"}),
        P::Decimal { precision, scale } => json!({
            "type": "fixed", "name": name, "size": decimal_bytes(*precision)?,
            "logicalType": "decimal", "precision": precision, "scale": scale,
        }),
        P::Unknown | P::Variant | P::Geometry { .. } | P::Geography { .. } | P::Unrecognized(_) => {
            return None;
        }
    })
}

/// Converts a partition value to Avro. Returns `None` if it is not a value of that type.
pub(super) fn avro_value(value: &Datum<'_>, ty: &Primitive) -> Option<Value> {
    use Primitive as P;
    Some(match (value, ty) {
        (Datum::Integer(flag), P::Boolean) => Value::Boolean(*flag != 0),
        (Datum::Integer(number), P::Int | P::Date) => Value::Int((*number).try_into().ok()?),
        (Datum::Integer(unscaled), P::Decimal { precision, .. }) => {
            let size = decimal_bytes(*precision)?;
            if to_big_endian(*unscaled).len() > size {
                return None;
            }
            Value::Fixed(size, unscaled.to_be_bytes().get(16 - size..)?.into())
        }
        (
            Datum::Integer(number),
            P::Long | P::Time | P::Timestamp | P::Timestamptz | P::TimestampNs | P::TimestamptzNs,
        ) => Value::Long((*number).try_into().ok()?),
        (Datum::Float(number), P::Float) => Value::Float(*number as f32),
        (Datum::Float(number), P::Double) => Value::Double(*number),
        (Datum::Bytes(text), P::String) => str::from_utf8(text).ok()?.into(),
        (Datum::Bytes(bytes), P::Uuid) if bytes.len() == 16 => Value::Fixed(16, bytes.to_vec()),
        (Datum::Bytes(bytes), P::Binary | P::Fixed(_)) => Value::Bytes(bytes.to_vec()),
        _ => return None,
    })
}
