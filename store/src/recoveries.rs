//! Stores recoveries and their findings, and reads what a recovery compares with storage.

use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{Recovery, RecoveryItem, RecoveryRequest, RecoveryState};
use nunatak_catalog::{
    ErrorKind, Kind, Name, Namespace, Page, PageRequest, Result, TableName, now_ms,
};
use uuid::Uuid;

use crate::Job;
use crate::db::{Row, params, to_json};
use crate::entities::collect;
use crate::{Lane, Queue, Store, Task, jobs, lookup};

/// How many recoveries are kept for each catalog.
const KEPT: i64 = 100;

/// A table or view that a catalog has a pointer for.
pub struct KnownTable {
    pub kind: Kind,
    pub name: TableName,
}

/// A dropped table or view that can still be restored.
pub struct HeldTable {
    /// The id of the drop, which is also the id of its purge's job.
    pub id: Uuid,
    pub kind: Kind,
    pub name: TableName,
    pub metadata_file: String,
    pub is_to_be_purged: bool,
}

fn name_of(row: &Row) -> Result<TableName> {
    let namespace = Namespace::from_path(row.get("path")?)?;
    let name = Name::new(row.get::<&str>("name")?)?;
    Ok(namespace.table(name))
}

impl Store {
    /// Returns a recovery together with the id of its catalog.
    pub async fn recovery(&self, id: Uuid) -> Result<Option<(Uuid, Recovery)>> {
        let row = self
            .db()
            .fetch_optional("SELECT * FROM recoveries WHERE id = $1", params![id])
            .await?;
        row.map(|row| Ok((row.get("catalog_id")?, row.json("recovery")?)))
            .transpose()
    }

    /// Saves a recovery's state, and replaces its items. Does nothing if the recovery has been
    /// deleted.
    pub async fn note_recovery(
        &self,
        job: &Job,
        recovery: &Recovery,
        items: &[RecoveryItem],
    ) -> Result<()> {
        let id = job.id;
        let mut tx = self.begin_for(job).await?;
        let sql = "UPDATE recoveries SET recovery = $2 WHERE id = $1";
        let exists = tx.execute(sql, params![id, &to_json(recovery)?]).await?;
        if !exists {
            return Ok(());
        }
        tx.execute(
            "DELETE FROM recovery_items WHERE recovery_id = $1",
            params![id],
        )
        .await?;
        for (ordinal, item) in (1i64..).zip(items) {
            tx.execute(
                "INSERT INTO recovery_items VALUES ($1, $2, $3)",
                params![id, ordinal, &to_json(item)?],
            )
            .await?;
        }
        tx.commit().await
    }

    /// Returns the Iceberg tables and views of a managed catalog.
    pub async fn tables_and_views_in(&self, catalog: Uuid) -> Result<Vec<KnownTable>> {
        let sql = "SELECT n.path, t.name, t.kind
                   FROM namespaces AS n
                   JOIN tabulars AS t ON t.namespace_id = n.id
                   WHERE n.catalog_id = $1 AND t.kind <> $2
                   ORDER BY n.path_key, t.name_key";
        let rows = self
            .db()
            .fetch(sql, params![catalog, Kind::Generic.as_str()])
            .await?;
        rows.iter()
            .map(|row| {
                Ok(KnownTable {
                    kind: lookup::kind(row)?,
                    name: name_of(row)?,
                })
            })
            .collect()
    }

    /// Returns the dropped Iceberg tables and views that a catalog can still restore, oldest first.
    pub async fn held_in(&self, catalog: Uuid) -> Result<Vec<HeldTable>> {
        let sql = "SELECT id, kind, path, name, metadata_file, purge
                   FROM dropped
                   WHERE catalog_id = $1 AND kind <> $2
                     AND expires_ms > (SELECT now_ms FROM clock)
                   ORDER BY id";
        let held = |row: &Row| {
            Ok(HeldTable {
                id: row.get("id")?,
                kind: lookup::kind(row)?,
                name: name_of(row)?,
                metadata_file: row.get("metadata_file")?,
                is_to_be_purged: row.get("purge")?,
            })
        };
        self.db()
            .fetch(sql, params![catalog, Kind::Generic.as_str()])
            .await?
            .iter()
            .map(held)
            .collect()
    }

    /// Returns a catalog's namespaces with their properties. Each comes after its parent.
    pub async fn namespaces_of(&self, catalog: Uuid) -> Result<Vec<(Namespace, StringMap)>> {
        let sql = "SELECT path, properties
                   FROM namespaces
                   WHERE catalog_id = $1
                   ORDER BY length(ancestors), path_key";
        let rows = self.db().fetch(sql, params![catalog]).await?;
        rows.iter()
            .map(|row| {
                Ok((
                    Namespace::from_path(row.get("path")?)?,
                    row.json("properties")?,
                ))
            })
            .collect()
    }
}

/// The part of the store that starts one catalog's recoveries, and reports on them.
pub struct Recoveries<'a> {
    store: &'a Store,
    catalog: Uuid,
}

impl<'a> Recoveries<'a> {
    pub fn new(store: &'a Store, catalog: Uuid) -> Self {
        Self { store, catalog }
    }

    /// Stores a recovery together with the job that will run it.
    pub async fn start(&self, request: &RecoveryRequest, principal: &str) -> Result<Recovery> {
        let id = Uuid::now_v7();
        let recovery = Recovery {
            id: id.to_string(),
            request: request.clone(),
            principal: principal.to_owned(),
            create_timestamp: now_ms(),
            state: RecoveryState::Running,
            error: None,
            checked: 0,
        };
        let mut tx = self.store.begin().await?;
        tx.execute(
            "INSERT INTO recoveries VALUES ($1, $2, $3)",
            params![id, self.catalog, &to_json(&recovery)?],
        )
        .await?;
        let trim = "DELETE FROM recoveries
                    WHERE catalog_id = $1
                      AND id <= (SELECT id FROM recoveries WHERE catalog_id = $1
                                 ORDER BY id DESC LIMIT 1 OFFSET $2)";
        tx.execute(trim, params![self.catalog, KEPT]).await?;
        let lane = Lane {
            queue: Queue::Recovery,
            catalog: self.catalog,
        };
        jobs::insert(&mut tx, id, lane, &Task::Recover).await?;
        tx.commit().await?;
        self.store.shared.job_added.notify_one();
        Ok(recovery)
    }

    /// Returns the catalog's recoveries, newest first.
    pub async fn list(&self) -> Result<Vec<Recovery>> {
        let sql = "SELECT recovery FROM recoveries WHERE catalog_id = $1 ORDER BY id DESC";
        let rows = self.store.db().fetch(sql, params![self.catalog]).await?;
        collect(rows, |row| row.json("recovery"))
    }

    /// Returns a page of a recovery's findings.
    pub async fn items(&self, id: &str, page: &PageRequest) -> Result<Page<RecoveryItem>> {
        let (id, _) = self.find(id).await?;
        let after = if page.after.is_empty() {
            Ok(0)
        } else {
            page.after.parse()
        };
        let after: i64 = after.map_err(|_| {
            ErrorKind::BadRequest.with("Invalid pageToken: it is another listing's")
        })?;
        let sql = "SELECT *
                   FROM recovery_items
                   WHERE recovery_id = $1 AND ordinal > $2
                   ORDER BY ordinal LIMIT $3";
        let rows = self
            .store
            .db()
            .fetch(sql, params![id, after, page.fetch_limit()])
            .await?;
        let entries = collect(rows, |row| {
            let ordinal: i64 = row.get("ordinal")?;
            Ok((ordinal.to_string(), row.json("item")?))
        })?;
        Ok(page.page_of(entries))
    }

    /// Fails unless `id` is that of a recovery of this catalog.
    pub async fn get(&self, id: &str) -> Result<Recovery> {
        Ok(self.find(id).await?.1)
    }

    async fn find(&self, text: &str) -> Result<(Uuid, Recovery)> {
        let missing = || ErrorKind::NotFound.with(format!("Recovery does not exist: {text}"));
        let id = text.parse().map_err(|_| missing())?;
        match self.store.recovery(id).await? {
            Some((catalog, recovery)) if catalog == self.catalog => Ok((id, recovery)),
            _ => Err(missing()),
        }
    }
}
