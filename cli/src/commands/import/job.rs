//! Starts the server's import job, and prints the outcome of each item as it arrives.
//!
//! The server does the work, so the import goes on if the command is interrupted.

use nunatak_api_spec::management::{ImportItem, ImportOutcome, ImportRequest, ImportState};
use reqwest::Method;
use serde::Serialize;

use crate::client::{Client, JOB_POLL_INTERVAL, management_path};
use crate::error::{CommandError, Result};
use crate::output::{Output, RetryNotices, optional, text_if, wire_name};
use crate::replies::ImportProgress;
use crate::reply::{Page, Reply};

const ITEMS_PER_PAGE: usize = 200;

/// What `import --json` prints.
#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub import: Reply<ImportProgress>,
    pub items: Vec<Reply<ImportItem>>,
}

impl Report {
    /// Fails if the job as a whole has failed. Single items may have failed even if it has not.
    pub fn check_finished(&self) -> Result<()> {
        if self.import.state == ImportState::Failed {
            return Err(CommandError::failed(optional(&self.import.error)));
        }
        Ok(())
    }
}

/// Imports into the catalog `to`, and returns once the job has ended.
pub async fn run(
    client: &Client,
    output: Output,
    to: &str,
    request: &ImportRequest,
) -> Result<Report> {
    let path = management_path(["catalogs", to, "imports"]);
    let started: ImportProgress = client.send(Method::POST, &path, request).await?;
    let dry_run_note = text_if(request.dry_run, ", a dry run: nothing is changed");
    output.text(format!("Import {}{dry_run_note}", started.id));

    let follower = Follower {
        client,
        output,
        import_path: format!("{path}/{}", started.id),
        page_token: String::new(),
        shown_on_page: 0,
        shown: Vec::new(),
    };
    follower.follow().await
}

/// Follows a running import. The server lists the items in the order in which it works on them, so
/// the follower only has to remember how far into that list it has printed.
struct Follower<'a> {
    client: &'a Client,
    output: Output,
    import_path: String,
    /// The token of the page that holds the next item to print.
    page_token: String,
    /// How many items of that page have been printed.
    shown_on_page: usize,
    /// Every item that has been printed.
    shown: Vec<Reply<ImportItem>>,
}

impl Follower<'_> {
    /// Prints items until the import has ended.
    async fn follow(mut self) -> Result<Report> {
        let mut notices = RetryNotices::default();
        loop {
            let import: Reply<ImportProgress> =
                self.client.get_with_retries(&self.import_path).await?;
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
            let page: Page<ImportItem> = self.client.get_with_retries(&path).await?;
            for item in page.items.into_iter().skip(self.shown_on_page) {
                if matches!(
                    item.outcome,
                    ImportOutcome::Pending | ImportOutcome::Releasing
                ) {
                    return Ok(());
                }
                let number = self.shown.len() + 1;
                let line = format!("[{number}/{total}] {}", describe(&item));
                self.output.text(line);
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

/// Names an item, as in `table shop.orders`.
pub fn name_of(item: &ImportItem) -> String {
    let mut name = item.namespace.clone();
    name.extend(item.name.clone());
    format!("{} {}", item.kind, name.join("."))
}

/// Describes an item's outcome, as in `imported table shop.orders`.
pub fn describe(item: &ImportItem) -> String {
    let line = format!("{} {}", wire_name(&item.outcome), name_of(item));
    match &item.reason {
        Some(reason) => format!("{line}: {reason}"),
        None => line,
    }
}
