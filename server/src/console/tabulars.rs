//! The pages that show a table's or a view's metadata.

use axum::Extension;
use nunatak_catalog::{ErrorKind, Loaded, Result, Snapshots};
use serde_json::{Value, json};

use super::place::Place;
use super::reply::{Answer, Reply};
use super::site::Site;
use super::{chart, dropped};
use crate::http::CATALOG_PATH;
use crate::http::extract::Query;
use nunatak_cli::present::overview::{self, Table, View};
use nunatak_cli::present::snippets::{self, PLACEHOLDERS, Snippets};
use nunatak_service::authn::Identity;
use nunatak_service::gate::DataCheck;
use nunatak_service::operations::delegation::{Delegated, Wanted};
use nunatak_service::operations::{Session, generic, tabulars};

const SNAPSHOTS_ON_PAGE: usize = 50;

/// Loads a table without asking for storage credentials.
async fn load(session: &Session, place: &Place, snapshots: Snapshots) -> Result<Delegated> {
    let session = session.at(&place.catalog);
    let (_, table) = place.table()?;
    tabulars::load_table(&session, &table, snapshots, Wanted::NOTHING).await
}

/// Parses the metadata and gives it to `arrange`, which makes a page's values from it. Both run on
/// a blocking thread, since a table with a long history takes a while.
async fn arranged(
    loaded: Loaded,
    arrange: impl FnOnce(&Value) -> Value + Send + 'static,
) -> Result<Value> {
    let unreadable = |error: &dyn std::fmt::Display| {
        ErrorKind::Internal.with(format!("Cannot read the metadata: {error}"))
    };
    let work = tokio::task::spawn_blocking(move || {
        serde_json::from_slice(&loaded.json).map(|metadata| arrange(&metadata))
    });
    work.await
        .map_err(|error| unreadable(&error))?
        .map_err(|error| unreadable(&error))
}

pub async fn overview(session: Session, place: Place) -> Answer {
    let loaded = load(&session, &place, Snapshots::All).await?.loaded;
    let file = loaded.file.clone();
    let protected = dropped::protection(&session.at(&place.catalog), &place).await?;
    let content = arranged(loaded, move |metadata| {
        let table = Table::of(metadata);
        let charts = chart::charts(&table.snapshots);
        json!({"table": table, "charts": charts, "file": file, "protected": protected})
    });
    Ok(Reply::Page("table.html", content.await?))
}

pub async fn schema(session: Session, place: Place) -> Answer {
    let loaded = load(&session, &place, Snapshots::All).await?.loaded;
    let content = arranged(loaded, |metadata| json!({"table": Table::of(metadata)}));
    Ok(Reply::Page("schema.html", content.await?))
}

pub async fn snapshots(session: Session, place: Place, query: Query) -> Answer {
    let skipped: usize = query
        .get("from")
        .and_then(|from| from.parse().ok())
        .unwrap_or(0);
    let loaded = load(&session, &place, Snapshots::All).await?.loaded;
    let content = arranged(loaded, move |metadata| {
        let table = Table::of(metadata);
        let shown: Vec<_> = table
            .snapshots
            .iter()
            .skip(skipped)
            .take(SNAPSHOTS_ON_PAGE)
            .collect();
        let end = skipped.saturating_add(SNAPSHOTS_ON_PAGE);
        let next = if end < table.snapshot_count {
            Some(end)
        } else {
            None
        };
        json!({"table": table, "next": next, "snapshots": shown})
    });
    Ok(Reply::Page("snapshots.html", content.await?))
}

/// Shows the settings with which each engine can query the table.
pub async fn connect(session: Session, place: Place, Extension(site): Extension<Site>) -> Answer {
    let Delegated { loaded, access } = load(&session, &place, Snapshots::Referenced).await?;
    let (_, name) = place.table()?;
    let location = arranged(loaded, |metadata| metadata["location"].clone()).await?;
    let login = match session.caller.identity {
        Identity::Anyone => None,
        _ => Some(PLACEHOLDERS),
    };
    let snippets = Snippets {
        uri: &format!("{}{CATALOG_PATH}", site.server),
        catalog: place.catalog.as_str(),
        login,
    };
    let content = json!({
        "spark": snippets.spark(),
        "spark_query": snippets::spark_query(&name),
        "trino": snippets.trino(location.as_str().unwrap_or_default(), &access.config),
        "duckdb": snippets.duckdb(),
        "sql_query": snippets::query(&name),
        "pyiceberg": snippets.pyiceberg(Some(&name)),
    });
    Ok(Reply::Page("connect.html", content))
}

pub async fn view(session: Session, place: Place) -> Answer {
    let (_, name) = place.table()?;
    let loaded = tabulars::load_view(&session.at(&place.catalog), &name).await?;
    let content = arranged(loaded, |metadata| json!({"view": View::of(metadata)}));
    Ok(Reply::Page("view.html", content.await?))
}

pub async fn generic(session: Session, place: Place) -> Answer {
    let session = session.at(&place.catalog);
    let (_, name) = place.table()?;
    let loaded = generic::load(&session, &name, DataCheck::Skip).await?;
    let content = json!({
        "columns": loaded.table.delta.as_ref().map(|delta| overview::columns(&delta.schema)),
        "table": loaded.table,
        "log_error": loaded.log_error,
        "protected": dropped::protection(&session, &place).await?,
    });
    Ok(Reply::Page("generic.html", content))
}
