//! Encodes a manifest, in format version 1, 2 or 3.

use std::sync::Arc;

use apache_avro::types::Value;
use nunatak_api_spec::scan::{Content, FileFormat};
use nunatak_catalog::{ErrorKind, Result};
use serde_json::json;

use super::container::{RecordEncoder, list_of};
use super::partition::{TypedSpec, avro_name, avro_type, avro_value};
use crate::avro::Field;
use crate::manifest::{DATA_FILE, Deletes, Entry, FILE_PATH};
use crate::manifest_list::{Count, ListedManifest};
use crate::plan::LiveFile;
use crate::statistics::{BOUNDS, COUNTS, ColumnStatistics};

/// Stands for the sequence number of a new manifest until its list is written. The number depends
/// on the attempt to commit, and the manifest may serve several.
pub(super) const UNASSIGNED: i64 = -1;
/// Format version 1 requires a block size, although nothing reads it.
const BLOCK_SIZE: i64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Existing = 0,
    Added = 1,
    Deleted = 2,
}

/// An entry to be written, with all the values that it inherited spelled out.
#[derive(Clone)]
pub(crate) struct OutputEntry {
    pub entry: Arc<Entry>,
    status: Status,
    snapshot_id: i64,
    sequence_number: i64,
    file_sequence_number: Option<i64>,
    first_row_id: Option<i64>,
}

impl OutputEntry {
    /// Makes the entry of a new file, whose data has the given sequence number.
    pub fn added(entry: Arc<Entry>, snapshot_id: i64, sequence_number: i64) -> Self {
        Self {
            entry,
            status: Status::Added,
            snapshot_id,
            sequence_number,
            file_sequence_number: None,
            first_row_id: None,
        }
    }

    /// Makes the entry of a file that is carried over from another manifest.
    pub(super) fn kept(file: &LiveFile) -> Result<Self> {
        let LiveFile { entry, listed } = file;
        let lost = || {
            ErrorKind::BadRequest.with(format!(
                "Cannot read {}: a file has no snapshot",
                listed.path
            ))
        };
        Ok(Self {
            entry: Arc::clone(entry),
            status: Status::Existing,
            snapshot_id: entry.added_by(listed).ok_or_else(lost)?,
            sequence_number: file.sequence_number()?,
            file_sequence_number: entry.file_sequence_number(listed),
            first_row_id: entry.first_row_id(listed),
        })
    }

    /// Marks the file as deleted. The entry is still written, because other writers learn from it
    /// that a file from which they are deleting rows has gone.
    pub(super) fn removed_by(self, snapshot_id: i64) -> Self {
        Self {
            status: Status::Deleted,
            snapshot_id,
            ..self
        }
    }

    fn deletes(&self) -> Option<&Deletes> {
        self.entry.deletes.as_deref()
    }
}

/// Returns an Avro array, or `None` for an empty list, which is written as null.
fn list<T: Copy + Into<Value>>(items: &[T]) -> Option<Value> {
    if items.is_empty() {
        return None;
    }
    Some(Value::Array(
        items.iter().map(|item| (*item).into()).collect(),
    ))
}

fn add_statistics(file: &mut RecordEncoder<'_, OutputEntry>) {
    let [sizes, values, nulls, nans] = COUNTS;
    let [lower, upper] = BOUNDS;
    add_map(file, sizes, 117, "long", |column| {
        column.size.map(Value::Long)
    });
    add_map(file, values, 119, "long", |column| {
        column.values.map(Value::Long)
    });
    add_map(file, nulls, 121, "long", |column| {
        column.nulls.map(Value::Long)
    });
    add_map(file, nans, 138, "long", |column| {
        column.nans.map(Value::Long)
    });
    add_map(file, lower, 126, "bytes", |column| {
        column.lower.map(Value::from)
    });
    add_map(file, upper, 129, "bytes", |column| {
        column.upper.map(Value::from)
    });
}

/// Adds a map from column ids to one statistic. Avro's maps have only string keys, so Iceberg
/// stores it as a list of pairs, whose fields have the ids `key_id` and `key_id + 1`.
fn add_map(
    file: &mut RecordEncoder<'_, OutputEntry>,
    field: Field,
    key_id: i32,
    value_type: &str,
    pick: fn(ColumnStatistics<'_>) -> Option<Value>,
) {
    let value_id = key_id + 1;
    let fields = json!([
        {"name": "key", "type": "int", "field-id": key_id},
        {"name": "value", "type": value_type, "field-id": value_id},
    ]);
    let name = format!("k{key_id}_v{value_id}");
    let pair = json!({"type": "record", "name": name, "fields": fields});
    let map = json!({"type": "array", "items": pair, "logicalType": "map"});
    file.optional(field, map, move |output| {
        let pairs = output
            .entry
            .statistics
            .columns()
            .filter_map(|(id, column)| {
                Some(Value::Record(vec![
                    ("key".into(), id.into()),
                    ("value".into(), pick(column)?),
                ]))
            });
        let pairs: Vec<_> = pairs.collect();
        if pairs.is_empty() {
            None
        } else {
            Some(Value::Array(pairs))
        }
    });
}

fn partition_encoder<'a>(spec: &'a TypedSpec<'_>) -> RecordEncoder<'a, OutputEntry> {
    let mut partition = RecordEncoder::<OutputEntry>::new("r102");
    let fields = spec.spec.fields.iter().zip(spec.field_ids());
    for (index, (field, id)) in fields.enumerate() {
        let ty = &spec.types[index];
        partition.optional_named(
            (id, &avro_name(&field.name)),
            avro_type(ty, id).unwrap_or_default(),
            move |output| match output.entry.partition.get(index)? {
                Some(value) => avro_value(value, ty).map(|value| Some(value).into()),
                None => Some(None::<Value>.into()),
            },
        );
    }
    partition
}

fn file_encoder<'a>(spec: &'a TypedSpec<'_>, version: u8) -> RecordEncoder<'a, OutputEntry> {
    let mut file = RecordEncoder::<OutputEntry>::new("r2");
    if version > 1 {
        file.required(Field(134, "content"), "int", |output| {
            match output.entry.content {
                Content::Data => 0,
                Content::PositionDeletes => 1,
                Content::EqualityDeletes => 2,
            }
        });
    }
    file.required(FILE_PATH, "string", |output| output.entry.path.to_string());
    file.required(Field(101, "file_format"), "string", |output| {
        match output.entry.format {
            FileFormat::Avro => "AVRO",
            FileFormat::Orc => "ORC",
            FileFormat::Parquet => "PARQUET",
            FileFormat::Puffin => "PUFFIN",
        }
    });
    file.nested(Field(102, "partition"), partition_encoder(spec));
    file.required(Field(103, "record_count"), "long", |output| {
        output.entry.records
    });
    file.required(Field(104, "file_size_in_bytes"), "long", |output| {
        output.entry.size
    });
    if version == 1 {
        file.required(Field(105, "block_size_in_bytes"), "long", |_| BLOCK_SIZE);
    }
    add_statistics(&mut file);
    file.optional(Field(131, "key_metadata"), "bytes", |output| {
        output.entry.key_metadata.as_deref().map(Value::from)
    });
    file.optional(
        Field(132, "split_offsets"),
        list_of(133, "long".into()),
        |output| list(&output.entry.split_offsets),
    );
    if version > 1 {
        file.optional(
            Field(135, "equality_ids"),
            list_of(136, "int".into()),
            |output| list(&output.deletes()?.equality_ids),
        );
    }
    file.optional(Field(140, "sort_order_id"), "int", |output| {
        output.entry.sort_order_id
    });
    if version > 2 {
        file.optional(Field(142, "first_row_id"), "long", |output| {
            output.first_row_id
        });
    }
    if version > 1 {
        file.optional(Field(143, "referenced_data_file"), "string", |output| {
            output.deletes()?.target.as_deref().map(Value::from)
        });
    }
    if version > 2 {
        file.optional(Field(144, "content_offset"), "long", |output| {
            output.deletes()?.offset
        });
        file.optional(Field(145, "content_size_in_bytes"), "long", |output| {
            output.deletes()?.length
        });
    }
    file
}

pub(super) struct ManifestWriter<'a> {
    pub spec: TypedSpec<'a>,
    pub version: u8,
    pub snapshot_id: i64,
    pub holds_deletes: bool,
    pub target_bytes: u64,
}

pub(super) struct EncodedManifest<'a> {
    /// The manifest's row for the manifest list.
    pub listed: ListedManifest,
    pub bytes: Vec<u8>,
    /// The entries for which the manifest had no room.
    pub rest: &'a [OutputEntry],
}

impl ManifestWriter<'_> {
    /// Encodes entries from the start of `outputs` until the manifest reaches the target size.
    pub fn encode<'a>(
        &self,
        path: String,
        outputs: &'a [OutputEntry],
    ) -> Result<EncodedManifest<'a>> {
        let mut encoder = RecordEncoder::<OutputEntry>::new("manifest_entry");
        encoder.required(Field(0, "status"), "int", |output| output.status as i32);
        if self.version == 1 {
            encoder.required(Field(1, "snapshot_id"), "long", |output| output.snapshot_id);
        } else {
            encoder.optional(Field(1, "snapshot_id"), "long", |output| {
                Some(output.snapshot_id)
            });
            encoder.optional(Field(3, "sequence_number"), "long", |output| {
                Some(output.sequence_number)
            });
            encoder.optional(Field(4, "file_sequence_number"), "long", |output| {
                output.file_sequence_number
            });
        }
        encoder.nested(DATA_FILE, file_encoder(&self.spec, self.version));
        let content = if self.holds_deletes {
            "deletes"
        } else {
            "data"
        };
        let header = [
            ("schema", json!(self.spec.schema).to_string()),
            ("schema-id", self.spec.schema.schema_id.to_string()),
            ("partition-spec", json!(self.spec.spec.fields).to_string()),
            ("partition-spec-id", self.spec.spec.spec_id.to_string()),
            ("format-version", self.version.to_string()),
            ("content", content.into()),
        ];
        let (bytes, taken) = encoder.file(&header, outputs, self.target_bytes)?;
        let (written, rest) = outputs.split_at(taken);
        Ok(EncodedManifest {
            listed: self.listed(path, &bytes, written),
            bytes,
            rest,
        })
    }

    fn listed(&self, path: String, bytes: &[u8], outputs: &[OutputEntry]) -> ListedManifest {
        let count = |status: Status| {
            let mut count = Count::default();
            for output in outputs.iter().filter(|output| output.status == status) {
                count.files += 1;
                count.rows = count.rows.saturating_add(output.entry.records);
            }
            count
        };
        let added = count(Status::Added);
        let existing = count(Status::Existing);
        let deleted = count(Status::Deleted);
        let live = outputs
            .iter()
            .filter(|output| output.status != Status::Deleted);
        ListedManifest {
            path,
            length: bytes.len() as i64,
            spec_id: self.spec.spec.spec_id,
            holds_deletes: self.holds_deletes,
            is_encrypted: false,
            sequence_number: UNASSIGNED,
            min_sequence_number: live
                .map(|output| output.sequence_number)
                .min()
                .unwrap_or(UNASSIGNED),
            added_by: Some(self.snapshot_id),
            counts: Some([added, existing, deleted]),
            live_files: Some(i64::from(added.files) + i64::from(existing.files)),
            first_row_id: None,
            summaries: self
                .spec
                .summaries(outputs.iter().map(|output| &*output.entry.partition)),
        }
    }
}
