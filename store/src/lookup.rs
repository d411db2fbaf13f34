//! The statement that every request starts with: the access epoch, and what some names stand for.
//!
//! Concurrent requests share it. A request joins the next statement to start, never one in flight, so
//! it sees every change that was acknowledged before it arrived.
//!
//! Epochs and versions are the keys of caches. A standby that was behind when it was promoted counts through some of
//! them a second time, with other changes. So each has the start time of the database server added to it.

use nunatak_catalog::{
    ContentHash, Entry, ErrorKind, Fingerprint, Kind, Name, Namespace, Pointer, Result, TableName,
    fold,
};
use nunatak_storage::Location;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use super::db::{Database, DbError, DbResult, Row, Sql, params, to_json};
use super::primary::not_the_primary;
use super::{Origin, Store};

const MAX_BATCH: usize = 256;
const MAX_WAITING: usize = 16_384;

/// PostgreSQL takes any array to have a hundred items, and might read a whole table to join them. The
/// `LIMIT` leaves it one probe of an index for each.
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

macro_rules! join {
    ($table:literal, $alias:literal, $condition:literal) => {
        concat!(" LEFT JOIN ", $table, " AS ", $alias, " ON ", $condition)
    };
}

macro_rules! lookup {
    ($keys:literal, $join:ident) => {
        concat!(
            "SELECT k.position, (SELECT is_read_only FROM instance) AS is_read_only,
                    (SELECT access_epoch + started_us FROM server_state, instance) AS access_epoch,
                    c.id AS catalog_id, c.version + (SELECT started_us FROM instance) AS catalog_version,
                    n.id AS namespace_id, n.ancestors, n.path,
                    t.id AS tabular_id, t.kind, t.metadata_file, t.metadata_hash, t.folders, t.origin
             FROM (",
            $keys,
            ") AS k",
            $join!("catalogs", "c", "c.name = k.item ->> 0"),
            $join!(
                "namespaces",
                "n",
                "n.catalog_id = c.id
                 AND n.path_key = CASE WHEN c.case_sensitive THEN k.item ->> 1 ELSE k.item ->> 2 END"
            ),
            $join!(
                "tabulars",
                "t",
                "t.namespace_id = n.id
                 AND t.name_key = CASE WHEN c.case_sensitive THEN k.item ->> 3 ELSE k.item ->> 4 END"
            ),
            " ORDER BY k.position"
        )
    };
}

/// The two databases differ only in how they turn a JSON array into rows, and in how they are told to join.
const LOOKUP: Sql = Sql {
    postgres: lookup!(
        "SELECT * FROM jsonb_array_elements($1::jsonb) WITH ORDINALITY AS items (item, position)",
        probe
    ),
    sqlite: lookup!(
        "SELECT value AS item, key AS position FROM json_each($1)",
        join
    ),
};

/// Catalog, namespace, folded namespace, name, folded name. An empty part matches nothing.
#[derive(Debug, Default, Serialize)]
pub struct Lookup(String, String, String, String, String);

impl Lookup {
    pub fn epoch_only() -> Self {
        Self::default()
    }

    pub fn catalog(catalog: &Name) -> Self {
        Self(
            catalog.as_str().to_owned(),
            String::new(),
            String::new(),
            String::new(),
            String::new(),
        )
    }

    pub fn namespace(catalog: &Name, namespace: &Namespace) -> Self {
        Self {
            1: namespace.path().to_owned(),
            2: fold(namespace.path()),
            ..Self::catalog(catalog)
        }
    }

    pub fn tabular(catalog: &Name, TableName { namespace, name }: &TableName) -> Self {
        Self {
            3: name.as_str().to_owned(),
            4: fold(name.as_str()),
            ..Self::namespace(catalog, namespace)
        }
    }
}

#[derive(Debug)]
pub struct Found {
    pub epoch: i64,
    /// The catalog's id, and a number that changes with its definition.
    pub catalog: Option<(Uuid, i64)>,
    pub namespace: Option<NamespaceRow>,
    pub tabular: Option<TabularRow>,
}

#[derive(Debug, Clone)]
pub struct NamespaceRow {
    pub id: Uuid,
    /// The catalog and the enclosing namespaces, outermost first.
    pub ancestors: Vec<Uuid>,
    /// The path as it was created, whichever case it was asked for in.
    pub path: String,
}

impl NamespaceRow {
    /// Everything whose grants reach this namespace, outermost first.
    pub fn lineage(&self) -> impl Iterator<Item = Uuid> {
        self.ancestors.iter().copied().chain([self.id])
    }
}

#[derive(Debug, Clone)]
pub struct TabularRow {
    pub id: Uuid,
    pub entry: Entry,
    pub origin: Option<Origin>,
}

impl Store {
    pub async fn look_up(&self, lookup: Lookup) -> Result<Found> {
        let stopped = || ErrorKind::Unavailable.with("The server is shutting down");
        let (reply, answer) = oneshot::channel();
        self.shared
            .lookups
            .0
            .send((lookup, reply))
            .await
            .map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }
}

type Waiting = (Lookup, oneshot::Sender<Result<Found>>);

pub(super) struct Batcher(mpsc::Sender<Waiting>);

impl Batcher {
    pub fn start(db: Database) -> Self {
        let (sender, mut queue) = mpsc::channel::<Waiting>(MAX_WAITING);
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, MAX_BATCH).await > 0 {
                let (lookups, replies): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
                let rows: Result<Vec<Row>> = fetch(&db, &lookups).await.map_err(Into::into);
                for (position, reply) in replies.into_iter().enumerate() {
                    let answer = rows.as_ref().map_err(Clone::clone).and_then(|rows| {
                        let row = rows
                            .get(position)
                            .ok_or_else(|| DbError::corrupt("access_epoch", "no row"))?;
                        Ok(found(row)?)
                    });
                    // The request may have gone away, which is no concern here.
                    drop(reply.send(answer));
                }
                // In an outage, a long queue would otherwise wait out one time-out for each batch ahead of it.
                if let (Err(error), true) = (rows, queue.len() > MAX_BATCH) {
                    std::iter::from_fn(|| queue.try_recv().ok())
                        .for_each(|(_, reply)| drop(reply.send(Err(error.clone()))));
                }
            }
        });
        Self(sender)
    }
}

/// A primary that has been replaced may be made read-only without closing its connections. No lookup writes, so only
/// asking finds that out.
async fn fetch(db: &Database, lookups: &[Lookup]) -> DbResult<Vec<Row>> {
    let names = to_json(&lookups)?;
    for _ in 0..2 {
        let rows = db.fetch(LOOKUP, params![&names]).await?;
        if !rows
            .first()
            .map_or(Ok(false), |row| row.get("is_read_only"))?
        {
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
        });
    }
    Ok(found)
}

pub(super) fn ancestors(row: &Row) -> DbResult<Vec<Uuid>> {
    Ok(row
        .get::<&[u8]>("ancestors")?
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(Uuid::from_bytes)
        .collect())
}

pub(super) fn kind(row: &Row) -> DbResult<Kind> {
    let text: &str = row.get("kind")?;
    Kind::from_name(text).ok_or_else(|| DbError::corrupt("kind", text))
}
