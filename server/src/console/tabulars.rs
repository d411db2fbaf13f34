//! The pages that show a table's or a view's metadata.

use std::sync::Arc;

use axum::Extension;
use nunatak_catalog::memory::{JsonShape, Reservation, working};
use nunatak_catalog::{ErrorKind, Loaded, Result, Snapshots, cpu};
use serde_json::{Value, json};

use super::place::Place;
use super::reply::{Answer, Reply};
use super::site::Site;
use super::{chart, dropped};
use crate::http::CATALOG_PATH;
use crate::http::error::ApiResult;
use crate::http::extract::Query;
use nunatak_cli::present::overview::{self, LONG_LISTS, Parts, Table, View};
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

/// A page, with the memory that its values and its HTML take until it has been rendered.
type LargePage = ApiResult<(Extension<Arc<Reservation>>, Reply)>;

/// Waits for memory, and has `arrange` make a page's values from the metadata.
async fn page(
    template: &'static str,
    loaded: &Loaded,
    arrange: impl FnOnce(&Parts<'_>) -> Value,
) -> LargePage {
    let json = &loaded.json;
    let needed = cpu::run(json.len(), || memory_for_page(json));
    let reservation = working().extend(needed, json.len(), "The page").await?;
    let content = cpu::run(json.len(), || Parts::of(json).map(|parts| arrange(&parts)));
    let content = content
        .map_err(|error| ErrorKind::Internal.with(format!("Cannot read the metadata: {error}")))?;
    Ok((
        Extension(Arc::new(reservation)),
        Reply::Page(template, content),
    ))
}

/// A page shows what is outside the long lists, and one of their entries: the current schema. Of
/// the others it keeps a summary.
fn memory_for_page(json: &[u8]) -> usize {
    // The values exist as metadata, as a summary, as the page's values and as the template's.
    const COPIES: usize = 4;
    // Escaping for HTML can make text six times as long, in a buffer that grows by doubling.
    const HTML_FOR_A_BYTE: usize = 12;
    const SUMMARY_BYTES: usize = 250;
    // A nested column is shown with the names around it, which its JSON does not repeat.
    const FOR_FULL_NAMES: usize = 8;
    let shape = JsonShape::with_lists(json, &LONG_LISTS);
    let schemas_length = JsonShape::with_lists(json, &["schemas"]).entries_length;
    let other_length = json.len() - shape.entries_length;
    COPIES * (shape.tree_bytes + other_length + shape.largest_entry_bytes + schemas_length)
        + HTML_FOR_A_BYTE * (other_length + shape.longest_entry)
        + FOR_FULL_NAMES * (shape.largest_entry_bytes - shape.longest_entry)
        + SUMMARY_BYTES * shape.entries
}

pub async fn overview(session: Session, place: Place) -> LargePage {
    let loaded = load(&session, &place, Snapshots::All).await?.loaded;

    let protected = dropped::protection(&session.at(&place.catalog), &place).await?;
    page("table.html", &loaded, |metadata| {
        let table = Table::of(metadata);
        let charts = chart::charts(&table.snapshots);
        json!({"table": table, "charts": charts, "file": loaded.file, "protected": protected})
    })
    .await
}

pub async fn schema(session: Session, place: Place) -> LargePage {
    let loaded = load(&session, &place, Snapshots::All).await?.loaded;
    page(
        "schema.html",
        &loaded,
        |metadata| json!({"table": Table::of(metadata)}),
    )
    .await
}

pub async fn snapshots(session: Session, place: Place, query: Query) -> LargePage {
    let skipped: usize = query
        .get("from")
        .and_then(|from| from.parse().ok())
        .unwrap_or(0);
    let loaded = load(&session, &place, Snapshots::All).await?.loaded;
    page("snapshots.html", &loaded, |metadata| {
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
    })
    .await
}

/// Shows the settings with which each engine can query the table.
pub async fn connect(
    session: Session,
    place: Place,
    Extension(site): Extension<Site>,
) -> LargePage {
    let Delegated { loaded, access, .. } = load(&session, &place, Snapshots::Referenced).await?;
    let (_, name) = place.table()?;

    let login = match session.caller.identity {
        Identity::Anyone => None,
        _ => Some(PLACEHOLDERS),
    };
    let snippets = Snippets {
        uri: &format!("{}{CATALOG_PATH}", site.server),
        catalog: place.catalog.as_str(),
        login,
    };
    page("connect.html", &loaded, |metadata| {
        let location = metadata.get("location");
        json!({
        "spark": snippets.spark(),
            "spark_query": snippets::spark_query(&name),
            "trino": snippets.trino(location.as_str().unwrap_or_default(), &access.config),
            "duckdb": snippets.duckdb(),
            "sql_query": snippets::query(&name),
            "pyiceberg": snippets.pyiceberg(Some(&name)),
        })
    })
    .await
}

pub async fn view(session: Session, place: Place) -> LargePage {
    let (_, name) = place.table()?;
    let loaded = tabulars::load_view(&session.at(&place.catalog), &name).await?;
    page(
        "view.html",
        &loaded,
        |metadata| json!({"view": View::of(metadata)}),
    )
    .await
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
