//! `nunatak undrop`: restores a dropped table or view, or lists those that can be.

use clap::{Arg, ArgAction, ArgMatches};
use nunatak_api_spec::iceberg::TableIdentifier;
use nunatak_api_spec::management::{Dropped, DroppedList, UndropRequest};
use nunatak_catalog::{Kind, Name, Namespace, now_ms, url_segment};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::Failure;
use super::client::{self, Client};
use super::full_name::FullName;
use crate::audit::storable;

const NAME: &str = "name";
const AS: &str = "as";
const ID: &str = "id";
const LIST: &str = "list";

pub fn arguments() -> [Arg; 6] {
    [
        Arg::new(NAME).value_name("CATALOG.NAMESPACE.TABLE").required(true),
        Arg::new(AS)
            .long(AS)
            .value_name("[NAMESPACE.]NAME")
            .help("Restore it under another name in the same catalog"),
        Arg::new(ID)
            .long(ID)
            .value_name("ID")
            .help("Which of those that had the name [default: the last to be dropped]"),
        Arg::new(LIST)
            .long(LIST)
            .action(ArgAction::SetTrue)
            .conflicts_with_all([AS, ID])
            .help("Only list what can be restored in a CATALOG or a CATALOG.NAMESPACE"),
        client::url_argument(),
        client::credential_argument(),
    ]
}

async fn dropped_of_kind(
    client: &Client,
    kind: Kind,
    catalog: &str,
    namespace: Option<&Namespace>,
) -> Result<Vec<Dropped>, Failure> {
    let [catalog, namespace] = [catalog, namespace.map_or("", Namespace::path)].map(url_segment);
    let (mut all, mut next) = (Vec::new(), Some(String::new()));
    while let Some(token) = next {
        let path = format!(
            "management/v1/catalogs/{catalog}/dropped-{}s?namespace={namespace}&pageToken={token}",
            kind.as_str()
        );
        let page = DroppedList::deserialize(client.require(&path).await?)?;
        all.extend(page.dropped);
        next = page.next_page_token;
    }
    Ok(all)
}

/// Newest first. The right to list either kind is enough.
async fn dropped(
    client: &Client,
    catalog: &str,
    namespace: Option<&Namespace>,
) -> Result<Vec<(Kind, Dropped)>, Failure> {
    let (tables, views) = match (
        dropped_of_kind(client, Kind::Table, catalog, namespace).await,
        dropped_of_kind(client, Kind::View, catalog, namespace).await,
    ) {
        (Err(error), Err(_)) => return Err(error),
        (tables, views) => (tables.unwrap_or_default(), views.unwrap_or_default()),
    };
    let mut all: Vec<_> = tables
        .into_iter()
        .map(|table| (Kind::Table, table))
        .chain(views.into_iter().map(|view| (Kind::View, view)))
        .collect();
    all.sort_by(|(_, a), (_, b)| b.id.cmp(&a.id));
    Ok(all)
}

fn hours_and_minutes(ms: i64) -> String {
    format!("{}h {:02}m", ms.max(0) / 3_600_000, ms.max(0) / 60_000 % 60)
}

async fn list(client: &Client, dotted: &str) -> Result<(), Failure> {
    let (catalog, namespace) =
        dotted.split_once('.').map_or((dotted, None), |(catalog, rest)| (catalog, Some(rest)));
    let all = dropped(
        client,
        catalog,
        namespace.map(|levels| Namespace::new(levels.split('.'))).transpose()?.as_ref(),
    )
    .await?;
    if all.is_empty() {
        println!("Nothing to restore");
    }
    for (kind, Dropped { id, namespace, name, purge, drop_timestamp, expiry_timestamp, .. }) in all {
        let [since, left] = [now_ms() - drop_timestamp, expiry_timestamp - now_ms()].map(hours_and_minutes);
        let (name, then) =
            (storable(&format!("{}.{name}", namespace.join("."))), if purge { ", then purged" } else { "" });
        println!("{id}  {} {name}  dropped {since} ago, held for another {left}{then}", kind.as_str());
    }
    Ok(())
}

pub async fn undrop(arguments: &ArgMatches) -> Result<(), Failure> {
    let (text, mut client) = (|name| arguments.get_one::<String>(name), Client::new(arguments)?);
    let dotted = text(NAME).map_or("", String::as_str);
    client.log_in(arguments).await?;
    if arguments.get_flag(LIST) {
        return list(&client, dotted).await;
    }
    let from = FullName::parse(dotted)?;
    let to = match text(AS) {
        Some(name) if name.contains('.') => FullName::parse(&format!("{}.{name}", from.catalog))?.name,
        Some(name) => from.name.namespace.table(Name::new(name)?),
        None => from.name.clone(),
    };
    // If the listing does not tell its kind, the restore of a table says what is wrong.
    let all = dropped(&client, &from.catalog, Some(&from.name.namespace)).await.unwrap_or_default();
    let is_it = |dropped: &Dropped| {
        text(ID).map_or(dropped.name.eq_ignore_ascii_case(from.name.name.as_str()), |id| *id == dropped.id)
    };
    let kind = all.iter().find(|(_, dropped)| is_it(dropped)).map_or(Kind::Table, |(kind, _)| *kind);
    let request = UndropRequest {
        id: text(ID).cloned(),
        to: Some(TableIdentifier { namespace: to.namespace.to_vec(), name: to.name.to_string() }),
    };
    client
        .change(
            Method::POST,
            &format!("{}/restore", from.path(&format!("dropped-{}s", kind.as_str()))),
            &json!(request),
        )
        .await?;
    println!("Restored {} {}.{to}, with its grants", kind.as_str(), from.catalog);
    Ok(())
}
