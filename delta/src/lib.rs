//! Describes a Delta Lake table from its log.
//!
//! A Delta table keeps its schema and properties in the commits and checkpoints of its `_delta_log`
//! folder, so a catalog that records only the table's location has to read them from there.
//! [`describe`] does that with `delta_kernel`, which no other crate of Nunatak uses.
//!
//! The kernel gets a store that is rooted at the table's folder and refuses every write, so reading
//! a log cannot change a table. The kernel also blocks its thread, so only a few logs are read at
//! once, and a caller waits only for a limited time. What it reads is charged to a memory budget.

mod bridge;
mod meter;

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use delta_kernel::{Error as KernelError, Snapshot};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::generic::DeltaState;
use nunatak_catalog::memory::Budget;
use nunatak_catalog::memory::Share;
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_storage::{Location, Storage};
use tokio::sync::Semaphore;

use crate::bridge::ReadOnlyStore;
use crate::meter::{LINES_IN_BATCH, Meter};

/// How long a caller waits for a description, including the wait for a free reader.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// Limits how many logs are read at once. The kernel blocks, so each read holds a thread.
static READERS: Semaphore = Semaphore::const_new(8);
/// How many files of a log the kernel asks for at a time.
const OPEN_FILES: usize = 64;
/// The table's address as the kernel sees it, since the store is rooted at the table. With the
/// `file` scheme, the kernel does not count on listings being sorted.
const ROOT: &str = "file:///";

/// What the latest version of a table's log says about the table.
#[derive(Debug)]
pub struct Description {
    /// The schema, the partition columns and the version number.
    pub state: DeltaState,
    /// The `description` in the table's metadata.
    pub comment: Option<String>,
    /// The `configuration` in the table's metadata.
    pub properties: StringMap,
}

/// Reads the log of the table in `folder`, or returns `None` if the folder has no log yet.
///
/// `credential` is one that an upstream catalog has vended for the folder. Without it, the log is
/// read with the storage's own identity.
pub async fn describe(
    storage: &Storage,
    folder: &Location,
    credential: Option<&StringMap>,
) -> Result<Option<Description>> {
    describe_within(storage, folder, credential, &Budget::new(usize::MAX)).await
}

/// Works like [`describe`], and charges `budget` for the log while it is being read.
pub async fn describe_within(
    storage: &Storage,
    folder: &Location,
    credential: Option<&StringMap>,
    budget: &Budget,
) -> Result<Option<Description>> {
    let store = &storage.confined_to(folder, credential)?;
    let read = |allowance| async move {
        let store = ReadOnlyStore {
            store: Arc::clone(store),
            meter: Meter::new(allowance)?,
        };
        let runtime = tokio::runtime::Handle::current();
        let permit = READERS.acquire().await;
        let owned_folder = folder.clone();
        let reader = tokio::task::spawn_blocking(move || {
            // The thread keeps the permit, because it goes on reading after the caller times out.
            let _permit = permit;
            read_log(store, runtime, &owned_folder)
        });
        reader.await.map_err(|error| {
            let failure = unreadable(folder, "the reader failed");
            failure.kind.because(failure.message, &error)
        })?
    };
    let timed_out = |_| {
        ErrorKind::Unavailable.with(format!("Reading the Delta log in {folder} takes too long"))
    };
    let share = Share::for_request(budget, "Reading the Delta log");
    tokio::time::timeout(READ_TIMEOUT, share.run(read))
        .await
        .map_err(timed_out)?
}

/// Reads the latest snapshot, and blocks while it does. `folder` is used only in error messages.
fn read_log(
    store: ReadOnlyStore,
    runtime: tokio::runtime::Handle,
    folder: &Location,
) -> Result<Option<Description>> {
    let executor = Arc::new(TokioMultiThreadExecutor::new(runtime));
    let engine = DefaultEngineBuilder::new(Arc::new(store))
        .with_task_executor(executor)
        .with_buffer_size(NonZero::new(OPEN_FILES).unwrap_or(NonZero::<usize>::MIN))
        .with_batch_size(NonZero::new(LINES_IN_BATCH).unwrap_or(NonZero::<usize>::MIN))
        .build();
    let latest = Snapshot::builder_for(ROOT).build(&engine);
    let snapshot = match latest.map_err(without_backtrace) {
        Ok(snapshot) => snapshot,
        Err(KernelError::EmptyLog) => return Ok(None),
        Err(KernelError::ObjectStore(error)) => {
            return Err(match bridge::original_error(&error) {
                Some(original) => nunatak_storage::Error::from_store(folder, original).into(),
                None => unreadable(folder, error),
            });
        }
        // The text of these errors is not passed on. It quotes the file's content, and the file may
        // be a symbolic link to one that the caller may not read.
        Err(KernelError::Arrow(_) | KernelError::Parquet(_) | KernelError::MalformedJson(_)) => {
            return Err(unreadable(folder, "a commit or a checkpoint is damaged"));
        }
        Err(error) => return Err(unreadable(folder, error)),
    };
    let metadata = snapshot.table_configuration().metadata();
    let schema = serde_json::from_str(metadata.schema_string())
        .map_err(|error| unreadable(folder, error))?;
    Ok(Some(Description {
        state: DeltaState {
            schema,
            partition_columns: metadata.partition_columns().to_vec(),
            version: snapshot.version(),
        },
        comment: metadata.description().map(str::to_owned),
        properties: metadata.configuration().clone().into_iter().collect(),
    }))
}

/// Unwraps an error to which the kernel has added a backtrace, so that its kind can be matched.
fn without_backtrace(error: KernelError) -> KernelError {
    match error {
        KernelError::Backtraced { source, .. } => without_backtrace(*source),
        other => other,
    }
}

fn unreadable(folder: &Location, cause: impl std::fmt::Display) -> Error {
    ErrorKind::BadRequest.with(format!("Cannot read the Delta log in {folder}: {cause}"))
}
