//! Reads many lists and manifests at once, within a limit on their number and on their bytes.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_catalog::memory::Budget;
use nunatak_catalog::memory::Held;
use nunatak_catalog::{ErrorKind, Result};
use tokio::sync::Semaphore;

use super::Reachable;
use super::marks::Marks;
use crate::avro::{self, Decoded, MAX_FILE_BYTES};
use crate::manifest::{DATA_FILE, FILE_PATH, check_count, status_of};
use crate::manifest_list::{ALLOCATION_BYTES, MANIFEST_PATH, live_files};

/// How many files a job has on their way from storage. A call takes far longer than decoding a
/// small file does.
pub(crate) const OVERLAPPED_READS: usize = 64;
/// A local read is quick, and takes a thread while it lasts.
const OVERLAPPED_LOCAL_READS: usize = 8;
/// The files that are on their way or waiting to be decoded have at most this many bytes. A larger
/// file is read alone.
const MAX_WINDOW_BYTES: usize = 32 << 20;
/// How many threads decode for one job.
const DECODERS: usize = 2;
/// How many lists are read before the manifests that they name.
pub(super) const LISTS_IN_ROUND: usize = 1000;

/// A manifest, as a list names it.
pub(super) struct Named {
    pub path: String,
    /// How many files the list says that it has.
    pub live_files: Option<i64>,
}

/// One pass over some of a table's files.
pub(super) struct Walk<'a> {
    reachable: &'a Reachable<'a>,
    window: Budget,
    decoders: Arc<Semaphore>,
}

impl<'a> Walk<'a> {
    pub fn new(reachable: &'a Reachable<'a>) -> Self {
        let window = reachable.marks.allowance.ceiling() / 8;
        Self {
            reachable,
            window: Budget::new(window.min(MAX_WINDOW_BYTES)),
            decoders: Arc::new(Semaphore::new(DECODERS)),
        }
    }

    /// Runs `work` on all the items, many at a time, and returns the results in any order.
    pub async fn overlapped<I, T, F>(
        &self,
        items: Vec<I>,
        work: impl FnMut(I) -> F,
    ) -> Result<Vec<T>>
    where
        F: Future<Output = Result<T>>,
    {
        let at_once = if self.reachable.marks.reader.is_local() {
            OVERLAPPED_LOCAL_READS
        } else {
            OVERLAPPED_READS
        };
        let results = stream::iter(items).map(work);
        results.buffer_unordered(at_once).try_collect().await
    }

    /// Fetches a file, and decodes it on a thread that may block.
    pub async fn read<T: Send + 'static>(
        &self,
        path: &str,
        decode: impl FnOnce(&[u8], &Marks) -> Decoded<T> + Send + 'static,
    ) -> Result<T> {
        let marks = Arc::clone(&self.reachable.marks);
        let mut download = marks.reader.download(path, MAX_FILE_BYTES).await?;
        let size = download.size().min(self.window.capacity());
        let place = match self.window.try_reserve(size) {
            Some(place) => place,
            None => {
                // A reply that was left waiting could time out, so the file is asked for again.
                drop(download);
                let place = self.window.reserve(size, "The file").await?;
                download = marks.reader.download(path, MAX_FILE_BYTES).await?;
                place
            }
        };
        let charge = marks.allowance.charge(download.size())?;
        let bytes = download.bytes().await?;
        let turn = Arc::clone(&self.decoders).acquire_owned().await;
        let decoded = avro::off_thread(path, move || {
            let _held = (place, charge, turn);
            decode(&bytes, &marks)
        });
        let decoded = decoded.await;
        self.reachable.files_read.fetch_add(1, Ordering::Relaxed);
        decoded
    }
}

/// Whether an error says something about the file, and not about storage or the server. Trying
/// again would then be of no use.
pub(crate) fn is_about_the_file(kind: ErrorKind) -> bool {
    !kind.is_server_failure() && kind != ErrorKind::TooLarge
}

/// Returns those manifests of a list that are `wanted`, and the number of files in all of them if
/// the list gives it.
pub(super) fn manifests_in(
    list: &[u8],
    marks: &Marks,
    wanted: impl Fn(&str) -> bool,
) -> Decoded<(Held<Vec<Named>>, Option<i64>)> {
    let mut charge = marks.allowance.charge(0)?;
    let mut value = Vec::new();
    let mut total = Some(0i64);
    avro::for_each_record(list, &marks.allowance, |record| {
        let path = record.required::<&str>(MANIFEST_PATH)?;
        let live_files = live_files(record)?;
        total = total.zip(live_files).map(|(a, b)| a.saturating_add(b));
        if wanted(path) {
            charge.grow(cost_of(path))?;
            let path = path.to_owned();
            value.push(Named { path, live_files });
        }
        Ok(())
    })?;
    Ok((Held { value, charge }, total))
}

/// Keeps only the manifests that pass a test, and gives back the memory of the others.
pub(super) fn retain(manifests: &mut Held<Vec<Named>>, keep: impl Fn(&str) -> bool) {
    manifests.value.retain(|named| keep(&named.path));
    manifests.value.shrink_to_fit();
    let bytes = manifests.iter().map(|named| cost_of(&named.path)).sum();
    manifests.charge.shrink_to(bytes);
}

/// What a [`Named`] takes, with the spare room of the lists that it passes through.
pub(super) fn cost_of(path: &str) -> usize {
    3 * size_of::<Named>() + ALLOCATION_BYTES + path.len()
}

/// Visits the files that a manifest names, each with whether it is live. Fails if the manifest has
/// fewer live files than `promised`.
pub(super) fn for_each_path(
    manifest: &[u8],
    promised: Option<i64>,
    marks: &Marks,
    mut visit: impl FnMut(&str, bool) -> Result<()>,
) -> Decoded<()> {
    let mut live = 0;
    avro::for_each_record(manifest, &marks.allowance, |record| {
        let is_live = status_of(record)?.is_live();
        live += usize::from(is_live);
        let path = record.record(DATA_FILE)?.required(FILE_PATH)?;
        Ok(visit(path, is_live)?)
    })?;
    Ok(check_count(live, promised)?)
}
