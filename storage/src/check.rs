//! Tries out a catalog's storage, step by step, in a scratch folder.

use bytes::Bytes;
use nunatak_api_spec::management::CheckReport;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::storage::key_of;
use crate::{Access, Error, Location, Result, Storage};

const SCRATCH_PREFIX: &str = "_nunatak-check-";
const SCRATCH_DIGITS: usize = 16;
const CONTENT: Bytes = Bytes::from_static(b"Nunatak's storage check");
const LOCAL_HINT: &str =
    "Check that the server's user may write to the folder, and that the disk is not full.";
const CONFINEMENT_HINT: &str = "The store does not enforce the limits on a vended credential. Until it does, every \
                                client can reach other tables: on S3, set stsUnavailable and use remote signing.";

/// A stand-in table with a file in it, and a file in a sibling whose name starts the same.
struct Scratch {
    root: Location,
    table: Location,
    file: Location,
    sibling_file: Location,
}

/// Whether a storage check made the folder of this name. It exists for a moment, and holds nothing of a user's.
pub fn is_scratch_folder(name: &str) -> bool {
    let Some(id) = name.strip_prefix(SCRATCH_PREFIX) else {
        return false;
    };
    id.len() == SCRATCH_DIGITS && id.bytes().all(|digit| digit.is_ascii_hexdigit())
}

impl Storage {
    pub async fn check(&self, base: &Location, principal: &str) -> Result<CheckReport> {
        let root = base.join(&format!(
            "{SCRATCH_PREFIX}{:0SCRATCH_DIGITS$x}",
            fastrand::u64(..)
        ))?;
        let scratch = Scratch {
            table: root.join("t")?,
            file: root.join("t/file")?,
            sibling_file: root.join("t2/file")?,
            root,
        };
        let hint = self
            .cloud()
            .map_or(LOCAL_HINT, |cloud| cloud.permissions_hint());
        let mut report = CheckReport::default();

        let written = async {
            self.create(&scratch.file, CONTENT).await?;
            self.create(&scratch.sibling_file, CONTENT).await
        };
        if report.record("write", written.await, hint) {
            let read = self.read(&scratch.file, CONTENT.len()).await;
            report.record(
                "read",
                read.and_then(|content| expect(content == CONTENT, "the file came back changed")),
                hint,
            );
            let listed = self
                .files_below(&scratch.table, 2, &Default::default())
                .await;
            report.record(
                "list",
                listed.and_then(|files| {
                    expect(files.len() == 1, "the listing does not show the one file")
                }),
                hint,
            );
            self.check_vending(&scratch, principal, &mut report).await;
            report.record("delete", self.clear(&scratch).await, hint);
        } else {
            report.skip(
                &["read", "list", "vend", "confinement", "delete"],
                "nothing could be written",
            );
        }
        Ok(report)
    }

    async fn check_vending(&self, scratch: &Scratch, principal: &str, report: &mut CheckReport) {
        let (Some(cloud), None) = (self.cloud(), self.obstacle_to_vending()) else {
            return report.skip(
                &["vend", "confinement"],
                self.obstacle_to_vending().unwrap_or_default(),
            );
        };
        let as_client = async |access| {
            let credentials = cloud
                .vend(&self.scope([&scratch.table], access, principal)?)
                .await?
                .0;
            let credential = credentials
                .first()
                .ok_or_else(|| Error::failed("vending", "it gave no credential"))?;
            std::sync::Arc::clone(cloud).open(&scratch.table, Some(&credential.config))
        };
        let vended = async {
            let reader = as_client(Access::Read).await?;
            let writer = as_client(Access::ReadWrite).await?;
            get(&reader, &scratch.file).await?;
            put(&writer, &scratch.file).await?;
            Ok((reader, writer))
        };
        let vended: Result<_> = vended.await;
        report.record(
            "vend",
            vended.as_ref().map(drop).map_err(Clone::clone),
            cloud.vending_hint(),
        );
        let Ok((reader, writer)) = vended else {
            return report.skip(&["confinement"], "no credential could be used");
        };

        let confined = async {
            denied(
                put(&reader, &scratch.file).await,
                "a read-only credential could write",
            )?;
            // Where the administrator has accepted a whole container, there is nothing more to keep to.
            if cloud.confines_to_folders() {
                denied(
                    get(&writer, &scratch.sibling_file).await,
                    "a credential could read outside its table",
                )?;
                denied(
                    put(&writer, &scratch.sibling_file).await,
                    "a credential could write outside its table",
                )?;
            }
            Result::Ok(())
        };
        report.record("confinement", confined.await, CONFINEMENT_HINT);
    }

    async fn clear(&self, scratch: &Scratch) -> Result<()> {
        self.erase(&[scratch.file.clone(), scratch.sibling_file.clone()])
            .await?;
        let left = self
            .next_files_to_erase(&self.resolve(&scratch.root)?, 1, &Default::default())
            .await?;
        expect(left.is_empty(), "a deleted file is still listed")
    }
}

async fn get(store: &dyn ObjectStore, file: &Location) -> Result<()> {
    store
        .get(&key_of(file)?)
        .await
        .map(drop)
        .map_err(|error| Error::from_store(file, &error))
}

async fn put(store: &dyn ObjectStore, file: &Location) -> Result<()> {
    store
        .put(&key_of(file)?, CONTENT.into())
        .await
        .map(drop)
        .map_err(|error| Error::from_store(file, &error))
}

fn expect(holds: bool, otherwise: &str) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Error::failed("the check", otherwise))
    }
}

/// Only a refusal proves confinement. Any other failure is passed on.
fn denied(attempt: Result<()>, otherwise: &str) -> Result<()> {
    match attempt {
        Err(Error::Denied { .. }) => Ok(()),
        other => other.and(expect(false, otherwise)),
    }
}
