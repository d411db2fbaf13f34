//! Writes a manifest.

use std::sync::Arc;

use apache_avro::types::Value;
use nunatak_api_spec::scan::{Content, FileFormat};
use nunatak_catalog::{ErrorKind, Result};
use serde_json::json;

use super::container::{Shape, list_of};
use super::partition::{TypedSpec, avro_name, avro_type, avro_value};
use crate::avro::Field;
use crate::manifest::{DATA_FILE, Deletes, Entry, FILE_PATH};
use crate::manifest_list::{Count, Listed};
use crate::plan::File;
use crate::statistics::{BOUNDS, COUNTS, ColumnStatistics};

/// The sequence number of a manifest until its list is written.
pub(super) const UNASSIGNED: i64 = -1;
/// Format version 1 demands it, and nothing reads it.
const BLOCK_SIZE: i64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Existing = 0,
    Added = 1,
    Deleted = 2,
}

/// An entry, with all that it inherited spelled out.
#[derive(Clone)]
pub(crate) struct Line {
    pub entry: Arc<Entry>,
    status: Status,
    snapshot_id: i64,
    sequence_number: i64,
    file_sequence_number: Option<i64>,
    first_row_id: Option<i64>,
}

impl Line {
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

    pub(super) fn kept(file @ File { entry, listed }: &File) -> Result<Self> {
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

    /// By these, other writers learn that a file which they are deleting from has gone.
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

fn list<T: Copy + Into<Value>>(items: &[T]) -> Option<Value> {
    (!items.is_empty()).then(|| Value::Array(items.iter().map(|item| (*item).into()).collect()))
}

fn add_statistics(file: &mut Shape<'_, Line>) {
    type Pick = fn(ColumnStatistics<'_>) -> Option<Value>;
    let maps: [(i32, &str, Pick); 6] = [
        (117, "long", |column| column.size.map(Value::Long)),
        (119, "long", |column| column.values.map(Value::Long)),
        (121, "long", |column| column.nulls.map(Value::Long)),
        (138, "long", |column| column.nans.map(Value::Long)),
        (126, "bytes", |column| column.lower.map(Value::from)),
        (129, "bytes", |column| column.upper.map(Value::from)),
    ];
    for (field, (key_id, of, pick)) in COUNTS.into_iter().chain(BOUNDS).zip(maps) {
        let fields = json!([
            {"name": "key", "type": "int", "field-id": key_id}, {"name": "value", "type": of, "field-id": key_id + 1},
        ]);
        let pair = json!({"type": "record", "name": format!("k{key_id}_v{}", key_id + 1), "fields": fields});
        file.optional(
            field,
            json!({"type": "array", "items": pair, "logicalType": "map"}),
            move |line| {
                let pairs = line.entry.statistics.columns().filter_map(|(id, column)| {
                    Some(Value::Record(vec![
                        ("key".into(), id.into()),
                        ("value".into(), pick(column)?),
                    ]))
                });
                Some(pairs.collect::<Vec<_>>())
                    .filter(|pairs| !pairs.is_empty())
                    .map(Value::Array)
            },
        );
    }
}

fn partition_shape<'a>(spec: &'a TypedSpec<'_>) -> Shape<'a, Line> {
    let mut partition = Shape::<Line>::new("r102");
    for (place, ((field, id), of)) in spec
        .spec
        .fields
        .iter()
        .zip(spec.field_ids())
        .zip(&spec.types)
        .enumerate()
    {
        partition.optional_named(
            (id, &avro_name(&field.name)),
            avro_type(of, id).unwrap_or_default(),
            move |line| match line.entry.partition.get(place)? {
                Some(value) => avro_value(value, of).map(|value| Some(value).into()),
                None => Some(None::<Value>.into()),
            },
        );
    }
    partition
}

fn file_shape<'a>(spec: &'a TypedSpec<'_>, version: u8) -> Shape<'a, Line> {
    let mut file = Shape::<Line>::new("r2");
    if version > 1 {
        file.required(Field(134, "content"), "int", |line| {
            match line.entry.content {
                Content::Data => 0,
                Content::PositionDeletes => 1,
                Content::EqualityDeletes => 2,
            }
        });
    }
    file.required(FILE_PATH, "string", |line| line.entry.path.to_string());
    file.required(Field(101, "file_format"), "string", |line| {
        match line.entry.format {
            FileFormat::Avro => "AVRO",
            FileFormat::Orc => "ORC",
            FileFormat::Parquet => "PARQUET",
            FileFormat::Puffin => "PUFFIN",
        }
    });
    file.nested(Field(102, "partition"), partition_shape(spec));
    file.required(Field(103, "record_count"), "long", |line| {
        line.entry.records
    });
    file.required(Field(104, "file_size_in_bytes"), "long", |line| {
        line.entry.size
    });
    if version == 1 {
        file.required(Field(105, "block_size_in_bytes"), "long", |_| BLOCK_SIZE);
    }
    add_statistics(&mut file);
    file.optional(Field(131, "key_metadata"), "bytes", |line| {
        line.entry.key_metadata.as_deref().map(Value::from)
    });
    file.optional(
        Field(132, "split_offsets"),
        list_of(133, "long".into()),
        |line| list(&line.entry.split_offsets),
    );
    if version > 1 {
        file.optional(
            Field(135, "equality_ids"),
            list_of(136, "int".into()),
            |line| list(&line.deletes()?.equality_ids),
        );
    }
    file.optional(Field(140, "sort_order_id"), "int", |line| {
        line.entry.sort_order_id
    });
    if version > 2 {
        file.optional(Field(142, "first_row_id"), "long", |line| line.first_row_id);
    }
    if version > 1 {
        file.optional(Field(143, "referenced_data_file"), "string", |line| {
            line.deletes()?.target.as_deref().map(Value::from)
        });
    }
    if version > 2 {
        file.optional(Field(144, "content_offset"), "long", |line| {
            line.deletes()?.offset
        });
        file.optional(Field(145, "content_size_in_bytes"), "long", |line| {
            line.deletes()?.length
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

impl ManifestWriter<'_> {
    /// A manifest of the first lines, and the rest of them.
    pub fn next<'l>(
        &self,
        path: String,
        lines: &'l [Line],
    ) -> Result<(Listed, Vec<u8>, &'l [Line])> {
        let mut shape = Shape::<Line>::new("manifest_entry");
        shape.required(Field(0, "status"), "int", |line| line.status as i32);
        if self.version == 1 {
            shape.required(Field(1, "snapshot_id"), "long", |line| line.snapshot_id);
        } else {
            shape.optional(Field(1, "snapshot_id"), "long", |line| {
                Some(line.snapshot_id)
            });
            shape.optional(Field(3, "sequence_number"), "long", |line| {
                Some(line.sequence_number)
            });
            shape.optional(Field(4, "file_sequence_number"), "long", |line| {
                line.file_sequence_number
            });
        }
        shape.nested(DATA_FILE, file_shape(&self.spec, self.version));
        let header = [
            ("schema", json!(self.spec.schema).to_string()),
            ("schema-id", self.spec.schema.schema_id.to_string()),
            ("partition-spec", json!(self.spec.spec.fields).to_string()),
            ("partition-spec-id", self.spec.spec.spec_id.to_string()),
            ("format-version", self.version.to_string()),
            (
                "content",
                if self.holds_deletes {
                    "deletes"
                } else {
                    "data"
                }
                .into(),
            ),
        ];
        let (bytes, taken) = shape.file(&header, lines, self.target_bytes)?;
        let (written, rest) = lines.split_at(taken);
        Ok((self.listed(path, &bytes, written), bytes, rest))
    }

    fn listed(&self, path: String, bytes: &[u8], lines: &[Line]) -> Listed {
        let counts @ [added, existing, _] =
            [Status::Added, Status::Existing, Status::Deleted].map(|status| {
                let add = |count: Count, line: &Line| Count {
                    files: count.files + 1,
                    rows: count.rows.saturating_add(line.entry.records),
                };
                lines
                    .iter()
                    .filter(|line| line.status == status)
                    .fold(Count::default(), add)
            });
        let live = lines.iter().filter(|line| line.status != Status::Deleted);
        Listed {
            path,
            length: bytes.len() as i64,
            spec_id: self.spec.spec.spec_id,
            holds_deletes: self.holds_deletes,
            is_encrypted: false,
            sequence_number: UNASSIGNED,
            min_sequence_number: live
                .map(|line| line.sequence_number)
                .min()
                .unwrap_or(UNASSIGNED),
            added_by: Some(self.snapshot_id),
            counts: Some(counts),
            live_files: Some(i64::from(added.files) + i64::from(existing.files)),
            first_row_id: None,
            summaries: self
                .spec
                .summaries(lines.iter().map(|line| &*line.entry.partition)),
        }
    }
}
