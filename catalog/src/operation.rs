//! Names the operations of a catalog, so that a backend can say which of them it cannot do.

use std::fmt;

use crate::Kind;

/// An operation that a backend may be unable to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    ListNamespaces,
    CreateNamespace,
    LoadNamespace,
    UpdateNamespace,
    DropNamespace,
    List(Kind),
    Create(Kind),
    Register(Kind),
    Load(Kind),
    Commit(Kind),
    Rename(Kind),
    Drop(Kind),
    CommitTransaction,
    Unregister,
    ListFunctions,
    LoadFunction,
}

impl Operation {
    /// The operations on functions.
    pub const ON_FUNCTIONS: [Self; 2] = [Self::ListFunctions, Self::LoadFunction];

    /// Every operation, for every [`Kind`].
    pub fn all() -> impl Iterator<Item = Self> {
        use Operation::*;
        [
            ListNamespaces,
            CreateNamespace,
            LoadNamespace,
            UpdateNamespace,
            DropNamespace,
            CommitTransaction,
            Unregister,
        ]
        .into_iter()
        .chain(Self::ON_FUNCTIONS)
        .chain(Kind::ALL.into_iter().flat_map(Self::on))
    }

    pub fn is_on_generic_tables(self) -> bool {
        Self::on(Kind::Generic).contains(&self)
    }

    /// The operations on one kind of object.
    pub fn on(kind: Kind) -> [Self; 7] {
        [
            Self::List,
            Self::Create,
            Self::Register,
            Self::Load,
            Self::Commit,
            Self::Rename,
            Self::Drop,
        ]
        .map(|operation| operation(kind))
    }

    /// The operation's entry in the `endpoints` list of `/v1/config`.
    pub fn endpoint(self) -> String {
        const NAMESPACE: &str = "namespaces/{namespace}";
        let collection = |kind: Kind| format!("{NAMESPACE}/{}s", kind.as_str());
        let item = |kind: Kind| format!("{}/{{{}}}", collection(kind), kind.as_str());
        let (method, path) = match self {
            Self::ListNamespaces => ("GET", "namespaces".into()),
            Self::CreateNamespace => ("POST", "namespaces".into()),
            Self::LoadNamespace => ("GET", NAMESPACE.into()),
            Self::UpdateNamespace => ("POST", format!("{NAMESPACE}/properties")),
            Self::DropNamespace => ("DELETE", NAMESPACE.into()),
            Self::List(kind) => ("GET", collection(kind)),
            Self::Create(kind) => ("POST", collection(kind)),
            Self::Register(Kind::Table | Kind::Generic) => {
                ("POST", format!("{NAMESPACE}/register"))
            }
            Self::Register(Kind::View) => ("POST", format!("{NAMESPACE}/register-view")),
            Self::Load(kind) => ("GET", item(kind)),
            Self::Commit(kind) => ("POST", item(kind)),
            Self::Rename(kind) => ("POST", format!("{}s/rename", kind.as_str())),
            Self::Drop(kind) => ("DELETE", item(kind)),
            Self::CommitTransaction => ("POST", "transactions/commit".into()),
            Self::Unregister => ("POST", format!("{}/unregister", item(Kind::Table))),
            Self::ListFunctions => ("GET", format!("{NAMESPACE}/functions")),
            Self::LoadFunction => ("GET", format!("{NAMESPACE}/functions/{{function}}")),
        };
        // Polaris's clients look for exactly this prefix, with no slash in front of it.
        let api = if self.is_on_generic_tables() {
            "polaris"
        } else {
            ""
        };
        format!("{method} {api}/v1/{{prefix}}/{path}")
    }
}

/// Writes a phrase that completes "cannot …", such as "drop views".
impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, object) = match *self {
            Self::ListNamespaces => ("list", "namespace"),
            Self::CreateNamespace => ("create", "namespace"),
            Self::LoadNamespace => ("load", "namespace"),
            Self::UpdateNamespace => ("change", "namespace"),
            Self::DropNamespace => ("drop", "namespace"),
            Self::List(kind) => ("list", kind.as_str()),
            Self::Create(kind) => ("create", kind.as_str()),
            Self::Register(kind) => ("register", kind.as_str()),
            Self::Load(kind) => ("load", kind.as_str()),
            Self::Commit(kind) => ("change", kind.as_str()),
            Self::Rename(kind) => ("rename", kind.as_str()),
            Self::Drop(kind) => ("drop", kind.as_str()),
            Self::CommitTransaction => ("commit atomically to several", "table"),
            Self::Unregister => ("unregister", "table"),
            Self::ListFunctions => ("list", "function"),
            Self::LoadFunction => ("load", "function"),
        };
        write!(f, "{verb} {}s", object.replace('-', " "))
    }
}
