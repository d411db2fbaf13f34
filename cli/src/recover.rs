//! `nunatak recover`: starts a recovery, and waits for it. The server does the work, also if this command ends.

use clap::{Arg, ArgAction, Command};
use nunatak_api_spec::management::{
    Recovery, RecoveryItem, RecoveryOutcome as Outcome, RecoveryRequest, RecoveryState,
};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::call::{Call, switch};
use super::client::{Client, POLL, managed};
use super::output::{cell, remark};
use super::{Failure, documented};
use nunatak_text::dotted;

const CATALOG: &str = "CATALOG";
const DRY_RUN: &str = "dry-run";
const REGISTER: &str = "register";
const SEARCH: &str = "search";

pub(super) const HOW_TO_CHOOSE: &str =
    "Register the right file under the table's name, with \"overwrite\": true.";

pub fn command() -> Command {
    let examples = [
        "recover lake --dry-run",
        "recover lake",
        "recover lake --register --search s3://lake/shop",
    ];
    documented(
        "recover",
        "Catch a catalog's tables and views up with storage, after a restore or a failover",
        &examples,
    )
    .args([
        Arg::new(CATALOG).required(true),
        switch(DRY_RUN, "Only say what would happen"),
        switch(
            REGISTER,
            "Also register the tables and views that only storage has",
        ),
        Arg::new(SEARCH)
            .long(SEARCH)
            .value_name("LOCATION")
            .action(ArgAction::Append)
            .help("Look for those only in this folder [default: the catalog's allowed locations]"),
    ])
}

pub async fn recover(mut call: Call<'_>) -> Result<(), Failure> {
    let search: Vec<String> = call.all(SEARCH).into_iter().map(Into::into).collect();
    let request = RecoveryRequest {
        dry_run: call.arguments.get_flag(DRY_RUN),
        register: call.arguments.get_flag(REGISTER),
        search: Some(search).filter(|folders| !folders.is_empty()),
    };
    let catalog = call.text(CATALOG).to_owned();
    let (recovery, items) = run(&mut call.client, &catalog, &request).await?;

    let mut report = json!(recovery);
    report["items"] = json!(items);
    call.output.json(&report);
    for item in &items {
        call.output.text(format!(
            "{} {} {}",
            cell(&json!(item.outcome)),
            item.kind,
            name_of(item)
        ));
        for line in item
            .reason
            .iter()
            .chain(&item.metadata_location)
            .chain(&item.candidates)
        {
            call.output.text(format!("  {line}"));
        }
    }
    let count = |outcome| items.iter().filter(|item| item.outcome == outcome).count();
    call.output.text(if request.dry_run {
        format!(
            "Checked {}, of which {} are behind. Nothing was changed.",
            recovery.checked,
            count(Outcome::Behind)
        )
    } else {
        format!(
            "Checked {}, and caught up {}.",
            recovery.checked,
            count(Outcome::CaughtUp)
        )
    });
    if !request.register && count(Outcome::Unknown) > 0 {
        call.output
            .text("To register those that are unknown, add --register.");
    }
    match (count(Outcome::Undecided), count(Outcome::Unreadable)) {
        (0, 0) => Ok(()),
        (0, unreadable) => Err(format!("{unreadable} cannot be read").into()),
        (undecided, _) => Err(format!("{undecided} need a choice of head. {HOW_TO_CHOOSE}").into()),
    }
}

pub(super) fn name_of(item: &RecoveryItem) -> String {
    dotted::join(
        item.namespace
            .iter()
            .chain([&item.name])
            .map(String::as_str),
    )
}

/// Runs a recovery to its end.
pub(super) async fn run(
    client: &mut Client,
    catalog: &str,
    request: &RecoveryRequest,
) -> Result<(Recovery, Vec<RecoveryItem>), Failure> {
    let recoveries = managed(["catalogs", catalog, "recoveries"]);
    let mut recovery = Recovery::deserialize(
        client
            .change(Method::POST, &recoveries, &json!(request))
            .await?,
    )?;
    let path = format!("{recoveries}/{}", recovery.id);
    let mut told = None;
    while recovery.state == RecoveryState::Running {
        if let Some(error) = recovery.error.filter(|error| told.as_ref() != Some(error)) {
            remark(&format!(
                "The server will try again: {}",
                told.insert(error)
            ));
        }
        tokio::time::sleep(POLL).await;
        recovery = Recovery::deserialize(client.follow(&path).await?)?;
    }
    if recovery.state == RecoveryState::Failed {
        return Err(recovery.error.unwrap_or_default().into());
    }
    let items = client
        .pages(&format!("{path}/items?"), "items", usize::MAX)
        .await?;
    Ok((
        recovery,
        items
            .into_iter()
            .map(RecoveryItem::deserialize)
            .collect::<Result<_, _>>()?,
    ))
}
