//! Describes a Delta Lake table from its log. The only user of `delta_kernel`.

mod bridge;

use std::sync::Arc;
use std::time::Duration;

use delta_kernel::{Error as KernelError, Snapshot};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::generic::DeltaState;
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_storage::{Location, Storage};
use tokio::sync::Semaphore;

use crate::bridge::ReadOnlyStore;

const PATIENCE: Duration = Duration::from_secs(30);
/// The kernel blocks, so each read holds a thread.
static READERS: Semaphore = Semaphore::const_new(8);
/// The store is rooted at the table. With this scheme, the kernel does not count on sorted listings.
const ROOT: &str = "file:///";

/// What the latest version of a log says.
#[derive(Debug)]
pub struct Description {
    pub state: DeltaState,
    pub comment: Option<String>,
    pub properties: StringMap,
}

/// `None` if the folder has no log yet. `credential` is one that an upstream has given for the folder.
pub async fn describe(
    storage: &Storage,
    folder: &Location,
    credential: Option<&StringMap>,
) -> Result<Option<Description>> {
    let store = ReadOnlyStore(storage.confined_to(folder, credential)?);
    let runtime = tokio::runtime::Handle::current();
    let read = async {
        let slot = READERS.acquire().await;
        let place = folder.clone();
        let outcome = tokio::task::spawn_blocking(move || {
            let _slot = slot;
            read_log(store, runtime, &place)
        });
        outcome
            .await
            .map_err(|_| unreadable(folder, "the reader failed"))?
    };
    let late = |_| {
        ErrorKind::Unavailable.with(format!("Reading the Delta log in {folder} takes too long"))
    };
    tokio::time::timeout(PATIENCE, read).await.map_err(late)?
}

fn read_log(
    store: ReadOnlyStore,
    runtime: tokio::runtime::Handle,
    folder: &Location,
) -> Result<Option<Description>> {
    let executor = Arc::new(TokioMultiThreadExecutor::new(runtime));
    let engine = DefaultEngineBuilder::new(Arc::new(store))
        .with_task_executor(executor)
        .build();
    let snapshot = match Snapshot::builder_for(ROOT)
        .build(&engine)
        .map_err(without_backtrace)
    {
        Ok(snapshot) => snapshot,
        Err(KernelError::EmptyLog) => return Ok(None),
        Err(KernelError::ObjectStore(error)) => {
            return Err(match bridge::original_error(&error) {
                Some(original) => nunatak_storage::Error::from_store(folder, original).into(),
                None => unreadable(folder, error),
            });
        }
        // These quote the file, which may be a link to any other.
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

fn without_backtrace(error: KernelError) -> KernelError {
    match error {
        KernelError::Backtraced { source, .. } => without_backtrace(*source),
        other => other,
    }
}

fn unreadable(folder: &Location, cause: impl std::fmt::Display) -> Error {
    ErrorKind::BadRequest.with(format!("Cannot read the Delta log in {folder}: {cause}"))
}
