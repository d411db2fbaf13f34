//! A maintenance job with all that is recorded about it.
//!
//! [`MaintenanceJob`] cannot get more fields without breaking the programs that build one. So the
//! record holds it, and has the further fields beside it in the same JSON object. Records are
//! stored as that JSON, so each further field needs a default.

use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{CompactionOptions, MaintenanceJob};
use crate::iceberg::TableIdentifier;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MaintenanceRecord {
    #[serde(flatten)]
    pub job: MaintenanceJob,
    /// The options of the request that only a compaction takes.
    #[serde(default, skip_serializing_if = "CompactionOptions::is_default")]
    pub compaction: CompactionOptions,
    /// The work that the job should have done and could not. It is empty if the job did all.
    #[serde(default)]
    pub skipped: Vec<Skipped>,
    /// What to do about the job's failure. It is set only in the state `failed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_step: Option<String>,
}

/// Work that a job has left undone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Skipped {
    /// What was left and why, as it also stands in the job's notes.
    pub reason: String,
    /// How many files were left, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<u64>,
}

impl Skipped {
    pub fn new(reason: String, files: Option<u64>) -> Self {
        Self { reason, files }
    }
}

impl From<MaintenanceJob> for MaintenanceRecord {
    fn from(job: MaintenanceJob) -> Self {
        Self {
            job,
            compaction: CompactionOptions::default(),
            skipped: Vec::new(),
            next_step: None,
        }
    }
}

impl Deref for MaintenanceRecord {
    type Target = MaintenanceJob;

    fn deref(&self) -> &MaintenanceJob {
        &self.job
    }
}

impl DerefMut for MaintenanceRecord {
    fn deref_mut(&mut self) -> &mut MaintenanceJob {
        &mut self.job
    }
}

/// A job in the list of a catalog or a namespace.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = TableJob)]
#[non_exhaustive]
pub struct TableJobRecord {
    pub table: TableIdentifier,
    #[serde(flatten)]
    pub job: MaintenanceRecord,
}

impl TableJobRecord {
    pub fn new(table: TableIdentifier, job: MaintenanceRecord) -> Self {
        Self { table, job }
    }
}

/// Declares a page of jobs, under the name that its schema was released with.
macro_rules! page_of_jobs {
    ($name:ident as $schema:ident: $job:ident) => {
        #[derive(Debug, Serialize, ToSchema)]
        #[serde(rename_all = "camelCase")]
        #[schema(as = $schema)]
        #[non_exhaustive]
        pub struct $name {
            /// Newest first.
            pub jobs: Vec<$job>,
            /// Null on the last page.
            pub next_page_token: Option<String>,
        }

        impl $name {
            pub fn new(jobs: Vec<$job>, next_page_token: Option<String>) -> Self {
                Self {
                    jobs,
                    next_page_token,
                }
            }
        }
    };
}

page_of_jobs!(MaintenanceRecords as MaintenanceJobs: MaintenanceRecord);
page_of_jobs!(TableJobRecords as TableJobs: TableJobRecord);
