//! Reads ranges of a group's files, and fetches the small files ahead of their turn.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_storage::{Location, Storage};
use tokio_util::task::AbortOnDropHandle;

use super::blocking::Stage;
use crate::Rewriter;
use crate::manifest::{Entry, FileKey};

/// A file up to this size is fetched whole. Of a larger one, only the end is fetched ahead, which
/// usually holds the footer.
const WHOLE_BYTES: u64 = 4 << 20;
const END_BYTES: u64 = 64 << 10;
const FILES_AHEAD: usize = 48;

/// A file in the table's folders.
#[derive(Clone)]
pub(super) struct StoredFile {
    pub entry: Arc<Entry>,
    storage: Arc<Storage>,
    location: Location,
    /// The part of the file that was fetched ahead, and where in the file it starts.
    fetched: Bytes,
    fetched_from: u64,
}

impl StoredFile {
    /// Returns a range if it was fetched ahead.
    pub fn fetched(&self, range: &Range<u64>) -> Option<Bytes> {
        let start = usize::try_from(range.start.checked_sub(self.fetched_from)?).ok()?;
        let end = usize::try_from(range.end.checked_sub(self.fetched_from)?).ok()?;
        let part = self.fetched.get(start..end)?;
        Some(self.fetched.slice_ref(part))
    }

    pub async fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        if let Some(part) = self.fetched(&range) {
            return Ok(part);
        }
        let length = range.end - range.start;
        let part = self.storage.read_range(&self.location, range).await?;
        if part.len() as u64 != length {
            return Err(ErrorKind::BadRequest.with("it is shorter than its manifest says"));
        }
        Ok(part)
    }

    pub fn read(&self, stage: &Stage, range: Range<u64>) -> Result<Bytes> {
        match self.fetched(&range) {
            Some(part) => Ok(part),
            None => stage.wait(self.fetch(range))?,
        }
    }

    /// Returns the range that the entry stands for: a deletion vector's part of its Puffin file, or
    /// else the whole file.
    pub fn extent(&self) -> Range<u64> {
        let vector = self.entry.deletes.as_ref().and_then(|deletes| {
            let start = deletes.offset?.unsigned_abs();
            Some(start..start.saturating_add(deletes.length?.unsigned_abs()))
        });
        vector.unwrap_or(0..self.entry.size.unsigned_abs())
    }
}

/// A file that is being fetched ahead.
struct Started {
    key: FileKey,
    bytes: u64,
    task: AbortOnDropHandle<Result<StoredFile>>,
}

/// Opens a group's files, while it fetches those that come next.
pub(super) struct Fetcher<'a> {
    rewriter: &'a Rewriter,
    /// The most bytes to hold for files whose turn has not come.
    room: u64,
    started: VecDeque<Started>,
    upcoming: VecDeque<&'a Arc<Entry>>,
    /// The files that are in one of the two queues.
    queued: HashSet<FileKey>,
}

impl<'a> Fetcher<'a> {
    /// `files` are in the order in which they will be opened. Some may be left out then.
    pub fn new(
        rewriter: &'a Rewriter,
        files: impl Iterator<Item = &'a Arc<Entry>>,
        room: usize,
    ) -> Self {
        let mut queued = HashSet::new();
        let upcoming = files.filter(|entry| queued.insert(entry.key())).collect();
        Self {
            rewriter,
            room: room as u64,
            started: VecDeque::new(),
            upcoming,
            queued,
        }
    }

    fn locate(&self, entry: &Arc<Entry>) -> Result<StoredFile> {
        Ok(StoredFile {
            entry: Arc::clone(entry),
            storage: Arc::clone(&self.rewriter.storage),
            location: self.rewriter.manifests.locate(&entry.path)?,
            fetched: Bytes::new(),
            fetched_from: 0,
        })
    }

    fn start_more(&mut self) -> Result<()> {
        let mut held: u64 = self.started.iter().map(|started| started.bytes).sum();
        while self.started.len() < FILES_AHEAD
            && let Some(entry) = self.upcoming.front()
        {
            let mut file = self.locate(entry)?;
            let mut range = file.extent();
            if range.end - range.start > WHOLE_BYTES.min(self.room / 2) {
                range.start = range.start.max(range.end.saturating_sub(END_BYTES));
            }
            let bytes = range.end - range.start;
            held += bytes;
            if held > self.room && !self.started.is_empty() {
                break;
            }
            self.started.push_back(Started {
                key: entry.key(),
                bytes,
                task: AbortOnDropHandle::new(tokio::spawn(async move {
                    file.fetched = file.fetch(range.clone()).await?;
                    file.fetched_from = range.start;
                    Ok(file)
                })),
            });
            self.upcoming.pop_front();
        }
        Ok(())
    }

    /// Returns a better error than one from opening a file, if the file's size is not the one in its
    /// manifest. A footer is then looked for in the wrong place, or beyond the file's end.
    pub fn explain(&self, stage: &Stage, entry: &Arc<Entry>, error: Error) -> Error {
        let may_be_misplaced = matches!(
            error.kind,
            ErrorKind::BadRequest | ErrorKind::BadGateway | ErrorKind::Unavailable
        );
        let Some(file) = self.locate(entry).ok().filter(|_| may_be_misplaced) else {
            return error;
        };
        match stage.wait(file.storage.download(&file.location, usize::MAX)) {
            Ok(Ok(found)) if found.size() as u64 != entry.size.unsigned_abs() => {
                ErrorKind::BadRequest.with(format!(
                    "it has {} bytes, and its manifest says {}",
                    found.size(),
                    entry.size
                ))
            }
            _ => error,
        }
    }

    /// Opens a file, and forgets those that were to come before it.
    pub fn open(&mut self, stage: &Stage, entry: &Arc<Entry>) -> Result<StoredFile> {
        let wanted = entry.key();
        while self.queued.contains(&wanted) {
            self.start_more()?;
            let Some(Started { key, task, .. }) = self.started.pop_front() else {
                break;
            };
            self.queued.remove(&key);
            if key == wanted {
                let lost = |_| ErrorKind::Internal.with("Fetching a data file failed");
                return stage.wait(task)?.map_err(lost)?;
            }
        }
        self.locate(entry)
    }
}
