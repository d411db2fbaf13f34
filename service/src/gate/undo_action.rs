//! What restoring and protecting need, and how they appear in the audit trail.

use nunatak_api_spec::management::Privilege;
use nunatak_catalog::{Kind, Namespace, TableName};

use super::Object;
use super::action::{Demand, on};

#[derive(Debug, Clone, Copy)]
pub enum UndoAction<'a> {
    ListDropped(Kind, Option<&'a Namespace>),
    Restore {
        kind: Kind,
        from: &'a TableName,
        to: &'a TableName,
    },
    EndHold(&'a TableName),
    ReadProtection(&'a Object),
    SetProtection(&'a Object, bool),
}

impl UndoAction<'_> {
    /// A dropped table's own grants are asleep, so the privileges are needed on its namespace.
    pub(super) fn demands(self) -> Vec<Demand> {
        use Privilege::*;
        let around = |name: &TableName| Object::Namespace(name.namespace.clone());
        let by_level = |object: &Object, namespace, table| {
            on(
                object.clone(),
                [if matches!(object, Object::Namespace(_)) {
                    namespace
                } else {
                    table
                }],
            )
        };
        match self {
            Self::ListDropped(kind, namespace) => {
                vec![on(
                    namespace
                        .cloned()
                        .map_or(Object::Catalog, Object::Namespace),
                    [if kind == Kind::View {
                        ViewList
                    } else {
                        TableList
                    }],
                )]
            }
            // As for a rename.
            Self::Restore {
                kind: Kind::View,
                from,
                to,
            } => {
                vec![on(around(from), [ViewDrop]), on(around(to), [ViewCreate])]
            }
            Self::Restore { from, to, .. } => {
                vec![on(around(from), [TableDrop]), on(around(to), [TableCreate])]
            }
            Self::EndHold(name) => vec![on(around(name), [TableDrop, TableWriteData])],
            Self::ReadProtection(object) => {
                vec![by_level(
                    object,
                    NamespaceReadProperties,
                    TableReadProperties,
                )]
            }
            Self::SetProtection(object, _) => {
                vec![by_level(object, NamespaceFullMetadata, TableFullMetadata)]
            }
        }
    }

    pub(super) fn changes(self) -> bool {
        !matches!(self, Self::ListDropped(..) | Self::ReadProtection(_))
    }

    pub(super) fn name(self) -> String {
        match self {
            Self::ListDropped(kind, _) => format!("list-dropped-{}s", kind.as_str()),
            Self::Restore { kind, .. } => format!("undrop-{}", kind.as_str()),
            Self::EndHold(_) => "end-hold".into(),
            Self::ReadProtection(_) => "read-protection".into(),
            Self::SetProtection(_, true) => "protect".into(),
            Self::SetProtection(_, false) => "unprotect".into(),
        }
    }

    pub(super) fn object(self) -> (String, Option<String>) {
        match self {
            Self::ListDropped(_, namespace) => (
                namespace
                    .cloned()
                    .map_or(Object::Catalog, Object::Namespace)
                    .to_string(),
                None,
            ),
            Self::Restore { kind, from, to } => (
                format!("{} {from}", kind.as_str()),
                (from != to).then(|| format!("to {to}")),
            ),
            Self::EndHold(name) => (format!("table {name}"), None),
            Self::ReadProtection(object) | Self::SetProtection(object, _) => {
                (object.to_string(), None)
            }
        }
    }
}
