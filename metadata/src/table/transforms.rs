//! Finds the earlier uses of a transform on the same columns, which decide how a new partition or
//! sort field is treated.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::numbered::ListEdit;
use crate::partition::PartitionSpec;
use crate::sort::SortOrder;
use crate::transform::{SourceTransform, TransformKey};

/// One partition field.
struct Use {
    /// The position of the field's spec among the table's specs.
    spec: usize,
    field_id: Option<i32>,
}

/// An index of a table's partition and sort fields, which catches up with the table when it is
/// asked.
#[derive(Default)]
pub(super) struct TransformIndex {
    /// The uses of each transform in specs, oldest first.
    in_specs: HashMap<TransformKey, VecDeque<Use>>,
    indexed_specs: usize,
    in_orders: HashSet<TransformKey>,
    indexed_orders: usize,
}

impl TransformIndex {
    /// The id of the first partition field with this transform, in the specs that remain.
    pub fn field_id(
        &mut self,
        specs: &[PartitionSpec],
        edit: &ListEdit<PartitionSpec>,
        source: &SourceTransform,
    ) -> Option<i32> {
        for (position, spec) in specs.iter().enumerate().skip(self.indexed_specs) {
            for field in &spec.fields {
                let uses = self.in_specs.entry(field.source.key()).or_default();
                uses.push_back(Use {
                    spec: position,
                    field_id: field.field_id,
                });
            }
        }
        self.indexed_specs = specs.len();

        let uses = self.in_specs.get_mut(&source.key())?;
        while edit.is_removed(specs, uses.front()?.spec) {
            uses.pop_front();
        }
        uses.front()?.field_id
    }

    pub fn is_sorted_by(&mut self, orders: &[SortOrder], source: &SourceTransform) -> bool {
        let fields = orders[self.indexed_orders..]
            .iter()
            .flat_map(|order| &order.fields);
        self.in_orders
            .extend(fields.map(|field| field.source.key()));
        self.indexed_orders = orders.len();
        self.in_orders.contains(&source.key())
    }
}
