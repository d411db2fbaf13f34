//! Applies the updates to schemas, partition specs and sort orders.

use std::collections::HashSet;
use std::sync::Arc;

use super::TableMetadata;
use crate::error::{Result, ensure};
use crate::json::{check_nesting, unique_ids};
use crate::partition::{FIRST_FIELD_ID, PartitionSpec};
use crate::schema::Schema;
use crate::sort::{SortOrder, UNSORTED_ID};
use crate::transform::SourceTransform;
use crate::{next_id, resolve_id};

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
pub(super) struct StructureEdit {
    schemas: Added,
    specs: Added,
    orders: Added,
    /// Whether [`Self::finish`] has to check that the schema, specs and sort order fit together.
    ///
    /// It is set only for a new table, or when the commit changes which of them is current. So a
    /// registered table that would fail the check can still be appended to.
    needs_check: bool,
}

impl StructureEdit {
    pub fn require_check(&mut self) {
        self.needs_check = true;
    }

    /// Adds a schema under the next free id, unless the table already has an equal one.
    pub fn add_schema(&mut self, table: &mut TableMetadata, schema: &Schema) -> Result<bool> {
        let mut schema = schema.accepted()?;
        schema.check_format_version(table.format_version)?;
        let last_column_id = schema
            .columns()
            .all
            .iter()
            .map(|column| column.id)
            .fold(table.last_column_id, i32::max);
        let existing_id = table
            .schemas
            .iter()
            .find(|known| known.same_as(&schema))
            .map(|known| known.schema_id);
        let id = match existing_id {
            Some(id) if last_column_id == table.last_column_id => {
                // As in Java, a schema that the table had before this commit does not count as
                // added, so -1 cannot refer to it.
                if self.schemas.last.is_some() {
                    self.schemas.last = self.schemas.all.get(&id).copied();
                }
                return Ok(false);
            }
            Some(id) => id,
            None => {
                let id = next_id(
                    table.current_schema_id,
                    table.schemas.iter().map(|known| known.schema_id),
                )?;
                schema.schema_id = id;
                table.schemas.push(Arc::new(schema));
                id
            }
        };
        table.last_column_id = last_column_id;
        self.schemas.record(id);
        Ok(true)
    }

    pub fn set_current_schema(&mut self, table: &mut TableMetadata, id: i32) -> Result<bool> {
        let id = resolve_id(id, self.schemas.last, "schema")?;
        if !self.set_current_id(&mut table.current_schema_id, id) {
            return Ok(false);
        }
        let columns = table.current_schema()?.columns();
        table
            .partition_specs
            .iter()
            .try_for_each(|spec| spec.check_names(&columns))?;
        Ok(true)
    }

    pub fn remove_schemas(&mut self, table: &mut TableMetadata, ids: &[i32]) -> Result<bool> {
        ensure!(
            !ids.contains(&table.current_schema_id),
            "Cannot remove the current schema"
        );
        table
            .schemas
            .retain(|schema| !ids.contains(&schema.schema_id));
        Ok(!ids.is_empty())
    }

    /// Adds a partition spec under the next free id, unless the table already has an equal one.
    pub fn add_spec(&mut self, table: &mut TableMetadata, spec: &PartitionSpec) -> Result<bool> {
        check_nesting(spec, "partition spec")?;
        let mut spec = spec.clone();
        for field in &mut spec.fields {
            normalize(table, &mut field.source)?;
        }
        spec.check_usable(&table.current_schema()?.columns())?;
        if let Some(known) = table
            .partition_specs
            .iter()
            .find(|known| known.same_as(&spec))
        {
            // -1 now refers to the existing spec, but only if the commit has added a spec before.
            if self.specs.last.is_some() {
                self.specs.last = Some(known.spec_id);
            }
            return Ok(false);
        }
        assign_field_ids(table, &mut spec)?;
        spec.spec_id = next_id(0, table.partition_specs.iter().map(|known| known.spec_id))?;
        table.last_partition_id = table.last_partition_id.max(spec.highest_field_id());
        self.specs.record(spec.spec_id);
        table.partition_specs.push(spec);
        Ok(true)
    }

    pub fn set_default_spec(&mut self, table: &mut TableMetadata, id: i32) -> Result<bool> {
        let id = resolve_id(id, self.specs.last, "spec")?;
        Ok(self.set_current_id(&mut table.default_spec_id, id))
    }

    pub fn remove_specs(&mut self, table: &mut TableMetadata, ids: &[i32]) -> Result<bool> {
        ensure!(
            !ids.contains(&table.default_spec_id),
            "Cannot remove the default partition spec"
        );
        table
            .partition_specs
            .retain(|spec| !ids.contains(&spec.spec_id));
        Ok(!ids.is_empty())
    }

    /// Adds a sort order under the next free id, unless the table already has an equal one.
    pub fn add_sort_order(&mut self, table: &mut TableMetadata, order: &SortOrder) -> Result<bool> {
        check_nesting(order, "sort order")?;
        let mut order = order.clone();
        for field in &mut order.fields {
            normalize(table, &mut field.source)?;
        }
        order.check_usable(&table.current_schema()?.columns())?;
        if let Some(known) = table.sort_orders.iter().find(|known| known.same_as(&order)) {
            // -1 now refers to the existing order, but only if the commit has added one before.
            if self.orders.last.is_some() {
                self.orders.last = Some(known.order_id);
            }
            return Ok(false);
        }
        order.order_id = if order.fields.is_empty() {
            UNSORTED_ID
        } else {
            next_id(
                UNSORTED_ID + 1,
                table.sort_orders.iter().map(|known| known.order_id),
            )?
        };
        self.orders.record(order.order_id);
        table.sort_orders.push(order);
        Ok(true)
    }

    pub fn set_default_sort_order(&mut self, table: &mut TableMetadata, id: i32) -> Result<bool> {
        let id = resolve_id(id, self.orders.last, "sort order")?;
        Ok(self.set_current_id(&mut table.default_sort_order_id, id))
    }

    /// Sets the id of the current schema, spec or sort order, and returns whether it has changed.
    fn set_current_id(&mut self, current: &mut i32, id: i32) -> bool {
        let changed = std::mem::replace(current, id) != id;
        self.needs_check |= changed;
        changed
    }

    /// Checks that the specs and the default sort order fit the current schema. This has to wait
    /// for the last update, because a commit may drop a column first and its partition field
    /// afterwards.
    pub fn finish(self, table: &TableMetadata) -> Result<()> {
        if !self.needs_check {
            return Ok(());
        }
        let columns = table.current_schema()?.columns();
        table.default_spec()?.check_usable(&columns)?;
        table.default_sort_order()?.check_usable(&columns)?;
        table
            .partition_specs
            .iter()
            .try_for_each(|spec| spec.check_readable(&columns))
    }
}

/// Checks and normalizes the transform of a new partition or sort field.
///
/// Format version 3 lets writers bring transforms of their own. In earlier versions an unknown
/// transform is taken for a typing mistake, unless the table already uses it.
fn normalize(table: &TableMetadata, source: &mut SourceTransform) -> Result<()> {
    let partition_fields = table
        .partition_specs
        .iter()
        .flat_map(|spec| &spec.fields)
        .map(|field| &field.source);
    let sort_fields = table
        .sort_orders
        .iter()
        .flat_map(|order| &order.fields)
        .map(|field| &field.source);
    let in_use = partition_fields
        .chain(sort_fields)
        .any(|known| known.same_as(source));
    source.normalize(table.format_version >= 3 || in_use)
}

/// Gives an id to each field of a new spec that has none.
///
/// In format version 1, ids go by position. In later versions, a field reuses the id of an earlier
/// field with the same source and transform, or else gets a new one.
fn assign_field_ids(table: &TableMetadata, spec: &mut PartitionSpec) -> Result<()> {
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
        let mut earlier = table.partition_specs.iter().flat_map(|spec| &spec.fields);
        field.field_id = earlier
            .find(|known| known.source.same_as(&field.source))
            .and_then(|known| known.field_id);
        if field.field_id.is_none() {
            last_id = next_id(FIRST_FIELD_ID, std::iter::once(last_id))?;
            field.field_id = Some(last_id);
        }
    }
    unique_ids(spec.field_ids(), "partition field id")?;
    Ok(())
}
