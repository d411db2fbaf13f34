//! A table in a temporary folder, to which a test commits files as an engine would.

mod avro;
mod commit;
mod files;
#[cfg(feature = "compaction")]
pub mod parquet;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use apache_avro::types::Value as Avro;
use nunatak_api_spec::scan::{Content, ContentFile, PlanTableScanRequest, ScanTasks};
use nunatak_catalog::{ContentHash, Document, ErrorKind, MetadataCache, Result};
use nunatak_manifests::{Cursor, Limits, Manifests, PinnedScan, Rewriter};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::TableMetadata;
use nunatak_storage::{LocalFolders, Location, Storage, TableReader};
use serde_json::{Value, json};
use tempfile::TempDir;

pub use self::avro::{cut_last_block, field, join_blocks, number, read_avro, text};
pub use self::files::*;

/// Limits under which any two small files of one partition are compacted.
pub const ANY_TWO: Limits = Limits {
    target_bytes: None,
    min_input_files: 2,
    max_bytes: u64::MAX,
};

pub fn local(location: &str) -> PathBuf {
    location.strip_prefix("file://").unwrap().into()
}

pub struct Table {
    _folder: TempDir,
    pub location: String,
    pub storage: Arc<Storage>,
    /// The table's metadata, which a test may edit.
    pub json: Value,
    /// The rows of the current manifest list, newest first. The next commit carries them over.
    pub listed: Vec<Avro>,
    /// The Avro type of each partition field, by the id of its spec.
    partition_types: Vec<Vec<Value>>,
}

impl Table {
    /// The columns are optional and have the ids 1, 2 and so on.
    pub fn new(version: u8, columns: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("t/metadata")).unwrap();
        fs::create_dir_all(root.join("t/data")).unwrap();
        let allowed = LocalFolders::new(std::slice::from_ref(&root), &[]).unwrap();
        let storage = Storage::local(vec![Location::from_local_path(&root).unwrap()], allowed);
        let location = format!("file://{}/t", root.display());
        let fields: Vec<_> = columns
            .iter()
            .zip(1..)
            .map(|((name, of), id)| json!({"id": id, "name": name, "type": of, "required": false}))
            .collect();
        let mut json = json!({
            "format-version": version,
            "table-uuid": "f79c3e09-677c-4bbd-a479-3f349cb785e7",
            "location": location,
            "last-sequence-number": 0,
            "last-updated-ms": 0,
            "last-column-id": 100,
            "current-schema-id": 0,
            "schemas": [{"type": "struct", "schema-id": 0, "fields": fields}],
            "default-spec-id": 0,
            "partition-specs": [{"spec-id": 0, "fields": []}],
            "last-partition-id": 1100,
            "default-sort-order-id": 0,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "properties": {"write.parquet.compression-codec": "zstd"},
            "snapshots": [],
        });
        if version > 2 {
            json["next-row-id"] = 0.into();
        }
        Self {
            _folder: folder,
            location,
            storage: Arc::new(storage),
            json,
            listed: Vec::new(),
            partition_types: vec![Vec::new()],
        }
    }

    /// A table with the columns `id`, an int, and `kind`, a string.
    pub fn simple(version: u8) -> Self {
        Self::new(version, &[("id", "int"), ("kind", "string")])
    }

    /// Adds a field to spec 0.
    pub fn partitioned(mut self, source: i32, transform: &str, avro: impl Into<Value>) -> Self {
        let fields = self.json["partition-specs"][0]["fields"]
            .as_array_mut()
            .unwrap();
        let id = 1000 + fields.len();
        // Avro does not allow this name, so a writer of manifests has to respell it.
        let name = format!("{id} part");
        fields.push(
            json!({"source-id": source, "field-id": id, "name": name, "transform": transform}),
        );
        self.partition_types[0].push(avro.into());
        self
    }

    /// Adds spec 1, which has no fields.
    pub fn with_unpartitioned_spec(mut self) -> Self {
        self.push("partition-specs", json!({"spec-id": 1, "fields": []}));
        self.partition_types.push(Vec::new());
        self
    }

    fn push(&mut self, key: &str, item: Value) {
        self.json[key].as_array_mut().unwrap().push(item);
    }

    pub fn set(&mut self, property: &str, value: &str) {
        self.json["properties"][property] = value.into();
    }

    /// Adds a sort order, and makes it the default.
    pub fn sort_by(&mut self, fields: &[Value]) {
        let id = self.json["sort-orders"].as_array().unwrap().len();
        self.push("sort-orders", json!({"order-id": id, "fields": fields}));
        self.json["default-sort-order-id"] = id.into();
    }

    /// Makes an edited copy of the first schema's fields the current schema.
    pub fn evolve(&mut self, edit: impl FnOnce(&mut Vec<Value>)) {
        let mut schema = self.json["schemas"][0].clone();
        schema["schema-id"] = 1.into();
        edit(schema["fields"].as_array_mut().unwrap());
        self.push("schemas", schema);
        self.json["current-schema-id"] = 1.into();
    }

    pub fn path(&self, name: &str) -> String {
        if name.contains("://") {
            name.into()
        } else {
            format!("{}/data/{name}", self.location)
        }
    }

    fn version(&self) -> u64 {
        self.json["format-version"].as_u64().unwrap()
    }

    pub fn list_path(&self, snapshot_id: i64) -> String {
        format!("{}/metadata/list-{snapshot_id}.avro", self.location)
    }

    pub fn manifest_path(&self, snapshot_id: i64, index: usize) -> String {
        format!("{}/metadata/m-{snapshot_id}-{index}.avro", self.location)
    }

    pub fn metadata(&self) -> TableMetadata {
        TableMetadata::from_json(self.json.to_string().as_bytes()).unwrap()
    }

    pub fn snapshot(&self) -> Snapshot {
        self.metadata().current_snapshot().unwrap()
    }

    pub fn document(&self) -> Arc<Document> {
        Arc::new(self.metadata().into())
    }

    pub fn reader(&self) -> TableReader {
        let folders = vec![Location::parse(&self.location).unwrap()];
        TableReader::new(Arc::clone(&self.storage), folders, Vec::new())
    }

    /// Each call starts with an empty cache.
    pub fn manifests(&self) -> Manifests {
        Manifests {
            reader: Arc::new(self.reader()),
            cache: Arc::new(MetadataCache::new(64 << 20)),
            table: ContentHash::of(b"t"),
        }
    }

    #[expect(
        deprecated,
        reason = "the table is in no catalog, so it has no custodian"
    )]
    pub fn rewriter(&self) -> Arc<Rewriter> {
        Rewriter::new(self.manifests(), Arc::clone(&self.storage))
    }

    /// Lists every file in the table's folders.
    pub fn stored_files(&self) -> Vec<PathBuf> {
        let list = |folder| fs::read_dir(local(&self.location).join(folder)).unwrap();
        let entries = list("data").chain(list("metadata"));
        let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        files.sort();
        files
    }

    pub async fn pages(&self, request: Value) -> Result<Vec<ScanTasks>> {
        self.pages_through(&self.manifests(), request).await
    }

    /// Plans a whole scan. The scan and each cursor pass through text, as between two replicas.
    pub async fn pages_through(
        &self,
        manifests: &Manifests,
        request: Value,
    ) -> Result<Vec<ScanTasks>> {
        let request: PlanTableScanRequest = serde_json::from_str(&request.to_string()).unwrap();
        let table = self.document();
        let stored = serde_json::to_string(&PinnedScan::new(table.table()?, &request)?).unwrap();
        let mut pages = Vec::new();
        let mut next = Some(Cursor::default());
        while let Some(cursor) = next {
            let scan: PinnedScan = serde_json::from_str(&stored).unwrap();
            let cursor = Cursor::parse(&cursor.to_string()).unwrap();
            let table = Arc::clone(&table);
            let page = scan.page(table, manifests.clone(), cursor).await?;
            pages.push(page.tasks);
            next = page.next;
        }
        Ok(pages)
    }

    /// Plans a scan that fits on one page.
    pub async fn plan(&self, request: Value) -> ScanTasks {
        let mut pages = self.pages(request).await.unwrap();
        assert_eq!(pages.len(), 1);
        pages.remove(0)
    }

    /// Returns the names of the files that a filter leaves, sorted and joined by spaces.
    pub async fn matching(&self, filter: &Value) -> String {
        let plan = self.plan(json!({"filter": filter})).await;
        let mut names = names(&plan);
        names.sort_unstable();
        names.join(" ")
    }

    /// Describes each data file of the current snapshot as `name: its delete files`, sorted.
    pub async fn deletes(&self) -> Vec<String> {
        let plan = self.plan(json!({})).await;
        let mut lines = Vec::new();
        for task in &plan.file_scan_tasks {
            assert_eq!(task.data_file.content, Content::Data);
            let references = task.delete_file_references.iter();
            let mut deletes: Vec<_> = references
                .map(|index| format!(" {}", name(&plan.delete_files[*index])))
                .collect();
            deletes.sort();
            lines.push(format!("{}:{}", name(&task.data_file), deletes.concat()));
        }
        lines.sort();
        lines
    }
}

pub fn name(file: &ContentFile) -> &str {
    let name = Path::new(&file.file_path).file_name();
    name.unwrap().to_str().unwrap()
}

pub fn names(page: &ScanTasks) -> Vec<&str> {
    let tasks = page.file_scan_tasks.iter();
    tasks.map(|task| name(&task.data_file)).collect()
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, kind: ErrorKind, cause: &str) {
    let Err(error) = result else {
        panic!("expected an error with {cause:?}");
    };
    assert!(error.to_string().contains(cause), "{cause:?} in {error}");
    assert_eq!(error.kind, kind, "{error}");
}

/// A comparison in the deprecated form of a filter, which names its column as a `term`.
pub fn term(column: impl Into<Value>, operator: &str, value: impl Into<Value>) -> Value {
    json!({"type": operator, "term": column.into(), "value": value.into()})
}
