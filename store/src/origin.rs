//! What ties an imported table to its source, until that has let go of it.

use std::collections::HashSet;

use nunatak_catalog::{Document, Error, ErrorKind, Kind, Name, Namespace, Result, TableName};
use nunatak_metadata::properties::{DELETE_AFTER_COMMIT, delete_after_commit};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::db::{DbResult, Transaction, params, to_json};
use super::{CatalogRecord, NamespaceRow, Store, TabularRow, access, lookup, protection};

/// Stored as JSON, so its fields are a file format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// By name, so that a source which was deleted and defined again can still let go.
    pub catalog: String,
    /// Its name there.
    pub name: String,
    /// The source's metadata file when the table was last taken from it.
    pub file: String,
    pub read_only: bool,
    /// The source is being asked to let go.
    pub is_leaving: bool,
}

impl Origin {
    /// Where a route that leads here goes on to. While the source has the say, this copy may be out of date.
    pub fn detour(&self) -> Option<Name> {
        Name::new(&self.catalog)
            .ok()
            .filter(|_| self.read_only && !self.is_leaving)
    }

    fn until(&self) -> String {
        format!(
            "until catalog {} has let go of it; finish the import with a release",
            self.catalog
        )
    }

    /// While the source has the say on a table, a drop or a rename in only one of the two would strand it.
    pub fn check_name_is_free_to_go(&self, name: &TableName) -> Result<()> {
        if self.read_only {
            Err(ErrorKind::Forbidden.with(format!("{name} has to keep its name {}", self.until())))
        } else {
            Ok(())
        }
    }

    pub(super) fn check_commit(
        &self,
        name: &TableName,
        previous: &Document,
        next: &Document,
    ) -> Result<()> {
        let until = self.until();
        if self.read_only {
            // Clients retry a conflict, which carries them over a short move.
            return Err(ErrorKind::CommitFailed.with(format!("{name} is read-only {until}")));
        }
        // Some clients delete the metadata files that leave the log, whatever the server does.
        let is_logged =
            |document: &Document| document.previous_files().any(|file| file == self.file);
        if delete_after_commit(next.properties()) && is_logged(previous) && !is_logged(next) {
            return Err(ErrorKind::Forbidden.with(format!(
                "{name} has to turn off {DELETE_AFTER_COMMIT} {until}"
            )));
        }
        // An engine that expires snapshots deletes their files, but only once this commit has succeeded.
        if let (Document::Table(previous), Document::Table(next)) = (previous, next) {
            let kept: HashSet<_> = next
                .snapshots()
                .map(|snapshot| snapshot.snapshot_id)
                .collect();
            if previous
                .snapshots()
                .any(|snapshot| !kept.contains(&snapshot.snapshot_id))
            {
                return Err(
                    ErrorKind::Forbidden.with(format!("{name} keeps all its snapshots {until}"))
                );
            }
        }
        Ok(())
    }
}

pub struct SharedTable {
    pub catalog: Uuid,
    pub kind: Kind,
    pub name: TableName,
    pub origin: Origin,
}

pub(super) async fn write(
    tx: &mut Transaction,
    tabular: Uuid,
    origin: Option<&Origin>,
) -> DbResult<()> {
    let json = origin.map(to_json).transpose()?;
    tx.execute(
        "UPDATE tabulars SET origin = $2 WHERE id = $1",
        params![tabular, json.as_deref()],
    )
    .await
    .map(drop)
}

impl Store {
    pub async fn set_origin(&self, tabular: Uuid, origin: Option<&Origin>) -> Result<()> {
        let mut tx = self.begin().await?;
        write(&mut tx, tabular, origin).await?;
        tx.commit().await
    }

    /// What any catalog has imported from a source that has not let go yet.
    pub async fn still_shared(&self, source: &str) -> Result<Vec<SharedTable>> {
        let sql = "SELECT n.catalog_id, n.path, t.name, t.kind, t.origin FROM tabulars AS t JOIN namespaces AS n ON n.id = t.namespace_id
                   WHERE t.origin IS NOT NULL";
        let mut shared = Vec::new();
        for row in self.db().fetch(sql, params![]).await? {
            let origin: Origin = row.json("origin")?;
            if origin.catalog == source {
                let name = Namespace::from_path(row.get("path")?)?
                    .table(Name::new(row.get::<&str>("name")?)?);
                shared.push(SharedTable {
                    catalog: row.get("catalog_id")?,
                    kind: lookup::kind(&row)?,
                    name,
                    origin,
                });
            }
        }
        Ok(shared)
    }

    /// What [`Self::move_tabular`] would say of the table's protection.
    pub async fn check_unprotected(
        &self,
        row: &TabularRow,
        namespace: &NamespaceRow,
        name: &TableName,
    ) -> Result<()> {
        protection::check(
            &mut self.db().begin().await?,
            namespace,
            Some(row.id),
            &format!("release {name}"),
        )
        .await
    }

    /// Hands a table, with its locations, from one of our own catalogs to another. Its grants and policies were the first one's.
    pub async fn move_tabular(
        &self,
        (row, from): (&TabularRow, &NamespaceRow),
        (target, to): (&CatalogRecord, Uuid),
        name: &TableName,
    ) -> Result<()> {
        let mut tx = self.begin().await?;
        access::raise_epoch_if_granted(&mut tx, row.id).await?;
        tx.execute(
            "UPDATE tabulars SET kind = kind WHERE id = $1",
            params![row.id],
        )
        .await?;
        protection::check(&mut tx, from, Some(row.id), &format!("release {name}")).await?;
        tx.execute("DELETE FROM grants WHERE tabular_id = $1", params![row.id])
            .await?;
        tx.execute(
            "DELETE FROM policy_attachments WHERE tabular_id = $1",
            params![row.id],
        )
        .await?;
        let sql = "UPDATE tabulars SET namespace_id = $3, name_key = $4, name = $5 WHERE id = $1 AND namespace_id = $2";
        if tx
            .execute(
                sql,
                params![
                    row.id,
                    from.id,
                    to,
                    &target.key(name.name.as_str()),
                    &name.name
                ],
            )
            .await?
        {
            tx.commit().await
        } else {
            Err(Error::contended(name))
        }
    }
}
