//! Dropped tables and views, for as long as they can be restored.
//!
//! One that keeps its files frees its folders, so that it can be registered anywhere. One that is to be purged has a
//! job that is due when the hold ends, and that job holds its folders.

use nunatak_api_spec::management::Dropped;
use nunatak_catalog::custody::{Custodian, Inquiry};
use nunatak_catalog::lineage::MetadataFile;
use nunatak_catalog::{
    Claims, ContentHash, Document, Error, ErrorKind, Kind, Namespace, Page, PageRequest, Result,
    TableName,
};
use nunatak_storage::{Location, Storage};
use uuid::Uuid;

use super::db::{DbResult, Row, Transaction, params, to_json};
use super::{CatalogRecord, NamespaceRow, Securable, Store, access, claims, jobs, lookup};

/// Keeps all that a restore needs. Call it before the table's row is deleted.
pub(super) async fn hold(
    tx: &mut Transaction,
    id: Uuid,
    (tabular, namespace): (Uuid, &NamespaceRow),
    purge: bool,
    [dropped_ms, expires_ms]: [i64; 2],
) -> DbResult<()> {
    let ancestors: Vec<u8> = namespace.lineage().flat_map(Uuid::into_bytes).collect();
    let claims = to_json(&claims::held_by(tx, tabular).await?)?;
    let sql = "INSERT INTO dropped
               SELECT $1, n.catalog_id, $3, n.path, n.path_key, t.kind, t.name, t.name_key, t.metadata_file, t.metadata_hash,
                      t.generic, t.origin, $4, $5, $6, $7
               FROM tabulars AS t JOIN namespaces AS n ON n.id = t.namespace_id WHERE t.id = $2";
    tx.execute(
        sql,
        params![
            id,
            tabular,
            &ancestors[..],
            &claims,
            purge,
            dropped_ms,
            expires_ms
        ],
    )
    .await?;
    for sql in [
        "INSERT INTO dropped_grants SELECT $1, catalog_role_id, privilege FROM grants WHERE tabular_id = $2",
        "INSERT INTO dropped_attachments
         SELECT $1, policy_id, policy_type, principal, parameters FROM policy_attachments WHERE tabular_id = $2",
    ] {
        tx.execute(sql, params![id, tabular]).await?;
    }
    Ok(())
}

/// So that a restore does not bring back what a cascade has taken away. Returns whether there was any.
pub(super) async fn revoke_within(
    tx: &mut Transaction,
    object: &Securable,
    role: Uuid,
    privilege: &str,
) -> DbResult<bool> {
    let sql =
        "SELECT d.id, d.ancestors FROM dropped_grants AS g JOIN dropped AS d ON d.id = g.dropped_id
               WHERE g.catalog_role_id = $1 AND g.privilege = $2";
    let mut revoked = false;
    for row in tx.fetch(sql, params![role, privilege]).await? {
        if lookup::ancestors(&row)?.contains(&object.id()) {
            let sql = "DELETE FROM dropped_grants WHERE dropped_id = $1 AND catalog_role_id = $2 AND privilege = $3";
            revoked |= tx
                .execute(sql, params![row.get::<Uuid>("id")?, role, privilege])
                .await?;
        }
    }
    Ok(revoked)
}

/// For a catalog that is being deleted, and so can restore nothing.
pub(super) async fn hasten_purges(tx: &mut Transaction, catalog: Uuid) -> DbResult<()> {
    let sql = "UPDATE jobs SET due_ms = (SELECT now_ms FROM clock)
               WHERE attempt = 0 AND id IN (SELECT id FROM dropped WHERE catalog_id = $1)";
    tx.execute(sql, params![catalog]).await.map(drop)
}

impl Store {
    pub async fn delete_expired_holds(&self) -> Result<()> {
        let any = "SELECT 1 FROM dropped WHERE expires_ms < $1 LIMIT 1";
        let some = "DELETE FROM dropped WHERE id IN (SELECT id FROM dropped WHERE expires_ms < $1 LIMIT $2)";
        self.delete_before(self.now_ms().await?.into(), [any, some])
            .await
    }

    /// Has a restore bring back a later version, unless that lies in folders which the table did not have.
    pub async fn advance_held(
        &self,
        id: Uuid,
        storage: &Storage,
        head: &MetadataFile,
    ) -> Result<()> {
        let Some(row) = self
            .db()
            .fetch_optional("SELECT claims FROM dropped WHERE id = $1", params![id])
            .await?
        else {
            return Ok(());
        };
        let owned = claims_of(&row)?.owned;
        let is_owned = |text: &str| {
            let real = Location::parse(text).and_then(|folder| storage.resolve(&folder));
            real.is_ok_and(|real| owned.iter().any(|folder| folder.contains(&real)))
        };
        if !head
            .document
            .locations()
            .chain([head.path.as_str()])
            .all(is_owned)
        {
            return Ok(());
        }
        let hash = ContentHash::of_file(storage, &head.path).await?;
        let mut tx = self.db().begin().await?;
        let sql =
            "UPDATE dropped SET metadata_file = $2, metadata_hash = $3 WHERE id = $1 AND NOT purge";
        tx.execute(sql, params![id, &head.path, &hash.0[..]])
            .await?;
        tx.commit().await
    }

    /// The metadata files of those that overlap the folders. One that is to be purged has its claims, and needs no look.
    pub async fn held_files_in(&self, folders: &[Location]) -> Result<Vec<String>> {
        let sql = "SELECT metadata_file, claims FROM dropped WHERE NOT purge AND expires_ms > (SELECT now_ms FROM clock)";
        let mut files = Vec::new();
        for row in self.db().fetch(sql, params![]).await? {
            let Claims { owned, guarded, .. } = claims_of(&row)?;
            if owned
                .iter()
                .chain(&guarded)
                .any(|held| folders.iter().any(|folder| folder.overlaps(held)))
            {
                files.push(row.get("metadata_file")?);
            }
        }
        Ok(files)
    }
}

/// What one managed catalog can restore.
pub struct DropHold<'a> {
    pub store: &'a Store,
    pub catalog: &'a CatalogRecord,
    pub custodian: &'a Custodian,
}

fn dropped(row: &Row) -> Result<Dropped> {
    Ok(Dropped {
        id: row.get::<Uuid>("id")?.to_string(),
        namespace: Namespace::from_path(row.get("path")?)?.to_vec(),
        name: row.get("name")?,
        metadata_location: Some(row.get::<String>("metadata_file")?)
            .filter(|file| !file.is_empty()),
        purge: row.get("purge")?,
        drop_timestamp: row.get("dropped_ms")?,
        expiry_timestamp: row.get("expires_ms")?,
    })
}

fn claims_of(row: &Row) -> Result<Claims> {
    let mut claims = Claims::default();
    for (prefix, is_purgeable) in row.json::<Vec<(String, bool)>>("claims")? {
        let list = if is_purgeable {
            &mut claims.owned
        } else {
            &mut claims.guarded
        };
        list.push(Location::parse(&prefix)?);
    }
    Ok(claims)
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

impl DropHold<'_> {
    /// Newest first. Generic tables count as tables.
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
        let sql = "SELECT * FROM dropped WHERE catalog_id = $1 AND id < $2 AND (kind = 'view') = $3 AND ($4 = '' OR path_key = $4)
                   AND expires_ms > (SELECT now_ms FROM clock) ORDER BY id DESC LIMIT $5";
        let values = params![
            self.catalog.id,
            before,
            kind == Kind::View,
            &key,
            page.fetch_limit()
        ];
        let items = self
            .store
            .db()
            .fetch(sql, values)
            .await?
            .iter()
            .map(dropped)
            .collect::<Result<_>>()?;
        Ok(page.page_by(items, |item| item.id.clone()))
    }

    /// Those that had a name, newest first, or the one of them with this id. Never none.
    async fn find(&self, kind: Kind, name: &TableName, id: Option<&str>) -> Result<Vec<Row>> {
        let sql = "SELECT * FROM dropped WHERE catalog_id = $1 AND path_key = $2 AND name_key = $3 AND (kind = 'view') = $4
                   AND expires_ms > (SELECT now_ms FROM clock) ORDER BY id DESC";
        let [path, key] =
            [name.namespace.path(), name.name.as_str()].map(|text| self.catalog.key(text));
        let mut rows = self
            .store
            .db()
            .fetch(
                sql,
                params![self.catalog.id, &path, &key, kind == Kind::View],
            )
            .await?;
        rows.retain(|row| {
            id.is_none_or(|id| row.get::<Uuid>("id").is_ok_and(|own| id.parse() == Ok(own)))
        });
        if rows.is_empty() {
            Err(not_held(kind, name))
        } else {
            Ok(rows)
        }
    }

    /// Any purge starts at once.
    pub async fn end(&self, name: &TableName, id: Option<&str>) -> Result<()> {
        let rows = self.find(Kind::Table, name, id).await?;
        let mut tx = self.store.begin().await?;
        let now_ms = tx.now_ms().await?;
        for id in rows
            .iter()
            .map(|row| row.get::<Uuid>("id"))
            .collect::<DbResult<Vec<_>>>()?
        {
            if tx
                .execute("DELETE FROM dropped WHERE id = $1", params![id])
                .await?
            {
                jobs::reschedule(&mut tx, id, now_ms).await?;
            }
        }
        tx.commit()
            .await
            .inspect(|()| self.store.shared.job_added.notify_one())
    }

    /// `to` is the new name, with its namespace as the gate found it.
    pub async fn restore(
        &self,
        kind: Kind,
        from: &TableName,
        id: Option<&str>,
        (to, namespace): (&TableName, &Securable),
    ) -> Result<()> {
        let row = self.find(kind, from, id).await?.swap_remove(0);
        self.check_whole(&row, from).await?;
        // A generic table that was imported has no origin, and its source always keeps its entry.
        let may_be_imported =
            row.get::<Option<&str>>("origin")?.is_some() || lookup::kind(&row)? == Kind::Generic;
        let inquiry = if may_be_imported {
            Inquiry::Keeping
        } else {
            Inquiry::Owning
        };
        if row.get("purge")? {
            // A trial that is rolled back, so that a restore which is refused leaves the purge in force.
            self.put_back(&row, from, (to, namespace)).await?;
            self.store
                .revoke_purge(self.custodian, row.get("id")?)
                .await?;
        } else if self
            .custodian
            .has_external_table_in(&claims_of(&row)?.owned, inquiry)
            .await?
        {
            return Err(location_lost(from));
        }
        self.put_back(&row, from, (to, namespace))
            .await?
            .commit()
            .await
    }

    async fn put_back(
        &self,
        row: &Row,
        from: &TableName,
        (to, namespace): (&TableName, &Securable),
    ) -> Result<Transaction> {
        let id: Uuid = row.get("id")?;
        let tabular = Uuid::now_v7();
        let kind = if lookup::kind(row)? == Kind::View {
            Kind::View
        } else {
            Kind::Table
        };
        let mut tx = self.store.begin().await?;
        claims::take_turn(&mut tx).await?;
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
        let sql = "INSERT INTO tabulars (id, namespace_id, name_key, name, kind, metadata_file, metadata_hash, generic, origin)
                   SELECT $2, $3, $4, $5, kind, metadata_file, metadata_hash, generic, origin FROM dropped WHERE id = $1
                   ON CONFLICT DO NOTHING";
        let inserted = tx
            .execute(
                sql,
                params![
                    id,
                    tabular,
                    namespace.id(),
                    &self.catalog.key(to.name.as_str()),
                    &to.name
                ],
            )
            .await;
        if !inserted
            .map_err(|error| error.reference_means(Error::no_such_namespace(&to.namespace)))?
        {
            return Err(ErrorKind::AlreadyExists
                .with(format!("The name {to} is taken; restore it under another")));
        }
        if !claims::apply(&mut tx, &claims_of(row)?, tabular).await? {
            return Err(location_lost(from));
        }
        for sql in [
            "INSERT INTO grants (catalog_role_id, object_id, tabular_id, privilege)
             SELECT catalog_role_id, $2, $2, privilege FROM dropped_grants WHERE dropped_id = $1",
            "INSERT INTO policy_attachments (object_id, tabular_id, policy_id, policy_type, principal, parameters)
             SELECT $2, $2, policy_id, policy_type, principal, parameters FROM dropped_attachments WHERE dropped_id = $1",
        ] {
            tx.execute(sql, params![id, tabular]).await?;
        }
        tx.execute("DELETE FROM dropped WHERE id = $1", params![id])
            .await?;
        Ok(tx)
    }

    /// Spark's `DROP TABLE … PURGE` deletes the files itself, and tells the catalog of a plain drop. And a copy that was
    /// registered under another name may have expired the snapshot.
    async fn check_whole(&self, row: &Row, name: &TableName) -> Result<()> {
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
        nunatak_manifests::missing_manifest(storage, &snapshot)
            .await?
            .map_or(Ok(()), |file| Err(deleted(&file)))
    }
}
