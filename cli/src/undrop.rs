//! `nunatak undrop`: restores a dropped table or view, or lists those that can be.

use clap::{Arg, Command};
use nunatak_api_spec::management::UndropRequest;
use nunatak_catalog::Kind;
use reqwest::Method;
use serde_json::{Value, json};

use super::call::{Call, option, switch};
use super::client::{Client, managed};
use super::full_name::{Container, FullName, TABLE_NAME};
use super::output::{cell, dotted, field, time};
use super::{Failure, documented};

const AS: &str = "as";
const ID: &str = "id";
const LIST: &str = "list";

pub fn command() -> Command {
    let examples = [
        "undrop lake --list",
        "undrop lake.shop.orders",
        "undrop lake.shop.orders --as orders_old",
    ];
    documented(
        "undrop",
        "Restore a dropped table or view, with its grants",
        &examples,
    )
    .args([
        Arg::new(TABLE_NAME).required(true),
        option(
            AS,
            "[NAMESPACE.]NAME",
            "Restore it under another name in the same catalog",
        ),
        option(
            ID,
            "ID",
            "Which of those that had the name [default: the last to be dropped]",
        ),
        switch(
            LIST,
            "Only list what can be restored in a CATALOG or a CATALOG.NAMESPACE",
        )
        .conflicts_with_all([AS, ID]),
    ])
}

async fn dropped_of_kind(
    client: &Client,
    kind: Kind,
    container: &Container,
) -> Result<Vec<Value>, Failure> {
    let path = managed([
        "catalogs",
        container.catalog.as_str(),
        &format!("dropped-{}s", kind.as_str()),
    ]);
    let mut all = client
        .pages(
            &format!("{path}?namespace={}&", container.encoded_namespace()),
            "dropped",
            usize::MAX,
        )
        .await?;
    all.iter_mut()
        .for_each(|dropped| dropped["kind"] = kind.as_str().into());
    Ok(all)
}

/// Newest first. The right to list either kind is enough.
async fn dropped(client: &Client, container: &Container) -> Result<Vec<Value>, Failure> {
    let mut all = match (
        dropped_of_kind(client, Kind::Table, container).await,
        dropped_of_kind(client, Kind::View, container).await,
    ) {
        (Err(error), Err(_)) => return Err(error),
        (tables, views) => [tables.unwrap_or_default(), views.unwrap_or_default()].concat(),
    };
    all.sort_by_key(|dropped| std::cmp::Reverse(cell(&dropped["id"])));
    Ok(all)
}

async fn list(call: &Call<'_>) -> Result<(), Failure> {
    let then = |dropped: &Value| {
        if dropped["purge"] == true {
            "then purged".into()
        } else {
            String::new()
        }
    };
    call.output.list(
        &dropped(&call.client, &Container::parse(call.text(TABLE_NAME))?)
            .await?
            .into(),
        &[
            ("id", &field("id")),
            ("kind", &field("kind")),
            ("name", &|dropped| {
                dotted(&dropped["namespace"], &dropped["name"])
            }),
            ("dropped (UTC)", &time("dropTimestamp")),
            ("held until", &time("expiryTimestamp")),
            ("", &then),
        ],
    );
    Ok(())
}

pub async fn undrop(call: &Call<'_>) -> Result<(), Failure> {
    if call.arguments.get_flag(LIST) {
        return list(call).await;
    }
    let from = FullName::parse(call.text(TABLE_NAME))?;
    let id = call.optional(ID);
    let mut parts = call
        .optional(AS)
        .map(nunatak_text::dotted::split)
        .transpose()?
        .unwrap_or_default();
    let mut to = from.name.clone();
    to.name = parts.pop().unwrap_or(to.name);
    if !parts.is_empty() {
        to.namespace = nunatak_catalog::Namespace::new(parts)?;
    }
    // If the listing does not tell its kind, the restore of a table says what is wrong.
    let around = Container {
        catalog: from.catalog.clone(),
        namespace: Some(from.name.namespace.clone()),
    };
    let all = dropped(&call.client, &around).await.unwrap_or_default();
    let is_it = |dropped: &&Value| {
        id.map_or(
            cell(&dropped["name"]).eq_ignore_ascii_case(from.name.name.as_str()),
            |id| dropped["id"] == id,
        )
    };
    let kind = all.iter().find(is_it).map_or("table".into(), field("kind"));
    let request = json!(UndropRequest {
        id: id.map(Into::into),
        to: Some((&to).into())
    });
    let path = format!("{}/restore", from.path(&format!("dropped-{kind}s")));
    call.change(
        Method::POST,
        &path,
        request,
        format!("Restored {kind} {}.{to}, with its grants", from.catalog),
    )
    .await
}
