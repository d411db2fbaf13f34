//! Tracks the imported tables that are still in their source catalog too.
//!
//! Until a *release* removes such a table from the source, both catalogs point at the same files.
//! The table's origin records that, and restricts the changes that would break the source's copy.

use std::collections::HashSet;

use nunatak_catalog::{Document, Error, ErrorKind, Kind, Name, Namespace, Result, TableName};
use nunatak_metadata::properties::{DELETE_AFTER_COMMIT, delete_after_commit};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::db::{DbResult, Transaction, params, to_json};
use crate::{
    CatalogRecord, NamespaceRow, Store, TabularRow, access, lookup, protection, restrictions,
};

/// Finds every table and view that has an origin.
pub(crate) const SHARED_TABLES: &str = "
    SELECT n.catalog_id, n.path, t.id, t.name, t.kind, t.origin
    FROM tabulars AS t
    JOIN namespaces AS n ON n.id = t.namespace_id
    WHERE t.origin IS NOT NULL";

/// Where an imported table came from. It is stored as JSON, so its fields are a file format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The source catalog. It is kept by name, so that the table can still be released after the
    /// source has been deleted and defined again.
    pub catalog: String,
    /// The table's name in the source catalog.
    pub name: String,
    /// The source's metadata file when the table was last taken from it.
    pub file: String,
    /// Whether the source's copy is still the one that counts, so that this copy takes no commits.
    pub read_only: bool,
    /// Whether the table is being removed from the source catalog.
    pub is_leaving: bool,
}

impl Origin {
    /// Returns the source catalog, if a routed request for this table should go on to it. While the
    /// source's copy is the one that counts, this copy may be out of date.
    pub fn detour(&self) -> Option<Name> {
        if self.read_only && !self.is_leaving {
            Name::new(&self.catalog).ok()
        } else {
            None
        }
    }

    /// Returns the end of a refusal's message, which says how to lift the restriction.
    fn until(&self) -> String {
        format!(
            "until catalog {} has let go of it; finish the import with a release",
            self.catalog
        )
    }

    /// Refuses to drop or rename a read-only copy. The source's copy is the one that counts, and a
    /// change of name in only one of the two catalogs would strand the table.
    pub fn check_name_is_free_to_go(&self, name: &TableName) -> Result<()> {
        if self.read_only {
            Err(ErrorKind::Forbidden.with(format!("{name} has to keep its name {}", self.until())))
        } else {
            Ok(())
        }
    }

    /// Refuses a commit to a read-only copy, and any commit after which a client would delete files
    /// that the source catalog still needs.
    pub(crate) fn check_commit(
        &self,
        name: &TableName,
        previous: &Document,
        next: &Document,
    ) -> Result<()> {
        let until = self.until();
        if self.read_only {
            // This is reported as a conflict because clients retry those, so a writer survives a
            // move between catalogs that is over quickly.
            return Err(ErrorKind::CommitFailed.with(format!("{name} is read-only {until}")));
        }
        // Some clients delete the metadata files that drop out of the metadata log, whatever the
        // server does.
        let is_logged =
            |document: &Document| document.previous_files().any(|file| file == self.file);
        if delete_after_commit(next.properties()) && is_logged(previous) && !is_logged(next) {
            return Err(ErrorKind::Forbidden.with(format!(
                "{name} has to turn off {DELETE_AFTER_COMMIT} {until}"
            )));
        }
        // An engine that expires snapshots deletes their files, but only after its commit has
        // succeeded. Refusing the commit therefore keeps the files.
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

/// An imported table or view that is still in its source catalog too.
pub struct SharedTable {
    pub catalog: Uuid,
    pub kind: Kind,
    pub name: TableName,
    pub origin: Origin,
}

pub(crate) async fn write(
    tx: &mut Transaction,
    tabular: Uuid,
    origin: Option<&Origin>,
) -> DbResult<()> {
    let json = origin.map(to_json).transpose()?;
    tx.execute(
        "UPDATE tabulars SET origin = $2 WHERE id = $1",
        params![tabular, json.as_deref()],
    )
    .await?;
    Ok(())
}

impl Store {
    /// Sets or clears the origin of a table or view.
    pub async fn set_origin(&self, tabular: Uuid, origin: Option<&Origin>) -> Result<()> {
        let mut tx = self.begin().await?;
        write(&mut tx, tabular, origin).await?;
        tx.commit().await
    }

    /// Returns what any catalog has imported from `source` and has not yet released.
    pub async fn still_shared(&self, source: &str) -> Result<Vec<SharedTable>> {
        let mut shared = Vec::new();
        for row in self.db().fetch(SHARED_TABLES, params![]).await? {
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

    /// Fails if [`Self::move_tabular`] would refuse the table because it is protected.
    pub async fn check_unprotected(
        &self,
        row: &TabularRow,
        namespace: &NamespaceRow,
        name: &TableName,
    ) -> Result<()> {
        let mut tx = self.db().begin().await?;
        let deed = format!("release {name}");
        protection::check(&mut tx, namespace, Some(row.id), &deed).await
    }

    /// Moves a table, with its claims, from one managed catalog to another. Its grants and policy
    /// attachments belong to the first catalog, so they are deleted. Its restrictions stay.
    pub async fn move_tabular(
        &self,
        (row, from): (&TabularRow, &NamespaceRow),
        (target, to): (&CatalogRecord, Uuid),
        name: &TableName,
    ) -> Result<()> {
        let mut tx = self.begin().await?;
        access::raise_epoch_if_granted(&mut tx, row.id).await?;
        let lock = "UPDATE tabulars SET kind = kind WHERE id = $1";
        tx.execute(lock, params![row.id]).await?;
        protection::check(&mut tx, from, Some(row.id), &format!("release {name}")).await?;
        tx.execute("DELETE FROM grants WHERE tabular_id = $1", params![row.id])
            .await?;
        tx.execute(
            "DELETE FROM policy_attachments WHERE tabular_id = $1",
            params![row.id],
        )
        .await?;
        let sql = "UPDATE tabulars
                   SET namespace_id = $3, name_key = $4, name = $5
                   WHERE id = $1 AND namespace_id = $2";
        let key = target.key(name.name.as_str());
        let values = params![row.id, from.id, to, &key, &name.name];
        if !tx.execute(sql, values).await? {
            return Err(Error::contended(name));
        }
        let source = from.lineage().next().unwrap_or_default();
        restrictions::settle_in(&mut tx, row.id, (source, target.id)).await?;
        tx.commit().await
    }
}
