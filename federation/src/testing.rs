//! Inputs that the unit tests of several backends share.

use std::time::Duration;

use bytes::Bytes;
use nunatak_api_spec::generic::UpdateGenericTableRequest;
use nunatak_api_spec::management::{StorageKeys, StorageKind};
use nunatak_catalog::{
    Claims, ContentHash, Document, Fingerprint, GenericChanges, Kind, Name, Namespace, Pointer,
    Swap,
};
use nunatak_storage::{AllowedHosts, Environment, GuardedHttp, LocalFolders};
use reqwest::StatusCode;
use serde_json::{Value, from_value, json};

use crate::Settings;
use crate::metastore::Key;
use crate::transport::Reply;

/// The folder of the table in [`with_swap`].
pub const FOLDER: &str = "s3://lake/t";
/// The file that the swap of [`with_swap`] expects.
pub const OLD_FILE: &str = "s3://lake/t/metadata/1.metadata.json";
/// The file that the swap of [`with_swap`] points to.
pub const NEW_FILE: &str = "s3://lake/t/metadata/2.metadata.json";

/// Calls `read` with the settings of a connection, which is given as in `connectionConfigInfo`.
pub fn with_settings<T>(connection: Value, read: impl FnOnce(&Settings<'_>) -> T) -> T {
    read(&Settings {
        config: &from_value(connection).unwrap(),
        secrets: &StorageKeys::new(),
        base_location: "s3://lake",
        storage: &StorageKind::File,
        environment: &Environment {
            local_folders: LocalFolders::new(&[], &[]).unwrap(),
            http: GuardedHttp::new(AllowedHosts::default()),
            credential_lifetime: Duration::from_hours(1),
        },
    })
}

pub fn reply(status: u16, body: &Value) -> Reply {
    Reply {
        status: StatusCode::from_u16(status).unwrap(),
        etag: None,
        body: body.to_string().into(),
    }
}

/// The metadata of a table that has no snapshot, and columns of the type `long`.
pub fn document(columns: &[&str], properties: Value) -> Document {
    let field = |(name, id)| json!({"id": id, "name": name, "type": "long", "required": false});
    let fields: Vec<_> = columns.iter().zip(1..).map(field).collect();
    let metadata = json!({
        "format-version": 2,
        "table-uuid": "9c12d441-03fe-4693-9a96-a0705ddf69c1",
        "location": FOLDER,
        "last-sequence-number": 0,
        "last-updated-ms": 1,
        "last-column-id": columns.len(),
        "current-schema-id": 0,
        "schemas": [{"type": "struct", "schema-id": 0, "fields": fields}],
        "default-spec-id": 0,
        "partition-specs": [{"spec-id": 0, "fields": []}],
        "last-partition-id": 999,
        "default-sort-order-id": 0,
        "sort-orders": [{"order-id": 0, "fields": []}],
        "properties": properties,
    });
    Document::parse(Kind::Table, metadata.to_string().as_bytes()).unwrap()
}

pub fn key() -> Key {
    Key {
        database: "db".into(),
        table: "t".into(),
    }
}

/// Calls `apply` with a swap of the table `db.t`. Without `previous`, the swap creates the table.
pub fn with_swap<T>(
    previous: Option<&Document>,
    document: &Document,
    apply: impl FnOnce(&Swap<'_>) -> T,
) -> T {
    let pointer = |file: &str| Pointer {
        file: file.to_owned(),
        fingerprint: Fingerprint::Stamp(ContentHash::of(b"")),
    };
    let expected = previous.map(|_| pointer(OLD_FILE));
    apply(&Swap {
        name: &Namespace::new(["db"])
            .unwrap()
            .table(Name::new("t").unwrap()),
        kind: Kind::Table,
        expected: expected.as_ref(),
        new: &pointer(NEW_FILE),
        claims: &Claims::default(),
        document,
        json: &Bytes::new(),
        previous,
    })
}

pub fn generic_changes(request: Value) -> GenericChanges {
    let request: UpdateGenericTableRequest = from_value(request).unwrap();
    request.try_into().unwrap()
}
