//! Finds one primitive column by its id, inside any number of structs.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Fields};
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_metadata::schema::{Field, NestedType, StructType, Type};
use nunatak_metadata::table::TableMetadata;

use super::conform::id_of;
use super::projection::{PartitionValues, Projection};

/// The place of a column in batches of one schema.
pub(super) struct Leaf {
    root: usize,
    /// Its index in each struct below the top-level column.
    path: Vec<usize>,
    pub ty: DataType,
}

fn not_found(id: i32) -> Error {
    ErrorKind::Internal.with(format!("The table has no plain column with the id {id}"))
}

impl Leaf {
    pub fn find(fields: &Fields, id: i32) -> Result<Self> {
        Self::search(fields, id).ok_or_else(|| not_found(id))
    }

    pub fn search(fields: &Fields, id: i32) -> Option<Self> {
        fields.iter().enumerate().find_map(|(root, field)| {
            let (path, ty) = match field.data_type() {
                DataType::Struct(members) => {
                    let inner = Self::search(members, id)?;
                    ([vec![inner.root], inner.path].concat(), inner.ty)
                }
                ty if id_of(field) == Some(id) => (Vec::new(), ty.clone()),
                _ => return None,
            };
            Some(Self { root, path, ty })
        })
    }

    /// Returns the column's values, which are null wherever a struct around them is.
    pub fn of(&self, batch: &RecordBatch) -> ArrayRef {
        let root = Arc::clone(batch.column(self.root));
        self.path.iter().fold(root, |outer, index| {
            let (_, mut members) = outer.as_struct().flatten();
            members.swap_remove(*index)
        })
    }
}

/// Returns the top-level column that holds the column `id`, without any other member. It is
/// optional at every depth, because files that were written after it was dropped lack it.
fn pruned(fields: &[Field], id: i32) -> Option<Field> {
    fields.iter().find_map(|field| {
        let field_type = match &field.field_type {
            Type::Primitive(_) if field.id == id => field.field_type.clone(),
            Type::Primitive(_) => return None,
            Type::Nested(nested) => {
                let NestedType::Struct(members) = &**nested else {
                    return None;
                };
                let fields = vec![pruned(&members.fields, id)?];
                let members = StructType {
                    fields,
                    unknown: Default::default(),
                };
                Type::Nested(Box::new(NestedType::Struct(members)))
            }
        };
        Some(Field {
            required: false,
            field_type,
            ..field.clone()
        })
    })
}

/// Returns the projection to one column, with the structs around it. The column may have been
/// dropped.
pub(super) fn lone_column(
    table: &TableMetadata,
    id: i32,
    partition: &PartitionValues,
) -> Result<Projection> {
    let in_older_schema = || {
        let found = table.schemas();
        let found =
            found.filter_map(|schema| Some((schema.schema_id, pruned(&schema.fields, id)?)));
        let newest = found.max_by_key(|(schema_id, _)| *schema_id);
        newest.map(|(_, column)| column)
    };
    let column = pruned(&table.current_schema()?.fields, id).or_else(in_older_schema);
    Projection::new(&[column.ok_or_else(|| not_found(id))?], partition)
}
