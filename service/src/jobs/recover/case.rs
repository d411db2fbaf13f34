//! What a recovery knows of one table or view.

use nunatak_api_spec::management::{RecoveryItem, RecoveryOutcome as Outcome};
use nunatak_catalog::lineage::{CommitId, MetadataFile};
use nunatak_catalog::{Kind, TableName};

pub(super) struct Case {
    pub kind: Kind,
    pub name: TableName,
    pub uuid: Option<String>,
    pub finding: Finding,
    /// Whether the pointer has been moved, or the table registered.
    pub is_done: bool,
    pub transactions: Transactions,
    /// What else there is to say of it.
    pub remarks: Vec<RecoveryItem>,
}

pub(super) enum Finding {
    Current,
    Behind {
        from: String,
        head: String,
        /// The file before the head, which was committed for certain.
        parent: String,
    },
    /// The database does not know it. With an obstacle, it is not registered.
    Unknown {
        head: String,
        obstacle: Option<String>,
    },
    Undecided {
        candidates: Vec<String>,
        reason: String,
    },
    Unreadable {
        file: Option<String>,
        reason: String,
    },
}

impl Finding {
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

/// The commits to several tables in which one table has a part.
#[derive(Default)]
pub(super) struct Transactions {
    /// Those that were committed for certain, since a pointer or a later file has them.
    pub certain: Vec<CommitId>,
    /// Those that it would gain.
    pub gained: Vec<CommitId>,
    /// That of the head, if it would gain it. Nothing in this table proves it.
    pub last: Option<CommitId>,
    /// Those that it would stay without.
    pub missed: Vec<CommitId>,
}

/// The transactions among some metadata files.
pub(super) fn transactions_among<'a>(files: impl IntoIterator<Item = &'a str>) -> Vec<CommitId> {
    files
        .into_iter()
        .filter_map(CommitId::of)
        .filter(|id| id.file_count() > 1)
        .collect()
}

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

    pub fn remark(&mut self, outcome: Outcome, candidates: Vec<String>, reason: String) {
        self.remarks.push(RecoveryItem {
            candidates,
            reason: Some(reason),
            ..item(self.kind, &self.name, outcome)
        });
    }

    /// Leaves the table as it is, and so without all that it would have gained.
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
            // A table that is absent shows no half of anything.
            Finding::Unknown { obstacle, .. } => {
                obstacle.get_or_insert_with(|| reason.to_owned());
                self.transactions.gained.clear();
            }
            _ => {}
        }
    }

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
