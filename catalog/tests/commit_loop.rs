//! Tests the commit loop with real files, against a pointer store whose swaps go wrong on cue.
#![cfg(test)]

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::iceberg::UpdateNamespacePropertiesResponse;
use nunatak_catalog::*;
use nunatak_storage::{LocalFolders, Location, Storage};
use serde_json::{Value, json};
use tempfile::TempDir;

/// What goes wrong with one swap.
#[derive(Clone)]
enum Fault {
    /// Another replica sets this property just before our swap.
    RivalFirst(&'static str),
    /// We lose the race, and before we try again, another attempt at our request is decided.
    Repeated,
    /// The swap lands and its reply is lost.
    ReplyLost,
    /// The swap lands and its reply is lost. Another replica then sets this property before we read
    /// the pointer back.
    ReplyLostThenRival(&'static str),
    /// The swap never arrives, and the store cannot say whether it did.
    RequestLost,
    /// The store fails, and is certain that nothing has changed.
    Refused,
}

/// A store for one table. Each swap suffers the next of `faults`, until none is left.
#[derive(Clone)]
struct FaultyStore {
    folder: Arc<TempDir>,
    entry: Arc<Mutex<Option<Entry>>>,
    faults: Arc<Mutex<VecDeque<Fault>>>,
    is_repeated: Arc<AtomicBool>,
}

fn name() -> TableName {
    Namespace::new(["ns"])
        .unwrap()
        .table(Name::new("t").unwrap())
}

impl FaultyStore {
    async fn with_table(faults: impl IntoIterator<Item = Fault>) -> Self {
        let store = Self {
            folder: Arc::new(TempDir::new().unwrap()),
            entry: Arc::default(),
            faults: Arc::default(),
            is_repeated: Arc::default(),
        };
        let request = json!({"name": "t", "schema": {"type": "struct", "fields": []}});
        store
            .replica()
            .create_table(&name(), &serde_json::from_value(request).unwrap())
            .await
            .unwrap();
        store.faults.lock().unwrap().extend(faults);
        store
    }

    /// A catalog on this store with its own cache and locks, as another server would have.
    fn replica(&self) -> PointerCatalog {
        let folders = LocalFolders::new(&[self.folder.path().into()], &[]).unwrap();
        PointerCatalog {
            pointers: Box::new(self.clone()),
            storage: Arc::new(Storage::local(
                vec![Location::from_local_path(self.folder.path()).unwrap()],
                folders,
            )),
            cache: Arc::new(MetadataCache::new(1 << 20)),
            locks: Arc::default(),
        }
    }

    /// Commits a change that sets the property `key`.
    async fn set(&self, key: &str) -> Result<Loaded> {
        let request = json!({"updates": [{"action": "set-properties", "updates": {key: "set"}}]});
        self.replica()
            .commit_table(&name(), &serde_json::from_value(request).unwrap())
            .await
    }

    /// Commits as another replica would, whose swap suffers no fault.
    async fn rival_sets(&self, key: &str) {
        let rival = Self {
            faults: Arc::default(),
            ..self.clone()
        };
        rival.set(key).await.unwrap();
    }

    /// The keys that commits have set, and the number of metadata files.
    async fn state(&self) -> (Vec<String>, usize) {
        let loaded = self
            .replica()
            .load(Kind::Table, &name(), Snapshots::All)
            .await
            .unwrap();
        let table: Value = serde_json::from_slice(&loaded.json).unwrap();
        let properties = table["properties"].as_object().unwrap();
        let keys = properties
            .iter()
            .filter(|(_, value)| *value == "set")
            .map(|(key, _)| key.clone())
            .collect();
        let metadata_folder = self.folder.path().join("t/metadata");
        let file_count = metadata_folder.read_dir().unwrap().count();
        (keys, file_count)
    }

    fn compare_and_swap(&self, swap: &Swap<'_>) -> SwapOutcome {
        let mut entry = self.entry.lock().unwrap();
        if entry.as_ref().map(|entry| &entry.pointer) != swap.expected {
            return SwapOutcome::Conflict;
        }
        *entry = Some(Entry {
            kind: swap.kind,
            pointer: swap.new.clone(),
            folders: Vec::new(),
        });
        SwapOutcome::Committed
    }
}

#[async_trait]
impl PointerStore for FaultyStore {
    async fn entry(&self, _: &TableName, _: Freshness) -> Result<Option<Entry>> {
        Ok(self.entry.lock().unwrap().clone())
    }

    async fn default_location(&self, _: &TableName) -> Result<String> {
        Ok(format!("{}/t", self.folder.path().display()))
    }

    async fn check_unclaimed(&self, _: &TableName, _: &[Location]) -> Result<()> {
        Ok(())
    }

    async fn check_not_repeated(&self) -> Result<()> {
        if self.is_repeated.load(Ordering::Relaxed) {
            return Err(ErrorKind::Unavailable.with("repeated"));
        }
        Ok(())
    }

    async fn swap(&self, swaps: &[Swap<'_>]) -> Result<SwapOutcome> {
        let fault = self.faults.lock().unwrap().pop_front();
        match fault {
            None => return Ok(self.compare_and_swap(&swaps[0])),
            Some(Fault::Refused) => return Err(ErrorKind::Unavailable.with("down")),
            Some(Fault::RivalFirst(key)) => {
                self.rival_sets(key).await;
                return Ok(self.compare_and_swap(&swaps[0]));
            }
            Some(Fault::Repeated) => {
                self.is_repeated.store(true, Ordering::Relaxed);
                return Ok(SwapOutcome::Conflict);
            }
            Some(Fault::RequestLost) => {}
            Some(Fault::ReplyLost) => {
                self.compare_and_swap(&swaps[0]);
            }
            Some(Fault::ReplyLostThenRival(key)) => {
                self.compare_and_swap(&swaps[0]);
                self.rival_sets(key).await;
            }
        }
        Ok(SwapOutcome::Unknown("connection reset".into()))
    }

    async fn remove(
        &self,
        _: &TableName,
        _: &Pointer,
        _: Option<&Document>,
    ) -> Result<SwapOutcome> {
        unreachable!("a commit removes nothing")
    }
}

#[async_trait]
// The commit loop calls none of these methods.
impl Directory for FaultyStore {
    async fn list_namespaces(
        &self,
        _: Option<&Namespace>,
        _: &PageRequest,
    ) -> Result<Page<Namespace>> {
        unreachable!()
    }
    async fn create_namespace(&self, _: &Namespace, _: StringMap) -> Result<NamespaceInfo> {
        unreachable!()
    }
    async fn load_namespace(&self, _: &Namespace) -> Result<NamespaceInfo> {
        unreachable!()
    }
    async fn update_namespace(
        &self,
        _: &Namespace,
        _: &PropertyChanges,
    ) -> Result<UpdateNamespacePropertiesResponse> {
        unreachable!()
    }
    async fn drop_namespace(&self, _: &Namespace) -> Result<()> {
        unreachable!()
    }
    async fn list(&self, _: Kind, _: &Namespace, _: &PageRequest) -> Result<Page<Name>> {
        unreachable!()
    }
    async fn rename(&self, _: Kind, _: &TableName, _: &TableName) -> Result<()> {
        unreachable!()
    }
}

#[tokio::test]
async fn a_lost_race_is_retried_on_top_of_the_winner() {
    let store = FaultyStore::with_table([Fault::RivalFirst("a"), Fault::RivalFirst("b")]).await;
    store.set("ours").await.unwrap();
    assert_eq!(
        store.state().await,
        (vec!["a".into(), "b".into(), "ours".into()], 4)
    );
}

#[tokio::test]
async fn each_retry_asks_again_whether_the_request_is_a_repeat() {
    let store = FaultyStore::with_table([Fault::Repeated]).await;
    assert_eq!(store.set("ours").await.unwrap_err().message, "repeated");
    assert_eq!(store.state().await, (vec![], 1));
}

#[tokio::test]
async fn retries_are_bounded_and_end_in_a_conflict() {
    let store = FaultyStore::with_table(vec![Fault::RivalFirst("a"); 100]).await;
    assert_eq!(
        store.set("ours").await.unwrap_err().kind,
        ErrorKind::CommitFailed
    );
    assert_eq!(store.state().await, (vec!["a".into()], 13));
}

#[tokio::test]
async fn a_lost_reply_is_settled_by_reading_back() {
    let store =
        FaultyStore::with_table([Fault::ReplyLost, Fault::ReplyLostThenRival("rival")]).await;
    store.set("first").await.unwrap();
    store.set("second").await.unwrap();
    assert_eq!(
        store.state().await,
        (vec!["first".into(), "second".into(), "rival".into()], 4)
    );
}

#[tokio::test]
async fn an_unknown_outcome_is_reported_as_such_and_keeps_its_file() {
    let store = FaultyStore::with_table([Fault::RequestLost]).await;
    assert_eq!(
        store.set("ours").await.unwrap_err().kind,
        ErrorKind::CommitStateUnknown
    );
    assert_eq!(store.state().await, (vec![], 2));
}

#[tokio::test]
async fn a_definite_failure_leaves_nothing_behind() {
    let store = FaultyStore::with_table([Fault::Refused]).await;
    assert_eq!(
        store.set("ours").await.unwrap_err().kind,
        ErrorKind::Unavailable
    );
    assert_eq!(store.state().await, (vec![], 1));
}
