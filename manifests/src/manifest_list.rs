//! Parses a snapshot's manifest list.

use std::sync::Arc;

use nunatak_catalog::Cacheable;
use nunatak_catalog::memory::{Allowance, Held};

use crate::avro::{self, Decoded, Ending, Field, Parsed, Record};

pub(crate) const MANIFEST_PATH: Field = Field(500, "manifest_path");
pub(crate) const FILE_COUNTS: [Field; 3] = [
    Field(504, "added_files_count"),
    Field(505, "existing_files_count"),
    Field(506, "deleted_files_count"),
];
pub(crate) const ROW_COUNTS: [Field; 3] = [
    Field(512, "added_rows_count"),
    Field(513, "existing_rows_count"),
    Field(514, "deleted_rows_count"),
];
/// The approximate overhead of one heap allocation, for estimating what a cache entry takes.
pub(crate) const ALLOCATION_BYTES: usize = 16;

pub(crate) struct ManifestList(pub Vec<Arc<ListedManifest>>);

/// One row of a manifest list, which the specification calls a `manifest_file`.
#[derive(Clone)]
pub(crate) struct ListedManifest {
    pub path: String,
    pub length: i64,
    pub spec_id: i32,
    pub holds_deletes: bool,
    pub is_encrypted: bool,
    pub sequence_number: i64,
    pub min_sequence_number: i64,
    /// The id of the snapshot that added the manifest.
    pub added_by: Option<i64>,
    /// The counts of added, existing and deleted entries. Format version 1 may leave them out.
    pub counts: Option<[Count; 3]>,
    /// The number of added and existing files. Format version 1 may leave it out.
    pub live_files: Option<i64>,
    pub first_row_id: Option<i64>,
    /// One summary for each partition field, or none at all if the writer gave none.
    pub summaries: Vec<Summary>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Count {
    pub files: i32,
    pub rows: i64,
}

/// The range of the values that one partition field has in a manifest.
#[derive(Clone)]
pub(crate) struct Summary {
    pub has_null: bool,
    pub has_nan: Option<bool>,
    pub lower: Option<Box<[u8]>>,
    pub upper: Option<Box<[u8]>>,
}

impl ManifestList {
    pub fn parse(bytes: &[u8], allowance: &Allowance) -> Decoded<(Held<Self>, Ending)> {
        let parse = |record: Record<'_>| Ok(Some(Arc::new(ListedManifest::parse(record)?)));
        let (Held { value, charge }, ending) =
            avro::parse_records(bytes, allowance, parse, |listed| listed.size_in_memory())?;
        let value = Self(value);
        Ok((Held { value, charge }, ending))
    }

    /// The number of files in all the manifests, if the list gives it.
    pub fn live_files(&self) -> Option<i64> {
        let add = |total: i64, listed: &Arc<ListedManifest>| {
            Some(total.saturating_add(listed.live_files?))
        };
        self.0.iter().try_fold(0, add)
    }
}

/// Returns the number of added and existing files in a row of a list, if it has both.
pub(crate) fn live_files(record: Record<'_>) -> Parsed<Option<i64>> {
    let [added, existing, _] = FILE_COUNTS;
    let counts = record
        .optional::<i32>(added)?
        .zip(record.optional::<i32>(existing)?);
    Ok(counts.map(|(added, existing)| i64::from(added) + i64::from(existing)))
}

impl Cacheable for ManifestList {
    fn size_in_memory(&self) -> usize {
        self.0.iter().map(|listed| listed.size_in_memory()).sum()
    }
}

impl ListedManifest {
    fn size_in_memory(&self) -> usize {
        let bounds = self
            .summaries
            .iter()
            .flat_map(|summary| [&summary.lower, &summary.upper])
            .flatten();
        let bounds: usize = bounds.map(|bound| bound.len() + ALLOCATION_BYTES).sum();
        size_of::<Self>()
            + 4 * ALLOCATION_BYTES
            + self.path.len()
            + size_of_val(&self.summaries[..])
            + bounds
    }

    pub fn parse(record: Record<'_>) -> Parsed<Self> {
        let [added, existing, deleted] = FILE_COUNTS.map(|field| record.optional::<i32>(field));
        let file_counts = [added?, existing?, deleted?];
        let count = |(files, rows): (Option<i32>, Field)| {
            Some(Count {
                files: files?,
                rows: record.optional(rows).ok().flatten()?,
            })
        };
        let counts: Option<Vec<_>> = file_counts.into_iter().zip(ROW_COUNTS).map(count).collect();
        let summaries = record
            .records(Field(507, "partitions"))
            .map(|summary| Summary::parse(summary?));
        Ok(Self {
            path: record.required::<&str>(MANIFEST_PATH)?.to_owned(),
            length: record.required(Field(501, "manifest_length"))?,
            spec_id: record.required(Field(502, "partition_spec_id"))?,
            holds_deletes: match record.optional::<i32>(Field(517, "content"))? {
                None | Some(0) => false,
                Some(1) => true,
                Some(other) => {
                    return Err(format!(
                        "it lists a manifest of the unknown content {other}"
                    ));
                }
            },
            is_encrypted: record
                .optional::<&[u8]>(Field(519, "key_metadata"))?
                .is_some_and(|key| !key.is_empty()),
            sequence_number: record.optional(Field(515, "sequence_number"))?.unwrap_or(0),
            min_sequence_number: record
                .optional(Field(516, "min_sequence_number"))?
                .unwrap_or(0),
            counts: counts.and_then(|counts| counts.try_into().ok()),
            added_by: record.optional(Field(503, "added_snapshot_id"))?,
            live_files: live_files(record)?,
            first_row_id: record.optional(Field(520, "first_row_id"))?,
            summaries: summaries.collect::<Parsed<_>>()?,
        })
    }
}

impl Summary {
    fn parse(record: Record<'_>) -> Parsed<Self> {
        Ok(Self {
            has_null: record.required(Field(509, "contains_null"))?,
            has_nan: record.optional(Field(518, "contains_nan"))?,
            lower: record
                .optional::<&[u8]>(Field(510, "lower_bound"))?
                .map(Box::from),
            upper: record
                .optional::<&[u8]>(Field(511, "upper_bound"))?
                .map(Box::from),
        })
    }
}
