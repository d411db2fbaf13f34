//! Applies the updates to schemas, partition specs and sort orders.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use super::TableMetadata;
use super::document::missing;
use super::transforms::TransformIndex;
use crate::error::{Result, ensure};
use crate::json::{check_nesting, unique_ids};
use crate::numbered::ListEdit;
use crate::partition::{FIRST_FIELD_ID, PartitionSpec};
use crate::schema::{Columns, Schema};
use crate::sort::{SortOrder, UNSORTED_ID};
use crate::transform::{SourceTransform, Transform};
use crate::{next_id, resolve_id};

/// Java checks every spec against each schema that becomes current. We do so for this many in one
/// commit, and then only for the last, so that the time stays linear.
const SCHEMAS_CHECKED_AT_ONCE: usize = 8;
/// How often a commit may return to an earlier schema and add a spec or a sort order on it. Each
/// return takes as long as the schema is large.
const MAX_REPEATED_INDEXINGS: usize = 100;

/// The objects of one kind that this commit has added.
#[derive(Default)]
struct Added {
    all: HashSet<i32>,
    /// The id that -1 stands for in a later update.
    last: Option<i32>,
}

impl Added {
    fn record(&mut self, id: i32) {
        self.all.insert(id);
        self.last = Some(id);
    }
}

/// What one commit has done to a table's schemas, partition specs and sort orders so far.
#[derive(Default)]
pub(super) struct StructureEdit<'a> {
    schemas: ListEdit<Arc<Schema>>,
    specs: ListEdit<PartitionSpec>,
    orders: ListEdit<SortOrder>,
    added_schemas: Added,
    added_specs: Added,
    added_orders: Added,
    /// For each schema in the table's list, the one that it was copied from: the base version's,
    /// or an update's. Those do not move, and so `columns` can borrow from them.
    originals: Vec<&'a Schema>,
    /// The columns of the schema that was last needed, with its position. Those of all schemas
    /// together could be far larger than their JSON.
    columns: Option<(usize, Rc<Columns<'a>>)>,
    /// The positions of the schemas whose columns have been indexed, and how often one was again.
    indexed: HashSet<usize>,
    repeated_indexings: usize,
    transforms: TransformIndex,
    schema_changes: usize,
    /// Whether [`Self::finish`] has to check that the schema, specs and sort order fit together.
    ///
    /// It is set only for a new table, or when the commit changes which of them is current. So a
    /// registered table that would fail the check can still be appended to.
    needs_check: bool,
}

impl<'a> StructureEdit<'a> {
    pub fn new(base: &'a TableMetadata) -> Self {
        Self {
            originals: base.schemas().collect(),
            ..Self::default()
        }
    }

    pub fn require_check(&mut self) {
        self.needs_check = true;
    }

    fn current_position(&mut self, table: &TableMetadata) -> Result<usize> {
        let id = table.current_schema_id;
        let position = self.schemas.position(&table.schemas, id);
        position.ok_or_else(|| missing("current schema", id))
    }

    fn current_columns(&mut self, table: &TableMetadata) -> Result<Rc<Columns<'a>>> {
        let position = self.current_position(table)?;
        let columns = match self.columns.take() {
            Some((last, columns)) if last == position => columns,
            _ => {
                if !self.indexed.insert(position) {
                    self.repeated_indexings += 1;
                }
                ensure!(
                    self.repeated_indexings <= MAX_REPEATED_INDEXINGS,
                    "A commit may go back to an earlier schema {MAX_REPEATED_INDEXINGS} times to add \
                     a partition spec or a sort order; split it"
                );
                Rc::new(self.originals[position].columns())
            }
        };
        self.columns = Some((position, Rc::clone(&columns)));
        Ok(columns)
    }

    /// Adds a schema under the next free id, unless the table already has an equal one.
    pub fn add_schema(&mut self, table: &mut TableMetadata, sent: &'a Schema) -> Result<bool> {
        let mut schema = Arc::new(sent.accepted()?);
        schema.check_format_version(table.format_version)?;
        let last_column_id = schema
            .columns()
            .all
            .iter()
            .map(|column| column.id)
            .fold(table.last_column_id, i32::max);
        let id = match self.schemas.id_of_equal(&table.schemas, &schema) {
            Some(id) if last_column_id == table.last_column_id => {
                // As in Java, a schema that the table had before this commit does not count as
                // added, so -1 cannot refer to it.
                let added = &mut self.added_schemas;
                if added.last.is_some() {
                    added.last = added.all.get(&id).copied();
                }
                return Ok(false);
            }
            Some(id) => id,
            None => {
                let id = self
                    .schemas
                    .next_id(&table.schemas, table.current_schema_id)?;
                Arc::make_mut(&mut schema).schema_id = id;
                self.schemas.push(&mut table.schemas, schema);
                self.originals.push(sent);
                id
            }
        };
        table.last_column_id = last_column_id;
        self.added_schemas.record(id);
        Ok(true)
    }

    pub fn set_current_schema(&mut self, table: &mut TableMetadata, id: i32) -> Result<bool> {
        let id = resolve_id(id, self.added_schemas.last, "schema")?;
        if !self.set_current_id(&mut table.current_schema_id, id) {
            return Ok(false);
        }
        self.current_position(table)?;
        self.schema_changes += 1;
        if self.schema_changes <= SCHEMAS_CHECKED_AT_ONCE {
            let columns = self.current_columns(table)?;
            for spec in self.specs.remaining(&table.partition_specs) {
                spec.check_names(&columns)?;
            }
        }
        Ok(true)
    }

    pub fn remove_schemas(&mut self, table: &TableMetadata, ids: &[i32]) -> Result<bool> {
        ensure!(
            !ids.contains(&table.current_schema_id),
            "Cannot remove the current schema"
        );
        self.schemas.remove(&table.schemas, ids);
        Ok(!ids.is_empty())
    }

    /// Adds a partition spec under the next free id, unless the table already has an equal one.
    pub fn add_spec(&mut self, table: &mut TableMetadata, spec: &PartitionSpec) -> Result<bool> {
        check_nesting(spec, "partition spec")?;
        let mut spec = spec.clone();
        for field in &mut spec.fields {
            self.normalize(table, &mut field.source)?;
        }
        spec.check_usable(self.current_columns(table)?.as_ref())?;
        if let Some(id) = self.specs.id_of_equal(&table.partition_specs, &spec) {
            // -1 now refers to the existing spec, but only if the commit has added a spec before.
            if self.added_specs.last.is_some() {
                self.added_specs.last = Some(id);
            }
            return Ok(false);
        }
        self.assign_field_ids(table, &mut spec)?;
        spec.spec_id = self.specs.next_id(&table.partition_specs, 0)?;
        table.last_partition_id = table.last_partition_id.max(spec.highest_field_id());
        self.added_specs.record(spec.spec_id);
        self.specs.push(&mut table.partition_specs, spec);
        Ok(true)
    }

    pub fn set_default_spec(&mut self, table: &mut TableMetadata, id: i32) -> Result<bool> {
        let id = resolve_id(id, self.added_specs.last, "spec")?;
        Ok(self.set_current_id(&mut table.default_spec_id, id))
    }

    pub fn remove_specs(&mut self, table: &TableMetadata, ids: &[i32]) -> Result<bool> {
        ensure!(
            !ids.contains(&table.default_spec_id),
            "Cannot remove the default partition spec"
        );
        self.specs.remove(&table.partition_specs, ids);
        Ok(!ids.is_empty())
    }

    /// Adds a sort order under the next free id, unless the table already has an equal one.
    pub fn add_sort_order(&mut self, table: &mut TableMetadata, order: &SortOrder) -> Result<bool> {
        check_nesting(order, "sort order")?;
        let mut order = order.clone();
        for field in &mut order.fields {
            self.normalize(table, &mut field.source)?;
        }
        order.check_usable(self.current_columns(table)?.as_ref())?;
        if let Some(id) = self.orders.id_of_equal(&table.sort_orders, &order) {
            // -1 now refers to the existing order, but only if the commit has added one before.
            if self.added_orders.last.is_some() {
                self.added_orders.last = Some(id);
            }
            return Ok(false);
        }
        order.order_id = if order.fields.is_empty() {
            UNSORTED_ID
        } else {
            self.orders.next_id(&table.sort_orders, UNSORTED_ID + 1)?
        };
        self.added_orders.record(order.order_id);
        self.orders.push(&mut table.sort_orders, order);
        Ok(true)
    }

    pub fn set_default_sort_order(&mut self, table: &mut TableMetadata, id: i32) -> Result<bool> {
        let id = resolve_id(id, self.added_orders.last, "sort order")?;
        Ok(self.set_current_id(&mut table.default_sort_order_id, id))
    }

    /// Sets the id of the current schema, spec or sort order, and returns whether it has changed.
    fn set_current_id(&mut self, current: &mut i32, id: i32) -> bool {
        let changed = std::mem::replace(current, id) != id;
        self.needs_check |= changed;
        changed
    }

    /// Takes out what has been removed, and checks that the specs and the default sort order fit
    /// the current schema. That has to wait for the last update, because a commit may drop a column
    /// first and its partition field afterwards.
    pub fn finish(mut self, table: &mut TableMetadata) -> Result<()> {
        let mut columns = None;
        if self.needs_check {
            columns = Some(self.current_columns(table)?);
        }
        self.schemas.finish(&mut table.schemas);
        self.specs.finish(&mut table.partition_specs);
        let Some(columns) = columns else {
            return Ok(());
        };
        table.default_spec()?.check_usable(&columns)?;
        table.default_sort_order()?.check_usable(&columns)?;
        table
            .partition_specs
            .iter()
            .try_for_each(|spec| spec.check_readable(&columns))
    }

    /// The id of the first partition field that has the same source and transform.
    fn earlier_field_id(&mut self, table: &TableMetadata, source: &SourceTransform) -> Option<i32> {
        self.transforms
            .field_id(&table.partition_specs, &self.specs, source)
    }

    /// Checks and normalizes the transform of a new partition or sort field.
    ///
    /// Format version 3 lets writers bring transforms of their own. In earlier versions an unknown
    /// transform is taken for a typing mistake, unless the table already uses it.
    fn normalize(&mut self, table: &TableMetadata, source: &mut SourceTransform) -> Result<()> {
        let may_be_unknown = source.kind() == Transform::Unknown
            && (table.format_version >= 3
                || self.earlier_field_id(table, source).is_some()
                || self.transforms.is_sorted_by(&table.sort_orders, source));
        source.normalize(may_be_unknown)
    }

    /// Gives an id to each field of a new spec that has none.
    ///
    /// In format version 1, ids go by position. In later versions, a field reuses the id of an earlier
    /// field with the same source and transform, or else gets a new one.
    fn assign_field_ids(&mut self, table: &TableMetadata, spec: &mut PartitionSpec) -> Result<()> {
        if table.format_version == 1 {
            spec.number_by_position();
            let sequential = spec
                .field_ids()
                .zip(FIRST_FIELD_ID..)
                .all(|(id, expected)| id == expected);
            ensure!(
                sequential,
                "Partition field ids must count up from {FIRST_FIELD_ID} in format version 1"
            );
            return Ok(());
        }
        let mut last_id = table.last_partition_id.max(spec.highest_field_id());
        for field in spec
            .fields
            .iter_mut()
            .filter(|field| field.field_id.is_none())
        {
            field.field_id = self.earlier_field_id(table, &field.source);
            if field.field_id.is_none() {
                last_id = next_id(FIRST_FIELD_ID, std::iter::once(last_id))?;
                field.field_id = Some(last_id);
            }
        }
        unique_ids(spec.field_ids(), "partition field id")?;
        Ok(())
    }
}
