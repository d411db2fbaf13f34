//! Uses the library crates without a custodian, as their first release allowed. Other programs may
//! do the same, so these calls have to keep working.

#![cfg(test)]
#![expect(deprecated, reason = "these are the calls under test")]

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::iceberg::UpdateNamespacePropertiesResponse;
use nunatak_api_spec::management::StorageKind;
use nunatak_catalog::{
    ContentHash, ErrorKind, Kind, MetadataCache, Name, Namespace, PropertyChanges, Purge, Result,
    TableName,
};
use nunatak_federation::{Announcement, Change, Context, Ledger, Remains, Settings, Upstream};
use nunatak_manifests::{Manifests, Rewriter};
use nunatak_storage::{Environment, GuardedHttp, LocalFolders, Location, Storage, TableReader};
use serde_json::{from_value, json};
use tempfile::TempDir;

/// A temporary folder, and the storage that reaches it.
struct Warehouse {
    folder: TempDir,
    location: Location,
    storage: Arc<Storage>,
}

impl Warehouse {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let location = Location::from_local_path(&folder.path().canonicalize().unwrap()).unwrap();
        let allowed = LocalFolders::new(&[folder.path().into()], &[]).unwrap();
        let storage = Arc::new(Storage::local(vec![location.clone()], allowed));
        Self {
            folder,
            location,
            storage,
        }
    }

    fn as_hadoop_catalog(&self) -> Upstream {
        let environment = Environment {
            local_folders: LocalFolders::new(&[self.folder.path().into()], &[]).unwrap(),
            http: GuardedHttp::new(Default::default()),
            credential_lifetime: Duration::from_hours(1),
        };
        let config = json!({"connectionType": "HADOOP", "warehouse": self.location.as_str()});
        let settings = Settings {
            config: &from_value(config).unwrap(),
            secrets: &Default::default(),
            base_location: self.location.as_str(),
            storage: &StorageKind::File,
            environment: &environment,
        };
        Upstream::open(&Name::new("lake").unwrap(), &settings).unwrap()
    }
}

/// A ledger that only remembers the purges that it is asked for.
#[derive(Default)]
struct PurgeList(Mutex<Vec<Remains>>);

#[async_trait]
impl Ledger for PurgeList {
    async fn announce(&self) -> Result<Announcement> {
        Ok(Announcement(uuid::Uuid::nil()))
    }

    async fn withdraw(&self, _: Announcement) -> Result<()> {
        Ok(())
    }

    async fn record(&self, _: Announcement, _: Change<'_>, _: bool) -> Result<()> {
        Ok(())
    }

    async fn namespace_properties(&self, _: &Namespace) -> Result<StringMap> {
        Ok(StringMap::new())
    }

    async fn set_namespace_properties(&self, _: &Namespace, _: &StringMap) -> Result<()> {
        Ok(())
    }

    async fn update_namespace_properties(
        &self,
        _: &Namespace,
        _: &PropertyChanges,
    ) -> Result<UpdateNamespacePropertiesResponse> {
        Err(ErrorKind::Unsupported.with("It keeps no properties"))
    }

    async fn is_managed(&self, _: &Location) -> Result<bool> {
        Ok(false)
    }

    async fn purge_later(&self, _: &TableName, remains: Remains) -> Result<()> {
        self.0.lock().unwrap().push(remains);
        Ok(())
    }
}

#[tokio::test]
async fn shared_storage_overwrites_moves_and_deletes() {
    let warehouse = Warehouse::new();
    let storage = &warehouse.storage;
    let table = warehouse.location.join("t").unwrap();
    let first = table.join("first").unwrap();
    let second = table.join("second").unwrap();
    storage.create(&first, "old".into()).await.unwrap();

    storage.replace(&first, "new".into()).await.unwrap();
    storage.move_file(&first, &second).await.unwrap();
    assert_eq!(storage.read(&second, 3).await.unwrap(), "new");

    let files = storage
        .next_files_to_purge(&table, 10, &Default::default())
        .await
        .unwrap();
    assert_eq!(files, [second]);
    storage.delete(&files).await.unwrap();
    assert!(!storage.has_files(&table).await.unwrap());
}

#[tokio::test]
async fn a_ledger_without_a_custodian_is_told_of_a_purge() {
    let warehouse = Warehouse::new();
    let purges = Arc::new(PurgeList::default());
    let catalog = warehouse.as_hadoop_catalog().catalog(Context {
        storage: Arc::clone(&warehouse.storage),
        cache: Arc::new(MetadataCache::new(1 << 20)),
        locks: Arc::default(),
        ledger: purges.clone(),
        identity: (uuid::Uuid::nil(), 1),
        data_access: None,
    });
    let table = Namespace::new(["shop"])
        .unwrap()
        .table(Name::new("orders").unwrap());
    let request = json!({"name": "orders", "schema": {"type": "struct", "fields": []}});
    catalog
        .directory()
        .create_namespace(&table.namespace, StringMap::new())
        .await
        .unwrap();
    catalog
        .create_table(&table, &from_value(request).unwrap())
        .await
        .unwrap();

    catalog
        .remove(Kind::Table, &table, Purge::DeleteFiles)
        .await
        .unwrap();

    assert_eq!(
        catalog
            .check_exists(Kind::Table, &table)
            .await
            .unwrap_err()
            .kind,
        ErrorKind::NoSuchTable
    );
    let folders: Vec<_> = purges
        .0
        .lock()
        .unwrap()
        .iter()
        .map(|remains| remains.folders.clone())
        .collect();
    assert_eq!(folders, [[format!("{}/shop/orders", warehouse.location)]]);
}

#[tokio::test]
async fn a_rewriter_is_made_from_shared_storage() {
    let Warehouse {
        folder: _folder,
        location,
        storage,
    } = Warehouse::new();
    let manifests = Manifests {
        reader: Arc::new(TableReader::new(
            Arc::clone(&storage),
            vec![location.clone()],
            Vec::new(),
        )),
        cache: Arc::new(MetadataCache::new(1 << 20)),
        table: ContentHash::of(b"orders"),
    };
    storage
        .create(&location.join("kept").unwrap(), "rows".into())
        .await
        .unwrap();

    Rewriter::new(manifests, Arc::clone(&storage))
        .clean_up(None)
        .await
        .unwrap();

    assert!(storage.has_files(&location).await.unwrap());
}
