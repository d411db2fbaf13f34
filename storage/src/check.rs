//! The storage check, which tries out a catalog's storage step by step in a scratch folder, so that
//! an administrator finds a wrong setting before an engine does.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use nunatak_api_spec::management::CheckReport;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::cloud::Cloud;
use crate::storage::key_of;
use crate::{Access, Error, Location, Result, Storage};

const SCRATCH_PREFIX: &str = "_nunatak-check-";
/// What the cloud is told as the scratch table's name and catalog.
const SCRATCH_NAME: &str = "storage-check";
const SCRATCH_DIGITS: usize = 16;
const CONTENT: Bytes = Bytes::from_static(b"Nunatak's storage check");
const LOCAL_HINT: &str =
    "Check that the server's user may write to the folder, and that the disk is not full.";
const CONFINEMENT_HINT: &str = "The store does not enforce the limits on a vended credential. \
    Until it does, every client can reach other tables: on S3, set stsUnavailable and use remote \
    signing.";
const SIGNING_HINT: &str = "The store has refused a request that was signed as for a client. Until \
    it takes those, clients must ask for vended-credentials and not for remote-signing.";

/// The locations that one check uses. They stand in for a table with one file, and for a
/// neighbouring table whose folder's name starts with the first one's.
struct Scratch {
    root: Location,
    table: Location,
    file: Location,
    sibling_file: Location,
}

impl Scratch {
    /// Chooses a scratch folder with a random name below `base`.
    fn below(base: &Location) -> Result<Self> {
        let id = fastrand::u64(..);
        let root = base.join(&format!("{SCRATCH_PREFIX}{id:0SCRATCH_DIGITS$x}"))?;
        Ok(Self {
            table: root.join("t")?,
            file: root.join("t/file")?,
            sibling_file: root.join("t2/file")?,
            root,
        })
    }
}

/// The scratch table's store, as two clients with vended credentials see it.
struct VendedStores {
    reader: Arc<dyn ObjectStore>,
    writer: Arc<dyn ObjectStore>,
}

/// Whether this is the name of a folder that a storage check has made. Such a folder exists only
/// for a moment, and holds none of a user's files.
pub fn is_scratch_folder(name: &str) -> bool {
    let Some(id) = name.strip_prefix(SCRATCH_PREFIX) else {
        return false;
    };
    id.len() == SCRATCH_DIGITS && id.bytes().all(|digit| digit.is_ascii_hexdigit())
}

impl Storage {
    /// Tries to write, read, list, vend and delete in a scratch folder below `base`, and tests that
    /// credentials vended to `principal` are confined. A step that fails is recorded in the report,
    /// and is not an `Err`.
    pub async fn check(&self, base: &Location, principal: &str) -> Result<CheckReport> {
        let scratch = Scratch::below(base)?;
        let hint = self.permissions_hint();
        let mut report = CheckReport::default();

        let could_write = report.record("write", self.check_write(&scratch).await, hint);
        if !could_write {
            report.skip(
                &["read", "list", "vend", "confinement", "delete"],
                "nothing could be written",
            );
            return Ok(report);
        }
        report.record("read", self.check_read(&scratch).await, hint);
        report.record("list", self.check_list(&scratch).await, hint);
        self.check_vending(&scratch, principal, &mut report).await;
        // Programs compare the list of steps, so this one is listed only if it fails.
        if let Err(error) = self.check_signing(&scratch, principal).await {
            report.record("sign", Err(error), SIGNING_HINT);
        }
        report.record("delete", self.check_delete(&scratch).await, hint);
        Ok(report)
    }

    /// Like [`Self::check`], for a folder that is somebody else's. It only tries to list it.
    pub async fn check_listing(&self, base: &Location) -> CheckReport {
        let mut report = CheckReport::default();
        let listed = self.has_files(base).await.map(|_| ());
        report.record("list", listed, self.permissions_hint());
        report.skip(
            &["write", "read", "vend", "confinement", "delete"],
            "the catalog is read-only",
        );
        report
    }

    fn permissions_hint(&self) -> &str {
        self.cloud()
            .map_or(LOCAL_HINT, |cloud| cloud.permissions_hint())
    }

    async fn check_write(&self, scratch: &Scratch) -> Result<()> {
        self.create(&scratch.file, CONTENT).await?;
        self.create(&scratch.sibling_file, CONTENT).await
    }

    async fn check_read(&self, scratch: &Scratch) -> Result<()> {
        let content = self.read(&scratch.file, CONTENT.len()).await?;
        ensure(content == CONTENT, "the file came back changed")
    }

    async fn check_list(&self, scratch: &Scratch) -> Result<()> {
        let files = self.files_below(&scratch.table, 2, &HashSet::new()).await?;
        ensure(files.len() == 1, "the listing does not show the one file")
    }

    /// Records the steps `vend` and `confinement`.
    async fn check_vending(&self, scratch: &Scratch, principal: &str, report: &mut CheckReport) {
        let cloud = match self.vending_cloud() {
            Ok(cloud) => cloud,
            Err(obstacle) => {
                report.skip(&["vend", "confinement"], obstacle);
                return;
            }
        };
        match self.vend_and_use(cloud, scratch, principal).await {
            Ok(stores) => {
                report.record("vend", Result::Ok(()), cloud.vending_hint());
                let confined = check_confinement(cloud.as_ref(), &stores, scratch).await;
                report.record("confinement", confined, CONFINEMENT_HINT);
            }
            Err(error) => {
                report.record("vend", Result::<()>::Err(error), cloud.vending_hint());
                report.skip(&["confinement"], "no credential could be used");
            }
        }
    }

    /// Vends a read-only and a read-write credential for the scratch table, and proves that each
    /// one works. It goes around the cache, so that the cloud is really asked.
    async fn vend_and_use(
        &self,
        cloud: &Arc<dyn Cloud>,
        scratch: &Scratch,
        principal: &str,
    ) -> Result<VendedStores> {
        let open_as_client = async |access| {
            let scope = self.scope([&scratch.table], access, principal)?;
            let scope = scope.of_table(SCRATCH_NAME, SCRATCH_NAME);
            let credentials = cloud.vend(&scope).await?.value;
            let credential = credentials
                .first()
                .ok_or_else(|| Error::failed("vending", "it gave no credential"))?;
            Arc::clone(cloud).open(&scratch.table, Some(&credential.config))
        };
        let reader = open_as_client(Access::Read).await?;
        let writer = open_as_client(Access::ReadWrite).await?;
        get(&reader, &scratch.file).await?;
        put(&writer, &scratch.file).await?;
        Ok(VendedStores { reader, writer })
    }

    async fn check_signing(&self, scratch: &Scratch, principal: &str) -> Result<()> {
        let Some(signer) = self.cloud().and_then(|cloud| cloud.signer()) else {
            return Ok(());
        };
        let scope = self.scope([&scratch.table], Access::ReadWrite, principal)?;
        signer
            .upload_as_client(&scratch.file, CONTENT, &scope)
            .await
    }

    async fn check_delete(&self, scratch: &Scratch) -> Result<()> {
        let files = [scratch.file.clone(), scratch.sibling_file.clone()];
        self.erase(&files).await?;
        // This listing also removes the scratch folders, on storage that has real ones.
        let root = self.resolve(&scratch.root)?;
        let left = self.next_files_to_erase(&root, 1, &HashSet::new()).await?;
        ensure(left.is_empty(), "a deleted file is still listed")
    }
}

/// Checks that the store refuses what the vended credentials are not meant to allow.
async fn check_confinement(
    cloud: &dyn Cloud,
    stores: &VendedStores,
    scratch: &Scratch,
) -> Result<()> {
    ensure_denied(
        put(&stores.reader, &scratch.file).await,
        "a read-only credential could write",
    )?;
    // If the administrator has accepted credentials for a whole container, they are meant to reach
    // the neighbouring table too.
    if cloud.confines_to_folders() {
        ensure_denied(
            get(&stores.writer, &scratch.sibling_file).await,
            "a credential could read outside its table",
        )?;
        ensure_denied(
            put(&stores.writer, &scratch.sibling_file).await,
            "a credential could write outside its table",
        )?;
    }
    Ok(())
}

async fn get(store: &dyn ObjectStore, file: &Location) -> Result<()> {
    let found = store.get(&key_of(file)?).await;
    found.map_err(|error| Error::from_store(file, &error))?;
    Ok(())
}

async fn put(store: &dyn ObjectStore, file: &Location) -> Result<()> {
    let written = store.put(&key_of(file)?, CONTENT.into()).await;
    written.map_err(|error| Error::from_store(file, &error))?;
    Ok(())
}

fn ensure(holds: bool, otherwise: &str) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Error::failed("the check", otherwise))
    }
}

/// Requires that the store denied an attempt. Any other failure proves nothing about confinement,
/// so it is passed on.
fn ensure_denied(attempt: Result<()>, otherwise: &str) -> Result<()> {
    match attempt {
        Err(Error::Denied { .. }) => Ok(()),
        Err(other) => Err(other),
        Ok(()) => Err(Error::failed("the check", otherwise)),
    }
}
