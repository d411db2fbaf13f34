//! Ends a maintenance job, and makes known what it has left undone.
//!
//! A failed job gets a next step, an event and a line in the log. A job that has failed or has
//! skipped work also leaves a [`Hindrance`], which keeps inspections from advising the same job, and
//! makes its policy try again once the cause may have gone.

use std::time::Duration;

use nunatak_api_spec::management::{
    AuditEntry, MaintenanceOperation, MaintenanceRecord, MaintenanceState, Obstacle,
};
use nunatak_catalog::{Error, ErrorKind, Kind, Result, TableName, now_ms};
use nunatak_store::{Ending, Hindrance, Lesson, Maintained, Store, Verdict};

use super::Journal;
use crate::audit::{self, event};
use crate::jobs::{Setup, Worker, is_outage};

/// Why a job has failed.
pub(super) enum Failure {
    Error(Error),
    /// The server has crashed in each of the last attempts.
    Crashes(Error),
}

/// Whether the same job may succeed later, though nothing has been mended.
pub(super) fn is_transient(error: &Error) -> bool {
    is_outage(error) || error.kind == ErrorKind::CommitFailed
}

/// Says what to do about an error that has ended a job, or that would end one.
pub(super) fn next_step(error: &Error, catalog: &str) -> String {
    let catalog = nunatak_text::display::shell_word(catalog);
    match error.kind {
        ErrorKind::Unavailable | ErrorKind::CommitStateUnknown | ErrorKind::BadGateway => format!(
            "Run `nunatak doctor {catalog}` to see what does not answer, and start the job again \
             once it does"
        ),
        ErrorKind::CommitFailed => {
            "Start the job again when the table takes commits, and has fewer from other writers"
                .into()
        }
        ErrorKind::Forbidden | ErrorKind::Unauthenticated => format!(
            "If the table's files may be maintained, remove this cause and start the job again. \
             `nunatak doctor {catalog} --tables` checks the catalog's storage and pointers"
        ),
        ErrorKind::NoSuchTable | ErrorKind::NoSuchNamespace | ErrorKind::NoSuchCatalog => {
            "The table has been renamed or replaced since the job was started. Start the job \
             again under the table's present name"
                .into()
        }
        ErrorKind::TooLarge => {
            "Give the server more memory, raise NUNATAK_MEMORY_LIMIT, and start the job again"
                .into()
        }
        ErrorKind::Unsupported => {
            "The server cannot do this to the table. Use an engine's own procedure, such as Spark's"
                .into()
        }
        ErrorKind::InvalidMetadata => {
            "Correct the table's metadata or properties, and start the job again".into()
        }
        ErrorKind::NotFound | ErrorKind::BadRequest => {
            "If one of the table's files is missing or damaged, restore it, or use `nunatak \
             rollback` to return to a snapshot that does not need it. Then start the job again"
                .into()
        }
        _ => "Look for the job's id in the server's log, and then start the job again".into(),
    }
}

/// Stores that the job has finished.
pub(super) async fn finish(worker: &Worker, journal: Journal<'_>) -> Result<Verdict> {
    let job = &journal.job;
    let lesson = match &journal.lasting_skip {
        Some(reason) => {
            let next_step = "Remove this cause, and start the job again".to_owned();
            let hindrance = Hindrance {
                obstacle: Obstacle::new(job.request.operation, reason.clone(), next_step),
                is_failure: false,
                holds_until_commit_after_ms: Some(now_ms()),
            };
            hindered(worker, hindrance, worker.setup.time_to_look_again())
        }
        None => Lesson::Unhindered,
    };
    let ending = Ending {
        lesson: is_typical(job).then_some(lesson),
        record: None,
    };
    let state = MaintenanceState::Finished;
    if !journal.conclude(state, None, &ending).await? {
        return Ok(Verdict::CalledOff);
    }
    Ok(Verdict::Succeeded)
}

/// Stores that the job has failed, and logs it.
pub(super) async fn fail(
    worker: &Worker,
    maintained: &Maintained,
    mut journal: Journal<'_>,
    failure: Failure,
) -> Result<Verdict> {
    let name = TableName::try_from(&maintained.table)?;
    let catalog = worker.store.patient().catalog(maintained.catalog).await?;
    let catalog = catalog.map(|record| record.name.to_string());
    let (error, next_step, lapses_after) = match failure {
        Failure::Error(error) => {
            let next_step = next_step(&error, catalog.as_deref().unwrap_or_default());
            (error, next_step, worker.setup.time_to_look_again())
        }
        // Time alone is no reason to crash the server again.
        Failure::Crashes(error) => {
            let next_step = "Give the server more memory, or set NUNATAK_MEMORY_LIMIT to what it \
                             really has. Then start the job again";
            (error, next_step.to_owned(), Duration::MAX)
        }
    };
    journal.job.next_step = Some(next_step.clone());
    let job = &journal.job;
    let id = job.id.clone();
    let operation = job.request.operation;

    let is_lasting = !is_transient(&error) && !error.kind.is_missing_name();
    let hindrance = hindrance_of(operation, &error, next_step.clone());
    let ending = Ending {
        lesson: (is_lasting && is_typical(job)).then(|| hindered(worker, hindrance, lapses_after)),
        record: Some(AuditEntry {
            catalog: catalog.clone(),
            ..record_of_failure(job, &name, &error)
        }),
    };
    let state = MaintenanceState::Failed;
    // A cancellation also stops the work with an error, and is no failure.
    if !journal.conclude(state, Some(&error), &ending).await? {
        return Ok(Verdict::CalledOff);
    }
    tracing::warn!(
        job = %id,
        catalog,
        table = %name,
        operation = operation.as_str(),
        error = audit::storable(&error.message),
        next_step,
        "a maintenance job failed"
    );
    Ok(Verdict::Failed)
}

/// Whether the job's outcome says anything about a job that is started without options.
fn is_typical(job: &MaintenanceRecord) -> bool {
    !job.request.dry_run && job.compaction.is_default()
}

fn hindered(worker: &Worker, hindrance: Hindrance, lapses_after: Duration) -> Lesson {
    Lesson::Hindered {
        hindrance,
        setup: worker.setup.job_stamp.clone(),
        lapses_after,
    }
}

fn hindrance_of(operation: MaintenanceOperation, error: &Error, next_step: String) -> Hindrance {
    // These causes are mostly a table's properties. A damaged file stays damaged whatever is
    // committed on top of it.
    let may_go_with_commit = matches!(
        error.kind,
        ErrorKind::Forbidden | ErrorKind::InvalidMetadata | ErrorKind::Unsupported
    );
    let reason = format!("The last job failed: {error}");
    Hindrance {
        obstacle: Obstacle::new(operation, reason, next_step),
        is_failure: true,
        holds_until_commit_after_ms: may_go_with_commit.then(now_ms),
    }
}

fn record_of_failure(job: &MaintenanceRecord, name: &TableName, error: &Error) -> AuditEntry {
    let action = event!("fail-maintenance").as_str();
    let object = format!("{} {name}", Kind::Table.as_str());
    let dry_run = if job.request.dry_run {
        " (dry run)"
    } else {
        ""
    };
    let operation = job.request.operation.as_str();
    AuditEntry {
        detail: Some(format!("{operation}{dry_run}: {error}")),
        target: Some(audit::tabular_target(name, None)),
        ..audit::record(&job.id, Some(&job.principal), action, &object)
    }
}

/// Makes policies try again where a hindrance has lapsed, until this future is dropped. It belongs
/// in the processes that run the jobs, since their setup is the one that counts.
pub async fn retry_hindered(store: Store, setup: Setup) {
    // The setups are compared only at the start. Otherwise two replicas that differ would keep
    // taking each other's hindrances for lapsed.
    let mut new_setup = Some(setup.job_stamp.as_str());
    loop {
        // The store has logged any error, and the next round will try again.
        if store.retry_hindered_jobs(new_setup).await.is_ok() {
            new_setup = None;
        }
        tokio::time::sleep(setup.round()).await;
    }
}
