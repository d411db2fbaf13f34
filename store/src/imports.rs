//! Stores imports, and the outcome of each of their items. An interrupted job resumes from these
//! rows.

use std::collections::HashMap;

use nunatak_api_spec::management::{
    Import, ImportItem, ImportOutcome, ImportRequest, ImportState, SourceEntries,
};
use nunatak_catalog::{ErrorKind, Kind, Name, Namespace, Page, PageRequest, Result, now_ms};
use serde::Serialize;
use serde::de::{DeserializeOwned, IntoDeserializer};
use uuid::Uuid;

use crate::Job;
use crate::db::{DbError, DbResult, Row, params, to_json};
use crate::entities::collect;
use crate::records::storable;
use crate::{Lane, Queue, Store, Task, jobs, lookup};

/// One thing to import: a namespace, or a table or view in it.
#[derive(Debug, Clone)]
pub struct PlannedItem {
    pub namespace: Namespace,
    /// This is `None` if the item is the namespace itself.
    pub tabular: Option<(Kind, Name)>,
    pub outcome: ImportOutcome,
    pub reason: Option<String>,
}

/// An import, with the id of the catalog that it imports into.
pub struct ImportEntry {
    pub catalog: Uuid,
    pub import: Import,
}

/// Builds a query for imports with the counts of their items, whose rows [`import`] reads.
macro_rules! imports {
    ($rest:literal) => {
        concat!(
            "SELECT i.*, COALESCE(i.error, j.last_error) AS problem,
               (SELECT count(*) FROM import_items WHERE import_id = i.id) AS total,
               (SELECT count(*) FROM import_items
                WHERE import_id = i.id AND outcome NOT IN ('pending', 'releasing')) AS done,
               (SELECT count(*) FROM import_items
                WHERE import_id = i.id AND outcome = 'failed') AS failed
             FROM imports AS i
             LEFT JOIN jobs AS j ON j.id = i.id ",
            $rest
        )
    };
}

/// Returns the text under which a state or an outcome is stored, which is its name in the API.
fn variant_name(variant: impl Serialize) -> DbResult<String> {
    Ok(to_json(&variant)?.trim_matches('"').to_owned())
}

/// Reads a state or an outcome that [`variant_name`] has encoded.
fn variant<T: DeserializeOwned>(row: &Row, column: &str) -> DbResult<T> {
    let parsed = T::deserialize(row.get::<&str>(column)?.into_deserializer());
    parsed.map_err(|error: serde::de::value::Error| DbError::corrupt(column, error))
}

fn import(row: &Row) -> DbResult<Import> {
    Ok(Import {
        id: row.get::<Uuid>("id")?.to_string(),
        request: row.json("request")?,
        principal: row.get("principal")?,
        create_timestamp: row.get("created_ms")?,
        state: variant(row, "state")?,
        error: row.get("problem")?,
        total: row.get("total")?,
        done: row.get("done")?,
        failed: row.get("failed")?,
    })
}

/// Reads an item and its ordinal.
fn item(row: &Row) -> Result<(i64, PlannedItem)> {
    let tabular = match row.get::<Option<&str>>("name")? {
        Some(name) => Some((lookup::kind(row)?, Name::new(name)?)),
        None => None,
    };
    let namespace = Namespace::from_path(row.get("namespace")?)?;
    let outcome = variant(row, "outcome")?;
    Ok((
        row.get("ordinal")?,
        PlannedItem {
            namespace,
            tabular,
            outcome,
            reason: row.get("reason")?,
        },
    ))
}

impl From<PlannedItem> for ImportItem {
    fn from(item: PlannedItem) -> Self {
        let (kind, name) = match item.tabular {
            Some((kind, name)) => (kind.as_str(), Some(name.into())),
            None => ("namespace", None),
        };
        Self {
            kind: kind.into(),
            namespace: item.namespace.to_vec(),
            name,
            outcome: item.outcome,
            reason: item.reason,
        }
    }
}

impl Store {
    /// Returns the names of the catalogs that `catalog` has imported from, each with whether an
    /// import declared that source to be retired. Dry runs do not count.
    pub async fn import_sources(&self, catalog: Uuid) -> Result<HashMap<String, bool>> {
        let sql = "SELECT DISTINCT request FROM imports WHERE catalog_id = $1";
        let mut sources = HashMap::new();
        for row in self.db().fetch(sql, params![catalog]).await? {
            let request: ImportRequest = row.json("request")?;
            if !request.dry_run {
                let is_retired = request.source_entries == SourceEntries::Retired;
                *sources.entry(request.from).or_default() |= is_retired;
            }
        }
        Ok(sources)
    }

    pub async fn import(&self, id: Uuid) -> Result<Option<ImportEntry>> {
        let row = self
            .db()
            .fetch_optional(imports!("WHERE i.id = $1"), params![id])
            .await?;
        row.map(|row| {
            Ok(ImportEntry {
                catalog: row.get("catalog_id")?,
                import: import(&row)?,
            })
        })
        .transpose()
    }

    /// Stores all the items in one transaction, and marks the import as running. Does nothing if
    /// another worker has already done so.
    pub async fn plan_import(&self, job: &Job, items: &[PlannedItem]) -> Result<()> {
        let id = job.id;
        let mut tx = self.begin_for(job).await?;
        let sql = "UPDATE imports SET state = 'running' WHERE id = $1 AND state = 'listing'";
        let is_first = tx.execute(sql, params![id]).await?;
        if !is_first {
            return Ok(());
        }
        for (ordinal, item) in (1i64..).zip(items) {
            let kind = item.tabular.as_ref().map(|(kind, _)| kind.as_str());
            let name = item.tabular.as_ref().map(|(_, name)| name.as_str());
            let outcome = variant_name(item.outcome)?;
            let reason = item.reason.as_deref().map(storable);
            let values = params![
                id,
                ordinal,
                item.namespace.path(),
                kind,
                name,
                &outcome,
                reason.as_deref()
            ];
            tx.execute(
                "INSERT INTO import_items VALUES ($1, $2, $3, $4, $5, $6, $7)",
                values,
            )
            .await?;
        }
        tx.commit().await
    }

    /// Returns the next unfinished items after the ordinal `after`, each with its ordinal.
    pub async fn open_import_items(&self, id: Uuid, after: i64) -> Result<Vec<(i64, PlannedItem)>> {
        let sql = "SELECT *
                   FROM import_items
                   WHERE import_id = $1 AND ordinal > $2 AND outcome IN ('pending', 'releasing')
                   ORDER BY ordinal LIMIT 100";
        self.db()
            .fetch(sql, params![id, after])
            .await?
            .iter()
            .map(item)
            .collect()
    }

    pub async fn set_import_outcome(
        &self,
        job: &Job,
        ordinal: i64,
        outcome: ImportOutcome,
        reason: Option<&str>,
    ) -> Result<()> {
        let id = job.id;
        let mut tx = self.begin_for(job).await?;
        let reason = reason.map(storable);
        let sql = "UPDATE import_items
                   SET outcome = $3, reason = $4
                   WHERE import_id = $1 AND ordinal = $2";
        tx.execute(
            sql,
            params![id, ordinal, &variant_name(outcome)?, reason.as_deref()],
        )
        .await?;
        tx.commit().await
    }

    /// Marks the import as finished, or as failed if there is an `error`.
    pub async fn end_import(&self, job: &Job, error: Option<&str>) -> Result<()> {
        let id = job.id;
        let state = variant_name(if error.is_some() {
            ImportState::Failed
        } else {
            ImportState::Finished
        })?;
        let mut tx = self.begin_for(job).await?;
        let error = error.map(storable);
        tx.execute(
            "UPDATE imports SET state = $2, error = $3 WHERE id = $1",
            params![id, &state, error.as_deref()],
        )
        .await?;
        tx.commit().await
    }
}

/// The part of the store that starts imports into one catalog, and reports on them.
pub struct Imports<'a> {
    store: &'a Store,
    catalog: Uuid,
}

impl<'a> Imports<'a> {
    pub fn new(store: &'a Store, catalog: Uuid) -> Self {
        Self { store, catalog }
    }

    /// Stores an import together with the job that will run it, and returns its id.
    pub async fn start(&self, request: &ImportRequest, principal: &str) -> Result<Uuid> {
        let id = Uuid::now_v7();
        let mut tx = self.store.begin().await?;
        let sql = "INSERT INTO imports (id, catalog_id, request, principal, created_ms, state)
                   VALUES ($1, $2, $3, $4, $5, 'listing')";
        tx.execute(
            sql,
            params![id, self.catalog, &to_json(request)?, principal, now_ms()],
        )
        .await?;
        let lane = Lane {
            queue: Queue::Import,
            catalog: self.catalog,
        };
        jobs::insert(&mut tx, id, lane, &Task::Import).await?;
        tx.commit().await?;
        self.store.shared.job_added.notify_one();
        Ok(id)
    }

    /// Returns the latest 100 imports, newest first.
    pub async fn list(&self) -> Result<Vec<Import>> {
        let sql = imports!("WHERE i.catalog_id = $1 ORDER BY i.id DESC LIMIT 100");
        collect(
            self.store.db().fetch(sql, params![self.catalog]).await?,
            import,
        )
    }

    /// Returns a page of an import's items, in the order in which they were planned.
    pub async fn items(&self, id: &str, page: &PageRequest) -> Result<Page<ImportItem>> {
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
                   FROM import_items
                   WHERE import_id = $1 AND ordinal > $2
                   ORDER BY ordinal LIMIT $3";
        let rows = self
            .store
            .db()
            .fetch(sql, params![id, after, page.fetch_limit()])
            .await?;
        let entries = rows
            .iter()
            .map(|row| item(row).map(|(ordinal, item)| (ordinal.to_string(), item.into())));
        Ok(page.page_of(entries.collect::<Result<_>>()?))
    }

    /// Fails unless `id` is that of an import into this catalog.
    pub async fn get(&self, id: &str) -> Result<Import> {
        Ok(self.find(id).await?.1)
    }

    async fn find(&self, text: &str) -> Result<(Uuid, Import)> {
        let missing = || ErrorKind::NotFound.with(format!("Import does not exist: {text}"));
        let id = text.parse().map_err(|_| missing())?;
        match self.store.import(id).await? {
            Some(entry) if entry.catalog == self.catalog => Ok((id, entry.import)),
            _ => Err(missing()),
        }
    }
}
