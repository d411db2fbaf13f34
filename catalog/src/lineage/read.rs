//! Reads metadata files past the cache, within the memory budget and several at a time.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use nunatak_storage::{Location, Storage};

use super::archive::{Archive, FileKey};
use crate::memory::{Budget, Held, Share, working};
use crate::pointers::file::{MAX_FILE_BYTES, decode};
use crate::{Document, Error, ErrorKind, Result};

// The files that have been fetched ahead are limited both in number and in bytes.
const MAX_FILES_AHEAD: usize = 64;
const MAX_BYTES_AHEAD: usize = 32 << 20;

/// What reading a listed metadata file has found.
pub(super) enum Content {
    Readable(Arc<Document>),
    Unreadable(Error),
    /// The file has been deleted since the listing, as happens when a commit loses its race.
    Gone,
}

/// Reads the files of an archive one after another, and with each fetches some of those that the
/// caller expects to want next.
pub(super) struct Reader<'a> {
    storage: &'a Storage,
    archive: &'a Archive,
    ahead: HashMap<Location, Held<Bytes>>,
    /// What the files in `ahead` are charged to.
    share: Share,
    /// How many files to fetch ahead next time. It grows for as long as the caller guesses right.
    reach: usize,
    /// The size of the last file that was fetched, as a guess at that of the next.
    typical_bytes: usize,
}

impl<'a> Reader<'a> {
    /// The first read fetches up to `reach` more files.
    pub fn new(storage: &'a Storage, archive: &'a Archive, reach: usize) -> Self {
        Self {
            storage,
            archive,
            ahead: HashMap::new(),
            share: Share::for_request(working().budget(), "Reading the table's metadata files"),
            reach,
            typical_bytes: 1,
        }
    }

    /// Fails only if storage does or memory is short, since that says nothing about the file.
    /// `upcoming` is asked for up to a number of files, in the order in which they may be wanted.
    pub async fn read(
        &mut self,
        file: &Location,
        upcoming: impl FnOnce(usize) -> Vec<&'a FileKey>,
    ) -> Result<Content> {
        if !self.ahead.contains_key(file) {
            self.fetch(file, upcoming).await;
        }
        let read = match self.ahead.remove(file) {
            Some(stored) => parse(file, &stored).await,
            None => Document::read_any(self.storage, file.as_str()).await,
        };
        match read {
            Ok(document) => Ok(Content::Readable(Arc::new(document))),
            Err(error) if error.kind == ErrorKind::NotFound => Ok(Content::Gone),
            Err(error) if error.kind.is_dependency_failure() => Err(error),
            Err(error) => Ok(Content::Unreadable(error)),
        }
    }

    /// Fetches `file` and the upcoming ones together. One that fails or does not fit is left out,
    /// and is read by itself if it is wanted.
    async fn fetch(&mut self, file: &Location, upcoming: impl FnOnce(usize) -> Vec<&'a FileKey>) {
        if !self.ahead.is_empty() {
            self.reach = 0;
            self.ahead.clear();
        }
        let allowance = self.share.allowance();
        let window = Budget::new((allowance.ceiling() / 8).min(MAX_BYTES_AHEAD));
        let fitting = (window.capacity() / self.typical_bytes).saturating_sub(1);
        let mut files = Vec::new();
        for key in upcoming(self.reach.min(fitting)) {
            files.extend(self.archive.get(key).cloned());
        }
        self.reach = (4 * self.reach + 3).min(MAX_FILES_AHEAD - 1);
        if files.is_empty() {
            return;
        }
        files.insert(0, file.clone());

        let storage = self.storage;
        let window = &window;
        let fetch = |file: Location| async move {
            let download = storage.download(&file, MAX_FILE_BYTES).await.ok()?;
            let size = download.size();
            let Some(place) = window.try_reserve(size) else {
                return Some((size, None));
            };
            let charge = allowance.charge(size).ok()?;
            let value = download.bytes().await.ok()?;
            Some((size, Some((file, Held { value, charge }, place))))
        };
        let fetched = join_all(files.into_iter().map(fetch)).await;
        self.typical_bytes = 1;
        for (size, found) in fetched.into_iter().flatten() {
            self.typical_bytes = self.typical_bytes.max(size);
            self.ahead
                .extend(found.map(|(file, stored, _)| (file, stored)));
        }
    }
}

async fn parse(file: &Location, stored: &Bytes) -> Result<Document> {
    Document::parse_any(&decode(file.as_str(), stored).await?).await
}
