//! Runs the statement that every request starts with. It returns the access epoch, and the rows of
//! the catalog, namespace and table that the request names.
//!
//! Concurrent requests share the statement. A request joins the next statement to start, never one
//! in flight, so it sees every change that was acknowledged before it arrived.
//!
//! Epochs and versions are the keys of caches. A PostgreSQL standby that was behind when it was
//! promoted gives out some of them a second time, for different changes. So the start time of the
//! database server is added to each.

use nunatak_catalog::{
    ContentHash, Entry, ErrorKind, Fingerprint, Kind, Name, Namespace, Pointer, Result, TableName,
    fold,
};
use nunatak_storage::Location;
use serde::{Serialize, Serializer};
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use crate::db::{Database, DbError, DbResult, Row, Sql, params, to_json};
use crate::outage::outlast_outage;
use crate::primary::not_the_primary;
use crate::{Origin, Securable, Store, StoredRestriction, restrictions};

/// The most lookups that share one statement.
const MAX_BATCH: usize = 256;
/// The most lookups in the queue. Further requests wait for room in it.
const MAX_WAITING: usize = 16_384;

/// Builds a join for PostgreSQL, whose planner assumes that any array has a hundred items and might
/// read a whole table to join them. The `LIMIT` forces one index probe for each item.
macro_rules! probe {
    ($table:literal, $alias:literal, $condition:literal) => {
        concat!(
            " LEFT JOIN LATERAL (SELECT * FROM ",
            $table,
            " AS ",
            $alias,
            " WHERE ",
            $condition,
            " LIMIT 1) AS ",
            $alias,
            " ON TRUE"
        )
    };
}

/// Builds the same join for SQLite.
macro_rules! join {
    ($table:literal, $alias:literal, $condition:literal) => {
        concat!(" LEFT JOIN ", $table, " AS ", $alias, " ON ", $condition)
    };
}

/// Builds the statement. `$keys` turns the JSON array in `$1` into one row for each [`Lookup`].
macro_rules! lookup {
    ($keys:literal, $join:ident) => {
        concat!(
            "SELECT k.position, (SELECT is_read_only FROM instance) AS is_read_only,
               (SELECT access_epoch + started_us FROM server_state, instance) AS access_epoch,
               c.id AS catalog_id,
               c.version + (SELECT started_us FROM instance) AS catalog_version,
               n.id AS namespace_id, n.ancestors, n.path,
               t.id AS tabular_id, t.kind, t.metadata_file, t.metadata_hash, t.folders, t.origin,
               t.restrictions
             FROM (",
            $keys,
            ") AS k",
            $join!("catalogs", "c", "c.name = k.item ->> 0"),
            $join!(
                "namespaces",
                "n",
                "n.catalog_id = c.id AND n.path_key =
                   CASE WHEN c.case_sensitive THEN k.item ->> 1 ELSE k.item ->> 2 END"
            ),
            $join!(
                "tabulars",
                "t",
                "t.namespace_id = n.id AND t.name_key =
                   CASE WHEN c.case_sensitive THEN k.item ->> 3 ELSE k.item ->> 4 END"
            ),
            " ORDER BY k.position"
        )
    };
}

/// The two databases differ only in how they turn a JSON array into rows, and in how they are told
/// to join.
const LOOKUP: Sql = Sql {
    postgres: lookup!(
        "SELECT *
         FROM jsonb_array_elements($1::jsonb) WITH ORDINALITY AS items (item, position)",
        probe
    ),
    sqlite: lookup!(
        "SELECT value AS item, key AS position FROM json_each($1)",
        join
    ),
};

/// The names that one request asks about. An empty name matches nothing.
///
/// Whether the catalog ignores case is known only once its row has been read, so the names inside
/// it are sent both as they were given and with their case folded.
#[derive(Debug, Default, Clone)]
pub struct Lookup {
    catalog: String,
    namespace: String,
    folded_namespace: String,
    name: String,
    folded_name: String,
}

/// A lookup is sent as a JSON array, because the statement reads the names by their position.
impl Serialize for Lookup {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let names = [
            &self.catalog,
            &self.namespace,
            &self.folded_namespace,
            &self.name,
            &self.folded_name,
        ];
        names.serialize(serializer)
    }
}

impl Lookup {
    /// Asks only for the access epoch.
    pub fn epoch_only() -> Self {
        Self::default()
    }

    /// Asks for a catalog.
    pub fn catalog(catalog: &Name) -> Self {
        Self {
            catalog: catalog.as_str().to_owned(),
            ..Self::default()
        }
    }

    /// Asks for a namespace and its catalog.
    pub fn namespace(catalog: &Name, namespace: &Namespace) -> Self {
        Self {
            namespace: namespace.path().to_owned(),
            folded_namespace: fold(namespace.path()),
            ..Self::catalog(catalog)
        }
    }

    /// Asks for a table or view, its namespace and its catalog.
    pub fn tabular(catalog: &Name, TableName { namespace, name }: &TableName) -> Self {
        Self {
            name: name.as_str().to_owned(),
            folded_name: fold(name.as_str()),
            ..Self::namespace(catalog, namespace)
        }
    }
}

/// The answer to a [`Lookup`]. A part is `None` if it was not asked for or has no row.
#[derive(Debug)]
pub struct Found {
    /// The access epoch.
    pub epoch: i64,
    /// The catalog's id, and a number that changes with its definition.
    pub catalog: Option<(Uuid, i64)>,
    pub namespace: Option<NamespaceRow>,
    pub tabular: Option<TabularRow>,
}

/// A namespace as the lookup found it.
#[derive(Debug, Clone)]
pub struct NamespaceRow {
    pub id: Uuid,
    /// The catalog and the enclosing namespaces, outermost first.
    pub ancestors: Vec<Uuid>,
    /// The path as it was created, whichever case it was asked for in.
    pub path: String,
}

impl NamespaceRow {
    /// Returns the id of everything whose grants apply to this namespace, from the catalog down to
    /// the namespace itself.
    pub fn lineage(&self) -> impl Iterator<Item = Uuid> {
        self.ancestors.iter().copied().chain([self.id])
    }
}

/// A table, view or generic table as the lookup found it.
#[derive(Debug, Clone)]
pub struct TabularRow {
    pub id: Uuid,
    pub entry: Entry,
    /// This is set for an imported table that is still in its source catalog too.
    pub origin: Option<Origin>,
    pub restrictions: Vec<StoredRestriction>,
}

impl Store {
    /// Looks up names and the access epoch, and sees every change committed before the call.
    pub async fn look_up(&self, lookup: Lookup) -> Result<Found> {
        // Every request comes this way, and is spared the copy that a repeat would need.
        if !self.db().is_patient {
            return self.look_up_once(lookup).await;
        }
        Box::pin(outlast_outage(|| self.look_up_once(lookup.clone()))).await
    }

    async fn look_up_once(&self, lookup: Lookup) -> Result<Found> {
        let stopped = || ErrorKind::Unavailable.with("The server is shutting down");
        let _span = tracing::trace_span!("database lookup");
        let (reply, answer) = oneshot::channel();
        let queue = &self.shared.lookups.queue;
        queue.send((lookup, reply)).await.map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }
}

/// A lookup in the queue, with the channel for its answer.
type Waiting = (Lookup, oneshot::Sender<Result<Found>>);

/// The queue of the task that runs lookups, one batch at a time.
pub(crate) struct Batcher {
    queue: mpsc::Sender<Waiting>,
}

impl Batcher {
    /// Starts the task, which ends when the batcher is dropped.
    pub fn start(db: Database) -> Self {
        let (queue, receiver) = mpsc::channel(MAX_WAITING);
        tokio::spawn(run_batches(db, receiver));
        Self { queue }
    }
}

async fn run_batches(db: Database, mut queue: mpsc::Receiver<Waiting>) {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, MAX_BATCH).await > 0 {
        let (lookups, replies): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        let rows: Result<Vec<Row>> = fetch(&db, &lookups).await.map_err(Into::into);
        for (position, reply) in replies.into_iter().enumerate() {
            let answer = match &rows {
                Ok(rows) => found_at(rows, position),
                Err(error) => Err(error.clone()),
            };
            // Sending fails only if the request has gone away.
            let _ = reply.send(answer);
        }
        // In an outage, a long queue fails at once. Otherwise each request in it would wait for one
        // timeout for every batch ahead of it.
        if let Err(error) = rows
            && queue.len() > MAX_BATCH
        {
            while let Ok((_, reply)) = queue.try_recv() {
                // Sending fails only if the request has gone away.
                let _ = reply.send(Err(error.clone()));
            }
        }
    }
}

fn found_at(rows: &[Row], position: usize) -> Result<Found> {
    let row = rows
        .get(position)
        .ok_or_else(|| DbError::corrupt("access_epoch", "no row"))?;
    Ok(found(row)?)
}

/// Runs the statement, and tries once more if the database that answered is no longer the primary.
///
/// A primary that has been replaced may be made read-only without closing its connections. A lookup
/// writes nothing and so would not fail there, which is why the statement asks.
async fn fetch(db: &Database, lookups: &[Lookup]) -> DbResult<Vec<Row>> {
    let names = to_json(&lookups)?;
    for _ in 0..2 {
        let rows = db.fetch(LOOKUP, params![&names]).await?;
        let is_read_only = match rows.first() {
            Some(row) => row.get("is_read_only")?,
            None => false,
        };
        if !is_read_only {
            return Ok(rows);
        }
        db.look_again();
    }
    Err(not_the_primary().into())
}

fn found(row: &Row) -> DbResult<Found> {
    let mut found = Found {
        epoch: row.get("access_epoch")?,
        catalog: None,
        namespace: None,
        tabular: None,
    };
    if let Some(id) = row.get("catalog_id")? {
        found.catalog = Some((id, row.get("catalog_version")?));
    }
    if let Some(id) = row.get("namespace_id")? {
        found.namespace = Some(NamespaceRow {
            id,
            ancestors: ancestors(row)?,
            path: row.get("path")?,
        });
    }
    if let Some(id) = row.get("tabular_id")? {
        let hash = row.get::<&[u8]>("metadata_hash")?.try_into();
        let hash = ContentHash(hash.map_err(|error| DbError::corrupt("metadata_hash", error))?);
        let pointer = Pointer {
            file: row.get("metadata_file")?,
            fingerprint: Fingerprint::Content(hash),
        };
        let folders = row
            .get::<&str>("folders")?
            .lines()
            .map(Location::parse)
            .collect::<Result<_, _>>();
        let folders = folders.map_err(|error| DbError::corrupt("folders", error))?;
        let entry = Entry {
            kind: kind(row)?,
            pointer,
            folders,
        };
        found.tabular = Some(TabularRow {
            id,
            entry,
            origin: row.optional_json("origin")?,
            restrictions: restrictions::of_row(row)?,
        });
    }
    Ok(found)
}

/// Reads the column `ancestors`, which holds 16-byte ids one after another, outermost first.
pub(crate) fn ancestors(row: &Row) -> DbResult<Vec<Uuid>> {
    let (ids, _) = row.get::<&[u8]>("ancestors")?.as_chunks();
    Ok(ids.iter().copied().map(Uuid::from_bytes).collect())
}

/// Reads a table's name from the columns `path` and `name`.
pub(crate) fn table_name(row: &Row) -> Result<TableName> {
    let namespace = Namespace::from_path(row.get("path")?)?;
    Ok(namespace.table(Name::new(row.get::<&str>("name")?)?))
}

/// Reads a namespace's securable from the columns `namespace_id` and `ancestors`.
pub(crate) fn namespace_object(row: &Row, catalog: Uuid) -> DbResult<Securable> {
    let enclosing = ancestors(row)?.into_iter().skip(1);
    Ok(Securable {
        namespaces: enclosing.chain([row.get("namespace_id")?]).collect(),
        ..Securable::catalog(catalog)
    })
}

pub(crate) fn kind(row: &Row) -> DbResult<Kind> {
    let text: &str = row.get("kind")?;
    Kind::from_name(text).ok_or_else(|| DbError::corrupt("kind", text))
}
