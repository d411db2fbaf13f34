//! The things that a backend may be unable to do.

use std::fmt;

use crate::Kind;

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
    pub const ON_FUNCTIONS: [Self; 2] = [Self::ListFunctions, Self::LoadFunction];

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

    /// Everything that is done to one kind.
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

    /// Its entry in the `endpoints` of `/v1/config`.
    pub fn endpoint(self) -> String {
        const NAMESPACE: &str = "namespaces/{namespace}";
        let all = |kind: Kind| format!("{NAMESPACE}/{}s", kind.as_str());
        let one = |kind: Kind| format!("{}/{{{}}}", all(kind), kind.as_str());
        let (method, path) = match self {
            Self::ListNamespaces => ("GET", "namespaces".into()),
            Self::CreateNamespace => ("POST", "namespaces".into()),
            Self::LoadNamespace => ("GET", NAMESPACE.into()),
            Self::UpdateNamespace => ("POST", format!("{NAMESPACE}/properties")),
            Self::DropNamespace => ("DELETE", NAMESPACE.into()),
            Self::List(kind) => ("GET", all(kind)),
            Self::Create(kind) => ("POST", all(kind)),
            Self::Register(Kind::Table | Kind::Generic) => {
                ("POST", format!("{NAMESPACE}/register"))
            }
            Self::Register(Kind::View) => ("POST", format!("{NAMESPACE}/register-view")),
            Self::Load(kind) => ("GET", one(kind)),
            Self::Commit(kind) => ("POST", one(kind)),
            Self::Rename(kind) => ("POST", format!("{}s/rename", kind.as_str())),
            Self::Drop(kind) => ("DELETE", one(kind)),
            Self::CommitTransaction => ("POST", "transactions/commit".into()),
            Self::Unregister => ("POST", format!("{}/unregister", one(Kind::Table))),
            Self::ListFunctions => ("GET", format!("{NAMESPACE}/functions")),
            Self::LoadFunction => ("GET", format!("{NAMESPACE}/functions/{{function}}")),
        };
        // Polaris's clients look for exactly this, with no slash in front.
        let api = if self.is_on_generic_tables() {
            "polaris"
        } else {
            ""
        };
        format!("{method} {api}/v1/{{prefix}}/{path}")
    }
}

/// Completes "cannot …".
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
