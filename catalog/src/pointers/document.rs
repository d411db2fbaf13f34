//! Reads and writes metadata files. [`Document`] lets the commit loop treat tables and views alike,
//! and the functions below it handle compression.

use std::collections::BTreeSet;
use std::io::{Read, Write};

use bytes::Bytes;
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use nunatak_metadata::Properties;
use nunatak_metadata::properties::LOCATION_KEYS;
use nunatak_metadata::schema::Schema;
use nunatak_metadata::table::TableMetadata;
use nunatak_metadata::view::ViewMetadata;
use nunatak_storage::{Location, Storage};

use super::naming::GZIP_ENDING;
use crate::{ErrorKind, Kind, Result};

/// The largest metadata file, counted after decompression. Some 400,000 snapshots fit.
const MAX_FILE_BYTES: usize = 256 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The parsed content of a metadata file.
#[derive(Debug)]
pub enum Document {
    Table(Box<TableMetadata>),
    View(Box<ViewMetadata>),
}

impl Document {
    /// Reads and parses a file from storage, without the cache.
    pub async fn read(storage: &Storage, kind: Kind, file: &str) -> Result<Self> {
        Ok(Self::parse(kind, &read_json(storage, file).await?)?)
    }

    /// Reads a file that may be a table's or a view's. If it is neither, the error says why it is
    /// not a table's.
    pub async fn read_any(storage: &Storage, file: &str) -> Result<Self> {
        let json = read_json(storage, file).await?;
        match Self::parse(Kind::Table, &json) {
            Ok(table) => Ok(table),
            Err(table_error) => Self::parse(Kind::View, &json).map_err(|_| table_error.into()),
        }
    }

    /// Parses uncompressed JSON.
    pub fn parse(kind: Kind, json: &[u8]) -> nunatak_metadata::Result<Self> {
        match kind {
            Kind::Table => TableMetadata::from_json(json).map(Self::from),
            Kind::View => ViewMetadata::from_json(json).map(Self::from),
            Kind::Generic => Err(nunatak_metadata::Error::Invalid(
                "A generic table has no metadata file".into(),
            )),
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Table(_) => Kind::Table,
            Self::View(_) => Kind::View,
        }
    }

    /// The table metadata. Fails with an internal error if this is a view.
    pub fn table(&self) -> Result<&TableMetadata> {
        match self {
            Self::Table(table) => Ok(table),
            Self::View(_) => Err(ErrorKind::Internal.with("A table points to view metadata")),
        }
    }

    /// The view metadata. Fails with an internal error if this is a table.
    pub fn view(&self) -> Result<&ViewMetadata> {
        match self {
            Self::View(view) => Ok(view),
            Self::Table(_) => Err(ErrorKind::Internal.with("A view points to table metadata")),
        }
    }

    pub fn location(&self) -> &str {
        match self {
            Self::Table(table) => table.location(),
            Self::View(view) => view.location(),
        }
    }

    /// The UUID of the table or view. Only old tables of format version 1 have none.
    pub fn uuid(&self) -> Option<&str> {
        match self {
            Self::Table(table) => table.uuid(),
            Self::View(view) => Some(view.uuid()),
        }
    }

    pub fn current_schema(&self) -> Result<&Schema> {
        Ok(match self {
            Self::Table(table) => table.current_schema()?,
            Self::View(view) => view.current_schema()?,
        })
    }

    /// Estimates the bytes that this takes in memory. Snapshots are kept as text, and only schemas
    /// grow to more than twice the size of their JSON.
    pub(super) fn size_in_memory(&self, json_length: usize) -> usize {
        let fields: usize = match self {
            Self::Table(table) => table.schemas().map(Schema::size_of_fields).sum(),
            Self::View(view) => view.schemas().map(Schema::size_of_fields).sum(),
        };
        2 * json_length + fields
    }

    pub fn properties(&self) -> &Properties {
        match self {
            Self::Table(table) => table.properties(),
            Self::View(view) => view.properties(),
        }
    }

    /// The location and every write path that the properties set, spelled as in the metadata.
    pub fn locations(&self) -> impl Iterator<Item = &str> {
        let redirected = LOCATION_KEYS
            .iter()
            .filter_map(|key| self.properties().get(*key));
        std::iter::once(self.location()).chain(redirected.map(String::as_str))
    }

    /// The earlier metadata files that this one lists. Views list none.
    pub fn previous_files(&self) -> impl Iterator<Item = &str> {
        self.table()
            .into_iter()
            .flat_map(TableMetadata::previous_files)
    }

    /// Guesses which locations the table has had, from the paths of its earlier metadata files and
    /// its manifest lists. It assumes that those lie in the usual `metadata` folder.
    pub fn former_locations(&self) -> BTreeSet<String> {
        let snapshots = self.table().into_iter().flat_map(TableMetadata::snapshots);
        let manifest_lists = snapshots.filter_map(|snapshot| snapshot.manifest_list);
        let files = self
            .previous_files()
            .map(str::to_owned)
            .chain(manifest_lists);
        let location = |file: String| {
            let (folder, _) = file.rsplit_once('/')?;
            let location = folder.strip_suffix("/metadata").unwrap_or(folder);
            Some(location.to_owned())
        };
        files.filter_map(location).collect()
    }

    pub(super) fn to_json(&self) -> Result<Bytes> {
        let mut json = match self {
            Self::Table(table) => table.to_json()?,
            Self::View(view) => view.to_json()?,
        };
        if json.len() > MAX_FILE_BYTES {
            let message =
                format!("The metadata would exceed {MAX_FILE_BYTES} bytes; expire old snapshots");
            return Err(ErrorKind::BadRequest.with(message));
        }
        // The cache charges a buffer by its length, so the buffer must have no spare capacity.
        json.shrink_to_fit();
        Ok(json.into())
    }
}

impl From<TableMetadata> for Document {
    fn from(table: TableMetadata) -> Self {
        Self::Table(Box::new(table))
    }
}

impl From<ViewMetadata> for Document {
    fn from(view: ViewMetadata) -> Self {
        Self::View(Box::new(view))
    }
}

/// Returns the bytes to store for `json`. They are compressed if the name of `file` says so.
pub(super) fn encode(file: &str, json: &Bytes) -> Result<Bytes> {
    if !file.ends_with(GZIP_ENDING) {
        return Ok(json.clone());
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    let compressed = encoder.write_all(json).and_then(|()| encoder.finish());
    compressed
        .map(Bytes::from)
        .map_err(|error| ErrorKind::Internal.with(format!("Cannot compress: {error}")))
}

/// Reads a metadata file's JSON. Compression is detected from the content, because writers name
/// compressed files in different ways.
pub(super) async fn read_json(storage: &Storage, file: &str) -> Result<Bytes> {
    let stored = storage
        .read(&Location::parse(file)?, MAX_FILE_BYTES)
        .await
        .map_err(|error| unreadable(file, error))?;
    if !stored.starts_with(&GZIP_MAGIC) {
        // Bytes from the network may be a slice of a far larger buffer, which the cache would keep
        // alive. The copy lets that buffer go.
        return Ok(Bytes::copy_from_slice(&stored));
    }
    let mut json = Vec::new();
    // One byte more than the limit is read, to learn whether the file exceeds it.
    let mut decoder = MultiGzDecoder::new(&stored[..]).take(MAX_FILE_BYTES as u64 + 1);
    match decoder.read_to_end(&mut json) {
        Ok(length) if length <= MAX_FILE_BYTES => {
            json.shrink_to_fit();
            Ok(json.into())
        }
        Ok(_) => Err(nunatak_storage::Error::TooLarge {
            location: file.into(),
            limit: MAX_FILE_BYTES,
        }
        .into()),
        Err(error) => {
            Err(ErrorKind::BadRequest.with(format!("File {file} is not valid gzip: {error}")))
        }
    }
}

/// Converts the error from reading a metadata file into the one that clients expect.
pub(super) fn unreadable(file: &str, error: nunatak_storage::Error) -> crate::Error {
    match error {
        // Iceberg's REST Compatibility Kit matches on this wording.
        nunatak_storage::Error::NotFound(_) => ErrorKind::NotFound.with(format!(
            "Failed to open input stream for file: {file}: it does not exist"
        )),
        other => other.into(),
    }
}
