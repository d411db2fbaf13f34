//! Stores what the last inspection of each table has found, and lists the tables worst first.
//!
//! A commit writes nothing here. A table is *pending*, which means that it waits for an inspection,
//! if its row is missing, is about another metadata file than the pointer, or has fallen due.
//!
//! The pointers of an external catalog are not in the database. There, the rows are the list of
//! tables, and only a walk through the upstream shows which have changed.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures_util::future::try_join;
use nunatak_api_spec::management::{HealthReport, InspectedTable, Inspection};
use nunatak_catalog::{PageRequest, Result, TableName};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::db::{DbResult, Row, Sql, Transaction, ids_to_json, params, to_json};
use crate::job_lists::is_real;
use crate::maintenance::job_of;
use crate::scope::{in_scope, key_before};
use crate::{Scope, Securable, Store, lookup, millis, shadows};

/// What one inspection has found. It is stored as JSON, so its fields are a file format.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Findings {
    pub health: Option<HealthReport>,
    pub problem: Option<String>,
    /// The file that was inspected. It is kept only in an external catalog.
    pub metadata_file: Option<String>,
}

/// A table to inspect.
pub struct Inspectee {
    pub name: TableName,
    pub object: Securable,
    /// The hash in the table's pointer.
    metadata_hash: Vec<u8>,
    /// What the last inspection found.
    pub findings: Findings,
    pub is_pending: bool,
}

impl Inspectee {
    /// Returns a table of an external catalog that has never been inspected.
    pub fn external(name: TableName, object: Securable) -> Self {
        Self {
            name,
            object,
            metadata_hash: shadows::NO_HASH.into(),
            findings: Findings::default(),
            is_pending: true,
        }
    }
}

/// A table whose `findings` are new.
pub struct Inspected {
    pub table: Inspectee,
    /// The database's time before the table was read.
    pub started_ms: i64,
    /// 0 for a healthy table. The higher, the worse.
    pub severity: i64,
    /// When to inspect the table again even if it has had no commit.
    pub again_after: Duration,
}

/// Joins the Iceberg tables `t` of the scope in `$1` and `$2` to their health `h`.
macro_rules! tables_in_scope {
    () => {
        concat!(
            " FROM namespaces AS n
              JOIN tabulars AS t ON t.namespace_id = n.id
              LEFT JOIN table_health AS h ON h.tabular_id = t.id
              WHERE t.kind = 'table' AND (t.metadata_file <> '' OR h.tabular_id IS NOT NULL) AND",
            in_scope!()
        )
    };
}

/// Tests that the table `t` is pending under the setup `$3`. Another setup changes only which jobs
/// will work, so it does not concern a healthy table.
macro_rules! is_pending {
    () => {
        " (h.tabular_id IS NULL OR h.metadata_hash <> t.metadata_hash
           OR h.due_ms <= (SELECT now_ms FROM clock) OR (h.severity > 0 AND h.setup <> $3)) "
    };
}

/// Tests that the table `t` is one of the objects in `$4` or inside one, and is none of the tables in
/// `$5`. `$ids` selects the first, and `$closed` the second.
///
/// The separator of levels is the only character of a key that sorts before a space. So the range of
/// keys holds a namespace and those inside it, and no others.
macro_rules! is_granted {
    ($ids:literal, $closed:literal) => {
        concat!(
            " (t.id NOT IN (",
            $closed,
            ") AND ($4 IS NULL OR t.id IN (",
            $ids,
            ") OR n.id IN
                (SELECT inside.id
                 FROM namespaces AS granted
                 JOIN namespaces AS inside ON inside.catalog_id = granted.catalog_id
                   AND inside.path_key >= granted.path_key
                   AND inside.path_key < granted.path_key || ' '
                 WHERE granted.id IN (",
            $ids,
            ")))) "
        )
    };
}

/// Builds a statement for both databases, which differ in how they read a JSON array of ids.
macro_rules! with_grants {
    ($statement:ident) => {
        Sql {
            postgres: $statement!(
                "SELECT json_array_elements_text($4::json)::uuid",
                "SELECT json_array_elements_text($5::json)::uuid"
            ),
            sqlite: $statement!(
                "SELECT unhex(value) FROM json_each($4)",
                "SELECT unhex(value) FROM json_each($5)"
            ),
        }
    };
}

macro_rules! count_tables {
    ($ids:literal, $closed:literal) => {
        concat!(
            "SELECT count(*) AS in_scope, count(*) FILTER (WHERE is_granted) AS total,
               count(*) FILTER (WHERE is_granted AND severity > 0) AS unhealthy,
               count(*) FILTER (WHERE is_granted AND is_pending) AS pending
             FROM (SELECT h.severity,",
            is_pending!(),
            "AS is_pending,",
            is_granted!($ids, $closed),
            "AS is_granted",
            tables_in_scope!(),
            ") AS tables"
        )
    };
}

/// The page is chosen first, so that the findings and the jobs of no other tables are read.
macro_rules! list_tables {
    ($ids:literal, $closed:literal) => {
        concat!(
            "SELECT page.*, t.name, n.path, h.findings, h.inspected_ms, last.job, last.is_open,",
            is_pending!(),
            "AS is_pending
             FROM (SELECT t.id, -COALESCE(h.severity, 0) AS standing, n.path_key, t.name_key",
            tables_in_scope!(),
            "AND",
            is_granted!($ids, $closed),
            "AND (NOT $6 OR h.severity > 0)
                     AND (-COALESCE(h.severity, 0), n.path_key, t.name_key) > ($7, $8, $9)
                   ORDER BY 2, 3, 4 LIMIT $10) AS page
             JOIN tabulars AS t ON t.id = page.id
             JOIN namespaces AS n ON n.id = t.namespace_id
             LEFT JOIN table_health AS h ON h.tabular_id = t.id
             LEFT JOIN maintenance AS last ON last.id =
               (SELECT m.id FROM maintenance AS m WHERE m.tabular_id = t.id AND",
            is_real!(),
            "ORDER BY m.id DESC LIMIT 1)
             ORDER BY page.standing, page.path_key, page.name_key"
        )
    };
}

/// Makes a table pending, because something other than a commit has changed its health.
pub(crate) async fn make_due(tx: &mut Transaction, table: Uuid) -> DbResult<()> {
    let sql = "UPDATE table_health SET due_ms = (SELECT now_ms FROM clock) WHERE tabular_id = $1";
    tx.execute(sql, params![table]).await?;
    Ok(())
}

/// These methods are for the inspector.
impl Store {
    /// Takes the turn to inspect a whole catalog. Returns false if any replica has worked on that
    /// within `pause`.
    pub async fn claim_inspection(&self, catalog: Uuid, pause: Duration) -> Result<bool> {
        let is_active = "SELECT 1 FROM inspected_catalogs
                         WHERE catalog_id = $1 AND active_ms > (SELECT now_ms FROM clock) - $2";
        let claim = "INSERT INTO inspected_catalogs VALUES ($1, (SELECT now_ms FROM clock))
                     ON CONFLICT (catalog_id) DO UPDATE SET active_ms = excluded.active_ms
                     WHERE inspected_catalogs.active_ms <= excluded.active_ms - $2";
        let values = params![catalog, millis(pause)];
        if self.db().fetch_optional(is_active, values).await?.is_some() {
            return Ok(false);
        }
        let mut tx = self.db().begin().await?;
        let is_claimed = tx.execute(claim, values).await?;
        tx.commit().await?;
        Ok(is_claimed)
    }

    /// Returns up to `limit` of a managed catalog's pending tables, those that have waited longest
    /// first. Those that have been inspected since `since_ms` are left out, so that a pass ends
    /// however often they change.
    pub async fn pending_tables(
        &self,
        scope: &Scope,
        setup: &str,
        since_ms: i64,
        limit: i64,
    ) -> Result<Vec<Inspectee>> {
        let sql = concat!(
            "SELECT t.id, t.name, t.metadata_hash, t.namespace_id, n.path, n.ancestors, h.findings",
            tables_in_scope!(),
            "AND",
            is_pending!(),
            "AND COALESCE(h.inspected_ms, 0) < $4
             ORDER BY COALESCE(h.inspected_ms, 0) LIMIT $5"
        );
        let values = params![scope.catalog, &scope.prefix, setup, since_ms, limit];
        let mut tables = Vec::new();
        for row in self.db().fetch(sql, values).await? {
            tables.push(Inspectee {
                name: lookup::table_name(&row)?,
                object: Securable {
                    tabular: Some(row.get("id")?),
                    ..lookup::namespace_object(&row, scope.catalog)?
                },
                metadata_hash: row.get("metadata_hash")?,
                findings: row.optional_json("findings")?.unwrap_or_default(),
                is_pending: true,
            });
        }
        Ok(tables)
    }

    /// Fills in what is known about tables of an external catalog, which are all in `namespace`.
    pub async fn recall_findings(
        &self,
        namespace: &Securable,
        setup: &str,
        tables: &mut [Inspectee],
    ) -> Result<()> {
        let sql = concat!(
            "SELECT t.id, h.findings,",
            is_pending!(),
            "AS is_pending
             FROM namespaces AS n
             JOIN tabulars AS t ON t.namespace_id = n.id
             JOIN table_health AS h ON h.tabular_id = t.id
             WHERE n.catalog_id = $1 AND n.id = $2"
        );
        let values = params![namespace.catalog, namespace.id(), setup];
        let mut known = HashMap::new();
        for row in self.db().fetch(sql, values).await? {
            known.insert(row.get::<Uuid>("id")?, row);
        }
        for table in tables {
            if let Some(row) = known.remove(&table.object.id()) {
                table.findings = row.json("findings")?;
                table.is_pending = row.get("is_pending")?;
            }
        }
        Ok(())
    }

    /// Stores findings in one transaction. Those of a table that has been dropped are left out.
    pub async fn save_findings(
        &self,
        scope: &Scope,
        setup: &str,
        batch: &[Inspected],
    ) -> Result<()> {
        // A row that was made due while its table was being read stays due.
        let sql = "INSERT INTO table_health
                   SELECT id, $2, $3, (SELECT now_ms FROM clock) + $4, $5, $6, $7
                   FROM tabulars WHERE id = $1
                   ON CONFLICT (tabular_id)
                   DO UPDATE SET metadata_hash = $2, inspected_ms = $3, severity = $5, setup = $6,
                     findings = $7,
                     due_ms = CASE WHEN table_health.due_ms BETWEEN $3 AND (SELECT now_ms FROM clock)
                                   THEN table_health.due_ms ELSE excluded.due_ms END";
        // Rows are locked in the same order on every replica, so two batches cannot deadlock.
        let mut ordered: Vec<_> = batch.iter().collect();
        ordered.sort_by_key(|inspected| inspected.table.object.id());
        let mut tx = self.db().begin().await?;
        for inspected in ordered {
            let table = &inspected.table;
            shadows::ensure(&mut tx, &table.object).await?;
            let findings = to_json(&table.findings)?;
            let values = params![
                table.object.id(),
                &table.metadata_hash[..],
                inspected.started_ms,
                millis(inspected.again_after),
                inspected.severity,
                setup,
                &findings
            ];
            tx.execute(sql, values).await?;
        }
        if scope.prefix.is_empty() {
            let sql = "UPDATE inspected_catalogs SET active_ms = (SELECT now_ms FROM clock)
                       WHERE catalog_id = $1";
            tx.execute(sql, params![scope.catalog]).await?;
        }
        tx.commit().await
    }

    /// Deletes the findings about the tables that an external catalog no longer has.
    pub async fn keep_findings_of(&self, scope: &Scope, existing: &HashSet<Uuid>) -> Result<()> {
        let sql = concat!("SELECT t.id", tables_in_scope!());
        let mut gone = Vec::new();
        let values = params![scope.catalog, &scope.prefix];
        for row in self.db().fetch(sql, values).await? {
            gone.push(row.get::<Uuid>("id")?);
        }
        gone.retain(|id| !existing.contains(id));
        for batch in gone.chunks(100) {
            let mut tx = self.db().begin().await?;
            for id in batch {
                let sql = "DELETE FROM table_health WHERE tabular_id = $1";
                tx.execute(sql, params![*id]).await?;
            }
            tx.commit().await?;
        }
        Ok(())
    }
}

/// The part of the store that lists the health of the tables which a caller may read.
pub struct LakeHealth<'a> {
    store: &'a Store,
    scope: Scope,
    setup: String,
    /// The ids of the namespaces and tables that the caller may read, as a JSON array. It is `None`
    /// if the caller may read the whole scope.
    granted: Option<String>,
    /// The ids of the tables that restrict the caller, in the same form.
    closed: String,
}

/// A page of tables, and how many tables the scope has, whoever may read them.
pub struct HealthPage {
    pub inspection: Inspection,
    pub tables_in_scope: u64,
}

impl<'a> LakeHealth<'a> {
    pub fn new(
        store: &'a Store,
        scope: Scope,
        setup: String,
        granted: Option<Vec<Uuid>>,
        closed: &[Uuid],
    ) -> Result<Self> {
        Ok(Self {
            store,
            scope,
            setup,
            granted: granted.as_deref().map(ids_to_json).transpose()?,
            closed: ids_to_json(closed)?,
        })
    }

    /// Returns a page of tables, worst first.
    pub async fn list(&self, only_unhealthy: bool, page: &PageRequest) -> Result<HealthPage> {
        let first = (i64::MIN, String::new(), String::new());
        let (standing, path_key, name_key) = key_before(page)?.unwrap_or(first);
        let values = params![
            self.scope.catalog,
            &self.scope.prefix,
            &self.setup,
            self.granted.as_deref(),
            &self.closed,
            only_unhealthy,
            standing,
            &path_key,
            &name_key,
            page.fetch_limit()
        ];
        let db = self.store.db();
        let counting = db.fetch_optional(with_grants!(count_tables), &values[..5]);
        let listing = db.fetch(with_grants!(list_tables), values);
        let (counts, rows) = try_join(counting, listing).await?;
        let count = |column| match &counts {
            Some(row) => row.get::<i64>(column).map(i64::unsigned_abs),
            None => Ok(0),
        };
        let tables = page.page_of(rows.iter().map(keyed_table).collect::<Result<_>>()?);

        let mut inspection = Inspection::default();
        inspection.next_page_token = tables.next_token();
        inspection.tables = tables.items;
        inspection.total = count("total")?;
        inspection.unhealthy = count("unhealthy")?;
        inspection.pending = count("pending")?;
        inspection.partial = self.granted.is_some() || self.closed != "[]";
        Ok(HealthPage {
            inspection,
            tables_in_scope: count("in_scope")?,
        })
    }
}

/// Reads a row of [`list_tables!`], with its key in the listing.
fn keyed_table(row: &Row) -> Result<(String, InspectedTable)> {
    let key: (i64, &str, &str) = (
        row.get("standing")?,
        row.get("path_key")?,
        row.get("name_key")?,
    );
    let findings: Findings = row.optional_json("findings")?.unwrap_or_default();
    let mut table = InspectedTable::new((&lookup::table_name(row)?).into());
    table.health = findings.health;
    table.problem = findings.problem;
    table.inspect_timestamp = row.get("inspected_ms")?;
    table.pending = row.get("is_pending")?;
    if row.get::<Option<&str>>("job")?.is_some() {
        table.last_job = Some(job_of(row)?);
    }
    Ok((to_json(&key)?, table))
}
