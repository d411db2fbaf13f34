//! The custody check: the only way to delete or rewrite a table's files.
//!
//! An operation states its [`Deed`] and its [`Subject`]. The [`Custodian`] finds out whether the files are that table's
//! alone and whether the table is as its catalog believes, and returns a [`Custody`]. Nothing outside this module can
//! make one, and nothing else can reach the storage's `Eraser`. In doubt, the files stay.

mod check;
mod deed;
mod folders;
mod grant;
mod history;
mod order;
mod signs;
mod subject;

use std::sync::Arc;

pub use deed::Deed;
pub use grant::Custody;
use nunatak_storage::{DatedFile, Eraser, Location, Storage};
pub use order::{PurgeOrder, Warrant};
pub use signs::lies_in_a_table;
pub use subject::{Content, Inquiry, LiveTable, Neighbours, State, Subject};

use crate::lineage::MetadataFile;
use crate::{Error, ErrorKind};

#[derive(Debug)]
pub enum Denial {
    /// The files stay, for this reason. Asking again would not change that.
    Kept(String),
    /// The check could not be made.
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Denial {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Denial {
    pub fn into_error(self) -> Error {
        match self {
            Self::Kept(message) => ErrorKind::Forbidden.with(message),
            Self::Failed(error) => error,
        }
    }
}

type Verdict<T> = Result<T, Denial>;

fn keep<T>(subject: &Subject<'_>, reason: impl std::fmt::Display) -> Verdict<T> {
    Err(Denial::Kept(format!(
        "The files of {} are left alone: {reason}",
        subject.name
    )))
}

/// Has the files of one catalog in its care.
#[derive(Clone)]
pub struct Custodian {
    eraser: Arc<Eraser>,
    neighbours: Arc<dyn Neighbours>,
}

impl Custodian {
    pub fn new(storage: Storage, neighbours: Arc<dyn Neighbours>) -> Self {
        Self {
            eraser: Arc::new(Eraser::new(storage)),
            neighbours,
        }
    }

    /// For a program that tells the check nothing of other catalogs. The check then goes by what is in storage.
    #[deprecated(note = "it knows no other catalog's tables; use `Custodian::new`")]
    #[expect(deprecated, reason = "its callers are warned in their turn")]
    pub fn without_neighbours(storage: &Arc<Storage>) -> Self {
        let eraser = Eraser::of_shared(Arc::clone(storage));
        Self {
            eraser: Arc::new(eraser),
            neighbours: Arc::new(subject::NoNeighbours),
        }
    }

    /// For reading, and for writing new files.
    pub fn storage(&self) -> &Arc<Storage> {
        self.eraser.storage()
    }

    /// Whether the folders overlap a table of another catalog that is external.
    pub async fn has_external_table_in(
        &self,
        folders: &[Location],
        inquiry: Inquiry,
    ) -> crate::Result<bool> {
        self.neighbours
            .has_external_table_in(self.storage(), folders, inquiry)
            .await
    }

    /// The metadata files of the dropped tables that lie in a folder and can be restored.
    pub(crate) async fn held_tables_in(&self, folder: Location) -> crate::Result<Vec<String>> {
        self.neighbours.held_tables_in(&[folder]).await
    }

    pub async fn check(&self, deed: Deed, subject: &Subject<'_>) -> Verdict<Custody> {
        self.check_listing(deed, subject, &mut |_| {}).await
    }

    /// As [`Self::check`], for a caller that needs a listing too. `visit` gets each file that the custody would cover.
    pub async fn check_listing(
        &self,
        deed: Deed,
        subject: &Subject<'_>,
        visit: &mut (dyn FnMut(DatedFile) + Send),
    ) -> Verdict<Custody> {
        let verdict = self.examine(deed, subject, visit).await;
        count(deed, &verdict);
        verdict
    }

    /// The part of the check that asks no storage, for a caller that would do much work before the whole check.
    pub async fn screen(&self, deed: Deed, subject: &Subject<'_>) -> Verdict<()> {
        let verdict = self.examine_records(deed, subject).await;
        if verdict.is_err() {
            count(deed, &verdict);
        }
        verdict
    }

    /// Checks again during a long job. Storage is asked only if the table has not simply gone on from where it was.
    pub async fn renew(&self, custody: &mut Custody, subject: &Subject<'_>) -> Verdict<()> {
        let follows = |latest: &MetadataFile| {
            let mut files = latest
                .document
                .previous_files()
                .chain([latest.path.as_str()]);
            files.any(|file| Some(file) == custody.checked_file.as_deref())
        };
        if subject.metadata().is_some_and(follows) {
            self.screen(custody.deed, subject).await?;
            custody.checked_file = subject.metadata().map(|latest| latest.path.clone());
        } else {
            *custody = self.check(custody.deed, subject).await?;
        }
        Ok(())
    }
}

fn count<T>(deed: Deed, verdict: &Verdict<T>) {
    let outcome = match verdict {
        Ok(_) => "granted",
        Err(Denial::Kept(_)) => "kept",
        Err(Denial::Failed(_)) => "failed",
    };
    metrics::counter!("nunatak_custody_checks_total", "deed" => deed.as_str(), "outcome" => outcome)
        .increment(1);
}
