//! A manifest's live entries. What they inherit from the list is left open, since two lists can differ in it.

use std::sync::Arc;

use apache_avro::types::Value;
use nunatak_api_spec::scan::{Content, FileFormat};
use nunatak_catalog::Cacheable;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::avro::{self, Field, Parsed, Record};
use crate::datum::Datum;
use crate::manifest_list::{ALLOCATION_BYTES, Listed};
use crate::statistics::Statistics;

pub(crate) const DATA_FILE: Field = Field(2, "data_file");
pub(crate) const FILE_PATH: Field = Field(100, "file_path");
const EXISTING: i32 = 0;
const ADDED: i32 = 1;
const DELETED: i32 = 2;
/// The column of a position delete file that names data files.
const DELETED_FROM: i32 = i32::MAX - 101;

pub(crate) type Partition = [Option<Datum<'static>>];

pub(crate) struct Manifest(pub Box<[Arc<Entry>]>);

pub(crate) struct Entry {
    pub is_added: bool,
    snapshot_id: Option<i64>,
    sequence_number: Option<i64>,
    file_sequence_number: Option<i64>,
    first_row_id: RowId,
    pub content: Content,
    pub path: Box<str>,
    pub format: FileFormat,
    /// In the order of the spec's fields.
    pub partition: Box<Partition>,
    pub records: i64,
    pub size: i64,
    pub statistics: Statistics,
    pub key_metadata: Option<Box<[u8]>>,
    pub split_offsets: Box<[i64]>,
    pub sort_order_id: Option<i32>,
    pub deletes: Option<Box<Deletes>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FileKey(u128);

/// What only a delete file has.
pub(crate) struct Deletes {
    pub equality_ids: Box<[i32]>,
    /// Set if all its positions are in one data file.
    pub target: Option<Box<str>>,
    pub offset: Option<i64>,
    pub length: Option<i64>,
}

#[derive(Clone, Copy)]
enum RowId {
    Own(i64),
    AfterManifests(i64),
}

impl Manifest {
    /// `partition_ids` are those of its spec's fields.
    pub fn parse(bytes: &[u8], listed: &Listed, partition_ids: &[i32]) -> Parsed<Self> {
        let if_live = |record: Record<'_>| match record.required::<i32>(Field(0, "status"))? {
            status @ (EXISTING | ADDED) => {
                Entry::parse(record, status == ADDED, partition_ids).map(Some)
            }
            DELETED => Ok(None),
            other => Err(format!("an entry has the unknown status {other}")),
        };
        let entries = avro::parse_records(bytes, if_live, |entry| {
            entry.as_ref().map_or(0, Entry::size_in_memory)
        })?;
        let mut unnumbered_rows = 0i64;
        let number = |mut entry: Entry| {
            if let RowId::AfterManifests(rows) = &mut entry.first_row_id {
                (*rows, unnumbered_rows) = (
                    unnumbered_rows,
                    unnumbered_rows.saturating_add(entry.records),
                );
            }
            Arc::new(entry)
        };
        let manifest = Self(entries.into_iter().flatten().map(number).collect());
        manifest.check_against(listed).map(|()| manifest)
    }

    /// An Avro file that was cut off between two blocks is still valid Avro.
    fn check_against(&self, listed: &Listed) -> Parsed<()> {
        let found = i64::try_from(self.0.len()).unwrap_or(i64::MAX);
        if let Some(promised) = listed.live_files.filter(|promised| *promised > found) {
            return Err(format!(
                "it has {found} files, and its list says {promised}"
            ));
        }
        if self
            .0
            .iter()
            .any(|entry| entry.deletes.is_some() != listed.holds_deletes)
        {
            Err("it mixes up data files and delete files".into())
        } else {
            Ok(())
        }
    }
}

impl Cacheable for Manifest {
    fn size_in_memory(&self) -> usize {
        self.0.iter().map(|entry| entry.size_in_memory()).sum()
    }
}

impl Entry {
    /// A data file that is in no manifest yet.
    pub fn of_parquet(
        path: &str,
        partition: &Partition,
        [records, size]: [i64; 2],
        statistics: Statistics,
    ) -> Self {
        Self {
            is_added: true,
            snapshot_id: None,
            sequence_number: None,
            file_sequence_number: None,
            first_row_id: RowId::AfterManifests(0),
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

    /// Tells it from every other live entry. Deletion vectors share their files.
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
        let deletes =
            (content != Content::Data).then(|| Deletes::parse(file, content, format, &statistics));
        let own_row_id = file.optional(Field(142, "first_row_id"))?;
        Ok(Self {
            is_added,
            snapshot_id: record.optional(Field(1, "snapshot_id"))?,
            sequence_number: record.optional(Field(3, "sequence_number"))?,
            file_sequence_number: record.optional(Field(4, "file_sequence_number"))?,
            first_row_id: own_row_id.map_or(RowId::AfterManifests(0), RowId::Own),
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
            deletes: deletes.transpose()?.map(Box::new),
            statistics,
        })
    }

    pub fn added_by(&self, listed: &Listed) -> Option<i64> {
        self.snapshot_id.or(listed.added_by)
    }

    /// `None` if a file that was only carried over has lost it.
    pub fn sequence_number(&self, listed: &Listed) -> Option<i64> {
        self.sequence_number.or(self.inherited(listed))
    }

    pub fn file_sequence_number(&self, listed: &Listed) -> Option<i64> {
        self.file_sequence_number.or(self.inherited(listed))
    }

    fn inherited(&self, listed: &Listed) -> Option<i64> {
        (self.is_added || listed.sequence_number == 0).then_some(listed.sequence_number)
    }

    pub fn first_row_id(&self, listed: &Listed) -> Option<i64> {
        let of_manifest = listed
            .first_row_id
            .filter(|_| self.content == Content::Data)?;
        match self.first_row_id {
            RowId::Own(id) => Some(id),
            RowId::AfterManifests(rows) => of_manifest.checked_add(rows),
        }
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
        let paths = statistics.of(DELETED_FROM);
        let only_path = paths
            .lower
            .filter(|_| paths.lower == paths.upper)
            .and_then(|path| str::from_utf8(path).ok());
        let target = file
            .optional(Field(143, "referenced_data_file"))?
            .or(only_path);
        match content {
            Content::EqualityDeletes if equality_ids.is_empty() => {
                Err("an equality delete file has no columns".into())
            }
            _ if format == FileFormat::Puffin && target.is_none() => {
                Err("a deletion vector names no data file".into())
            }
            _ => Ok(Self {
                equality_ids,
                target: target
                    .filter(|_| content == Content::PositionDeletes)
                    .map(Box::from),
                offset: file.optional(Field(144, "content_offset"))?,
                length: file.optional(Field(145, "content_size_in_bytes"))?,
            }),
        }
    }
}
