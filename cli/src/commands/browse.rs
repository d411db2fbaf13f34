//! `nunatak ls` and `nunatak search`, which find namespaces, tables and views.

use clap::Args;
use nunatak_api_spec::iceberg::TableIdentifier;
use nunatak_catalog::{Kind, url_segment};
use reqwest::StatusCode;
use serde::Serialize;

use super::catalogs;
use crate::client::{Client, management_path};
use crate::error::Result;
use crate::examples;
use crate::full_name::{CONTAINER_NAME, Container, namespaces_path};
use crate::output::{dotted, remark};
use crate::replies::{Matches, NamespaceLevels};
use crate::session::SessionArgs;

#[derive(Args)]
#[command(after_help = examples(&[
    "ls",
    "ls lake",
    "ls lake.shop --json",
    r#"ls 'lake."a.name.with.dots"'"#,
]))]
pub struct LsArgs {
    #[arg(id = CONTAINER_NAME)]
    container: Option<String>,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Args)]
#[command(after_help = examples(&["search orders", "search shop.ord lake"]))]
pub struct SearchArgs {
    #[arg(id = "TEXT")]
    text: String,
    /// Only in here
    #[arg(id = CONTAINER_NAME)]
    container: Option<String>,
    #[command(flatten)]
    session: SessionArgs,
}

/// One row of `ls`.
#[derive(Serialize)]
struct Entry {
    name: Option<String>,
    kind: &'static str,
}

pub async fn ls(args: LsArgs) -> Result<()> {
    let session = args.session.log_in().await?;
    let Some(container) = &args.container else {
        return catalogs::list(&session).await;
    };
    let container = Container::parse(container)?;
    let mut entries = child_namespaces(&session.client, &container).await?;
    if container.namespace.is_some() {
        entries.extend(tables_and_views(&session.client, &container).await?);
    }
    session.output.list(&entries, ["name", "kind"], |entry| {
        [dotted(&[], entry.name.as_deref()), entry.kind.into()]
    });
    Ok(())
}

async fn child_namespaces(client: &Client, container: &Container) -> Result<Vec<Entry>> {
    let mut path = namespaces_path(container.catalog.as_str()) + "?";
    if container.namespace.is_some() {
        path += &format!("parent={}&", container.encoded_namespace());
    }
    let namespaces = client.list_all::<NamespaceLevels>(&path).await?;
    let entries = namespaces.iter().map(|levels| Entry {
        name: levels.last().cloned(),
        kind: "namespace",
    });
    Ok(entries.collect())
}

async fn tables_and_views(client: &Client, container: &Container) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for kind in Kind::ALL {
        let path = container.listing_path(kind) + "?";
        let identifiers = match client.list_all::<TableIdentifier>(&path).await {
            // The catalog's backend does not support this kind.
            Err(error) if error.has_status(StatusCode::NOT_ACCEPTABLE) => continue,
            outcome => outcome?,
        };
        entries.extend(identifiers.iter().map(|identifier| Entry {
            name: Some(identifier.name.clone()),
            kind: kind.as_str(),
        }));
    }
    Ok(entries)
}

/// One row of `search`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Found {
    /// The name in the form that other commands take.
    full_name: String,
    catalog: String,
    namespace: NamespaceLevels,
    name: Option<String>,
    kind: String,
}

pub async fn search(args: SearchArgs) -> Result<()> {
    let session = args.session.log_in().await?;
    let containers = match &args.container {
        Some(name) => vec![Container::parse(name)?],
        None => catalogs::unrouted(&session.client).await?,
    };
    // A catalog that is down must not hide the matches in the others. The command prints those
    // first, and then fails with the last error.
    let mut outcome = Ok(());
    let mut rows = Vec::new();
    for container in &containers {
        match search_in(&session.client, container, &args.text).await {
            Ok(found) => rows.extend(found),
            Err(error) => outcome = Err(error),
        }
    }
    session.output.list(&rows, ["name", "kind"], |found| {
        [found.full_name.clone(), found.kind.clone()]
    });
    outcome
}

async fn search_in(client: &Client, container: &Container, text: &str) -> Result<Vec<Found>> {
    let catalog = container.catalog.as_str();
    let path = format!(
        "{}?text={}&namespace={}",
        management_path(["catalogs", catalog, "search"]),
        url_segment(text),
        container.encoded_namespace()
    );
    let reply: Matches = client.get(&path).await?;
    if reply.truncated {
        remark(&format!(
            "There may be more in {catalog}. Give more of the name, or a namespace."
        ));
    }
    let catalog_part = nunatak_text::dotted::join([catalog]);
    let rows = reply.matches.into_iter().map(|found| {
        let within_catalog = dotted(&found.namespace, found.name.as_deref());
        Found {
            full_name: format!("{catalog_part}.{within_catalog}"),
            catalog: catalog.to_owned(),
            namespace: found.namespace,
            name: found.name,
            kind: found.kind,
        }
    });
    Ok(rows.collect())
}
