//! Properties that must hold for any input to Nunatak's parsers.
//!
//! Each public function takes arbitrary bytes, feeds them to one parser, and panics if a property
//! does not hold. It returns `None` if the input was refused, and `Some(())` if it was accepted.
//!
//! Two drivers call these functions. `tests/seeded.rs` runs in the ordinary test suite, on random
//! changes to the files in `seeds/`. The programs in `targets/` are for longer runs with
//! cargo-fuzz.

#[expect(
    dead_code,
    reason = "the codec is private to the Hive backend, and only its reading is wanted here"
)]
#[path = "../../federation/src/hive/thrift.rs"]
mod hive_thrift;

use std::str::from_utf8;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::FutureExt;
use nunatak_api_spec::delegation::RemoteSignRequest;
use nunatak_catalog::{
    ContentHash, Document, ErrorKind, MetadataCache, Name, Namespace, Page, PageRequest,
    folder_name, url_segment,
};
use nunatak_manifests::{Cursor, Manifests, PinnedScan};
use nunatak_metadata::Applied;
use nunatak_metadata::table::{Base, TableMetadata, TableUpdate};
use nunatak_metadata::view::ViewMetadata;
use nunatak_storage::{
    Access, AllowedHosts, Environment, GuardedHttp, LocalFolders, Location, Storage, TableReader,
};
use percent_encoding::percent_decode_str;
use serde_json::{from_slice, from_value, json};
use tokio::runtime::{Builder, Runtime};

const NOW_MS: i64 = 1_800_000_000_000;

/// Checks that written metadata can be read back, and is then written exactly the same.
fn check_round_trip(table: &TableMetadata) {
    let written = table.to_json().unwrap();
    let read = TableMetadata::from_json(&written).expect("our own file is readable");
    assert_eq!(from_utf8(&read.to_json().unwrap()), from_utf8(&written));
}

/// Any table metadata that is accepted can be written and read back unchanged.
pub fn table(input: &[u8]) -> Option<()> {
    let table = TableMetadata::from_json(input).ok()?;
    check_round_trip(&table);
    check_round_trip(&table.with_referenced_snapshots());
    Some(())
}

/// No commit that is accepted leaves a file that cannot be read.
pub fn commit(input: &[u8]) -> Option<()> {
    static TABLES: LazyLock<[TableMetadata; 2]> = LazyLock::new(|| {
        [
            &include_bytes!("../seeds/table/v1.json")[..],
            include_bytes!("../seeds/table/v2.json"),
        ]
        .map(|json| TableMetadata::from_json(json).unwrap())
    });
    let updates: Vec<TableUpdate> = from_slice(input).ok()?;
    let mut accepted = None;
    for metadata in TABLES.iter() {
        let base = Base {
            metadata,
            file: "previous",
        };
        let Ok(applied) = base.apply(&updates, NOW_MS) else {
            continue;
        };
        if let Applied::Changed(next) = &applied {
            check_round_trip(next);
        }
        accepted = Some(());
    }
    accepted
}

/// A scan request is either refused as a bad request, or can be stored, read back and planned. The
/// table has columns of every type and every transform, so that the filter can meet them all.
pub fn scan(input: &[u8]) -> Option<()> {
    static TABLE: LazyLock<Arc<Document>> = LazyLock::new(|| {
        Arc::new(
            TableMetadata::from_json(include_bytes!("../every-type.json"))
                .unwrap()
                .into(),
        )
    });
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        Builder::new_multi_thread()
            .worker_threads(1)
            .enable_time()
            .build()
            .unwrap()
    });
    let pinned = PinnedScan::new(TABLE.table().unwrap(), &from_slice(input).ok()?).ok()?;
    let stored: PinnedScan = from_slice(&serde_json::to_vec(&pinned).unwrap()).unwrap();
    let no_files = Storage::local(Vec::new(), LocalFolders::new(&[], &[]).unwrap());
    let manifests = Manifests {
        reader: Arc::new(TableReader::new(Arc::new(no_files), Vec::new(), Vec::new())),
        cache: Arc::new(MetadataCache::new(0)),
        table: ContentHash::of(b""),
    };
    let page = RUNTIME.block_on(stored.page(Arc::clone(&TABLE), manifests, Cursor::default()));
    if let Err(error) = page {
        assert_eq!(error.kind, ErrorKind::BadRequest, "{error}");
        return None;
    }
    Some(())
}

/// Any view metadata that is accepted can be written and read back unchanged.
pub fn view(input: &[u8]) -> Option<()> {
    let written = ViewMetadata::from_json(input).ok()?.to_json().unwrap();
    let read = ViewMetadata::from_json(&written).expect("our own file is readable");
    assert_eq!(from_utf8(&read.to_json().unwrap()), from_utf8(&written));
    Some(())
}

/// Any valid name comes back unchanged from a URL and from a listing with one name on each line.
/// The folder name made from it is a single ordinary path segment.
pub fn name(input: &[u8]) -> Option<()> {
    let namespace = Namespace::from_path(from_utf8(input).ok()?).ok()?;
    assert_eq!(Namespace::new(namespace.levels()).unwrap(), namespace);
    assert_eq!(
        namespace.path().lines().collect::<Vec<_>>(),
        [namespace.path()]
    );
    assert!(
        namespace
            .and_ancestors()
            .all(|outer| outer.contains(&namespace))
    );
    for level in namespace.levels() {
        let segment = url_segment(Name::new(level).unwrap().as_str());
        let folder = folder_name(level);
        assert!(!segment.contains(['/', '?', '#', '+']) && ![".", ".."].contains(&&*segment));
        assert_eq!(percent_decode_str(&segment).decode_utf8().unwrap(), level);
        let location = Location::parse("s3://b").unwrap().join(&folder).unwrap();
        assert_eq!(location.name(), folder);
    }
    Some(())
}

/// Any key without a null character comes back from its page token, and a token that is accepted is
/// one that we could have made.
pub fn page_token(input: &[u8]) -> Option<()> {
    let text = from_utf8(input).ok().filter(|text| !text.is_empty())?;
    let token_for = |key: &str| {
        Page::<()> {
            items: Vec::new(),
            last_key: Some(key.into()),
        }
        .next_token()
        .unwrap()
    };
    if let Ok(page) = PageRequest::parse(Some(text), None) {
        assert_eq!(token_for(&page.after), text);
    }
    let page = PageRequest::parse(Some(&token_for(text)), Some("1"));
    let expected = if text.contains('\0') {
        None
    } else {
        Some(text)
    };
    assert_eq!(page.ok().map(|page| page.after).as_deref(), expected);
    Some(())
}

/// A location has one canonical spelling, and no segment of it leads out of the folder that it
/// names.
pub fn location(input: &[u8]) -> Option<()> {
    let text = from_utf8(input).ok()?;
    let location = Location::parse(text).ok()?;
    assert!(
        location
            .as_str()
            .split('/')
            .all(|segment| segment != ".." && segment != ".")
    );
    // The canonical form can be longer than the input, and so exceed the limit on a location's
    // length.
    if location.as_str().len() <= 1000 {
        assert_eq!(Location::parse(&location.to_string()).unwrap(), location);
        let child = Location::respell(&format!("{}/x", location.as_str()), text);
        assert_eq!(Location::parse(&child).unwrap().parent().unwrap(), location);
    }
    if let Some(parent) = location.parent() {
        assert!(parent.contains(&location) && !location.contains(&parent));
        let sibling = Location::parse(&format!("{location}x"));
        assert!(
            sibling
                .ok()
                .is_none_or(|sibling| !sibling.overlaps(&location))
        );
    }
    Some(())
}

/// A caller with read access gets signatures only for reading. Any signed request goes to the
/// catalog's own store and bucket, and is for a file of the table or for the bucket itself.
pub fn sign_request(input: &[u8]) -> Option<()> {
    static STORAGE: LazyLock<Storage> = LazyLock::new(|| {
        let kind = json!({"storageType": "S3", "region": "eu-west-1", "stsUnavailable": true});
        let environment = Environment {
            local_folders: LocalFolders::new(&[], &[]).unwrap(),
            http: GuardedHttp::new(AllowedHosts::parse(&[]).unwrap()),
            credential_lifetime: Duration::from_hours(1),
        };
        let keys = from_value(json!({"accessKeyId": "id", "secretAccessKey": "secret"})).unwrap();
        Storage::open(
            &from_value(kind).unwrap(),
            vec![Location::parse("s3://b").unwrap()],
            &keys,
            &environment,
        )
        .unwrap()
    });
    let request: RemoteSignRequest = from_slice(input).ok()?;
    // Signing for AWS with fixed keys contacts nothing. The runtime has no I/O, so any attempt
    // would fail.
    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    let sign = |access| {
        let scope = STORAGE
            .scope([&Location::parse("s3://b/t").unwrap()], access, "p")
            .unwrap();
        runtime.block_on(STORAGE.sign(&request, &scope)).ok()
    };
    if sign(Access::Read).is_some() {
        assert!(["GET", "HEAD"].contains(&&*request.method.to_uppercase()));
    }
    let signed = sign(Access::ReadWrite)?;
    let address = percent_decode_str(&signed.uri).decode_utf8_lossy();
    let (host, path) = address
        .strip_prefix("https://")
        .unwrap()
        .split_once(".amazonaws.com")
        .unwrap();
    assert!(!host.contains(['/', '@', '?', '#']), "{address}");
    let path = path.trim_start_matches(".cn");
    let rest = if host.starts_with("b.s3") {
        path
    } else {
        path.strip_prefix("/b").expect(&address)
    };
    assert!(
        ["/t/", "?", "/?"]
            .iter()
            .any(|start| rest.starts_with(start)),
        "{address}"
    );
    Some(())
}

/// Whatever hosts are allowed, the guard still refuses the address of the clouds' metadata service.
/// Nothing is contacted.
pub fn allowed_hosts(input: &[u8]) -> Option<()> {
    let entries: Vec<String> = from_utf8(input)
        .ok()?
        .split(',')
        .map(str::to_owned)
        .collect();
    let guard = GuardedHttp::new(AllowedHosts::parse(&entries).ok()?);
    for host in &entries {
        // Either answer is fine, as long as the check does not panic.
        let _ = guard.check_host(host);
    }
    assert!(guard.check_host("169.254.169.254").is_err());
    Some(())
}

/// A Thrift record that is read from Hive can be encoded and read again without any loss.
pub fn thrift(input: &[u8]) -> Option<()> {
    let read = |mut bytes: &[u8]| {
        let outcome = hive_thrift::read_answer(&mut bytes, 1 << 20).now_or_never()?;
        let answer = outcome.ok()?;
        answer.ok()
    };
    let record = read(input)?;
    assert_eq!(read(&hive_thrift::encode_call("", &record)), Some(record));
    Some(())
}
