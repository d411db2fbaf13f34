//! The actions that manage a table's restrictions, each with its one declaration.

use nunatak_api_spec::management::{Privilege, Restriction};
use nunatak_catalog::{Kind, Name, TableName};

use super::Object;
use super::spec::{IfRestricted, Named, Spec};
use crate::audit::event;

#[derive(Debug, Clone, Copy)]
pub enum RestrictionAction<'a> {
    /// Reads the restrictions, or what they mean for someone.
    Read(&'a TableName),
    Put(&'a TableName, &'a Name, &'a Restriction),
    Delete(&'a TableName, &'a Name),
}

/// Says all that a restriction hides and from whom, for the audit trail.
fn described(name: &Name, restriction: &Restriction) -> String {
    let mut parts = vec![name.to_string()];
    if !restriction.except.is_empty() {
        parts.push(format!("except {}", restriction.except.join(", ")));
    }
    let masks = restriction.masks.iter();
    parts.extend(masks.map(|mask| format!("{} on {}", mask.action, mask.column)));
    parts.extend(
        restriction
            .row_filter
            .iter()
            .map(|filter| format!("rows {filter}")),
    );
    parts.join("; ")
}

impl<'a> RestrictionAction<'a> {
    pub(super) fn spec(self) -> Spec<'a> {
        let (spec, table) = match self {
            Self::Read(table) => (Spec::read("read-restrictions", Named::table(table)), table),
            Self::Put(table, name, restriction) => {
                let spec = Spec::change(event!("put-restriction"), Named::table(table));
                (spec.detail(described(name, restriction)), table)
            }
            Self::Delete(table, name) => {
                let spec = Spec::change(event!("delete-restriction"), Named::table(table));
                (spec.detail(name.as_str()), table)
            }
        };
        let table = Object::Existing(Kind::Table, table.clone());
        spec.needs([Privilege::CatalogManageAccess], table)
            .if_restricted(IfRestricted::Ignore)
    }
}
