//! All the rules that apply to one caller, bound to one version of a table.

use std::collections::{BTreeMap, HashSet};

use nunatak_api_spec::management::{ColumnProjection, MaskAction, ReadRestrictions};
use nunatak_catalog::Result;
use nunatak_metadata::table::TableMetadata;

use super::{Predicate, Rule, masks};

#[derive(Debug, Clone)]
pub struct Policy {
    row_filter: Option<Predicate>,
    masks: BTreeMap<i32, MaskAction>,
    /// The masked fields, and all that is nested in them.
    hidden: HashSet<i32>,
}

impl Policy {
    /// Joins the rules: all their filters hold, and of two masks on one column the one that shows
    /// less. The error completes the sentence "The restriction no longer fits the table: …".
    pub fn bind<'a>(
        rules: impl IntoIterator<Item = &'a Rule>,
        table: &TableMetadata,
    ) -> Result<Self> {
        let columns = table.current_schema()?.columns();
        let mut filters = Vec::new();
        let mut masks = BTreeMap::new();
        for rule in rules {
            rule.check_is_for(table)?;
            filters.extend(rule.bound_filter(&columns)?);
            for (id, action) in rule.bound_masks(&columns)? {
                let counting = masks.entry(id).or_insert(action);
                *counting = masks::stricter(*counting, action);
            }
        }
        // A mask on a struct, a list or a map leaves nothing of what is in it.
        let masked = masks.keys().filter_map(|id| columns.by_id(*id));
        let mut hidden: HashSet<_> = masked
            .flat_map(|column| masks::ids_within(column.column_type))
            .collect();
        masks.retain(|id, _| !hidden.contains(id));
        hidden.extend(masks.keys());
        let both = |left, right| Predicate::And(Box::new([left, right]));
        Ok(Self {
            row_filter: filters.into_iter().reduce(both),
            masks,
            hidden,
        })
    }

    /// The filter sees the values before they are masked.
    pub fn row_filter(&self) -> Option<&Predicate> {
        self.row_filter.as_ref()
    }

    /// The masks by field id. None is on a field that is nested in another masked one.
    pub fn masks(&self) -> &BTreeMap<i32, MaskAction> {
        &self.masks
    }

    /// Whether a field is masked, or is nested in one that is.
    pub fn hides(&self, field_id: i32) -> bool {
        self.hidden.contains(&field_id)
    }

    pub fn read_restrictions(&self) -> ReadRestrictions {
        let projection = |(id, action): (&i32, &MaskAction)| ColumnProjection {
            field_id: *id,
            action: *action,
        };
        let mut restrictions = ReadRestrictions::default();
        restrictions.required_row_filter = self.row_filter().map(Predicate::to_json);
        restrictions.required_column_projections = self.masks.iter().map(projection).collect();
        restrictions
    }
}
