//! `nunatak ls` and `nunatak search`.

use clap::{Arg, Command};
use nunatak_catalog::{Kind, url_segment};
use serde_json::{Value, json};

use super::call::Call;
use super::client::managed;
use super::exit::status_of;
use super::full_name::{CONTAINER_NAME, Container};
use super::output::{dotted, field, remark};
use super::{Failure, catalogs, documented};
use crate::present::overview::items;

const TEXT: &str = "TEXT";

pub fn ls_command() -> Command {
    let examples = [
        "ls",
        "ls lake",
        "ls lake.shop --json",
        r#"ls 'lake."a.name.with.dots"'"#,
    ];
    documented(
        "ls",
        "List the catalogs, or what a catalog or a namespace holds",
        &examples,
    )
    .arg(Arg::new(CONTAINER_NAME))
}

pub fn search_command() -> Command {
    documented(
        "search",
        "Find namespaces, tables and views by a part of their name",
        &["search orders", "search shop.ord lake"],
    )
    .args([
        Arg::new(TEXT).required(true),
        Arg::new(CONTAINER_NAME).help("Only in here"),
    ])
}

pub async fn ls(call: &Call<'_>) -> Result<(), Failure> {
    let Some(container) = call
        .optional(CONTAINER_NAME)
        .map(Container::parse)
        .transpose()?
    else {
        return catalogs::list(call).await;
    };
    let parent = container
        .namespace
        .as_ref()
        .map(|_| format!("parent={}&", container.encoded_namespace()));
    let path = format!(
        "catalog/v1/{}/namespaces?{}",
        url_segment(container.catalog.as_str()),
        parent.unwrap_or_default()
    );
    let namespaces = call.client.pages(&path, "namespaces", usize::MAX).await?;
    let mut entries: Vec<_> = namespaces
        .iter()
        .map(|levels| json!({"name": items(levels).last(), "kind": "namespace"}))
        .collect();
    for kind in Kind::ALL
        .into_iter()
        .filter(|_| container.namespace.is_some())
    {
        match call
            .client
            .pages(
                &format!("{}?", container.listing(kind)),
                "identifiers",
                usize::MAX,
            )
            .await
        {
            Err(error) if status_of(error.as_ref()) == Some(406) => {}
            listed => entries.extend(
                listed?
                    .iter()
                    .map(|one| json!({"name": one["name"], "kind": kind.as_str()})),
            ),
        }
    }
    call.output.list(
        &entries.into(),
        &[
            ("name", &|entry| dotted(&Value::Null, &entry["name"])),
            ("kind", &field("kind")),
        ],
    );
    Ok(())
}

pub async fn search(call: &Call<'_>) -> Result<(), Failure> {
    let containers = match call.optional(CONTAINER_NAME) {
        Some(name) => vec![Container::parse(name)?],
        None => catalogs::unrouted(call).await?,
    };
    let mut matches = Vec::new();
    let mut failure = None;
    for container in containers {
        let catalog = container.catalog.as_str();
        let text = url_segment(call.text(TEXT));
        let path = format!(
            "{}?text={text}&namespace={}",
            managed(["catalogs", catalog, "search"]),
            container.encoded_namespace()
        );
        // One catalog that is down hides no other's matches.
        let found = call.client.require(&path).await.unwrap_or_else(|error| {
            failure = Some(error);
            Value::Null
        });
        if found["truncated"] == true {
            remark(&format!(
                "There may be more in {catalog}. Give more of the name, or a namespace."
            ));
        }
        matches.extend(items(&found["matches"]).map(|one| {
            let name = format!("{}.{}", nunatak_text::dotted::join([catalog]), dotted(&one["namespace"], &one["name"]));
            json!({"fullName": name, "catalog": catalog, "namespace": one["namespace"], "name": one["name"], "kind": one["kind"]})
        }));
    }
    call.output.list(
        &matches.into(),
        &[("name", &field("fullName")), ("kind", &field("kind"))],
    );
    failure.map_or(Ok(()), Err)
}
