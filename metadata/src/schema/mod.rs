//! Schemas of tables and views.
//!
//! A [`Schema`] is a tree of [`Field`]s, as in the JSON. Most checks are easier on a flat list, so
//! [`Schema::columns`] indexes every column at any depth by id and by dotted name.
//!
//! A schema in a stored file is taken as it is, even if it has a type that we do not know. A schema
//! that a commit adds is checked first: its ids and names must be unique, and its types, defaults
//! and identifier fields must be ones that Java can read back.

mod columns;
mod defaults;
mod primitive;
mod types;

use std::collections::{BTreeSet, HashMap};
use std::hash::{Hash, Hasher};

pub use columns::{Column, Columns};
pub use primitive::Primitive;
use serde::{Deserialize, Serialize};
pub use types::{Field, ListType, MapType, NestedType, StructType, Type};
use utoipa::ToSchema;

use crate::UnknownKeys;
use crate::error::{Error, Result, ensure, refuse};
use crate::json::{check_nesting, null_as_default, unique_ids};
use crate::numbered::Numbered;

/// Iceberg reserves the ids above this for metadata columns such as `_file`.
const MAX_FIELD_ID: i32 = i32::MAX - 200;
const MAX_AVERAGE_PREFIX_BYTES: usize = 512;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum StructTag {
    #[default]
    Struct,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Schema {
    #[serde(rename = "type", default)]
    #[schema(inline)]
    pub tag: StructTag,
    #[serde(default, deserialize_with = "null_as_default")]
    pub schema_id: i32,
    #[serde(
        default,
        deserialize_with = "null_as_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub identifier_field_ids: Vec<i32>,
    pub fields: Vec<Field>,
    #[serde(flatten)]
    #[schema(ignore)]
    pub unknown: UnknownKeys,
}

impl Schema {
    /// The bytes that the schema's fields take in memory, not counting their strings.
    pub fn size_of_fields(&self) -> usize {
        types::count_fields(&self.fields) * size_of::<Field>()
    }

    /// Builds an index of all the columns, at any depth.
    pub fn columns(&self) -> Columns<'_> {
        Columns::of(&self.fields)
    }

    /// Refuses a schema whose full column names would be far larger than its JSON. Each column's
    /// full name repeats the names of all that enclose it.
    pub fn check_name_lengths(&self) -> Result<()> {
        let (count, repeated_bytes) = columns::repeated_name_bytes(&self.fields);
        ensure!(
            repeated_bytes <= count.max(1000) * MAX_AVERAGE_PREFIX_BYTES,
            "The names of the schema's structs, lists and maps are too long: those that enclose a \
             column may take {MAX_AVERAGE_PREFIX_BYTES} bytes on average"
        );
        Ok(())
    }

    /// Checks a schema that a client sent, and returns a copy that is fit to be stored.
    pub(crate) fn accepted(&self) -> Result<Self> {
        check_nesting(self, "schema")?;
        self.check_name_lengths()?;
        let columns = self.columns();
        unique_ids(
            columns.all.iter().map(|column| column.id),
            "field id in the schema",
        )?;
        unique_ids(
            columns.all.iter().map(|column| column.name.as_str()),
            "column name in the schema",
        )?;
        for column in &columns.all {
            let id = column.id;
            let name = &column.name;
            ensure!(
                (0..=MAX_FIELD_ID).contains(&id),
                "Column {name} has id {id}, outside 0 to {MAX_FIELD_ID}"
            );
            match column.column_type.as_primitive() {
                Some(Primitive::Unrecognized(text)) => {
                    refuse!("Column {name} has an invalid type: {text}")
                }
                Some(Primitive::Unknown) if column.required => {
                    refuse!("Column {name} of type unknown cannot be required")
                }
                _ => {}
            }
        }
        for id in &self.identifier_field_ids {
            check_identifier(&columns, *id)?;
        }
        drop(columns);
        let mut schema = self.clone();
        defaults::normalize(&mut schema.fields)?;
        Ok(schema)
    }

    /// Fails if a column has a type or a default that this table format version does not have.
    pub(crate) fn check_format_version(&self, version: u8) -> Result<()> {
        for column in &self.columns().all {
            let name = &column.name;
            let column_type = column.column_type;
            let needed = column_type
                .as_primitive()
                .map_or(1, Primitive::first_format_version);
            ensure!(
                version >= needed,
                "Invalid schema for v{version}: column {name}: {column_type} is not supported \
                 until v{needed}"
            );
            ensure!(
                version >= 3 || !column.has_initial_default,
                "Invalid schema for v{version}: column {name}: an initial default is not \
                 supported until v3"
            );
        }
        Ok(())
    }

    /// Numbers the columns from 1 in Java's order: first all the members of a struct, and then what
    /// each of them contains. Returns a map from the old ids to the new ones.
    pub(crate) fn renumber(&mut self) -> HashMap<i32, i32> {
        let mut numbering = Numbering::default();
        numbering.visit_fields(&mut self.fields);
        for id in &mut self.identifier_field_ids {
            *id = numbering.new_ids.get(id).copied().unwrap_or(*id);
        }
        numbering.new_ids
    }
}

impl Numbered for Schema {
    fn id(&self) -> i32 {
        self.schema_id
    }

    fn same_as(&self, other: &Self) -> bool {
        self.fields == other.fields && identifiers(self) == identifiers(other)
    }

    fn hash_content(&self, state: &mut impl Hasher) {
        self.fields.hash(state);
        identifiers(self).hash(state);
    }
}

fn identifiers(schema: &Schema) -> BTreeSet<i32> {
    schema.identifier_field_ids.iter().copied().collect()
}

/// Checks that a column can identify a row: it must be one primitive value that is never null, and
/// not a floating-point number.
fn check_identifier(columns: &Columns<'_>, id: i32) -> Result<()> {
    let column = columns
        .by_id(id)
        .ok_or_else(|| Error::Invalid(format!("Identifier field {id} is not in the schema")))?;
    let problem = match column.column_type.as_primitive() {
        None | Some(Primitive::Variant) => "is not of a primitive type",
        Some(Primitive::Float | Primitive::Double) => "is a float or a double",
        _ if column.repeated => "is inside a list or a map",
        _ if !column.never_null => "is optional, or inside an optional struct",
        _ => return Ok(()),
    };
    refuse!(
        "Column {} cannot be an identifier field: it {problem}",
        column.name
    )
}

/// The state of [`Schema::renumber`].
#[derive(Default)]
struct Numbering {
    last: i32,
    new_ids: HashMap<i32, i32>,
}

impl Numbering {
    fn assign(&mut self, id: &mut i32) {
        self.last += 1;
        self.new_ids.insert(*id, self.last);
        *id = self.last;
    }

    fn visit_fields(&mut self, fields: &mut [Field]) {
        for field in fields.iter_mut() {
            self.assign(&mut field.id);
        }
        for field in fields {
            self.visit(&mut field.field_type);
        }
    }

    fn visit(&mut self, field_type: &mut Type) {
        let Type::Nested(nested) = field_type else {
            return;
        };
        match &mut **nested {
            NestedType::Struct(members) => self.visit_fields(&mut members.fields),
            NestedType::List(list) => {
                self.assign(&mut list.element_id);
                self.visit(&mut list.element);
            }
            NestedType::Map(map) => {
                self.assign(&mut map.key_id);
                self.assign(&mut map.value_id);
                self.visit(&mut map.key);
                self.visit(&mut map.value);
            }
        }
    }
}
