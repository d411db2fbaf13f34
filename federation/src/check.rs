//! Tries out a connection, step by step, without changing any table.

use nunatak_api_spec::management::CheckReport;
use nunatak_catalog::{Catalog, Kind, Namespace, PageRequest, Result, Snapshots, TableName};

use crate::{Context, Upstream};

/// Someone may drop a namespace or a table between its listing and its use, so a missing name
/// starts the check again. A name that is listed and missing every time is a fault of the
/// connection, and is reported.
const ATTEMPTS: usize = 3;
const NAMESPACES_SEARCHED: usize = 10;
const LOAD_HINT: &str = "Check that storageConfigInfo reaches the table's metadata file, and that \
    allowedLocations covers it.";

impl Upstream {
    /// Lists namespaces and tables, loads one table, and runs the backend's own steps.
    pub async fn check(&self, context: Context) -> CheckReport {
        let mut report = CheckReport::default();
        for _ in 0..ATTEMPTS {
            report = CheckReport::default();
            let outcome = self.run_steps(&context, &mut report).await;
            if !outcome.is_err_and(|error| error.kind.is_missing_name()) {
                break;
            }
        }
        report
    }

    /// Records every step in the report. The error of a listing or of the load is returned as well.
    async fn run_steps(&self, context: &Context, report: &mut CheckReport) -> Result<()> {
        let catalog = self.catalog(context.clone());
        let hint = self.connection.hint();
        let namespaces = catalog
            .directory()
            .list_namespaces(None, &PageRequest::default())
            .await;
        record(report, "list-namespaces", &namespaces, hint);
        if namespaces.is_err() {
            report.skip(
                &["list-tables", "load-table"],
                "the upstream could not be listed",
            );
        }
        let namespaces = namespaces?.items;

        let table = any_table(catalog.as_ref(), &namespaces).await;
        record(report, "list-tables", &table, hint);
        let mut failure = table.as_ref().err().cloned();
        if let Ok(Some(name)) = table {
            let loaded = catalog
                .load(Kind::Table, &name, Snapshots::Referenced)
                .await;
            record(report, "load-table", &loaded, LOAD_HINT);
            failure = loaded.err();
        } else {
            report.skip(
                &["load-table"],
                "no table was found in the first namespaces",
            );
        }
        self.connection.check(&context.storage, report).await;
        match failure {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }
}

fn record<T>(report: &mut CheckReport, step: &'static str, outcome: &Result<T>, hint: &str) {
    let verdict = match outcome {
        Ok(_) => Ok(()),
        Err(error) => Err(error),
    };
    report.record(step, verdict, hint);
}

async fn any_table(catalog: &dyn Catalog, namespaces: &[Namespace]) -> Result<Option<TableName>> {
    for namespace in namespaces.iter().take(NAMESPACES_SEARCHED) {
        let tables = catalog
            .directory()
            .list(Kind::Table, namespace, &PageRequest::default())
            .await?;
        if let Some(name) = tables.items.into_iter().next() {
            return Ok(Some(namespace.table(name)));
        }
    }
    Ok(None)
}
