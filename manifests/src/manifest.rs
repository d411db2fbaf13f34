//! Parses a manifest into its live entries, those that are added or existing.
//!
//! What an entry inherits from the manifest list is not filled in here, because a parsed manifest
//! is cached, and two lists can give it different values. The methods that take a
//! [`ListedManifest`] resolve it.

use std::sync::Arc;

use apache_avro::types::Value;
use nunatak_api_spec::scan::{Content, FileFormat};
use nunatak_catalog::Cacheable;
use nunatak_catalog::memory::{Allowance, Held};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::avro::{self, Decoded, Field, Parsed, Record};
use crate::datum::Datum;
use crate::manifest_list::{ALLOCATION_BYTES, ListedManifest};
use crate::statistics::Statistics;

pub(crate) const DATA_FILE: Field = Field(2, "data_file");
pub(crate) const FILE_PATH: Field = Field(100, "file_path");
/// The id of the column of a position delete file that holds the paths of data files.
const FILE_PATH_COLUMN: i32 = i32::MAX - 101;

/// A file's partition values, in the order of its spec's fields. `None` is a null.
pub(crate) type Partition = [Option<Datum<'static>>];

/// The live entries, and the memory that they take.
pub(crate) struct Manifest(pub Box<[Arc<Entry>]>, usize);

/// A data file or a delete file, as its manifest describes it.
pub(crate) struct Entry {
    /// True for the status "added", and false for "existing".
    pub is_added: bool,
    snapshot_id: Option<i64>,
    sequence_number: Option<i64>,
    file_sequence_number: Option<i64>,
    first_row_id: RowId,
    pub content: Content,
    pub path: Box<str>,
    pub format: FileFormat,
    pub partition: Box<Partition>,
    pub records: i64,
    pub size: i64,
    pub statistics: Statistics,
    pub key_metadata: Option<Box<[u8]>>,
    pub split_offsets: Box<[i64]>,
    pub sort_order_id: Option<i32>,
    /// Set for delete files, and only for them.
    pub deletes: Option<Box<Deletes>>,
}

/// Identifies a live entry within a snapshot. See [`Entry::key`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FileKey(u128);

impl FileKey {
    pub fn bytes(self) -> [u8; 16] {
        self.0.to_le_bytes()
    }
}

/// The fields that only a delete file has.
#[derive(Clone)]
pub(crate) struct Deletes {
    pub equality_ids: Box<[i32]>,
    /// The path of the data file, if this is a position delete file or a deletion vector that
    /// applies to only one.
    pub target: Option<Box<str>>,
    /// Where a deletion vector starts in its Puffin file.
    pub offset: Option<i64>,
    /// The size of a deletion vector in bytes.
    pub length: Option<i64>,
}

/// The id of a data file's first row.
#[derive(Clone, Copy)]
enum RowId {
    /// The entry gives the id itself.
    Own(i64),
    /// The id is this many rows after the first row id that the list gives the manifest.
    Inherited(i64),
}

/// Whether an entry's file is new in the manifest's snapshot, was there before, or has left.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Existing,
    Added,
    Deleted,
}

impl Status {
    pub fn is_live(self) -> bool {
        self != Self::Deleted
    }
}

pub(crate) fn status_of(entry: Record<'_>) -> Parsed<Status> {
    match entry.required::<i32>(Field(0, "status"))? {
        0 => Ok(Status::Existing),
        1 => Ok(Status::Added),
        2 => Ok(Status::Deleted),
        other => Err(format!("an entry has the unknown status {other}")),
    }
}

/// Checks a manifest's number of live entries against what its list says. Parsing cannot tell that
/// some are missing, because an Avro file that was cut off between two blocks is still valid.
pub(crate) fn check_count(found: usize, promised: Option<i64>) -> Parsed<()> {
    match promised {
        Some(promised) if promised > i64::try_from(found).unwrap_or(i64::MAX) => Err(format!(
            "it has {found} files, and its list says {promised}"
        )),
        _ => Ok(()),
    }
}

impl Manifest {
    /// `partition_ids` are the ids of the partition fields to read, in the order of the spec.
    pub fn parse(
        bytes: &[u8],
        listed: &ListedManifest,
        partition_ids: &[i32],
        allowance: &Allowance,
    ) -> Decoded<Held<Self>> {
        let mut unnumbered_rows = 0i64;
        let if_live = |record: Record<'_>| {
            let status = status_of(record)?;
            if !status.is_live() {
                return Ok(None);
            }
            let mut entry = Entry::parse(record, status == Status::Added, partition_ids)?;
            if entry.deletes.is_some() != listed.holds_deletes {
                return Err("it mixes up data files and delete files".into());
            }
            if let RowId::Inherited(offset) = &mut entry.first_row_id {
                *offset = unnumbered_rows;
                unnumbered_rows = unnumbered_rows.saturating_add(entry.records);
            }
            Ok(Some(Arc::new(entry)))
        };
        let (Held { value, charge }, _) =
            avro::parse_records(bytes, allowance, if_live, |entry| entry.size_in_memory())?;
        check_count(value.len(), listed.live_files)?;
        let value = Self(value.into(), charge.bytes());
        Ok(Held { value, charge })
    }
}

impl Cacheable for Manifest {
    fn size_in_memory(&self) -> usize {
        self.1
    }
}

impl Entry {
    /// Describes a new data file, which is in no manifest yet.
    pub fn of_parquet(
        path: &str,
        partition: &Partition,
        records: i64,
        size: i64,
        statistics: Statistics,
    ) -> Self {
        Self {
            is_added: true,
            snapshot_id: None,
            sequence_number: None,
            file_sequence_number: None,
            first_row_id: RowId::Inherited(0),
            content: Content::Data,
            path: path.into(),
            format: FileFormat::Parquet,
            partition: partition.into(),
            records,
            size,
            statistics,
            key_metadata: None,
            split_offsets: Box::default(),
            sort_order_id: None,
            deletes: None,
        }
    }

    /// Returns a copy without the statistics and split offsets, which take most of the memory.
    pub fn outline(&self) -> Self {
        Self {
            path: self.path.clone(),
            partition: self.partition.clone(),
            statistics: Statistics::default(),
            key_metadata: self.key_metadata.clone(),
            split_offsets: Box::default(),
            deletes: self.deletes.clone(),
            ..*self
        }
    }

    /// Returns a hash that tells this entry from every other live one. The path alone would not,
    /// because several deletion vectors can share one Puffin file.
    pub fn key(&self) -> FileKey {
        let offset = self.deletes.as_ref().and_then(|deletes| deletes.offset);
        FileKey(xxh3_128_with_seed(
            self.path.as_bytes(),
            offset.unwrap_or(-1).cast_unsigned(),
        ))
    }

    fn parse(record: Record<'_>, is_added: bool, partition_ids: &[i32]) -> Parsed<Self> {
        let file = record.record(DATA_FILE)?;
        let content = match file.optional::<i32>(Field(134, "content"))? {
            None | Some(0) => Content::Data,
            Some(1) => Content::PositionDeletes,
            Some(2) => Content::EqualityDeletes,
            Some(other) => return Err(format!("a file has the unknown content {other}")),
        };
        let format = match file
            .required::<&str>(Field(101, "file_format"))?
            .to_ascii_lowercase()
            .as_str()
        {
            "avro" => FileFormat::Avro,
            "orc" => FileFormat::Orc,
            "parquet" => FileFormat::Parquet,
            "puffin" => FileFormat::Puffin,
            other => return Err(format!("a file has the unknown format {other}")),
        };
        let statistics = Statistics::parse(file)?;
        let own_row_id = file.optional(Field(142, "first_row_id"))?;
        Ok(Self {
            is_added,
            snapshot_id: record.optional(Field(1, "snapshot_id"))?,
            sequence_number: record.optional(Field(3, "sequence_number"))?,
            file_sequence_number: record.optional(Field(4, "file_sequence_number"))?,
            first_row_id: own_row_id.map_or(RowId::Inherited(0), RowId::Own),
            content,
            path: file.required::<&str>(FILE_PATH)?.into(),
            format,
            partition: partition_ids
                .iter()
                .map(|id| partition_value(file, *id))
                .collect::<Parsed<_>>()?,
            records: file.required(Field(103, "record_count"))?,
            size: file.required(Field(104, "file_size_in_bytes"))?,
            key_metadata: file
                .optional::<&[u8]>(Field(131, "key_metadata"))?
                .map(Box::from),
            split_offsets: file
                .optional(Field(132, "split_offsets"))?
                .unwrap_or_default(),
            sort_order_id: file.optional(Field(140, "sort_order_id"))?,
            deletes: if content == Content::Data {
                None
            } else {
                Some(Box::new(Deletes::parse(
                    file,
                    content,
                    format,
                    &statistics,
                )?))
            },
            statistics,
        })
    }

    /// Returns the last part of the file's path.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Returns the id of the snapshot that added the file.
    pub fn added_by(&self, listed: &ListedManifest) -> Option<i64> {
        self.snapshot_id.or(listed.added_by)
    }

    /// Returns the data sequence number, which decides which deletes apply to which data. It is
    /// `None` only in a damaged manifest, where an existing entry has lost its number.
    pub fn sequence_number(&self, listed: &ListedManifest) -> Option<i64> {
        self.sequence_number.or(self.inherited(listed))
    }

    pub fn file_sequence_number(&self, listed: &ListedManifest) -> Option<i64> {
        self.file_sequence_number.or(self.inherited(listed))
    }

    /// Only an added entry inherits the manifest's sequence number. The exception is a manifest
    /// from format version 1, where every number is 0.
    fn inherited(&self, listed: &ListedManifest) -> Option<i64> {
        if self.is_added || listed.sequence_number == 0 {
            Some(listed.sequence_number)
        } else {
            None
        }
    }

    /// Returns `None` for a delete file, and if the list gives the manifest no first row id.
    pub fn first_row_id(&self, listed: &ListedManifest) -> Option<i64> {
        if self.content != Content::Data {
            return None;
        }
        let of_manifest = listed.first_row_id?;
        match self.first_row_id {
            RowId::Own(id) => Some(id),
            RowId::Inherited(rows) => of_manifest.checked_add(rows),
        }
    }

    /// Returns the id of the file's first row, if the entry spells it out.
    pub fn own_first_row_id(&self) -> Option<i64> {
        match self.first_row_id {
            RowId::Own(id) => Some(id),
            RowId::Inherited(_) => None,
        }
    }

    /// Whether the entry leaves its sequence numbers and its first row id to the list.
    pub fn inherits_its_numbers(&self) -> bool {
        self.sequence_number.is_none()
            && self.file_sequence_number.is_none()
            && self.own_first_row_id().is_none()
    }

    pub fn size_in_memory(&self) -> usize {
        let partition = self
            .partition
            .iter()
            .flatten()
            .filter_map(Datum::bytes)
            .map(|bytes| bytes.len() + ALLOCATION_BYTES);
        let deletes = self.deletes.as_ref().map(|deletes| {
            size_of::<Deletes>()
                + size_of_val(&*deletes.equality_ids)
                + deletes.target.as_deref().map_or(0, str::len)
        });
        size_of::<Self>()
            + 6 * ALLOCATION_BYTES
            + self.path.len()
            + size_of_val(&*self.partition)
            + size_of_val(&*self.split_offsets)
            + self.statistics.size_in_memory()
            + partition
                .chain(deletes)
                .chain(self.key_metadata.as_deref().map(<[u8]>::len))
                .sum::<usize>()
    }
}

fn partition_value(file: Record<'_>, id: i32) -> Parsed<Option<Datum<'static>>> {
    match file.record(Field(102, "partition"))?.raw(id) {
        Some(Value::Null) => Ok(None),
        value => value
            .and_then(Datum::from_avro)
            .map(Some)
            .ok_or(format!("its partition field {id} is missing or malformed")),
    }
}

impl Deletes {
    fn parse(
        file: Record<'_>,
        content: Content,
        format: FileFormat,
        statistics: &Statistics,
    ) -> Parsed<Self> {
        let equality_ids: Box<[i32]> = file
            .optional(Field(135, "equality_ids"))?
            .unwrap_or_default();
        // If the bounds of the path column are equal, all the deletes are for that one data file.
        let paths = statistics.of(FILE_PATH_COLUMN);
        let only_path = match paths.lower {
            Some(path) if paths.lower == paths.upper => str::from_utf8(path).ok(),
            _ => None,
        };
        let target = file
            .optional(Field(143, "referenced_data_file"))?
            .or(only_path);
        if content == Content::EqualityDeletes && equality_ids.is_empty() {
            return Err("an equality delete file has no columns".into());
        }
        if format == FileFormat::Puffin && target.is_none() {
            return Err("a deletion vector names no data file".into());
        }
        Ok(Self {
            equality_ids,
            target: if content == Content::PositionDeletes {
                target.map(Box::from)
            } else {
                None
            },
            offset: file.optional(Field(144, "content_offset"))?,
            length: file.optional(Field(145, "content_size_in_bytes"))?,
        })
    }
}
