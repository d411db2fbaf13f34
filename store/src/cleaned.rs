//! Records the cleaned tables, of which there is one for each table and set of rules in use.
//!
//! All work on a cleaned table is done by a job that has its id. So there is at most one at a time,
//! and only the worker that holds that job can change what readers get.

use std::time::Duration;

use nunatak_catalog::custody::cleaned_folder_name;
use nunatak_catalog::{Claims, Error, Result, TableName};
use nunatak_manifests::Rule;
use nunatak_storage::Location;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::db::{DbResult, Row, Transaction, params, to_json};
use crate::records::storable;
use crate::shadows::derived_id;
use crate::{
    CatalogRecord, Job, Queue, Securable, Store, StoredRestriction, StoredStorage, Task, claims,
    keys, lookup, millis, restrictions,
};

/// How many cleaned tables one look finds that need work.
const DUE_AT_ONCE: i64 = 100;
const RETIRE: &str = "UPDATE cleaned_tables SET rules_key = NULL, shown = NULL WHERE id = $1";

/// The rules that one cleaned table obeys, in an order that does not depend on their names.
#[derive(Debug, Clone)]
pub struct RuleSet {
    pub rules: Vec<Rule>,
    json: String,
}

impl RuleSet {
    pub fn of<'a>(restrictions: impl IntoIterator<Item = &'a StoredRestriction>) -> Result<Self> {
        let mut keyed = Vec::new();
        for restriction in restrictions {
            keyed.push((to_json(&restriction.rule)?, restriction.rule.clone()));
        }
        keyed.sort_by(|a, b| a.0.cmp(&b.0));
        keyed.dedup_by(|a, b| a.0 == b.0);
        let rules: Vec<_> = keyed.into_iter().map(|(_, rule)| rule).collect();
        Ok(Self {
            json: to_json(&rules)?,
            rules,
        })
    }

    fn key(&self) -> Uuid {
        derived_id(Uuid::nil(), &self.json)
    }
}

/// The task of refreshing or deleting the cleaned table that has the job's id. It is stored as JSON,
/// so its fields are a file format.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Clean {
    /// The storage settings of the catalog, if that has been deleted.
    pub storage: Option<Box<StoredStorage>>,
}

/// The version of a cleaned table that readers get. It is stored as JSON, so its fields are a file
/// format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Shown {
    pub metadata_file: String,
    pub metadata_hash: [u8; 16],
    /// The metadata file of the source that it was made from, with that file's time and snapshot.
    pub source_file: String,
    pub source_updated_ms: i64,
    pub source_snapshot_id: Option<i64>,
}

pub struct CleanedTable {
    pub id: Uuid,
    pub catalog: Uuid,
    pub table: Uuid,
    /// Whether its deletion has begun.
    pub is_retired: bool,
    pub folder: Location,
    pub salt: Vec<u8>,
    pub state_file: Option<String>,
    pub shown: Option<Shown>,
    /// The source's metadata file when a refresh last ended.
    pub seen_file: String,
    /// Why that refresh failed, if it did.
    pub problem: Option<String>,
    /// When its files are next to be tidied, if they are.
    pub tidy_ms: Option<i64>,
    pub unused_for: Duration,
    /// For how long there has been a job for it, if there is one.
    pub busy_for: Option<Duration>,
    /// The database's time when this was read.
    pub now_ms: i64,
}

/// A cleaned table's source, as it is now.
pub struct CleanedSource {
    pub name: TableName,
    pub restrictions: Vec<StoredRestriction>,
}

/// Builds the query whose rows [`cleaned_table`] reads.
macro_rules! cleaned_where {
    ($condition:literal) => {
        concat!(
            "SELECT c.id, c.catalog_id, c.tabular_id, c.rules_key, c.folder, c.salt, c.state_file,
               c.shown, c.seen_file, c.problem, c.tidy_ms, c.used_ms, j.created_ms,
               (SELECT now_ms FROM clock) AS now_ms
             FROM cleaned_tables AS c
             LEFT JOIN jobs AS j ON j.id = c.id
             WHERE ",
            $condition
        )
    };
}

fn cleaned_table(row: &Row) -> Result<CleanedTable> {
    let now_ms: i64 = row.get("now_ms")?;
    let since = |time_ms: i64| Duration::from_millis((now_ms - time_ms).max(0).unsigned_abs());
    Ok(CleanedTable {
        id: row.get("id")?,
        catalog: row.get("catalog_id")?,
        table: row.get("tabular_id")?,
        is_retired: row.get::<Option<Uuid>>("rules_key")?.is_none(),
        folder: Location::parse(row.get("folder")?)?,
        salt: row.get("salt")?,
        state_file: row.get("state_file")?,
        shown: row.optional_json("shown")?,
        seen_file: row.get("seen_file")?,
        problem: row.get("problem")?,
        tidy_ms: Some(row.get("tidy_ms")?).filter(|time| *time > 0),
        unused_for: since(row.get("used_ms")?),
        busy_for: row.get::<Option<i64>>("created_ms")?.map(since),
        now_ms,
    })
}

/// The end of a job frees the claims that have its id, so a cleaned table's claim has another.
fn claim_owner(id: Uuid) -> Uuid {
    derived_id(id, "folder")
}

/// Adds the job of a cleaned table, unless it has one.
async fn add_job(tx: &mut Transaction, id: Uuid, task: Clean) -> DbResult<()> {
    let sql = "INSERT INTO jobs (id, task, queue, catalog_id, due_ms, created_ms, attempt)
               SELECT id, $2, $3, catalog_id, now_ms, now_ms, 0
               FROM cleaned_tables, clock
               WHERE id = $1
               ON CONFLICT DO NOTHING";
    let task = to_json(&Task::Clean(task))?;
    let values = params![id, &task, Queue::Cleaning.as_str()];
    tx.execute(sql, values).await?;
    Ok(())
}

/// Has a table's copies looked at, because its restrictions have changed.
pub(crate) async fn review_copies_of(tx: &mut Transaction, table: Uuid) -> DbResult<()> {
    let sql = "UPDATE cleaned_tables SET due_ms = 0 WHERE tabular_id = $1";
    tx.execute(sql, params![table]).await?;
    Ok(())
}

/// Orders the deletion of the copies of a catalog that is being deleted.
pub(crate) async fn orphan_copies_in(
    tx: &mut Transaction,
    catalog: &CatalogRecord,
) -> DbResult<()> {
    let sql = "SELECT id FROM cleaned_tables WHERE catalog_id = $1";
    for row in tx.fetch(sql, params![catalog.id]).await? {
        let id: Uuid = row.get("id")?;
        let storage = Some(Box::new(catalog.definition.storage.clone()));
        let task = to_json(&Task::Clean(Clean { storage }))?;
        add_job(tx, id, Clean::default()).await?;
        // A new attempt number takes the job from any worker that has it.
        let sql = "UPDATE jobs SET task = $2, attempt = attempt + 1 WHERE id = $1";
        tx.execute(sql, params![id, &task]).await?;
    }
    Ok(())
}

/// The part of the store that finds and orders the cleaned tables of one table.
pub struct CleanedTables<'a> {
    store: &'a Store,
    table: &'a Securable,
}

impl<'a> CleanedTables<'a> {
    pub fn new(store: &'a Store, table: &'a Securable) -> Self {
        Self { store, table }
    }

    pub async fn find(&self, rules: &RuleSet) -> Result<Option<CleanedTable>> {
        let sql = cleaned_where!("c.tabular_id = $1 AND c.catalog_id = $2 AND c.rules_key = $3");
        let values = params![self.table.id(), self.table.catalog, rules.key()];
        let row = self.store.db().fetch_optional(sql, values).await?;
        row.as_ref().map(cleaned_table).transpose()
    }

    /// Orders a cleaned table in a new folder directly below `base`, unless there is one already.
    pub async fn order(&self, rules: &RuleSet, base: &Location) -> Result<()> {
        let id = Uuid::new_v4();
        let folder = base.join(&cleaned_folder_name(id))?;
        let salt = keys::random_bytes::<32>()?;
        let mut tx = self.store.db().begin().await?;
        claims::lock(&mut tx).await?;
        let sql = "INSERT INTO cleaned_tables
                     (id, catalog_id, tabular_id, rules_key, rules, folder, salt, seen_file,
                      used_ms, tidy_ms, due_ms)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, '', (SELECT now_ms FROM clock), 0, 0)
                   ON CONFLICT DO NOTHING";
        let values = params![
            id,
            self.table.catalog,
            self.table.id(),
            rules.key(),
            &rules.json,
            folder.as_str(),
            &salt[..]
        ];
        if !tx.execute(sql, values).await? {
            return Ok(());
        }
        let claimed = Claims {
            owned: vec![folder.clone()],
            ..Claims::default()
        };
        if !claims::apply(&mut tx, &claimed, claim_owner(id)).await? {
            return Err(Error::location_taken(&folder));
        }
        add_job(&mut tx, id, Clean::default()).await?;
        tx.commit().await?;
        self.store.shared.job_added.notify_one();
        Ok(())
    }

    pub async fn order_refresh(&self, copy: &CleanedTable) -> Result<()> {
        self.store.order_cleaning(&[copy.id]).await
    }

    /// Gives up a cleaned table whose metadata file is missing, unless it has had another since.
    pub async fn give_up(&self, copy: &CleanedTable, metadata_file: &str) -> Result<()> {
        let mut tx = self.store.db().begin().await?;
        let sql = "UPDATE cleaned_tables SET due_ms = 0 WHERE id = $1 RETURNING shown";
        let row = tx.fetch_optional(sql, params![copy.id]).await?;
        let shown = row
            .map(|row| row.optional_json::<Shown>("shown"))
            .transpose()?;
        if shown
            .flatten()
            .is_some_and(|shown| shown.metadata_file == metadata_file)
        {
            tx.execute(RETIRE, params![copy.id]).await?;
        }
        tx.commit().await
    }

    pub async fn note_use(&self, copy: &CleanedTable) -> Result<()> {
        let mut tx = self.store.db().begin().await?;
        let sql = "UPDATE cleaned_tables SET used_ms = (SELECT now_ms FROM clock) WHERE id = $1";
        tx.execute(sql, params![copy.id]).await?;
        tx.commit().await
    }
}

/// What a job stores when it has done what it could for a cleaned table.
pub struct Review<'a> {
    /// The time until the next look at it.
    pub next_look: Duration,
    pub tidy_ms: Option<i64>,
    /// The source's metadata file that the job has worked from, and why that failed, if it did.
    pub seen_file: &'a str,
    pub problem: Option<&'a str>,
}

impl Store {
    async fn order_cleaning(&self, ids: &[Uuid]) -> Result<()> {
        let mut tx = self.db().begin().await?;
        for id in ids {
            add_job(&mut tx, *id, Clean::default()).await?;
        }
        tx.commit().await?;
        self.shared.job_added.notify_one();
        Ok(())
    }

    /// Adds a job for the cleaned tables whose source has had a commit or has gone, or whose next
    /// look is due. The row of an external catalog's table has no file, and so shows no commit.
    pub async fn order_due_cleaning(&self) -> Result<()> {
        let sql = "SELECT c.id
                   FROM cleaned_tables AS c
                   LEFT JOIN tabulars AS t ON t.id = c.tabular_id
                   WHERE (t.id IS NULL OR t.metadata_file NOT IN ('', c.seen_file)
                          OR c.due_ms <= (SELECT now_ms FROM clock))
                     AND NOT EXISTS (SELECT 1 FROM jobs AS j WHERE j.id = c.id)
                   ORDER BY c.id LIMIT $1";
        let rows = self.db().fetch(sql, params![DUE_AT_ONCE]).await?;
        let ids: Vec<Uuid> = rows
            .iter()
            .map(|row| row.get("id"))
            .collect::<DbResult<_>>()?;
        if ids.is_empty() {
            return Ok(());
        }
        self.order_cleaning(&ids).await
    }

    /// Returns the job's cleaned table with its rules. From now on, a change to the source's
    /// restrictions makes the next look due, whatever this job stores.
    pub async fn begin_review(&self, job: &Job) -> Result<Option<(CleanedTable, Vec<Rule>)>> {
        let mut tx = self.begin_for(job).await?;
        // Such a change sets 0, which `end_review` leaves as it is.
        let sql = "UPDATE cleaned_tables SET due_ms = 1 WHERE id = $1 RETURNING rules";
        let Some(rules) = tx.fetch_optional(sql, params![job.id]).await? else {
            return Ok(None);
        };
        let row = tx
            .fetch_optional(cleaned_where!("c.id = $1"), params![job.id])
            .await?;
        let copy = row.as_ref().map(cleaned_table).transpose()?;
        tx.commit().await?;
        Ok(copy.zip(Some(rules.json("rules")?)))
    }

    /// Returns `None` if the table has been dropped, or has moved to another catalog.
    pub async fn source_of(&self, copy: &CleanedTable) -> Result<Option<CleanedSource>> {
        let sql = "SELECT n.path, t.name, t.restrictions
                   FROM tabulars AS t
                   JOIN namespaces AS n ON n.id = t.namespace_id
                   WHERE t.id = $1 AND n.catalog_id = $2";
        let values = params![copy.table, copy.catalog];
        let Some(row) = self.db().fetch_optional(sql, values).await? else {
            return Ok(None);
        };
        Ok(Some(CleanedSource {
            name: lookup::table_name(&row)?,
            restrictions: restrictions::of_row(&row)?,
        }))
    }

    /// Stores the file from which the next refresh goes on and, if there is one, a new version for
    /// readers.
    pub async fn save_cleaned(
        &self,
        job: &Job,
        state_file: &str,
        shown: Option<&Shown>,
    ) -> Result<()> {
        let mut tx = self.begin_for(job).await?;
        let sql = "UPDATE cleaned_tables SET state_file = $2 WHERE id = $1";
        tx.execute(sql, params![job.id, state_file]).await?;
        if let Some(shown) = shown {
            let sql = "UPDATE cleaned_tables SET shown = $2, seen_file = $3, problem = NULL
                       WHERE id = $1";
            let json = to_json(shown)?;
            let values = params![job.id, &json, &shown.source_file];
            tx.execute(sql, values).await?;
        }
        tx.commit().await
    }

    pub async fn end_review(&self, job: &Job, review: &Review<'_>) -> Result<()> {
        let mut tx = self.begin_for(job).await?;
        let sql = "UPDATE cleaned_tables
                   SET seen_file = $2, problem = $3, tidy_ms = $4,
                     due_ms = CASE WHEN due_ms = 0 THEN 0 ELSE (SELECT now_ms FROM clock) + $5 END
                   WHERE id = $1";
        let problem = review.problem.map(storable);
        let values = params![
            job.id,
            review.seen_file,
            problem.as_deref(),
            review.tidy_ms.unwrap_or(0),
            millis(review.next_look)
        ];
        tx.execute(sql, values).await?;
        tx.commit().await
    }

    /// Takes the job's cleaned table from its readers. The next one to ask gets a new one.
    pub async fn retire_cleaned(&self, job: &Job) -> Result<()> {
        let mut tx = self.begin_for(job).await?;
        tx.execute(RETIRE, params![job.id]).await?;
        tx.commit().await
    }

    /// Forgets the job's cleaned table, whose files have gone, and frees its folder.
    pub async fn delete_cleaned(&self, job: &Job) -> Result<()> {
        let mut tx = self.begin_for(job).await?;
        let sql = "DELETE FROM cleaned_tables WHERE id = $1";
        tx.execute(sql, params![job.id]).await?;
        claims::release(&mut tx, claim_owner(job.id)).await?;
        tx.commit().await
    }
}
