//! Works out what the columns of a file stand for, where its schema does not say.
//!
//! A file that was written before it joined the table, as by `add_files`, has no field ids. The
//! table's name mapping gives them. Such a file may also store timestamps as `INT96`, which has no
//! unit of its own.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, TimeUnit};
use iceberg::spec::{MappedField, NameMapping};
use nunatak_metadata::schema::Primitive;
use nunatak_metadata::table::TableMetadata;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use parquet::basic::Type as Physical;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};

use super::conform::id_of;
use super::projection::PartitionValues;
use crate::names::NAME_MAPPING;

/// The id for a column that is none of the table's.
const NO_COLUMN: i32 = -1;

/// The part of a name mapping for the members of one struct, list or map.
#[derive(Default)]
struct Mapping {
    by_name: HashMap<String, Arc<(Option<i32>, Self)>>,
    lowercase_names: HashSet<String>,
}

impl Mapping {
    fn new<'a>(fields: impl IntoIterator<Item = &'a MappedField>) -> Self {
        let mut mapping = Self::default();
        for field in fields {
            let members = Self::new(field.fields().iter().map(Arc::as_ref));
            let mapped = Arc::new((field.field_id(), members));
            for name in field.names() {
                mapping.by_name.insert(name.clone(), Arc::clone(&mapped));
                mapping.lowercase_names.insert(name.to_lowercase());
            }
        }
        mapping
    }
}

pub(super) struct Naming {
    /// This is `None` if the table has no name mapping that can be parsed.
    mapping: Option<Mapping>,
    /// The columns whose value is in the partition, which counts before the name mapping.
    in_partition: HashSet<i32>,
    in_nanoseconds: HashSet<i32>,
}

/// One walk through a file's columns.
struct Walk<'a> {
    naming: &'a Naming,
    leaves: std::slice::Iter<'a, ColumnDescPtr>,
    /// Whether a column is in the mapping only if case is ignored. Some engines then read its
    /// values, and others read nulls.
    is_ambiguous: bool,
}

impl Naming {
    pub fn new(table: &TableMetadata, partition: &PartitionValues) -> Self {
        let json = table.properties().get(NAME_MAPPING);
        let mapping = json.and_then(|json| serde_json::from_str::<NameMapping>(json).ok());
        let columns = table.current_schema().map(|schema| schema.columns().all);
        let in_nanoseconds = columns.into_iter().flatten().filter(|column| {
            let ty = column.column_type.as_primitive();
            matches!(ty, Some(Primitive::TimestampNs | Primitive::TimestamptzNs))
        });
        Self {
            mapping: mapping.map(|mapping| Mapping::new(mapping.fields())),
            in_partition: partition.keys().copied().collect(),
            in_nanoseconds: in_nanoseconds.map(|column| column.id).collect(),
        }
    }

    /// Returns a file's `fields` with their ids and units, or `None` if they have those already.
    /// The error is the reason why the file cannot be rewritten.
    pub fn complete(
        &self,
        schema: &SchemaDescriptor,
        fields: &Fields,
    ) -> Result<Option<Fields>, &'static str> {
        let with_ids = fields.iter().filter_map(|field| id_of(field)).count();
        let mapping = match &self.mapping {
            _ if with_ids == fields.len() => None,
            _ if with_ids > 0 => return Err("only some of their columns have field ids"),
            Some(mapping) => Some(mapping),
            None => return Err("they have no field ids, and the table has no name mapping"),
        };
        if mapping.is_none() && !schema.columns().iter().any(is_int96) {
            return Ok(None);
        }
        let mut walk = Walk {
            naming: self,
            leaves: schema.columns().iter(),
            is_ambiguous: false,
        };
        let fields = walk.members(fields, mapping);
        if walk.is_ambiguous {
            return Err("the name mapping has one of their columns only in another case");
        }
        Ok(Some(fields))
    }
}

fn is_int96(leaf: &ColumnDescPtr) -> bool {
    leaf.physical_type() == Physical::INT96
}

impl Walk<'_> {
    fn members(&mut self, fields: &Fields, mapping: Option<&Mapping>) -> Fields {
        let members = fields.iter();
        members
            .map(|field| self.field(field, field.name(), mapping))
            .collect()
    }

    /// Completes a field that `mapping` calls `name`. Without a mapping, the field keeps its id.
    fn field(&mut self, field: &Field, name: &str, mapping: Option<&Mapping>) -> FieldRef {
        let mut field = field.clone();
        let unmapped = Mapping::default();
        let mut members = None;
        if let Some(mapping) = mapping {
            let mapped = mapping.by_name.get(name);
            self.is_ambiguous |=
                mapped.is_none() && mapping.lowercase_names.contains(&name.to_lowercase());
            members = Some(mapped.map_or(&unmapped, |mapped| &mapped.1));
            let id = mapped.and_then(|mapped| mapped.0);
            let id = id.filter(|id| !self.naming.in_partition.contains(id));
            let id = id.unwrap_or(NO_COLUMN).to_string();
            field.set_metadata([(PARQUET_FIELD_ID_META_KEY.into(), id)].into());
        }
        let ty = self.contents(&field, members);
        Arc::new(field.with_data_type(ty))
    }

    fn contents(&mut self, field: &Field, mapping: Option<&Mapping>) -> DataType {
        match field.data_type() {
            DataType::Struct(members) => DataType::Struct(self.members(members, mapping)),
            DataType::List(element) => DataType::List(self.field(element, "element", mapping)),
            DataType::Map(entry, is_ordered) => {
                let mut entry = Field::clone(entry);
                if let DataType::Struct(parts) = entry.data_type() {
                    let parts = parts.iter().zip(["key", "value"]);
                    let parts = parts.map(|(part, name)| self.field(part, name, mapping));
                    entry.set_data_type(DataType::Struct(parts.collect()));
                }
                DataType::Map(Arc::new(entry), *is_ordered)
            }
            leaf => {
                // Nanoseconds in 64 bits end in the year 2262, and `INT96` goes far beyond that.
                let is_wanted_in_nanoseconds =
                    id_of(field).is_some_and(|id| self.naming.in_nanoseconds.contains(&id));
                if self.leaves.next().is_some_and(is_int96) && !is_wanted_in_nanoseconds {
                    DataType::Timestamp(TimeUnit::Microsecond, None)
                } else {
                    leaf.clone()
                }
            }
        }
    }
}
