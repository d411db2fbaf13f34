//! Converts Iceberg columns to the Parquet types that the specification gives them.

use std::sync::Arc;

use nunatak_catalog::Result;
use nunatak_metadata::schema::{Field, NestedType, Primitive, Type};
use parquet::basic::{
    EdgeInterpolationAlgorithm, LogicalType, Repetition, TimeUnit, Type as Physical,
};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::schema::types::{SchemaDescriptor, Type as Node, TypePtr};

use super::failure;
use crate::compact::attempt::Attempt;
use crate::compact::obstacles::is_unknown;

/// The names of a variant's parts, which have no field ids.
pub(super) const VARIANT_METADATA: &str = "metadata";
pub(super) const VARIANT_VALUE: &str = "value";

/// Returns the columns of a new file: the table's, and then those of row lineage if it keeps them.
pub(super) fn columns_of(attempt: &Attempt) -> Result<Vec<Field>> {
    let mut columns = attempt.table.current_schema()?.fields.clone();
    if attempt.keeps_lineage() {
        let lineage = [
            iceberg::metadata_columns::row_id_field(),
            iceberg::metadata_columns::last_updated_sequence_number_field(),
        ];
        columns.extend(lineage.map(|field| Field {
            id: field.id,
            name: field.name.clone(),
            required: false,
            field_type: Type::Primitive(Primitive::Long),
            doc: None,
            initial_default: None,
            write_default: None,
            unknown: Default::default(),
        }));
    }
    Ok(columns)
}

/// Returns the fields that take a place in a data file.
pub(super) fn stored(fields: &[Field]) -> impl Iterator<Item = &Field> {
    fields.iter().filter(|field| !is_unknown(&field.field_type))
}

pub(super) fn to_parquet(columns: &[Field]) -> Result<SchemaDescriptor> {
    let root = members(columns)
        .and_then(|members| {
            Node::group_type_builder("table")
                .with_fields(members)
                .build()
        })
        .map_err(|error| failure("use the table's schema", &error))?;
    Ok(SchemaDescriptor::new(Arc::new(root)))
}

fn members(fields: &[Field]) -> ParquetResult<Vec<TypePtr>> {
    stored(fields)
        .map(|field| node(&field.name, field.id, field.required, &field.field_type))
        .collect()
}

fn node(name: &str, id: i32, is_required: bool, ty: &Type) -> ParquetResult<TypePtr> {
    let repetition = if is_required {
        Repetition::REQUIRED
    } else {
        Repetition::OPTIONAL
    };
    let (logical, members) = match ty {
        Type::Primitive(Primitive::Variant) => {
            let parts = [VARIANT_METADATA, VARIANT_VALUE].map(|name| {
                let part = Node::primitive_type_builder(name, Physical::BYTE_ARRAY);
                let part = part.with_repetition(Repetition::REQUIRED).build();
                part.map(Arc::new)
            });
            let logical = LogicalType::Variant {
                specification_version: Some(1),
            };
            let parts = parts.into_iter().collect::<ParquetResult<_>>()?;
            (Some(logical), parts)
        }
        Type::Primitive(primitive) => return leaf(name, id, repetition, primitive),
        Type::Nested(nested) => match &**nested {
            NestedType::Struct(inner) => (None, members(&inner.fields)?),
            NestedType::List(list) => {
                let element = node(
                    "element",
                    list.element_id,
                    list.element_required,
                    &list.element,
                )?;
                (Some(LogicalType::List), repeated("list", vec![element])?)
            }
            NestedType::Map(map) => {
                let key = node("key", map.key_id, true, &map.key)?;
                let value = node("value", map.value_id, map.value_required, &map.value)?;
                (
                    Some(LogicalType::Map),
                    repeated("key_value", vec![key, value])?,
                )
            }
        },
    };
    let group = Node::group_type_builder(name)
        .with_id(Some(id))
        .with_repetition(repetition)
        .with_logical_type(logical)
        .with_fields(members);
    group.build().map(Arc::new)
}

/// Returns the one member of a list or a map, which repeats.
fn repeated(name: &str, members: Vec<TypePtr>) -> ParquetResult<Vec<TypePtr>> {
    let group = Node::group_type_builder(name)
        .with_repetition(Repetition::REPEATED)
        .with_fields(members);
    Ok(vec![Arc::new(group.build()?)])
}

fn leaf(name: &str, id: i32, repetition: Repetition, ty: &Primitive) -> ParquetResult<TypePtr> {
    use Primitive as P;
    let plain = |physical| Node::primitive_type_builder(name, physical);
    let annotated = |physical, logical| plain(physical).with_logical_type(Some(logical));
    let fixed = |length| plain(Physical::FIXED_LEN_BYTE_ARRAY).with_length(length);
    let timestamp = |is_adjusted_to_u_t_c, unit| {
        let logical = LogicalType::Timestamp {
            is_adjusted_to_u_t_c,
            unit,
        };
        annotated(Physical::INT64, logical)
    };
    let builder = match ty {
        P::Boolean => plain(Physical::BOOLEAN),
        P::Int => plain(Physical::INT32),
        P::Long => plain(Physical::INT64),
        P::Float => plain(Physical::FLOAT),
        P::Double => plain(Physical::DOUBLE),
        P::Decimal { precision, scale } => {
            let storage = match precision {
                ..=9 => plain(Physical::INT32),
                10..=18 => plain(Physical::INT64),
                _ => fixed(decimal_bytes(*precision)),
            };
            let [precision, scale] = [precision, scale].map(|digits| digits.cast_signed());
            storage
                .with_logical_type(Some(LogicalType::Decimal { scale, precision }))
                .with_precision(precision)
                .with_scale(scale)
        }
        P::Date => annotated(Physical::INT32, LogicalType::Date),
        P::Time => {
            let logical = LogicalType::Time {
                is_adjusted_to_u_t_c: false,
                unit: TimeUnit::MICROS,
            };
            annotated(Physical::INT64, logical)
        }
        P::Timestamp => timestamp(false, TimeUnit::MICROS),
        P::Timestamptz => timestamp(true, TimeUnit::MICROS),
        P::TimestampNs => timestamp(false, TimeUnit::NANOS),
        P::TimestamptzNs => timestamp(true, TimeUnit::NANOS),
        P::String => annotated(Physical::BYTE_ARRAY, LogicalType::String),
        P::Uuid => fixed(16).with_logical_type(Some(LogicalType::Uuid)),
        P::Fixed(length) => fixed(length.cast_signed()),
        P::Binary => plain(Physical::BYTE_ARRAY),
        P::Geometry { crs } => {
            let crs = crs.clone();
            annotated(Physical::BYTE_ARRAY, LogicalType::Geometry { crs })
        }
        P::Geography { crs, algorithm } => {
            let logical = LogicalType::Geography {
                crs: crs.clone(),
                algorithm: algorithm.as_deref().map(edge_algorithm).transpose()?,
            };
            annotated(Physical::BYTE_ARRAY, logical)
        }
        P::Unknown | P::Variant | P::Unrecognized(_) => {
            return Err(ParquetError::General(format!("{name} has the type {ty}")));
        }
    };
    let leaf = builder.with_id(Some(id)).with_repetition(repetition);
    leaf.build().map(Arc::new)
}

/// Returns the fewest bytes that hold any number of that many digits, with its sign.
fn decimal_bytes(precision: u32) -> i32 {
    let largest = 10u128.saturating_pow(precision) - 1;
    ((largest.ilog2() + 1) / 8 + 1).cast_signed()
}

fn edge_algorithm(name: &str) -> ParquetResult<EdgeInterpolationAlgorithm> {
    use EdgeInterpolationAlgorithm as A;
    Ok(match name.to_ascii_lowercase().as_str() {
        "spherical" => A::SPHERICAL,
        "vincenty" => A::VINCENTY,
        "thomas" => A::THOMAS,
        "andoyer" => A::ANDOYER,
        "karney" => A::KARNEY,
        _ => {
            return Err(ParquetError::General(format!(
                "{name} is no edge algorithm"
            )));
        }
    })
}
