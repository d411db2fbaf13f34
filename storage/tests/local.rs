//! Tests storage on local files in a temporary folder, above all its handling of symbolic links.
#![cfg(test)]
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use nunatak_storage::{Error, LocalFolders, Location, Storage};
use tempfile::TempDir;

fn at(root: &TempDir, path: &str) -> Location {
    Location::from_local_path(&root.path().canonicalize().unwrap().join(path)).unwrap()
}

/// Makes a storage in which the server may use `server/`, and the catalog only `server/catalog/`.
fn storage() -> (TempDir, Storage) {
    let root = TempDir::new().unwrap();
    for folder in ["server/catalog/t", "server/other", "outside"] {
        fs::create_dir_all(root.path().join(folder)).unwrap();
    }
    let folders = LocalFolders::new(&[root.path().join("server")], &[]).unwrap();
    let storage = Storage::local(vec![at(&root, "server/catalog")], folders);
    (root, storage)
}

#[tokio::test]
async fn a_file_is_written_once_and_read_within_a_limit() {
    let (root, storage) = storage();
    let file = at(&root, "server/catalog/a b%20#?/f.json");
    storage.create(&file, "first".into()).await.unwrap();
    storage.create(&file, "second".into()).await.unwrap_err();
    assert_eq!(fs::read(file.local_path().unwrap()).unwrap(), b"first");
    assert_eq!(storage.read(&file, 5).await.unwrap(), "first");
    assert!(matches!(
        storage.read(&file, 4).await,
        Err(Error::TooLarge { .. })
    ));
}

#[tokio::test]
async fn links_cannot_lead_out_of_the_allowed_area() {
    let (root, storage) = storage();
    for (name, target) in [
        ("out", "outside"),
        ("aside", "server/other"),
        ("broken", "outside/new"),
    ] {
        symlink(
            root.path().join(target),
            root.path().join("server/catalog").join(name),
        )
        .unwrap();
        let refusal = storage
            .create(&at(&root, &format!("server/catalog/{name}/f")), "x".into())
            .await;
        assert!(
            matches!(
                refusal,
                Err(Error::NotAllowed(_) | Error::InvalidLocation { .. })
            ),
            "{name}"
        );
        assert!(!root.path().join(target).join("f").exists());
    }
}

#[tokio::test]
async fn a_catalog_cannot_allow_more_than_the_server_does() {
    let (root, _) = storage();
    let folders = LocalFolders::new(&[root.path().join("server")], &[]).unwrap();
    let refusal =
        Storage::local(vec![at(&root, "outside")], folders).resolve(&at(&root, "outside/t"));
    assert!(
        refusal
            .unwrap_err()
            .to_string()
            .contains("NUNATAK_ALLOW_PATHS")
    );
}

#[tokio::test]
async fn purging_removes_the_folder_and_follows_no_link() {
    let (root, storage) = storage();
    let path = |relative: &str| root.path().join("server/catalog").join(relative);
    for file in [
        "t/data/1",
        "t/data/2",
        "t/3",
        "t/upload#1",
        "t/new\nline/4",
        "t2/kept",
    ] {
        fs::create_dir_all(path(file).parent().unwrap()).unwrap();
        fs::write(path(file), "x").unwrap();
    }
    symlink(path("t2"), path("t/link")).unwrap();
    symlink(Path::new("."), path("t/data/loop")).unwrap();

    let folder = at(&root, "server/catalog/t");
    let eraser = nunatak_storage::Eraser::new(storage);
    let mut batches = Vec::new();
    while batches.last() != Some(&0) {
        let files = eraser
            .next_files_to_purge(&folder, 2, &Default::default())
            .await
            .unwrap();
        eraser.delete(&files).await.unwrap();
        batches.push(files.len());
    }
    assert_eq!(batches, [2, 1, 0]);
    assert!(!path("t").exists());
    assert!(path("t2/kept").exists());
}
