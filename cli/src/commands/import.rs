//! `nunatak import`, which starts an import and prints the outcome of each item as it arrives.
//!
//! The server does the work, so the import goes on if this command is interrupted.

use clap::Args;
use nunatak_api_spec::management::{
    ImportItem, ImportOutcome, ImportRequest, ImportState, SourceEntries,
};
use nunatak_text::dotted;
use reqwest::Method;
use serde::Serialize;

use crate::client::{JOB_POLL_INTERVAL, management_path};
use crate::error::{CommandError, Result};
use crate::examples;
use crate::output::{RetryNotices, optional, text_if, wire_name};
use crate::replies::ImportProgress;
use crate::reply::{Page, Reply};
use crate::session::{Session, SessionArgs};

const ITEMS_PER_PAGE: usize = 200;

#[derive(Args)]
#[command(after_help = examples(&[
    "import --from hive --to lake --dry-run",
    "import --from hive --to lake --namespace shop --release",
]))]
pub struct ImportArgs {
    /// The catalog to take tables from
    #[arg(long, value_name = "CATALOG")]
    from: String,
    /// The managed catalog that adopts them
    #[arg(long, value_name = "CATALOG")]
    to: String,
    /// Only these namespaces, with all below them
    #[arg(long = "namespace", value_name = "A.B", num_args = 1..)]
    namespaces: Vec<String>,
    /// Only say what would happen
    #[arg(long)]
    dry_run: bool,
    /// Refuse commits to the imported tables until the source has let go
    #[arg(long)]
    read_only: bool,
    /// Remove the source's entries, never its files
    #[arg(long)]
    release: bool,
    /// Leave the source's entries, but vouch that nothing uses them
    #[arg(long, conflicts_with = "release")]
    source_retired: bool,
    #[command(flatten)]
    session: SessionArgs,
}

impl ImportArgs {
    fn request(&self) -> Result<ImportRequest> {
        let mut namespaces = Vec::new();
        for namespace in &self.namespaces {
            let levels = dotted::split(namespace)?;
            namespaces.push(levels.into_iter().map(String::from).collect());
        }
        let source_entries = if self.release {
            SourceEntries::Remove
        } else if self.source_retired {
            SourceEntries::Retired
        } else {
            SourceEntries::Keep
        };
        Ok(ImportRequest {
            from: self.from.clone(),
            namespaces,
            dry_run: self.dry_run,
            read_only: self.read_only,
            source_entries,
        })
    }
}

/// What `import --json` prints.
#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    import: Reply<ImportProgress>,
    items: Vec<Reply<ImportItem>>,
}

pub async fn run(args: ImportArgs) -> Result<()> {
    let session = args.session.log_in().await?;
    let output = session.output;
    let request = args.request()?;
    let path = management_path(["catalogs", &args.to, "imports"]);
    let started: ImportProgress = session.client.send(Method::POST, &path, &request).await?;
    let dry_run_note = text_if(args.dry_run, ", a dry run: nothing is changed");
    output.text(format!("Import {}{dry_run_note}", started.id));

    let follower = Follower {
        session,
        import_path: format!("{path}/{}", started.id),
        page_token: String::new(),
        shown_on_page: 0,
        shown: Vec::new(),
    };
    let report = follower.follow().await?;
    output.json(&report);

    let import = &report.import;
    if import.state == ImportState::Failed {
        return Err(CommandError::failed(optional(&import.error)));
    }
    if import.failed > 0 {
        let message = format!("{} of {} failed", import.failed, import.total);
        return Err(CommandError::failed(message));
    }
    output.text(format!("Done: {} in all, and none failed.", import.total));
    Ok(())
}

/// Follows a running import. The server lists the items in the order in which it works on them, so
/// the follower only has to remember how far into that list it has printed.
struct Follower {
    session: Session,
    import_path: String,
    /// The token of the page that holds the next item to print.
    page_token: String,
    /// How many items of that page have been printed.
    shown_on_page: usize,
    /// Every item that has been printed.
    shown: Vec<Reply<ImportItem>>,
}

impl Follower {
    /// Prints items until the import has ended.
    async fn follow(mut self) -> Result<Report> {
        let mut notices = RetryNotices::default();
        loop {
            let client = &mut self.session.client;
            let import: Reply<ImportProgress> = client.get_with_retries(&self.import_path).await?;
            if import.total > 0 {
                self.show_new_items(import.total).await?;
            }
            if matches!(import.state, ImportState::Finished | ImportState::Failed) {
                return Ok(Report {
                    import,
                    items: self.shown,
                });
            }
            notices.report(import.error.as_deref());
            tokio::time::sleep(JOB_POLL_INTERVAL).await;
        }
    }

    /// Prints the items that have not been printed yet, up to the first that has no outcome.
    async fn show_new_items(&mut self, total: u64) -> Result<()> {
        loop {
            let path = format!(
                "{}/items?pageSize={ITEMS_PER_PAGE}&pageToken={}",
                self.import_path, self.page_token
            );
            let page: Page<ImportItem> = self.session.client.get_with_retries(&path).await?;
            for item in page.items.into_iter().skip(self.shown_on_page) {
                if matches!(
                    item.outcome,
                    ImportOutcome::Pending | ImportOutcome::Releasing
                ) {
                    return Ok(());
                }
                let number = self.shown.len() + 1;
                let line = format!("[{number}/{total}] {}", describe(&item));
                self.session.output.text(line);
                self.shown.push(item);
                self.shown_on_page += 1;
            }
            let Some(token) = page.next_page_token else {
                return Ok(());
            };
            self.page_token = token;
            self.shown_on_page = 0;
        }
    }
}

/// Describes an item's outcome, as in `imported table shop.orders`.
fn describe(item: &ImportItem) -> String {
    let mut name = item.namespace.clone();
    name.extend(item.name.clone());
    let outcome = wire_name(&item.outcome);
    let line = format!("{outcome} {} {}", item.kind, name.join("."));
    match &item.reason {
        Some(reason) => format!("{line}: {reason}"),
        None => line,
    }
}
