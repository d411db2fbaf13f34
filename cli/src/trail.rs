//! `nunatak audit` and `nunatak events`.

use std::time::Duration;

use clap::Command;
use nunatak_api_spec::management::LATEST_CURSOR;
use nunatak_catalog::{now_ms, url_segment};
use serde_json::Value;

use super::call::{Call, LIMIT, limit_option, option, switch};
use super::client::managed;
use super::output::{cell, field, print, time};
use super::{Failure, documented};
use crate::present::overview::items;
use nunatak_text::display::one_line;
use nunatak_text::quantity::duration_with_unit;

const CATALOG: &str = "catalog";
const SINCE: &str = "since";
const CURSOR: &str = "cursor";
const FOLLOW: &str = "follow";
const FILTERS: [&str; 4] = ["principal", "action", "object", "outcome"];
const POLL: Duration = Duration::from_secs(1);

pub fn audit_command() -> Command {
    let [principal, action, object, outcome] = FILTERS;
    documented(
        "audit",
        "Read the audit trail, newest first",
        &[
            "audit --principal ana --since 2h",
            "audit --catalog lake --outcome refused",
        ],
    )
    .args([
        option(
            CATALOG,
            "CATALOG",
            "Only this catalog's part, which its own administrators may read",
        ),
        option(principal, "NAME", "Only by this principal"),
        option(action, "ACTION", "Such as drop-table"),
        option(object, "OBJECT", "Such as 'table shop.orders'"),
        option(outcome, "OUTCOME", "Only with this outcome").value_parser(["allowed", "refused"]),
        option(SINCE, "TIME", "No older than this, such as 30m or 7d")
            .value_parser(duration_with_unit),
        limit_option(),
    ])
}

pub fn events_command() -> Command {
    documented(
        "events",
        "Print changes, oldest first; with --json, one CloudEvent on each line",
        &["events --follow", "events --catalog lake --cursor 1042 --json"],
    )
    .args([
        option(CATALOG, "CATALOG", "Only this catalog's"),
        option(
            CURSOR,
            "CURSOR",
            "Only after the event with this number [default: the oldest, or with --follow the latest]",
        ),
        switch(FOLLOW, "Keep waiting for more"),
    ])
}

fn path_of(call: &Call<'_>, collection: &str) -> String {
    call.optional(CATALOG).map_or_else(
        || managed([collection]),
        |catalog| managed(["catalogs", catalog, collection]),
    )
}

pub async fn audit(call: &Call<'_>) -> Result<(), Failure> {
    let mut path = path_of(call, "audit") + "?";
    path.extend(
        FILTERS
            .iter()
            .filter_map(|name| Some(format!("{name}={}&", url_segment(call.optional(name)?)))),
    );
    let age_ms = call
        .arguments
        .get_one::<Duration>(SINCE)
        .map(|age| i64::try_from(age.as_millis()).unwrap_or(i64::MAX));
    path.extend(age_ms.map(|age_ms| format!("since={}&", now_ms().saturating_sub(age_ms))));
    let records = call
        .client
        .pages(
            &path,
            "records",
            call.arguments.get_one(LIMIT).copied().unwrap_or(usize::MAX),
        )
        .await?;
    let [principal, action, catalog, object, outcome, detail] = [
        "principal",
        "action",
        "catalog",
        "object",
        "outcome",
        "detail",
    ]
    .map(field);
    call.output.list(
        &records.into(),
        &[
            ("time (UTC)", &time("timestamp")),
            ("principal", &principal),
            ("action", &action),
            ("catalog", &catalog),
            ("object", &object),
            ("outcome", &outcome),
            ("detail", &detail),
        ],
    );
    Ok(())
}

fn in_words(event: &Value) -> String {
    let number = cell(&event["sequence"]);
    let change = &event["data"];
    let place = change["catalog"]
        .as_str()
        .map(|catalog| format!(" in {catalog}"))
        .unwrap_or_default();
    let [principal, action, object] =
        ["principal", "action", "object"].map(|key| cell(&change[key]));
    one_line(&format!(
        "{}  {}  {principal}  {action}  {object}{place}",
        number.trim_start_matches('0'),
        time("timestamp")(change)
    ))
    .into()
}

pub async fn events(mut call: Call<'_>) -> Result<(), Failure> {
    let path = path_of(&call, "events");
    let keeps_waiting = call.arguments.get_flag(FOLLOW);
    let mut cursor = call
        .optional(CURSOR)
        .unwrap_or(if keeps_waiting { LATEST_CURSOR } else { "" })
        .to_owned();
    loop {
        let path = format!("{path}?cursor={}", url_segment(&cursor));
        let page = if keeps_waiting {
            call.client.follow(&path).await?
        } else {
            call.client.require(&path).await?
        };
        let is_read = items(&page["events"]).all(|event| {
            print(&if call.output.is_json {
                event.to_string()
            } else {
                in_words(event)
            })
        });
        match items(&page["events"]).len() {
            0 if keeps_waiting => tokio::time::sleep(POLL).await,
            1.. if is_read => {}
            _ => return Ok(()),
        }
        cursor = cell(&page["cursor"]);
    }
}
