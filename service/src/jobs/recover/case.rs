//! Holds what a recovery has found out about one table or view, and turns that into the items of
//! its report.

use nunatak_api_spec::management::{RecoveryItem, RecoveryOutcome as Outcome};
use nunatak_catalog::lineage::{CommitId, MetadataFile};
use nunatak_catalog::{Kind, TableName};

/// One table or view in a recovery.
#[derive(Clone)]
pub(super) struct Case {
    pub kind: Kind,
    pub name: TableName,
    /// The UUID in its metadata, if that could be read and has one.
    pub uuid: Option<String>,
    pub finding: Finding,
    /// Whether the pointer has been moved, or the table registered.
    pub is_done: bool,
    pub transactions: Transactions,
    /// Further items for the report, beside the one for the finding.
    pub remarks: Vec<RecoveryItem>,
}

/// How the catalog's pointer compares with storage.
#[derive(Clone)]
pub(super) enum Finding {
    /// The pointer names the head.
    Current,
    /// Storage has later commits, so the pointer should move from the file `from` to `head`.
    Behind {
        from: String,
        head: String,
        /// The file before the head, which was committed for certain.
        parent: String,
    },
    /// Storage has the table, and the database does not. An `obstacle` is a reason not to register
    /// it.
    Unknown {
        head: String,
        obstacle: Option<String>,
    },
    /// Any of the candidates may be the head, so a person has to choose.
    Undecided {
        candidates: Vec<String>,
        reason: String,
    },
    /// The table could not be examined. `file` is its metadata file, if the examination got as far
    /// as reading that.
    Unreadable {
        file: Option<String>,
        reason: String,
    },
}

impl Finding {
    /// The finding for a pointer that names `from`, and should name `head`.
    pub fn behind(from: &str, head: &MetadataFile) -> Self {
        let parent = head
            .document
            .previous_files()
            .last()
            .unwrap_or(from)
            .to_owned();
        Self::Behind {
            from: from.to_owned(),
            head: head.path.clone(),
            parent,
        }
    }
}

/// The multi-table transactions in which one table has a part.
#[derive(Clone, Default)]
pub(super) struct Transactions {
    /// The transactions that were committed for certain, because a pointer or a later file has them
    /// in its history.
    pub certain: Vec<CommitId>,
    /// The transactions that the table would gain by being caught up or registered.
    pub gained: Vec<CommitId>,
    /// The transaction that wrote the head, if the table would gain it. No file follows the head,
    /// so nothing in this table proves that the transaction was committed.
    pub last: Option<CommitId>,
    /// The transactions that have a file in this table's folder, but that the table would stay
    /// without.
    pub missed: Vec<CommitId>,
}

/// Returns the multi-table transactions that wrote any of these metadata files, as the files' names
/// show.
pub(super) fn transactions_among<'a>(files: impl IntoIterator<Item = &'a str>) -> Vec<CommitId> {
    files
        .into_iter()
        .filter_map(CommitId::of)
        .filter(|id| id.file_count() > 1)
        .collect()
}

/// Makes an item of the report that has only a name and an outcome.
pub(super) fn item(kind: Kind, name: &TableName, outcome: Outcome) -> RecoveryItem {
    RecoveryItem {
        kind: kind.as_str().into(),
        namespace: name.namespace.to_vec(),
        name: name.name.to_string(),
        outcome,
        metadata_location: None,
        candidates: Vec::new(),
        reason: None,
    }
}

impl Case {
    pub fn new(kind: Kind, name: &TableName, finding: Finding) -> Self {
        Self {
            kind,
            name: name.clone(),
            uuid: None,
            finding,
            is_done: false,
            transactions: Transactions::default(),
            remarks: Vec::new(),
        }
    }

    /// Whether there is nothing at all to report.
    pub fn is_current(&self) -> bool {
        matches!(self.finding, Finding::Current) && self.remarks.is_empty()
    }

    /// Adds an item to the report, without changing the finding.
    pub fn remark(&mut self, outcome: Outcome, candidates: Vec<String>, reason: String) {
        self.remarks.push(RecoveryItem {
            candidates,
            reason: Some(reason),
            ..item(self.kind, &self.name, outcome)
        });
    }

    /// Decides not to catch up or register the table, which therefore gains none of its
    /// transactions.
    pub fn give_up(&mut self, reason: &str) {
        match &mut self.finding {
            Finding::Behind { head, parent, .. } => {
                let candidates = vec![head.clone(), parent.clone()];
                self.finding = Finding::Undecided {
                    candidates,
                    reason: reason.to_owned(),
                };
                self.transactions
                    .missed
                    .append(&mut self.transactions.gained);
            }
            // A table that is not registered cannot show a part of a transaction, so its
            // transactions do not count as missed.
            Finding::Unknown { obstacle, .. } => {
                obstacle.get_or_insert_with(|| reason.to_owned());
                self.transactions.gained.clear();
            }
            _ => {}
        }
    }

    /// Returns the item for the finding, unless the table is current, and then the remarks.
    pub fn into_items(self) -> impl Iterator<Item = RecoveryItem> {
        let item = |outcome| item(self.kind, &self.name, outcome);
        let main = match self.finding {
            Finding::Current => None,
            Finding::Behind { head, .. } => {
                let outcome = if self.is_done {
                    Outcome::CaughtUp
                } else {
                    Outcome::Behind
                };
                Some(RecoveryItem {
                    metadata_location: Some(head),
                    ..item(outcome)
                })
            }
            Finding::Unknown { head, obstacle } => {
                let outcome = if self.is_done {
                    Outcome::Registered
                } else {
                    Outcome::Unknown
                };
                Some(RecoveryItem {
                    metadata_location: Some(head),
                    reason: obstacle,
                    ..item(outcome)
                })
            }
            Finding::Undecided { candidates, reason } => Some(RecoveryItem {
                candidates,
                reason: Some(reason),
                ..item(Outcome::Undecided)
            }),
            Finding::Unreadable { file, reason } => Some(RecoveryItem {
                metadata_location: file,
                reason: Some(reason),
                ..item(Outcome::Unreadable)
            }),
        };
        main.into_iter().chain(self.remarks)
    }
}
