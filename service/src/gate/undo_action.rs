//! The actions that restore what was dropped, or protect it from a drop, each with its one
//! declaration.
//!
//! The grants on a dropped table do not count until it is restored. So the actions on dropped
//! tables need their privileges on the namespace.

use nunatak_api_spec::management::Privilege;
use nunatak_catalog::{Kind, Namespace, TableName};

use super::Object;
use super::spec::{Effect, IfRestricted, Named, Spec, table_or_view};
use crate::audit::event;

#[derive(Debug, Clone, Copy)]
pub enum UndoAction<'a> {
    ListDropped(Kind, Option<&'a Namespace>),
    Restore {
        kind: Kind,
        from: &'a TableName,
        to: &'a TableName,
    },
    /// Gives up a dropped table, so that it can no longer be restored.
    EndHold(&'a TableName),
    ReadProtection(&'a Object),
    SetProtection(&'a Object, bool),
}

impl<'a> UndoAction<'a> {
    pub(super) fn spec(self) -> Spec<'a> {
        use Privilege::*;
        let namespace_of = |name: &TableName| Object::Namespace(name.namespace.clone());

        match self {
            Self::ListDropped(kind, namespace) => {
                let audit_name = table_or_view(kind, "list-dropped-tables", "list-dropped-views");
                Spec::read(audit_name, Named::container(namespace))
                    .reaching_unnamed()
                    .needs(
                        [table_or_view(kind, TableList, ViewList)],
                        Object::container(namespace),
                    )
            }
            // A restore needs the same privileges as a rename.
            Self::Restore { kind, from, to } => {
                let event = table_or_view(kind, event!("undrop-table"), event!("undrop-view"));
                Spec::change(event, Named::Tabular(kind, from))
                    .and(Named::Tabular(kind, to))
                    .detail_if(from != to, format!("to {to}"))
                    .called("A restore")
                    .reaching_unnamed()
                    .that(if from == to {
                        Effect::Ordinary
                    } else {
                        Effect::Alters
                    })
                    .needs(
                        [table_or_view(kind, TableDrop, ViewDrop)],
                        namespace_of(from),
                    )
                    .needs(
                        [table_or_view(kind, TableCreate, ViewCreate)],
                        namespace_of(to),
                    )
            }
            Self::EndHold(name) => Spec::change(event!("end-hold"), Named::table(name))
                .reaching_unnamed()
                .needs([TableDrop, TableWriteData], namespace_of(name)),
            Self::ReadProtection(object) => {
                let privilege = match object {
                    Object::Namespace(_) => NamespaceReadProperties,
                    _ => TableReadProperties,
                };
                Spec::read("read-protection", object.into())
                    .if_restricted(IfRestricted::Ignore)
                    .needs([privilege], object.clone())
            }
            Self::SetProtection(object, is_protected) => {
                let event = if is_protected {
                    event!("protect")
                } else {
                    event!("unprotect")
                };
                let privilege = match object {
                    Object::Namespace(_) => NamespaceFullMetadata,
                    _ => TableFullMetadata,
                };
                Spec::change(event, object.into())
                    .if_restricted(IfRestricted::RefuseUnlessAccessAdmin)
                    .needs([privilege], object.clone())
            }
        }
    }
}
