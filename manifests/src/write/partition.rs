//! A partition spec as a manifest needs it: the types of its values, their form in Avro, and their summaries.

use apache_avro::types::Value;
use nunatak_catalog::{ErrorKind, Result};
use nunatak_metadata::partition::{PartitionField, PartitionSpec};
use nunatak_metadata::schema::{Primitive, Schema};
use nunatak_metadata::table::TableMetadata;
use serde_json::{Value as Json, json};

use crate::datum::Datum;
use crate::manifest::Partition;
use crate::manifest_list::Summary;
use crate::transform::result_type;

pub(crate) struct TypedSpec<'a> {
    pub spec: &'a PartitionSpec,
    /// One that has all the spec's sources, if there is any.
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
        // An old spec's source may have been dropped, or widened since.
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
            let of = schemas
                .iter()
                .find_map(|schema| source(schema, field))
                .map(|of| result_type(field.source.kind(), &of));
            let of = of.filter(|of| field.field_id.is_some() && avro_type(of, 0).is_some());
            of.ok_or_else(|| unknown(format!("the type of partition field {}", field.name)))
        });
        let whole = schemas.iter().find(|schema| {
            spec.fields
                .iter()
                .all(|field| source(schema, field).is_some())
        });
        Ok(Self {
            spec,
            schema: whole.unwrap_or(&current),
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

    pub(super) fn summaries<'p>(
        &self,
        partitions: impl Iterator<Item = &'p Partition> + Clone,
    ) -> Vec<Summary> {
        let summary = |(place, of): (usize, &Primitive)| {
            let values = partitions
                .clone()
                .map(|partition| partition.get(place).and_then(Option::as_ref));
            let ordered = values.clone().flatten().filter(|value| !value.is_nan());
            let [lower, upper] = [ordered.clone().min(), ordered.max()]
                .map(|value| Some(value?.to_bound(of)?.into()));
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

/// As Java spells a name that Avro would refuse.
pub(super) fn avro_name(name: &str) -> String {
    let spelled = name
        .chars()
        .enumerate()
        .map(|(place, letter)| match letter {
            '0'..='9' if place == 0 => format!("_{letter}"),
            _ if letter.is_ascii_alphanumeric() || letter == '_' => letter.into(),
            _ => format!("_x{:X}", u32::from(letter)),
        });
    spelled.collect()
}

fn decimal_bytes(precision: u32) -> Option<usize> {
    let largest = 10i128.checked_pow(precision)? - 1;
    Some(crate::datum::to_big_endian(largest).len())
}

/// `field_id` sets apart the types that Avro wants named.
pub(super) fn avro_type(of: &Primitive, field_id: i32) -> Option<Json> {
    use Primitive as P;
    let name = format!("value_{field_id}");
    let timestamp = |unit: &str, is_utc: bool| json!({"type": "long", "logicalType": unit, "adjust-to-utc": is_utc});
    Some(match of {
        P::Boolean | P::Int | P::Long | P::Float | P::Double | P::String => of.to_string().into(),
        // Java reads a length in front of a `fixed`, so this is the one form that every reader gets right.
        P::Binary | P::Fixed(_) => "bytes".into(),
        P::Date => json!({"type": "int", "logicalType": "date"}),
        P::Time => json!({"type": "long", "logicalType": "time-micros"}),
        P::Timestamp | P::Timestamptz => timestamp("timestamp-micros", *of == P::Timestamptz),
        P::TimestampNs | P::TimestamptzNs => timestamp("timestamp-nanos", *of == P::TimestamptzNs),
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

/// `None` if it is no value of that type.
pub(super) fn avro_value(value: &Datum<'_>, of: &Primitive) -> Option<Value> {
    use Primitive as P;
    Some(match (value, of) {
        (Datum::Integer(flag), P::Boolean) => Value::Boolean(*flag != 0),
        (Datum::Integer(number), P::Int | P::Date) => Value::Int((*number).try_into().ok()?),
        (Datum::Integer(unscaled), P::Decimal { precision, .. }) => {
            let size = decimal_bytes(*precision)?;
            let fits = crate::datum::to_big_endian(*unscaled).len() <= size;
            Value::Fixed(
                size,
                unscaled
                    .to_be_bytes()
                    .get(16 - size..)
                    .filter(|_| fits)?
                    .into(),
            )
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
