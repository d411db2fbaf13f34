//! `nunatak import`: starts an import, and follows it. The server does the work, also if this command ends.

use clap::{Arg, ArgAction, Command};
use nunatak_api_spec::management::{
    ImportItem, ImportItems, ImportOutcome, ImportRequest, ImportState, SourceEntries,
};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::call::{Call, switch};
use super::client::{POLL, managed};
use super::output::remark;
use super::{Failure, documented};
use nunatak_text::dotted;

const FROM: &str = "from";
const TO: &str = "to";
const NAMESPACE: &str = "namespace";
const DRY_RUN: &str = "dry-run";
const READ_ONLY: &str = "read-only";
const RELEASE: &str = "release";
const RETIRED: &str = "source-retired";

pub fn command() -> Command {
    let examples = [
        "import --from hive --to lake --dry-run",
        "import --from hive --to lake --namespace shop --release",
    ];
    let catalog = |name| {
        Arg::new(name)
            .long(name)
            .value_name("CATALOG")
            .required(true)
    };
    documented(
        "import",
        "Adopt another catalog's tables into a managed one, without copying a file",
        &examples,
    )
    .args([
        catalog(FROM).help("The catalog to take tables from"),
        catalog(TO).help("The managed catalog that adopts them"),
        Arg::new(NAMESPACE)
            .long(NAMESPACE)
            .value_name("A.B")
            .num_args(1..)
            .action(ArgAction::Append)
            .help("Only these namespaces, with all below them"),
        switch(DRY_RUN, "Only say what would happen"),
        switch(
            READ_ONLY,
            "Refuse commits to the imported tables until the source has let go",
        ),
        switch(RELEASE, "Remove the source's entries, never its files"),
        switch(
            RETIRED,
            "Leave the source's entries, but vouch that nothing uses them",
        )
        .conflicts_with(RELEASE),
    ])
}

pub async fn import(call: Call<'_>) -> Result<(), Failure> {
    let arguments = call.arguments;
    let output = call.output;
    let levels =
        |name| dotted::split(name).map(|levels| levels.into_iter().map(Into::into).collect());
    let request = ImportRequest {
        from: call.text(FROM).into(),
        namespaces: call
            .all(NAMESPACE)
            .into_iter()
            .map(levels)
            .collect::<Result<_, _>>()?,
        dry_run: arguments.get_flag(DRY_RUN),
        read_only: arguments.get_flag(READ_ONLY),
        source_entries: match (arguments.get_flag(RELEASE), arguments.get_flag(RETIRED)) {
            (true, _) => SourceEntries::Remove,
            (_, true) => SourceEntries::Retired,
            _ => SourceEntries::Keep,
        },
    };
    let imports = managed(["catalogs", call.text(TO), "imports"]);
    let started = call
        .client
        .change(Method::POST, &imports, &json!(request))
        .await?;
    let id = started["id"].as_str().unwrap_or_default();
    output.text(format!(
        "Import {id}{}",
        if request.dry_run {
            ", a dry run: nothing is changed"
        } else {
            ""
        }
    ));

    let path = format!("{imports}/{id}");
    let last = Watch {
        call,
        path,
        token: String::new(),
        shown: Vec::new(),
        shown_on_page: 0,
    }
    .follow()
    .await?;
    match (last.state, last.failed) {
        (ImportState::Failed, _) => Err(last.error.unwrap_or_default().into()),
        (_, 0) => {
            output.text(format!("Done: {} in all, and none failed.", last.total));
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
    call: Call<'a>,
    path: String,
    /// Of the page that holds the next item to show.
    token: String,
    shown: Vec<ImportItem>,
    shown_on_page: usize,
}

impl Watch<'_> {
    async fn follow(mut self) -> Result<Progress, Failure> {
        let mut told = None;
        loop {
            let mut import = self.call.client.follow(&self.path).await?;
            let progress = Progress::deserialize(&import)?;
            while self.show_page(progress.total).await? {}
            if matches!(progress.state, ImportState::Finished | ImportState::Failed) {
                import["items"] = json!(self.shown);
                self.call.output.json(&import);
                return Ok(progress);
            }
            if let Some(error) = progress.error.filter(|error| told.as_ref() != Some(error)) {
                remark(&format!(
                    "The server will try again: {}",
                    told.insert(error)
                ));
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
        let page = self.call.client.follow(&path).await?;
        let ImportItems {
            items,
            next_page_token,
        } = ImportItems::deserialize(page)?;
        for item in items.into_iter().skip(self.shown_on_page) {
            let ImportItem {
                kind,
                namespace,
                name,
                outcome,
                reason,
            } = item.clone();
            if matches!(outcome, ImportOutcome::Pending | ImportOutcome::Releasing) {
                return Ok(false);
            }
            self.shown.push(item);
            self.shown_on_page += 1;
            let name = namespace
                .into_iter()
                .chain(name)
                .collect::<Vec<_>>()
                .join(".");
            let outcome = format!("{outcome:?}").to_lowercase();
            let reason = reason.map(|reason| format!(": {reason}"));
            self.call.output.text(format!(
                "[{}/{total}] {outcome} {kind} {name}{}",
                self.shown.len(),
                reason.unwrap_or_default()
            ));
        }
        let Some(token) = next_page_token else {
            return Ok(false);
        };
        (self.token, self.shown_on_page) = (token, 0);
        Ok(true)
    }
}
