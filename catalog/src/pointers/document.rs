//! The parsed content of a metadata file. [`Document`] lets the commit loop treat tables and views
//! alike, and accounts for their memory.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use nunatak_metadata::properties::LOCATION_KEYS;
use nunatak_metadata::schema::Schema;
use nunatak_metadata::table::TableMetadata;
use nunatak_metadata::view::ViewMetadata;
use nunatak_metadata::{Companion, Properties};
use nunatak_storage::Storage;

use super::file::{MAX_FILE_BYTES, METADATA, read_json};
use crate::memory::{JsonShape, Reservation, trimmed, working};
use crate::{ErrorKind, Kind, Result, cpu};

/// What a table keeps for each snapshot besides its text: a header, in a list that grows by
/// doubling, and the overhead of an allocation.
const BYTES_FOR_A_SNAPSHOT: usize = 100;

/// What is known of the size of the latest of the versions that share their memory.
struct Account {
    reservation: Reservation,
    json_length: AtomicUsize,
}

/// The parsed content of a metadata file.
#[derive(Debug)]
pub enum Document {
    Table(Box<TableMetadata>),
    View(Box<ViewMetadata>),
}

impl Document {
    /// Reads and parses a file from storage, without the cache.
    pub async fn read(storage: &Storage, kind: Kind, file: &str) -> Result<Self> {
        Ok(Self::parse_within_budget(kind, &read_json(storage, file).await?).await??)
    }

    /// Reads a file that may be a table's or a view's. If it is neither, the error says why it is
    /// not a table's.
    pub async fn read_any(storage: &Storage, file: &str) -> Result<Self> {
        Self::parse_any(&read_json(storage, file).await?).await
    }

    pub(crate) async fn parse_any(json: &[u8]) -> Result<Self> {
        let table_error = match Self::parse_within_budget(Kind::Table, json).await? {
            Ok(table) => return Ok(table),
            Err(error) => error,
        };
        // As a view, a damaged table's snapshots would count as a tree, and be refused for their size.
        if memchr::memmem::find(json, b"view-uuid").is_none() {
            return Err(table_error.into());
        }
        let view = Self::parse_within_budget(Kind::View, json).await?;
        view.map_err(|_| table_error.into())
    }

    /// Parses uncompressed JSON once there is working memory for the result, which then counts
    /// until it is dropped. The outer error is a lack of memory, and says nothing of the JSON.
    pub async fn parse_within_budget(
        kind: Kind,
        json: &[u8],
    ) -> Result<nunatak_metadata::Result<Self>> {
        let kept_as_text: &[&str] = if kind == Kind::Table {
            &["snapshots"]
        } else {
            &[]
        };
        let shape = cpu::run(json.len(), || JsonShape::with_lists(json, kept_as_text));
        let needed = json.len()
            + shape.tree_bytes
            + shape.entries * BYTES_FOR_A_SNAPSHOT
            + shape.largest_entry_bytes;
        let _while_parsing = working().extend(needed, json.len(), METADATA).await?;
        Ok(cpu::run(json.len(), || {
            let document = Self::parse(kind, json)?;
            document.count_memory(json.len());
            Ok(document)
        }))
    }

    /// Parses uncompressed JSON, outside any budget.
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

    /// Counts this version against the working memory, in place of the one that it was made from.
    pub(super) fn count_memory(&self, json_length: usize) {
        let size = match self {
            Self::Table(table) => table.size_in_memory(),
            Self::View(view) => view.size_in_memory(),
        };
        if let Some(account) = self.account() {
            account.reservation.resize(size);
            account.json_length.store(json_length, Ordering::Relaxed);
        }
    }

    /// The bytes that were last counted for this version, or for one that shares its memory.
    pub(super) fn counted_bytes(&self) -> usize {
        self.account()
            .map_or(0, |account| account.reservation.bytes())
    }

    fn account(&self) -> Option<&Account> {
        let companion: &Companion = match self {
            Self::Table(table) => table.companion(),
            Self::View(view) => view.companion(),
        };
        companion.get_or_init(|| Account {
            reservation: working().count(0),
            json_length: AtomicUsize::new(0),
        })
    }

    /// Waits for the memory that a changed copy of this version needs.
    pub(super) async fn reserve_copy(&self) -> Result<Reservation> {
        let held = self.counted_bytes();
        let bytes = match self {
            Self::Table(table) => table.size_of_copy(),
            Self::View(_) => held,
        };
        // A list that a copy adds to moves into an allocation of twice the size.
        working().extend(2 * bytes, held, METADATA).await
    }

    /// Waits for the memory that the JSON of this version needs, and writes it. `self` is made from
    /// `base`, if there is one. What a request has added to that is covered by the request's own
    /// reservation.
    pub(super) async fn to_json(&self, base: Option<&Self>, added_bytes: usize) -> Result<Bytes> {
        let history_of = |document: &Self| match document {
            Self::Table(table) => table.history_length(),
            Self::View(_) => 0,
        };
        let held = base.map_or(0, Self::counted_bytes);
        let account = base.and_then(Self::account);
        let base_length = account.map_or(0, |account| account.json_length.load(Ordering::Relaxed));
        let rest = base_length.saturating_sub(base.map_or(0, history_of));
        let expected = history_of(self) + rest;
        let reservation = working().extend(expected, held, METADATA).await?;
        let json = cpu::run(expected + added_bytes, || match self {
            Self::Table(table) => table.to_json(),
            Self::View(view) => view.to_json(),
        })?;
        if json.len() > MAX_FILE_BYTES {
            let message =
                format!("The metadata would exceed {MAX_FILE_BYTES} bytes; expire old snapshots");
            return Err(ErrorKind::BadRequest.with(message));
        }
        if json.len() > base_length {
            // A table must not grow until this server could no longer read and parse it.
            working().check_fits(2 * json.len(), METADATA)?;
        }
        Ok(trimmed(json, reservation))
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

    /// Refuses metadata whose columns' full names would not fit in memory.
    pub(super) fn check_name_lengths(&self) -> nunatak_metadata::Result<()> {
        match self {
            Self::Table(table) => table.schemas().try_for_each(Schema::check_name_lengths),
            Self::View(view) => view.schemas().try_for_each(Schema::check_name_lengths),
        }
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
        cpu::run(self.counted_bytes(), || {
            files.filter_map(location).collect()
        })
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
