//! Why the built-in compaction leaves some files alone, as far as the metadata tells.

use std::collections::{BTreeMap, HashSet};

use nunatak_api_spec::scan::{Content, FileFormat};
use nunatak_catalog::Result;
use nunatak_metadata::schema::{Column, NestedType, Primitive, Type};
use nunatak_metadata::table::TableMetadata;

use super::input::Input;
use crate::manifest::Entry;

const LOCATION_PROVIDER: &str = "write.location-provider.impl";

/// How many files the built-in compaction leaves alone, for each reason.
#[derive(Default)]
pub struct Obstacles(pub BTreeMap<String, u64>);

impl Obstacles {
    /// Counts more files under a reason, which completes the sentence "Skipped N file(s), since …".
    pub fn add(&mut self, reason: &str, files: u64) {
        *self.0.entry(reason.into()).or_default() += files;
    }
}

/// Tells of each of a table's files whether it can be rewritten.
pub(super) struct Abilities {
    /// Why none can, if that is so.
    pub of_table: Option<String>,
    /// The columns by which equality deletes can be applied. They include the dropped ones.
    key_columns: HashSet<i32>,
}

impl Abilities {
    pub fn of(table: &TableMetadata) -> Result<Self> {
        let columns = table.schemas().flat_map(|schema| schema.columns().all);
        let keys = columns.filter(|column| {
            let ty = column.column_type.as_primitive();
            !column.repeated && ty.is_some_and(can_be_key)
        });
        Ok(Self {
            of_table: table_obstacle(table)?,
            key_columns: keys.map(|column| column.id).collect(),
        })
    }

    pub fn obstacle(&self, input: &Input) -> Option<&str> {
        let of_files = || input.files().find_map(|file| self.of_file(&file.entry));
        self.of_table.as_deref().or_else(of_files)
    }

    fn of_file(&self, file: &Entry) -> Option<&'static str> {
        let deletes = file.deletes.iter();
        let mut keys = deletes.flat_map(|deletes| &deletes.equality_ids);
        let key_metadata = file.key_metadata.as_deref().unwrap_or_default();
        if !key_metadata.is_empty() {
            Some("they are encrypted")
        } else if matches!(file.format, FileFormat::Avro | FileFormat::Orc) {
            Some("they, or their delete files, are not Parquet")
        } else if file.content == Content::EqualityDeletes
            && !keys.all(|id| self.key_columns.contains(id))
        {
            Some("they have equality deletes on a column that is unknown, or is not a plain value")
        } else {
            None
        }
    }
}

fn can_be_key(ty: &Primitive) -> bool {
    !matches!(
        ty,
        Primitive::Unknown | Primitive::Variant | Primitive::Unrecognized(_)
    )
}

fn table_obstacle(table: &TableMetadata) -> Result<Option<String>> {
    let properties = table.properties();
    let is_parquet = properties
        .get("write.format.default")
        .is_none_or(|format| format.eq_ignore_ascii_case("parquet"));
    Ok(if table.is_encrypted() {
        Some("the table is encrypted".into())
    } else if !is_parquet {
        Some("the table's write.format.default is not Parquet".into())
    } else if properties.contains_key(LOCATION_PROVIDER) {
        Some(format!(
            "the table's {LOCATION_PROVIDER} names Java code that places its files"
        ))
    } else {
        let columns = table.current_schema()?.columns().all;
        columns.iter().find_map(column_obstacle)
    })
}

/// Whether a column of this type takes no place in a data file.
pub(super) fn is_unknown(ty: &Type) -> bool {
    ty.as_primitive() == Some(&Primitive::Unknown)
}

fn column_obstacle(column: &Column<'_>) -> Option<String> {
    let name = &column.name;
    let is_hollow = match column.column_type {
        Type::Primitive(ty @ Primitive::Unrecognized(_)) => {
            return Some(format!("column {name} has the type {ty}"));
        }
        Type::Primitive(_) => false,
        Type::Nested(nested) => match &**nested {
            NestedType::Struct(members) => {
                let mut types = members.fields.iter().map(|field| &field.field_type);
                types.all(is_unknown)
            }
            NestedType::List(list) => is_unknown(&list.element),
            NestedType::Map(map) => is_unknown(&map.key) || is_unknown(&map.value),
        },
    };
    Some(format!(
        "Parquet cannot store column {name}, whose contents have no type"
    ))
    .filter(|_| is_hollow)
}
