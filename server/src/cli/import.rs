//! `nunatak import`: starts an import, and follows it. The server does the work, also if this command ends.

use clap::{Arg, ArgAction, ArgMatches};
use nunatak_api_spec::management::{
    ImportItem, ImportItems, ImportOutcome, ImportRequest, ImportState, SourceEntries,
};
use nunatak_catalog::url_segment;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::Failure;
use super::client::{self, Client, POLL};

const FROM: &str = "from";
const TO: &str = "to";
const NAMESPACE: &str = "namespace";
const DRY_RUN: &str = "dry-run";
const READ_ONLY: &str = "read-only";
const RELEASE: &str = "release";
const RETIRED: &str = "source-retired";

pub fn arguments() -> [Arg; 9] {
    let catalog = |name| Arg::new(name).long(name).value_name("CATALOG").required(true);
    let switch = |name| Arg::new(name).long(name).action(ArgAction::SetTrue);
    [
        catalog(FROM).help("The catalog to take tables from"),
        catalog(TO).help("The managed catalog that adopts them"),
        Arg::new(NAMESPACE)
            .long(NAMESPACE)
            .value_name("A.B")
            .num_args(1..)
            .action(ArgAction::Append)
            .help("Only these namespaces, with all below them"),
        switch(DRY_RUN).help("Only say what would happen"),
        switch(READ_ONLY).help("Refuse commits to the imported tables until the source has let go"),
        switch(RELEASE).help("Remove the source's entries, never its files"),
        switch(RETIRED)
            .conflicts_with(RELEASE)
            .help("Leave the source's entries, but vouch that nothing uses them"),
        client::url_argument(),
        client::credential_argument(),
    ]
}

pub async fn import(arguments: &ArgMatches) -> Result<(), Failure> {
    let text = |name| arguments.get_one::<String>(name).cloned().unwrap_or_default();
    let dotted = arguments.get_many::<String>(NAMESPACE).into_iter().flatten();
    let request = ImportRequest {
        from: text(FROM),
        namespaces: dotted.map(|name| name.split('.').map(str::to_owned).collect()).collect(),
        dry_run: arguments.get_flag(DRY_RUN),
        read_only: arguments.get_flag(READ_ONLY),
        source_entries: match (arguments.get_flag(RELEASE), arguments.get_flag(RETIRED)) {
            (true, _) => SourceEntries::Remove,
            (_, true) => SourceEntries::Retired,
            _ => SourceEntries::Keep,
        },
    };
    let mut client = Client::new(arguments)?;
    client.log_in(arguments).await?;
    let imports = format!("management/v1/catalogs/{}/imports", url_segment(&text(TO)));
    let started = client.change(Method::POST, &imports, &json!(request)).await?;
    let id = started["id"].as_str().unwrap_or_default();
    println!("Import {id}{}", if request.dry_run { ", a dry run: nothing is changed" } else { "" });

    let path = format!("{imports}/{id}");
    let last =
        Watch { client, arguments, path, token: String::new(), shown: 0, shown_on_page: 0 }.follow().await?;
    match (last.state, last.failed) {
        (ImportState::Failed, _) => Err(last.error.unwrap_or_default().into()),
        (_, 0) => {
            println!("Done: {} in all, and none failed.", last.total);
            Ok(())
        }
        (_, failed) => Err(format!("{failed} of {} failed", last.total).into()),
    }
}

#[derive(Deserialize)]
struct Progress {
    state: ImportState,
    error: Option<String>,
    total: u64,
    failed: u64,
}

struct Watch<'a> {
    client: Client,
    arguments: &'a ArgMatches,
    path: String,
    /// Of the page that holds the next item to show.
    token: String,
    shown: usize,
    shown_on_page: usize,
}

impl Watch<'_> {
    async fn follow(mut self) -> Result<Progress, Failure> {
        let mut told = None;
        loop {
            let progress = Progress::deserialize(self.client.follow(self.arguments, &self.path).await?)?;
            while self.show_page(progress.total).await? {}
            if matches!(progress.state, ImportState::Finished | ImportState::Failed) {
                return Ok(progress);
            }
            if let Some(error) = progress.error.filter(|error| told.as_ref() != Some(error)) {
                eprintln!("The server will try again: {}", told.insert(error));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Shows the items that have got their outcome since. Returns whether another page is due.
    async fn show_page(&mut self, total: u64) -> Result<bool, Failure> {
        if total == 0 {
            return Ok(false);
        }
        let path = format!("{}/items?pageSize=200&pageToken={}", self.path, self.token);
        let page = self.client.follow(self.arguments, &path).await?;
        let ImportItems { items, next_page_token } = ImportItems::deserialize(page)?;
        for ImportItem { kind, namespace, name, outcome, reason } in
            items.into_iter().skip(self.shown_on_page)
        {
            if matches!(outcome, ImportOutcome::Pending | ImportOutcome::Releasing) {
                return Ok(false);
            }
            (self.shown, self.shown_on_page) = (self.shown + 1, self.shown_on_page + 1);
            let name = namespace.into_iter().chain(name).collect::<Vec<_>>().join(".");
            let (outcome, reason) =
                (format!("{outcome:?}").to_lowercase(), reason.map(|reason| format!(": {reason}")));
            println!("[{}/{total}] {outcome} {kind} {name}{}", self.shown, reason.unwrap_or_default());
        }
        let Some(token) = next_page_token else { return Ok(false) };
        (self.token, self.shown_on_page) = (token, 0);
        Ok(true)
    }
}
