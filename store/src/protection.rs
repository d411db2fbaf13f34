//! Marks tables and namespaces as protected, so that they cannot be dropped, replaced or released
//! to another catalog.

use nunatak_catalog::{ErrorKind, Namespace, Result, TableName};
use uuid::Uuid;

use crate::db::{Transaction, params};
use crate::{NamespaceRow, Securable, Store};

/// Fails if the table, its namespace or any enclosing namespace is protected. Engines drop a
/// namespace by first dropping what it holds, so its protection has to cover its contents. `deed`
/// names the refused action in the message.
pub(crate) async fn check(
    tx: &mut Transaction,
    namespace: &NamespaceRow,
    tabular: Option<Uuid>,
    deed: &str,
) -> Result<()> {
    refuse_if_any(tx, tabular, namespace.lineage().skip(1).collect(), deed).await
}

/// Fails if a rename would take a table out of a protected namespace. Otherwise the table could be
/// moved out and then dropped.
pub(crate) async fn check_move(
    tx: &mut Transaction,
    from: &NamespaceRow,
    to: &NamespaceRow,
    name: &TableName,
) -> Result<()> {
    let left = from
        .lineage()
        .filter(|id| to.lineage().all(|kept| kept != *id))
        .collect();
    refuse_if_any(tx, None, left, &format!("move {name} out")).await
}

async fn refuse_if_any(
    tx: &mut Transaction,
    tabular: Option<Uuid>,
    namespaces: Vec<Uuid>,
    deed: &str,
) -> Result<()> {
    let sql = "SELECT name FROM tabulars WHERE id = $1 AND is_protected
               UNION ALL SELECT path FROM namespaces WHERE id = $1 AND is_protected";
    for id in tabular.into_iter().chain(namespaces) {
        if let Some(row) = tx.fetch_optional(sql, params![id]).await? {
            let holder = if Some(id) == tabular {
                "it".into()
            } else {
                format!("namespace {}", Namespace::from_path(row.get("name")?)?)
            };
            return Err(ErrorKind::Forbidden.with(format!(
                "Cannot {deed}, since {holder} is protected; lift the protection first"
            )));
        }
    }
    Ok(())
}

/// The part of the store that reads and sets the protection of one table or namespace in a managed
/// catalog.
pub struct Protections<'a> {
    store: &'a Store,
    object: &'a Securable,
}

impl<'a> Protections<'a> {
    pub fn new(store: &'a Store, object: &'a Securable) -> Self {
        Self { store, object }
    }

    /// Whether the object itself is protected, regardless of the namespaces around it.
    pub async fn get(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM tabulars WHERE id = $1 AND is_protected
                   UNION ALL SELECT 1 FROM namespaces WHERE id = $1 AND is_protected";
        let values = params![self.object.id()];
        let row = self.store.db().fetch_optional(sql, values).await?;
        Ok(row.is_some())
    }

    pub async fn set(&self, is_protected: bool) -> Result<()> {
        let sql = match self.object.tabular {
            Some(_) => "UPDATE tabulars SET is_protected = $2 WHERE id = $1",
            None => "UPDATE namespaces SET is_protected = $2 WHERE id = $1",
        };
        let mut tx = self.store.begin().await?;
        let values = params![self.object.id(), is_protected];
        if !tx.execute(sql, values).await? {
            return Err(ErrorKind::NotFound.with("The object has just been dropped"));
        }
        tx.commit().await
    }
}
