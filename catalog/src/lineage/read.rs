//! Reads metadata files past the cache, within the memory budget and several at a time.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use futures_util::future::join_all;
use nunatak_storage::{Location, Storage};

use super::archive::{Archive, FileKey};
use crate::allowance::{Allowance, Held, Share};
use crate::memory::Budget;
use crate::{Document, Error, ErrorKind, Kind, Result};

/// The largest metadata file, counted after decompression.
const MAX_FILE_BYTES: usize = 256 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
// The files that have been fetched ahead are limited both in number and in bytes.
const MAX_FILES_AHEAD: usize = 64;
const MAX_BYTES_AHEAD: usize = 32 << 20;

/// What reading a listed metadata file has found.
pub(super) enum Content {
    Readable(Held<Arc<Document>>),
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
        let fetched = self.ahead.remove(file);
        let stored = fetched.as_ref().map(|stored| stored.value.clone());
        match read_document(self.storage, file, stored, self.archive.budget()).await {
            Ok(document) => Ok(Content::Readable(document)),
            Err(error) if error.kind == ErrorKind::NotFound => Ok(Content::Gone),
            Err(error) if error.kind.is_dependency_failure() => Err(error),
            Err(error) if error.kind == ErrorKind::TooLarge => Err(error),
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
        let allowance = self.archive.allowance();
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

/// Reads the metadata of a table or a view, and charges `budget` for it. `stored` is the file's
/// content, if that has been fetched already.
pub(crate) async fn read_document(
    storage: &Storage,
    file: &Location,
    stored: Option<Bytes>,
    budget: &Budget,
) -> Result<Held<Arc<Document>>> {
    let stored = &stored;
    let read = |allowance: Allowance| async move {
        let (stored, charge) = match stored {
            Some(stored) => (stored.clone(), None),
            None => {
                let download = storage.download(file, MAX_FILE_BYTES).await?;
                let charge = allowance.charge(download.size())?;
                (download.bytes().await?, Some(charge))
            }
        };
        let file = file.clone();
        let parser = tokio::task::spawn_blocking(move || {
            let _stored = charge;
            parse(&file, &stored, &allowance)
        });
        let failed = |_| ErrorKind::Internal.with("Parsing a metadata file failed");
        parser.await.map_err(failed)?
    };
    Share::for_request(budget, "Reading a metadata file")
        .run(read)
        .await
}

/// If the file is neither a table's nor a view's, the error says why it is not a table's.
fn parse(file: &Location, stored: &[u8], allowance: &Allowance) -> Result<Held<Arc<Document>>> {
    let mut json_memory = allowance.charge(0)?;
    let expanded;
    let json = if stored.starts_with(&GZIP_MAGIC) {
        let invalid =
            |error| ErrorKind::BadRequest.with(format!("File {file} is not valid gzip: {error}"));
        let read = json_memory.read_to_end(MultiGzDecoder::new(stored), MAX_FILE_BYTES)?;
        expanded = read.map_err(invalid)?;
        &expanded
    } else {
        stored
    };
    if json.len() > MAX_FILE_BYTES {
        let location = file.to_string();
        let limit = MAX_FILE_BYTES;
        return Err(nunatak_storage::Error::TooLarge { location, limit }.into());
    }
    // Snapshots make up most of a large file, and are kept as text.
    let charge = allowance.charge(2 * json.len())?;
    let document = Document::parse(Kind::Table, json)
        .or_else(|error| Document::parse(Kind::View, json).map_err(|_| error))?;
    Ok(Held {
        value: Arc::new(document),
        charge,
    })
}
