//! Lists and restores the dropped tables and views that [`crate::dropped`] keeps, or ends their
//! hold early.

use nunatak_api_spec::management::Dropped;
use nunatak_catalog::custody::{Custodian, Inquiry};
use nunatak_catalog::{
    Document, Error, ErrorKind, Kind, Namespace, Page, PageRequest, Result, TableName,
};
use uuid::Uuid;

use crate::ClosedTables;
use crate::db::{DbResult, Row, Transaction, params};
use crate::dropped::HELD_WITH_RESTRICTIONS;
use crate::dropped::claims_of;
use crate::{CatalogRecord, Securable, Store, access, claims, jobs, lookup};

/// The part of the store that lists and restores what one managed catalog has dropped.
pub struct DropHold<'a> {
    store: &'a Store,
    catalog: &'a CatalogRecord,
    custodian: &'a Custodian,
    closed: &'a ClosedTables,
}

fn dropped(row: &Row, closed: &ClosedTables) -> Result<Dropped> {
    let id: Uuid = row.get("id")?;
    Ok(Dropped {
        id: id.to_string(),
        namespace: Namespace::from_path(row.get("path")?)?.to_vec(),
        name: row.get("name")?,
        metadata_location: Some(row.get::<String>("metadata_file")?)
            .filter(|file| !file.is_empty() && !closed.contains(id)),
        purge: row.get("purge")?,
        drop_timestamp: row.get("dropped_ms")?,
        expiry_timestamp: row.get("expires_ms")?,
    })
}

fn location_lost(name: &TableName) -> Error {
    ErrorKind::AlreadyExists.with(format!(
        "Cannot restore {name}: another table or view has its location now"
    ))
}

fn not_held(kind: Kind, name: &TableName) -> Error {
    ErrorKind::NotFound.with(format!(
        "There is no dropped {} {name} that can still be restored",
        kind.as_str()
    ))
}

impl<'a> DropHold<'a> {
    pub fn new(
        store: &'a Store,
        catalog: &'a CatalogRecord,
        custodian: &'a Custodian,
        closed: &'a ClosedTables,
    ) -> Self {
        Self {
            store,
            catalog,
            custodian,
            closed,
        }
    }

    /// Lists what can be restored, newest first. Generic tables count as tables.
    pub async fn list(
        &self,
        kind: Kind,
        namespace: Option<&Namespace>,
        page: &PageRequest,
    ) -> Result<Page<Dropped>> {
        let before = if page.after.is_empty() {
            Ok(Uuid::max())
        } else {
            page.after.parse()
        };
        let before = before.map_err(|_| {
            ErrorKind::BadRequest.with("Invalid pageToken: it is another listing's")
        })?;
        let key =
            namespace.map_or_else(String::new, |namespace| self.catalog.key(namespace.path()));
        let sql = "SELECT *
                   FROM dropped
                   WHERE catalog_id = $1 AND id < $2 AND (kind = 'view') = $3
                     AND ($4 = '' OR path_key = $4) AND expires_ms > (SELECT now_ms FROM clock)
                   ORDER BY id DESC LIMIT $5";
        let values = params![
            self.catalog.id,
            before,
            kind == Kind::View,
            &key,
            page.fetch_limit()
        ];
        let rows = self.store.db().fetch(sql, values).await?;
        let items = rows.iter().map(|row| dropped(row, self.closed));
        let items = items.collect::<Result<_>>()?;
        Ok(page.page_by(items, |item| item.id.clone()))
    }

    /// Returns the rows of the dropped objects that had this name, newest first. With an `id`, it
    /// returns only that row. It fails if there is none, so the result is never empty.
    async fn find(&self, kind: Kind, name: &TableName, id: Option<&str>) -> Result<Vec<Row>> {
        let sql = "SELECT *
                   FROM dropped
                   WHERE catalog_id = $1 AND path_key = $2 AND name_key = $3
                     AND (kind = 'view') = $4 AND expires_ms > (SELECT now_ms FROM clock)
                   ORDER BY id DESC";
        let path = self.catalog.key(name.namespace.path());
        let key = self.catalog.key(name.name.as_str());
        let mut rows = self
            .store
            .db()
            .fetch(
                sql,
                params![self.catalog.id, &path, &key, kind == Kind::View],
            )
            .await?;
        if let Some(id) = id {
            rows.retain(|row| row.get::<Uuid>("id").is_ok_and(|own| id.parse() == Ok(own)));
        }
        let is_closed = |row: &Row| row.get("id").is_ok_and(|id| self.closed.contains(id));
        if !self.closed.may_lift && rows.iter().any(is_closed) {
            return Err(ErrorKind::Forbidden.with(format!(
                "The dropped table {name} has a restriction that applies to the caller"
            )));
        }
        if rows.is_empty() {
            Err(not_held(kind, name))
        } else {
            Ok(rows)
        }
    }

    /// Ends the hold of the dropped tables with this name, or only of the one with this `id`. They
    /// can no longer be restored, and any purge starts at once.
    pub async fn end(&self, name: &TableName, id: Option<&str>) -> Result<()> {
        let rows = self.find(Kind::Table, name, id).await?;
        let mut tx = self.store.begin().await?;
        let now_ms = tx.now_ms().await?;
        let ids: Vec<Uuid> = rows
            .iter()
            .map(|row| row.get("id"))
            .collect::<DbResult<_>>()?;
        for id in ids {
            let sql = "DELETE FROM dropped WHERE id = $1";
            if tx.execute(sql, params![id]).await? {
                jobs::reschedule(&mut tx, id, now_ms).await?;
            }
        }
        tx.commit().await?;
        self.store.shared.job_added.notify_one();
        Ok(())
    }

    /// Restores the latest drop of `from`, or the drop with this `id`. `to` is the new name, and
    /// `namespace` is that name's namespace as the gate found it.
    pub async fn restore(
        &self,
        kind: Kind,
        from: &TableName,
        id: Option<&str>,
        (to, namespace): (&TableName, &Securable),
    ) -> Result<()> {
        let row = self.find(kind, from, id).await?.swap_remove(0);
        self.check_files_exist(&row, from).await?;
        // Any generic table may have been imported: an import gives it no origin, and always leaves
        // its entry in the source catalog.
        let may_be_imported =
            row.get::<Option<&str>>("origin")?.is_some() || lookup::kind(&row)? == Kind::Generic;
        let inquiry = if may_be_imported {
            Inquiry::Keeping
        } else {
            Inquiry::Owning
        };
        if row.get("purge")? {
            // This trial is rolled back. It comes first, so that a restore which is refused leaves
            // the purge in force.
            self.put_back(&row, from, to, namespace).await?;
            self.store
                .revoke_purge(self.custodian, row.get("id")?)
                .await?;
        } else {
            let owned = claims_of(&row)?.owned;
            if self
                .custodian
                .has_external_table_in(&owned, inquiry)
                .await?
            {
                return Err(location_lost(from));
            }
        }
        let tx = self.put_back(&row, from, to, namespace).await?;
        tx.commit().await
    }

    /// Inserts the table under a new id, with its claims, grants and policies. Returns the open
    /// transaction, which the caller commits or drops.
    async fn put_back(
        &self,
        row: &Row,
        from: &TableName,
        to: &TableName,
        namespace: &Securable,
    ) -> Result<Transaction> {
        let id: Uuid = row.get("id")?;
        let tabular = Uuid::now_v7();
        let kind = if lookup::kind(row)? == Kind::View {
            Kind::View
        } else {
            Kind::Table
        };
        let mut tx = self.store.begin().await?;
        tx.undone_drop = Some(id);
        claims::lock(&mut tx).await?;
        access::raise_epoch(&mut tx).await?;
        let lock = "UPDATE dropped SET purge = purge WHERE id = $1 RETURNING purge";
        let purge = tx
            .fetch_optional(lock, params![id])
            .await?
            .ok_or_else(|| not_held(kind, from))?
            .get("purge")?;
        if purge && !jobs::call_off(&mut tx, id).await? {
            return Err(not_held(kind, from));
        }
        let sql = "INSERT INTO tabulars
                     (id, namespace_id, name_key, name, kind, metadata_file, metadata_hash, generic,
                      origin, restrictions)
                   SELECT $2, $3, $4, $5, kind, metadata_file, metadata_hash, generic, origin,
                     restrictions
                   FROM dropped
                   WHERE id = $1
                   ON CONFLICT DO NOTHING";
        let key = self.catalog.key(to.name.as_str());
        let values = params![id, tabular, namespace.id(), &key, &to.name];
        let inserted = tx
            .execute(sql, values)
            .await
            .map_err(|error| error.reference_means(Error::no_such_namespace(&to.namespace)))?;
        if !inserted {
            return Err(ErrorKind::AlreadyExists
                .with(format!("The name {to} is taken; restore it under another")));
        }
        let claims = claims_of(row)?;
        // A later table may have had the same folder, and its files are still there.
        let held = tx.fetch(HELD_WITH_RESTRICTIONS, params![]).await?;
        for other in &held {
            let is_closed = !self.closed.may_lift && self.closed.contains(other.get("id")?);
            if is_closed && claims_of(other)?.overlap_any(claims.all()) {
                return Err(location_lost(from));
            }
        }
        if !claims::apply(&mut tx, &claims, tabular).await? {
            return Err(location_lost(from));
        }
        for sql in [
            "INSERT INTO grants (catalog_role_id, object_id, tabular_id, privilege)
             SELECT catalog_role_id, $2, $2, privilege
             FROM dropped_grants
             WHERE dropped_id = $1",
            "INSERT INTO policy_attachments
               (object_id, tabular_id, policy_id, policy_type, principal, parameters)
             SELECT $2, $2, policy_id, policy_type, principal, parameters
             FROM dropped_attachments
             WHERE dropped_id = $1",
        ] {
            tx.execute(sql, params![id, tabular]).await?;
        }
        tx.execute("DELETE FROM dropped WHERE id = $1", params![id])
            .await?;
        Ok(tx)
    }

    /// Fails if the metadata file or the current snapshot's manifests are gone. For a drop with
    /// `PURGE`, Spark deletes the files itself, and tells the catalog only of a plain drop. A copy
    /// of the table that was registered under another name may also have expired the snapshot.
    async fn check_files_exist(&self, row: &Row, name: &TableName) -> Result<()> {
        let kind = lookup::kind(row)?;
        if kind == Kind::Generic {
            return Ok(());
        }
        let deleted = |file: &str| {
            ErrorKind::NotFound.with(format!(
                "Cannot restore {name}: something else has deleted {file}"
            ))
        };
        let storage = self.custodian.storage();
        let file: &str = row.get("metadata_file")?;
        let document = match Document::read(storage, kind, file).await {
            Err(error) if error.kind == ErrorKind::NotFound => return Err(deleted(file)),
            read => read?,
        };
        let Some(snapshot) = document
            .table()
            .ok()
            .and_then(|table| table.current_snapshot())
        else {
            return Ok(());
        };
        match nunatak_manifests::missing_manifest(storage, &snapshot).await? {
            Some(file) => Err(deleted(&file)),
            None => Ok(()),
        }
    }
}
