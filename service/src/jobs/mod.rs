//! Background work, which no request waits for.
//!
//! # Jobs
//!
//! A *job* is a row in the database with a [`Task`] to do. There are five tasks, each with a module
//! of its own:
//!
//! - [`clean`] keeps the copy of a table that restricted callers read.
//! - [`import`] adopts another catalog's tables.
//! - [`maintenance`] compacts one table, expires its snapshots or removes its orphan files.
//! - [`purge`] deletes the files of a dropped table.
//! - [`recover`] moves a catalog's pointers up to the metadata files that are in storage.
//!
//! A job was authorized when it was stored, so it does not pass the gate as a request does. It
//! reaches a catalog through a [`job_catalog::JobCatalog`], which records its changes in the audit
//! trail.
//!
//! # Leases and attempts
//!
//! Every server runs a [`Worker`]. The worker takes a job that is due under a *lease*: it raises
//! the row's attempt number, and moves its due time a little into the future, again and again while
//! it works. If the server dies, the job falls due and any worker takes it. An attempt that
//! succeeds deletes the row. One that fails leaves the job to be retried after a delay that doubles
//! each time. The worker never gives up on a job: a task that wants to end in failure stores the
//! error in its own record, and returns `Verdict::Failed`.
//!
//! [`dispatch`] chooses the next job from queues by kind, fairly between catalogs. [`attempt`]
//! counts the attempts that end in a crash apart from those that end in an error.
//!
//! A job waits out an outage of the database, even beyond the end of its lease, and goes on if no
//! other worker has taken it meanwhile. Its storage waits out throttling.
//!
//! Three rules follow for the code of every task:
//!
//! - It must be safe to repeat from the start, because an attempt can stop at any `await`. That
//!   happens in a crash, and also when another worker has taken the job.
//! - It must renew the lease each time before it deletes a table's files. A worker that has stalled
//!   or lost the database may have lost the job too, and the renewal is how it finds out.
//! - It must call [`check_not_crashing`] before any work, and end the job if that fails.
//!
//! # Loops
//!
//! More kinds of work are endless loops, and have no row. The [`Scheduler`] starts the maintenance
//! jobs that policies ask for, and [`retry_hindered`] lets it repeat those that have not worked. The
//! [`Inspector`] keeps the health of tables up to date, the [`WebhookSender`] delivers events, and
//! [`sweep()`] deletes expired rows.

mod attempt;
mod clean;
mod deliver;
mod dispatch;
mod import;
mod inspect;
mod job_catalog;
mod lease;
mod list_memory;
mod maintenance;
mod purge;
mod recover;
mod schedule;
mod setup;
pub(crate) mod spark;
mod sweep;

use std::sync::Arc;

use nunatak_catalog::Error;
use nunatak_catalog::memory::Budget;

use nunatak_store::{JobKind, Outage, Store};

use crate::catalogs::Backends;
use crate::jobs::spark::Spark;
use attempt::check_not_crashing;
use dispatch::Dispatcher;
use lease::Lease;

pub use clean::follow as follow_cleaned;
pub use deliver::WebhookSender;
pub use inspect::{Inspector, PassEnd};
pub use maintenance::{Adviser, Surveyed, move_main, retry_hindered};
pub use schedule::Scheduler;
pub use setup::Setup;
pub use sweep::sweep;

/// How old an orphan file must be for a job without options to delete it.
pub const ORPHAN_WINDOW_MS: u64 = maintenance::ORPHAN_WINDOW_MS;

/// Takes jobs from the database and runs them.
#[derive(Clone)]
pub struct Worker {
    pub store: Store,
    pub backends: Arc<Backends>,
    /// The kinds of job that this worker takes. It leaves the others to other processes.
    pub kinds: Vec<JobKind>,
    /// The Spark that gets the maintenance which the server cannot do, if one is configured.
    pub spark: Option<Spark>,
    pub setup: Setup,
    /// The memory that all the jobs of this process share.
    pub memory: Budget,
    /// The part of that memory which compactions and merges of manifests share.
    pub workspace: nunatak_manifests::Workspace,
}

/// Whether the error comes from storage, the database or an upstream being down, so that a later
/// attempt may succeed.
fn is_outage(error: &Error) -> bool {
    error.is_outage()
}

impl Worker {
    /// Takes and runs jobs until this future is dropped.
    pub async fn run(self) {
        Dispatcher::new(self).run().await;
    }
}
