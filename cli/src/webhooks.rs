//! `nunatak webhooks`.

use clap::{ArgAction, Command};
use reqwest::Method;
use serde_json::{Value, json};

use super::call::{Call, option, verb};
use super::client::managed;
use super::output::{cell, count, field};
use super::{Failure, documented};

const NAME: &str = "NAME";
const ADDRESS: &str = "ADDRESS";
const CATALOG: &str = "catalog";
const ACTION: &str = "action";
const CURSOR: &str = "cursor";

pub fn command() -> Command {
    let examples = [
        "webhooks",
        "webhooks create pipelines https://example.com/hook --catalog lake --action commit-table",
    ];
    documented(
        "webhooks",
        "Manage the addresses that events are sent to",
        &examples,
    )
    .subcommands([
        verb(
            "list",
            "List them, with how far each has got (the default)",
            &[],
        ),
        verb(
            "create",
            "Create one, and print its signing secret",
            &[NAME, ADDRESS],
        )
        .args([
            option(CATALOG, "CATALOG", "Only this catalog's events"),
            option(ACTION, "ACTION", "Only these; may be repeated").action(ArgAction::Append),
            option(
                CURSOR,
                "CURSOR",
                "Start after this event [default: the latest]",
            ),
        ]),
        verb("delete", "Delete one", &[NAME]),
    ])
}

pub async fn run(call: &Call<'_>) -> Result<(), Failure> {
    let name = call.text(NAME);
    let all = managed(["webhooks"]);
    match call.verb {
        "create" => {
            let [catalog, cursor] = [CATALOG, CURSOR].map(|name| call.optional(name));
            let request = json!({"name": name, "url": call.text(ADDRESS), "catalog": catalog, "actions": call.all(ACTION), "cursor": cursor});
            let reply = call.client.change(Method::POST, &all, &request).await?;
            call.output.show(
                &reply,
                format!(
                    "The signing secret of {name}, shown only this once: {}",
                    cell(&reply["secret"])
                ),
            );
        }
        "delete" => {
            call.change(
                Method::DELETE,
                &managed(["webhooks", name]),
                Value::Null,
                format!("Deleted webhook {name}"),
            )
            .await?
        }
        _ => {
            let [name, url, cursor, error] = ["name", "url", "cursor", "error"].map(field);
            let listed = call.client.require(&all).await?;
            call.output.list(
                &listed["webhooks"],
                &[
                    ("name", &name),
                    ("address", &url),
                    ("cursor", &cursor),
                    ("behind", &count("backlog")),
                    ("error", &error),
                ],
            );
        }
    }
    Ok(())
}
