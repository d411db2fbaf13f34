//! `nunatak undrop`, which restores a dropped table or view, or lists those that can be restored.

use clap::Args;
use nunatak_api_spec::management::{Dropped, UndropRequest};
use nunatak_catalog::{Kind, Namespace, TableName};
use nunatak_text::display;
use reqwest::Method;
use serde::Serialize;

use crate::client::{Client, management_path};
use crate::error::Result;
use crate::examples;
use crate::full_name::{Container, FullName, TABLE_NAME};
use crate::output::{dotted, text_if};
use crate::reply::Reply;
use crate::session::{Session, SessionArgs};

#[derive(Args)]
#[command(after_help = examples(&[
    "undrop lake --list",
    "undrop lake.shop.orders",
    "undrop lake.shop.orders --as orders_old",
]))]
pub struct UndropArgs {
    #[arg(id = TABLE_NAME)]
    name: String,
    /// Restore it under another name in the same catalog
    #[arg(long = "as", value_name = "[NAMESPACE.]NAME")]
    new_name: Option<String>,
    /// Which of those that had the name [default: the last to be dropped]
    #[arg(long)]
    id: Option<String>,
    /// Only list what can be restored in a CATALOG or a CATALOG.NAMESPACE
    #[arg(long, conflicts_with_all = ["new_name", "id"])]
    list: bool,
    #[command(flatten)]
    session: SessionArgs,
}

/// A dropped table or view. Its JSON is the server's, with the kind added.
#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    dropped: Reply<Dropped>,
    /// `table` or `view`.
    kind: &'static str,
}

pub async fn run(args: UndropArgs) -> Result<()> {
    let session = args.session.log_in().await?;
    if args.list {
        list(&session, &Container::parse(&args.name)?).await
    } else {
        restore(&session, &args).await
    }
}

async fn list(session: &Session, container: &Container) -> Result<()> {
    let rows = all_dropped(&session.client, container).await?;
    let headings = ["id", "kind", "name", "dropped (UTC)", "held until", ""];
    session.output.list(&rows, headings, |row| {
        let dropped = &row.dropped;
        [
            dropped.id.clone(),
            row.kind.into(),
            dotted(&dropped.namespace, Some(&dropped.name)),
            display::time(dropped.drop_timestamp),
            display::time(dropped.expiry_timestamp),
            text_if(dropped.purge, "then purged"),
        ]
    });
    Ok(())
}

async fn restore(session: &Session, args: &UndropArgs) -> Result<()> {
    let from = FullName::parse(&args.name)?;
    let to = match &args.new_name {
        Some(new_name) => renamed(&from.name, new_name)?,
        None => from.name.clone(),
    };
    let kind = kind_of_dropped(&session.client, &from, args.id.as_deref()).await;
    let dropped_path = from.management_path(&format!("dropped-{kind}s"));
    let path = format!("{dropped_path}/restore");
    let request = UndropRequest {
        id: args.id.clone(),
        to: Some((&to).into()),
    };
    let confirmation = format!("Restored {kind} {}.{to}, with its grants", from.catalog);
    session
        .change(Method::POST, &path, &request, &confirmation)
        .await
}

/// Applies `--as`. The namespace stays the same unless `new_name` gives one.
fn renamed(old_name: &TableName, new_name: &str) -> Result<TableName> {
    let mut levels = nunatak_text::dotted::split(new_name)?;
    let mut renamed = old_name.clone();
    if let Some(name) = levels.pop() {
        renamed.name = name;
    }
    if !levels.is_empty() {
        renamed.namespace = Namespace::new(levels)?;
    }
    Ok(renamed)
}

/// Finds out whether a table or a view was dropped, since each has its own route.
///
/// If the listing fails or has no match, this answers `table`. The attempt to restore a table then
/// either succeeds, or gets the server's own explanation of what is wrong.
async fn kind_of_dropped(client: &Client, name: &FullName, id: Option<&str>) -> &'static str {
    let rows = all_dropped(client, &name.container()).await;
    let table_name = name.name.name.as_str();
    let is_wanted = |row: &Row| match id {
        Some(id) => row.dropped.id == id,
        None => row.dropped.name.eq_ignore_ascii_case(table_name),
    };
    match rows.unwrap_or_default().into_iter().find(is_wanted) {
        Some(row) => row.kind,
        None => Kind::Table.as_str(),
    }
}

/// Lists the dropped tables and views, newest first. A caller may have the right to list only one
/// of the two kinds, so this fails only if both listings fail.
async fn all_dropped(client: &Client, container: &Container) -> Result<Vec<Row>> {
    let tables = dropped_of_kind(client, Kind::Table, container).await;
    let views = dropped_of_kind(client, Kind::View, container).await;
    let mut rows = match tables {
        Err(error) if views.is_err() => return Err(error),
        outcome => outcome.unwrap_or_default(),
    };
    rows.extend(views.unwrap_or_default());
    // Ids sort in the order of the drops.
    rows.sort_by(|first, second| second.dropped.id.cmp(&first.dropped.id));
    Ok(rows)
}

async fn dropped_of_kind(client: &Client, kind: Kind, container: &Container) -> Result<Vec<Row>> {
    let kind = kind.as_str();
    let collection = format!("dropped-{kind}s");
    let path = management_path(["catalogs", container.catalog.as_str(), &collection]);
    let path = format!("{path}?namespace={}&", container.encoded_namespace());
    let all = client.list_all(&path).await?;
    let rows = all.into_iter().map(|dropped| Row { dropped, kind });
    Ok(rows.collect())
}
