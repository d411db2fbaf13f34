//! A temporary warehouse, a ledger in memory, and short ways to make requests.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::iceberg::{
    CommitTableRequest, UpdateNamespacePropertiesRequest, UpdateNamespacePropertiesResponse,
};
use nunatak_api_spec::management::{StorageKeys, StorageKind};
use nunatak_catalog::custody::PurgeOrder;
use nunatak_catalog::{
    Catalog, ErrorKind, Kind, Loaded, MetadataCache, Name, Namespace, PageRequest, PropertyChanges,
    Result, Snapshots, TableName,
};
use nunatak_federation::{Announcement, Change, Context, Ledger, Remains, Settings, Upstream};
use nunatak_storage::{AllowedHosts, Environment, GuardedHttp, LocalFolders, Location, Storage};
use serde_json::{Value, from_value, json};
use tempfile::TempDir;

/// The file in a [`Site`] that stands for the server's own database.
pub const PRIVATE_FILE: &str = "nunatak.db";

/// The one folder that catalogs may use, with a warehouse in it.
pub struct Site {
    pub folder: TempDir,
    pub warehouse: Location,
    pub ledger: Arc<MemoryLedger>,
}

impl Site {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let warehouse = folder.path().canonicalize().unwrap().join("warehouse");
        Self {
            warehouse: Location::from_local_path(&warehouse).unwrap(),
            folder,
            ledger: Arc::default(),
        }
    }

    /// The path of a file or folder in the warehouse.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join("warehouse").join(relative)
    }

    fn local_folders(&self) -> LocalFolders {
        let root = self.folder.path();
        LocalFolders::new(&[root.into()], &[root.join(PRIVATE_FILE)]).unwrap()
    }

    /// Opens a connection, which is given as in `connectionConfigInfo`.
    pub fn open(&self, connection: Value) -> Result<Upstream> {
        let settings = Settings {
            config: &from_value(connection).unwrap(),
            secrets: &StorageKeys::new(),
            base_location: self.warehouse.as_str(),
            storage: &StorageKind::File,
            environment: &Environment {
                local_folders: self.local_folders(),
                http: GuardedHttp::new(AllowedHosts::default()),
                credential_lifetime: Duration::from_hours(1),
            },
        };
        Upstream::open(&Name::new("ext").unwrap(), &settings)
    }

    /// Each context has its own cache and locks, as if it came from another replica.
    pub fn context(&self) -> Context {
        let allowed = vec![self.warehouse.clone()];
        Context {
            storage: Arc::new(Storage::local(allowed, self.local_folders())),
            cache: Arc::new(MetadataCache::new(1 << 20)),
            locks: Arc::default(),
            ledger: self.ledger.clone(),
            identity: (uuid::Uuid::nil(), 1),
            data_access: None,
        }
    }

    pub fn client(&self, connection: Value) -> Client {
        Client(self.open(connection).unwrap().catalog(self.context()))
    }

    pub fn hadoop(&self) -> Value {
        json!({"connectionType": "HADOOP"})
    }

    pub fn jdbc(&self) -> Value {
        jdbc_at(&format!("jdbc:sqlite:{}", self.database().display()))
    }

    /// The SQLite file of [`Self::jdbc`].
    pub fn database(&self) -> PathBuf {
        self.folder.path().join("catalog.db")
    }
}

pub fn jdbc_at(uri: &str) -> Value {
    json!({"connectionType": "JDBC", "uri": uri, "remoteCatalogName": "c"})
}

/// Returns a JSON object with more fields.
pub fn with(mut object: Value, more: Value) -> Value {
    for (key, value) in more.as_object().unwrap() {
        object[key] = value.clone();
    }
    object
}

/// Reads a dotted name.
pub fn namespace(name: &str) -> Namespace {
    Namespace::new(name.split('.')).unwrap()
}

/// Reads a dotted name, whose last part is the table's.
pub fn table(name: &str) -> TableName {
    let (levels, last) = name.rsplit_once('.').unwrap();
    namespace(levels).table(Name::new(last).unwrap())
}

pub fn schema() -> Value {
    let id = json!({"id": 1, "name": "id", "type": "long", "required": false});
    json!({"type": "struct", "schema-id": 0, "fields": [id]})
}

pub fn set_property(key: &str, value: &str) -> CommitTableRequest {
    let update = json!({"action": "set-properties", "updates": {key: value}});
    from_value(json!({"updates": [update]})).unwrap()
}

pub fn property_changes(request: Value) -> PropertyChanges {
    let request: UpdateNamespacePropertiesRequest = from_value(request).unwrap();
    request.try_into().unwrap()
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, kind: ErrorKind, words: &str) {
    let error = outcome.err();
    let is_expected = error
        .as_ref()
        .is_some_and(|error| error.kind == kind && error.message.contains(words));
    assert!(
        is_expected,
        "expected {kind:?} with {words:?}, got {error:?}"
    );
}

/// A catalog, with methods that take dotted names.
pub struct Client(pub Box<dyn Catalog>);

impl Client {
    /// Creates the namespace `ns` and the table `ns.t`.
    pub async fn with_table(self) -> Self {
        self.create_namespace("ns").await.unwrap();
        self.create("ns.t").await.unwrap();
        self
    }

    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        let directory = self.0.directory();
        directory
            .create_namespace(&namespace(name), StringMap::new())
            .await?;
        Ok(())
    }

    pub async fn drop_namespace(&self, name: &str) -> Result<()> {
        self.0.directory().drop_namespace(&namespace(name)).await
    }

    pub async fn namespaces(&self, parent: Option<&str>) -> Vec<String> {
        let parent = parent.map(namespace);
        let everything = PageRequest::default();
        let page = self
            .0
            .directory()
            .list_namespaces(parent.as_ref(), &everything)
            .await;
        page.unwrap()
            .items
            .iter()
            .map(Namespace::to_string)
            .collect()
    }

    pub async fn list(&self, kind: Kind, parent: &str) -> Vec<String> {
        let everything = PageRequest::default();
        let page = self
            .0
            .directory()
            .list(kind, &namespace(parent), &everything)
            .await;
        page.unwrap().items.iter().map(Name::to_string).collect()
    }

    pub async fn create(&self, name: &str) -> Result<Loaded> {
        self.create_with(name, json!({})).await
    }

    /// `more` holds further fields of the request.
    pub async fn create_with(&self, name: &str, more: Value) -> Result<Loaded> {
        let name = table(name);
        let request = with(
            json!({"name": name.name.as_str(), "schema": schema()}),
            more,
        );
        self.0
            .create_table(&name, &from_value(request).unwrap())
            .await
    }

    pub async fn load(&self, name: &str) -> Result<Loaded> {
        self.0.load(Kind::Table, &table(name), Snapshots::All).await
    }

    pub async fn metadata(&self, name: &str) -> Value {
        serde_json::from_slice(&self.load(name).await.unwrap().json).unwrap()
    }

    /// The location of a table's current metadata file.
    pub async fn file(&self, name: &str) -> String {
        self.load(name).await.unwrap().file.unwrap()
    }

    pub async fn commit(&self, name: &str, request: Value) -> Result<Loaded> {
        self.0
            .commit_table(&table(name), &from_value(request).unwrap())
            .await
    }

    pub async fn set(&self, name: &str, key: &str, value: &str) -> Result<Loaded> {
        self.0
            .commit_table(&table(name), &set_property(key, value))
            .await
    }

    pub async fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.0
            .directory()
            .rename(Kind::Table, &table(from), &table(to))
            .await
    }
}

#[derive(Default)]
pub struct MemoryLedger {
    /// One line for each change that was announced, recorded or withdrawn.
    lines: Mutex<Vec<String>>,
    properties: Mutex<HashMap<String, StringMap>>,
    pub purges: Mutex<Vec<Remains>>,
}

impl MemoryLedger {
    pub fn take_lines(&self) -> Vec<String> {
        std::mem::take(&mut self.lines.lock().unwrap())
    }

    fn note(&self, line: impl Into<String>) {
        self.lines.lock().unwrap().push(line.into());
    }
}

#[async_trait]
impl Ledger for MemoryLedger {
    async fn announce(&self) -> Result<Announcement> {
        self.note("announced");
        Ok(Announcement(uuid::Uuid::new_v4()))
    }

    async fn withdraw(&self, _: Announcement) -> Result<()> {
        self.note("withdrawn");
        Ok(())
    }

    async fn record(&self, _: Announcement, change: Change<'_>, is_certain: bool) -> Result<()> {
        let line = match change {
            Change::Content => "changed".to_owned(),
            Change::NamespaceCreated(name) => format!("created {name}"),
            Change::NamespaceDropped(name) => format!("dropped {name}"),
            Change::Renamed { from, to, .. } => format!("renamed {from} to {to}"),
            Change::Replaced(names) => {
                let names: Vec<_> = names.iter().map(TableName::to_string).collect();
                format!("replaced {}", names.join(", "))
            }
        };
        self.note(if is_certain {
            line
        } else {
            format!("perhaps {line}")
        });
        Ok(())
    }

    async fn namespace_properties(&self, name: &Namespace) -> Result<StringMap> {
        let all = self.properties.lock().unwrap();
        Ok(all.get(name.path()).cloned().unwrap_or_default())
    }

    async fn set_namespace_properties(
        &self,
        name: &Namespace,
        properties: &StringMap,
    ) -> Result<()> {
        let mut all = self.properties.lock().unwrap();
        all.insert(name.path().to_owned(), properties.clone());
        Ok(())
    }

    async fn update_namespace_properties(
        &self,
        name: &Namespace,
        changes: &PropertyChanges,
    ) -> Result<UpdateNamespacePropertiesResponse> {
        let mut all = self.properties.lock().unwrap();
        Ok(changes.apply(all.entry(name.path().to_owned()).or_default()))
    }

    /// Any folder called `managed` counts as a table of one of the server's own catalogs.
    async fn is_managed(&self, location: &Location) -> Result<bool> {
        Ok(location.name() == "managed")
    }

    async fn record_purge(&self, _: &TableName, _: &PurgeOrder, remains: Remains) -> Result<()> {
        self.purges.lock().unwrap().push(remains);
        Ok(())
    }
}
