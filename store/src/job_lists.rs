//! Lists the maintenance jobs of one table, or of all the tables in a catalog or a namespace.

use nunatak_api_spec::management::{
    MaintenanceOperation, MaintenanceRecord, MaintenanceState, TableJobRecord,
};
use nunatak_catalog::{Page, PageRequest, Result};
use uuid::Uuid;

use crate::db::{Row, Sql, ids_to_json, params};
use crate::maintenance::job_of;
use crate::scope::{id_before, in_scope};
use crate::{Scope, Store, lookup};

/// Selects jobs. The default matches them all.
#[derive(Debug, Default, Clone, Copy)]
pub struct JobFilter {
    pub operation: Option<MaintenanceOperation>,
    pub state: Option<MaintenanceState>,
    pub only_skipped: bool,
    pub only_real: bool,
}

/// Tests that the job `m` is no dry run.
///
/// The filters search a job's JSON as text, which both databases can do, and which holds for the
/// rows that earlier versions write. No user's text can match, since JSON escapes its quotes.
macro_rules! is_real {
    () => {
        r#" m.job NOT LIKE '%"dryRun":true%' "#
    };
}
pub(crate) use is_real;

/// Builds the query for a page of jobs, around the condition on `$1` and `$2`. It leaves out the
/// tables in `$9`.
macro_rules! jobs_where {
    ($place:expr) => {
        Sql {
            postgres: jobs_where!($place, "SELECT json_array_elements_text($9::json)::uuid"),
            sqlite: jobs_where!($place, "SELECT unhex(value) FROM json_each($9)"),
        }
    };
    ($place:expr, $closed:literal) => {
        concat!(
            "SELECT m.id, m.job, m.is_open, n.path, t.name
             FROM maintenance AS m
             JOIN tabulars AS t ON t.id = m.tabular_id
             JOIN namespaces AS n ON n.id = t.namespace_id
             WHERE ",
            $place,
            r#" AND m.id < $3
               AND ($4 = '' OR m.job LIKE '%"operation":"' || $4 || '"%')
               AND ($5 = '' OR $5 = CASE WHEN m.is_open THEN 'running'
                                         WHEN m.job LIKE '%"state":"finished"%' THEN 'finished'
                                         WHEN m.job LIKE '%"state":"failed"%' THEN 'failed'
                                         ELSE 'cancelled' END)
               AND (NOT $6 OR m.job LIKE '%"skipped":[{%')
               AND (NOT $7 OR "#,
            is_real!(),
            ") AND m.tabular_id NOT IN (",
            $closed,
            ") ORDER BY m.id DESC LIMIT $8"
        )
    };
}

impl Store {
    /// Runs a query that [`jobs_where!`] has built.
    async fn jobs_page<T>(
        &self,
        sql: Sql,
        (owner, prefix, closed): (Uuid, &str, &[Uuid]),
        filter: JobFilter,
        page: &PageRequest,
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Page<T>> {
        let closed = ids_to_json(closed)?;
        let values = params![
            owner,
            prefix,
            id_before(page)?,
            filter.operation.map_or("", MaintenanceOperation::as_str),
            filter.state.map_or("", MaintenanceState::as_str),
            filter.only_skipped,
            filter.only_real,
            page.fetch_limit(),
            &closed
        ];
        let mut jobs = Vec::new();
        for row in self.db().fetch(sql, values).await? {
            jobs.push((row.get::<Uuid>("id")?.to_string(), read(&row)?));
        }
        Ok(page.page_of(jobs))
    }

    pub(crate) async fn jobs_of_table(
        &self,
        table: Uuid,
        filter: JobFilter,
        page: &PageRequest,
    ) -> Result<Page<MaintenanceRecord>> {
        let sql = jobs_where!("m.tabular_id = $1 AND $2 = ''");
        self.jobs_page(sql, (table, "", &[]), filter, page, |row| Ok(job_of(row)?))
            .await
    }
}

/// The part of the store that lists the maintenance jobs of a catalog or a namespace.
pub struct CatalogJobs<'a> {
    store: &'a Store,
    scope: Scope,
    /// The tables that restrict the caller, whose jobs name their files.
    closed: Vec<Uuid>,
}

impl<'a> CatalogJobs<'a> {
    pub fn new(store: &'a Store, scope: Scope, closed: Vec<Uuid>) -> Self {
        Self {
            store,
            scope,
            closed,
        }
    }

    /// Returns a page of the jobs that match, newest first.
    pub async fn list(
        &self,
        filter: JobFilter,
        page: &PageRequest,
    ) -> Result<Page<TableJobRecord>> {
        let read = |row: &Row| {
            let table = lookup::table_name(row)?;
            Ok(TableJobRecord::new((&table).into(), job_of(row)?))
        };
        let place = (
            self.scope.catalog,
            self.scope.prefix.as_str(),
            &self.closed[..],
        );
        self.store
            .jobs_page(jobs_where!(in_scope!()), place, filter, page, read)
            .await
    }
}
