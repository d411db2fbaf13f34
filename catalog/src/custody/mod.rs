//! The custody check, which is the only way to delete or rewrite a table's files.
//!
//! A catalog cannot take for granted that the files in a table's folder are that table's alone.
//! Another catalog may list the same table, a Delta log may lie beside the Iceberg metadata, or a
//! restored database may point to an old version, so that newer files look like orphans. A deletion
//! cannot be undone, so every operation that deletes passes the same check. In doubt, the files
//! stay.
//!
//! # The parts
//!
//! - A [`Deed`] is the operation, such as a purge or a snapshot expiry. `deed.rs` says which
//!   conditions each deed has to meet.
//! - A [`Subject`] is the table: its metadata, its folders, and whether it is live or dropped.
//! - The [`Custodian`] makes the check. Each catalog has one. It keeps the storage's `Eraser` to
//!   itself, so no other code has the means to delete.
//! - [`Neighbours`] tells the custodian about the tables of the server's other catalogs.
//! - A [`Custody`] is the result of a check that passed. It deletes only inside the table's
//!   folders, and only the kinds of file that its deed concerns. Nothing outside this module can
//!   make one.
//!
//! # The check
//!
//! The cheap steps come first, and a deed skips the steps that its rules do not ask for.
//!
//! 1. The table's properties and the catalog's records must allow the deed (`check.rs`).
//! 2. A purge must not have been called off since it was ordered (`order.rs`).
//! 3. Storage is searched for the logs of other tables in and around the table's folders
//!    (`folders.rs`, `signs.rs`).
//! 4. Storage must hold no commits that the table's pointer does not know of (`history.rs`).
//! 5. No external catalog may have a table in the same place (`check.rs`).
//!
//! A *real path*, here, is a location whose symbolic links have been resolved and that lies within
//! the catalog's allowed locations. The check compares real paths, so that a link cannot lead a
//! deletion out of the table's folders.

mod check;
mod cleaned;
mod deed;
mod folders;
mod grant;
mod history;
mod order;
mod signs;
mod subject;

use std::sync::Arc;

pub use cleaned::{CleanedFolder, cleaned_folder_name, is_cleaned_folder_name};
pub use deed::Deed;
pub use grant::{Custody, Unreachable};
use nunatak_api_spec::management::MaintenanceOperation;
use nunatak_storage::{DatedFile, Eraser, Location, Storage};
pub use order::{PurgeOrder, Warrant};
pub use signs::lies_in_a_table;
pub use subject::{Content, Inquiry, LiveTable, Neighbours, State, Subject};

use crate::lineage::MetadataFile;
use crate::{Error, ErrorKind};

/// Why the check returned no [`Custody`].
#[derive(Debug)]
pub enum Denial {
    /// The check has refused the deed, for the reason given. A retry would be refused too.
    Kept(String),
    /// The check could not be completed, for example because storage did not answer.
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Denial {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Denial {
    /// Converts to the error that a client sees. A refusal becomes `Forbidden`.
    pub fn into_error(self) -> Error {
        match self {
            Self::Kept(message) => ErrorKind::Forbidden.with(message),
            Self::Failed(error) => error,
        }
    }
}

type Verdict<T> = Result<T, Denial>;

/// Refuses the deed, with a message that names the table and the reason.
fn keep<T>(subject: &Subject<'_>, reason: impl std::fmt::Display) -> Verdict<T> {
    Err(Denial::Kept(format!(
        "The files of {} are left alone: {reason}",
        subject.name
    )))
}

/// Makes the custody check for the tables of one catalog, and holds the only means to delete their
/// files.
#[derive(Clone)]
pub struct Custodian {
    eraser: Arc<Eraser>,
    neighbours: Arc<dyn Neighbours>,
}

impl Custodian {
    /// Takes ownership of the catalog's storage, so that nothing else can delete from it.
    pub fn new(storage: Storage, neighbours: Arc<dyn Neighbours>) -> Self {
        Self {
            eraser: Arc::new(Eraser::new(storage)),
            neighbours,
        }
    }

    /// Makes a custodian that knows nothing of other catalogs. Its check goes only by the table's
    /// properties and by what it finds in storage.
    #[deprecated(note = "it knows no other catalog's tables; use `Custodian::new`")]
    #[expect(deprecated, reason = "its callers are warned in their turn")]
    pub fn without_neighbours(storage: &Arc<Storage>) -> Self {
        let eraser = Eraser::of_shared(Arc::clone(storage));
        Self {
            eraser: Arc::new(eraser),
            neighbours: Arc::new(subject::NoNeighbours),
        }
    }

    /// The catalog's storage, which can read files and create new ones.
    pub fn storage(&self) -> &Arc<Storage> {
        self.eraser.storage()
    }

    /// Whether the folders overlap a table of an external catalog other than this one.
    pub async fn has_external_table_in(
        &self,
        folders: &[Location],
        inquiry: Inquiry,
    ) -> crate::Result<bool> {
        self.neighbours
            .has_external_table_in(self.storage(), folders, inquiry)
            .await
    }

    /// Returns the last metadata file of each dropped table that overlaps `folder` and can still be
    /// restored.
    pub(crate) async fn held_tables_in(&self, folder: Location) -> crate::Result<Vec<String>> {
        self.neighbours.held_tables_in(&[folder]).await
    }

    /// Makes the whole check, and returns the means to carry out the deed if it passes.
    pub async fn check(&self, deed: Deed, subject: &Subject<'_>) -> Verdict<Custody> {
        self.check_listing(deed, subject, &mut |_| {}).await
    }

    /// Makes the same check as [`Self::check`], and shares its listing of the table's folders.
    ///
    /// `visit` gets each listed file that the custody would cover. It is never called for a deed
    /// whose check does not list the folders.
    pub async fn check_listing(
        &self,
        deed: Deed,
        subject: &Subject<'_>,
        visit: &mut (dyn FnMut(DatedFile) + Send),
    ) -> Verdict<Custody> {
        let verdict = self.run_check(deed, subject, visit).await;
        count_verdict(deed, &verdict);
        verdict
    }

    /// Makes only the first step of the check, which reads no files. It lets a caller give up
    /// early, before work that the whole check would make useless.
    pub async fn screen(&self, deed: Deed, subject: &Subject<'_>) -> Verdict<()> {
        let verdict = self.check_records(deed, subject).await;
        if verdict.is_err() {
            count_verdict(deed, &verdict);
        }
        verdict
    }

    /// Tells whether a maintenance job would pass the check. It gives no means to carry the job
    /// out, and is not counted as a verdict. With `records_only` it reads no files, as
    /// [`Self::screen`] does not.
    pub async fn foresee(
        &self,
        operation: MaintenanceOperation,
        subject: &Subject<'_>,
        records_only: bool,
    ) -> Verdict<()> {
        let deed = match operation {
            MaintenanceOperation::Compact | MaintenanceOperation::RewriteManifests => Deed::Rewrite,
            MaintenanceOperation::ExpireSnapshots => Deed::ExpireSnapshots,
            MaintenanceOperation::RemoveOrphans => Deed::RemoveOrphans,
        };
        if records_only {
            return self.check_records(deed, subject).await;
        }
        self.run_check(deed, subject, &mut |_| {}).await.map(drop)
    }

    /// Repeats the check during a long job.
    ///
    /// If the table's latest metadata is the file that was checked, or lists that file in its log,
    /// the table has only had ordinary commits, and [`Self::screen`] is enough. Otherwise the whole
    /// check is made again.
    pub async fn renew(&self, custody: &mut Custody, subject: &Subject<'_>) -> Verdict<()> {
        let follows_checked_file = |latest: &MetadataFile| {
            let mut files = latest
                .document
                .previous_files()
                .chain([latest.path.as_str()]);
            files.any(|file| Some(file) == custody.checked_file.as_deref())
        };
        if subject.metadata().is_some_and(follows_checked_file) {
            self.screen(custody.deed, subject).await?;
            custody.checked_file = subject.metadata().map(|latest| latest.path.clone());
        } else {
            *custody = self.check(custody.deed, subject).await?;
        }
        Ok(())
    }
}

fn count_verdict<T>(deed: Deed, verdict: &Verdict<T>) {
    let outcome = match verdict {
        Ok(_) => "granted",
        Err(Denial::Kept(_)) => "kept",
        Err(Denial::Failed(_)) => "failed",
    };
    metrics::counter!("nunatak_custody_checks_total", "deed" => deed.as_str(), "outcome" => outcome)
        .increment(1);
}
