//! Limits a query to a catalog, or to a namespace with all the namespaces inside it.

use nunatak_catalog::{ErrorKind, Namespace, PageRequest, Result};
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::CatalogRecord;

/// A catalog, or a namespace with all the namespaces inside it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Scope {
    pub(crate) catalog: Uuid,
    /// The namespace's key with the separator at its end, or nothing for the catalog.
    pub(crate) prefix: String,
}

impl Scope {
    pub fn new(catalog: &CatalogRecord, namespace: Option<&Namespace>) -> Self {
        let prefix = |name: &Namespace| {
            let key = catalog.key(name.path());
            format!("{key}{}", Namespace::SEPARATOR)
        };
        Self {
            catalog: catalog.id,
            prefix: namespace.map(prefix).unwrap_or_default(),
        }
    }
}

/// Tests that the namespace `n` is in the scope whose catalog is `$1` and whose prefix is `$2`.
macro_rules! in_scope {
    () => {
        " n.catalog_id = $1 AND substr(n.path_key || '\u{1f}', 1, length($2)) = $2 "
    };
}
pub(crate) use in_scope;

/// Reads the key after which a page starts, for a listing whose keys are JSON. Returns `None` for
/// the first page.
pub(crate) fn key_before<T: DeserializeOwned>(page: &PageRequest) -> Result<Option<T>> {
    if page.after.is_empty() {
        return Ok(None);
    }
    // PostgreSQL refuses a null character, which no name has.
    let key = serde_json::from_str(&page.after).ok();
    let key = key.filter(|_| !page.after.replace("\\\\", "").contains("\\u0000"));
    key.map(Some).ok_or_else(foreign_token)
}

/// Returns the id below which a page starts, for a listing that has the newest first.
pub(crate) fn id_before(page: &PageRequest) -> Result<Uuid> {
    if page.after.is_empty() {
        return Ok(Uuid::max());
    }
    page.after.parse().map_err(|_| foreign_token())
}

fn foreign_token() -> nunatak_catalog::Error {
    ErrorKind::BadRequest.with("The pageToken is for another listing")
}
