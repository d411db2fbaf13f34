//! Commits files to a test's table: writes manifests, a manifest list and a snapshot.

use apache_avro::types::Value as Avro;
use nunatak_manifests::Proposal;
use serde_json::{Value, json};

use super::avro::{Record, array, number, read_avro, write_avro};
use super::{ADDED, DELETED, EXISTING, File, Table};

/// Summarises one partition field, if its values are ints or strings.
fn summary(values: &[&Avro]) -> Option<Avro> {
    let mut bounds = Vec::new();
    for value in values {
        match value {
            Avro::Null => {}
            Avro::Int(number) => bounds.push((*number, number.to_le_bytes().to_vec())),
            Avro::String(text) => bounds.push((0, text.clone().into_bytes())),
            _ => return None,
        }
    }
    bounds.sort();
    let lower = bounds.first().map(|(_, bytes)| bytes.clone());
    let upper = bounds.last().map(|(_, bytes)| bytes.clone());
    let has_null = values.contains(&&Avro::Null);
    Some(Avro::Record(summary_record(has_null, lower, upper).values))
}

fn summary_record(has_null: bool, lower: Option<Vec<u8>>, upper: Option<Vec<u8>>) -> Record {
    let mut record = Record::default();
    record.required(509, "contains_null", "boolean", has_null);
    record.optional(510, "lower_bound", "bytes", lower);
    record.optional(511, "upper_bound", "bytes", upper);
    record
}

impl Table {
    /// The entry leaves its snapshot id and its sequence numbers to be inherited.
    fn entry(&self, file: &File) -> Record {
        let mut partition = Record::default();
        let types = &self.partition_types[file.spec_id];
        assert_eq!(file.partition.len(), types.len());
        for ((value, of), id) in file.partition.iter().zip(types).zip(1000..) {
            let value = (*value != Avro::Null).then(|| value.clone());
            partition.optional(id, &format!("p{id}"), of.clone(), value);
        }
        let mut described = Record::default();
        if self.version() > 1 {
            described.required(134, "content", "int", file.content);
        }
        described.required(100, "file_path", "string", self.path(&file.name));
        described.required(101, "file_format", "string", file.format);
        described.nested(102, "partition", partition);
        described.required(103, "record_count", "long", file.records);
        described.required(104, "file_size_in_bytes", "long", file.size);
        described.by_column(109, "long", file, |column| column.values);
        described.by_column(110, "long", file, |column| column.nulls);
        described.by_column(137, "long", file, |column| column.nans);
        described.by_column(125, "bytes", file, |column| column.lower);
        described.by_column(128, "bytes", file, |column| column.upper);
        described.optional(131, "key_metadata", "bytes", file.key_metadata.clone());
        let offsets = Avro::Array(vec![Avro::Long(4)]);
        described.optional(132, "split_offsets", array("long"), Some(offsets));
        let ids = Avro::Array(file.equality_ids.iter().map(|id| Avro::Int(*id)).collect());
        described.optional(135, "equality_ids", array("int"), Some(ids));
        let target = file.target.as_ref().map(|name| self.path(name));
        described.optional(143, "referenced_data_file", "string", target);
        described.optional(144, "content_offset", "long", file.offset);
        described.optional(145, "content_size", "long", file.offset.map(|_| 40i64));
        let mut entry = Record::default();
        entry.required(0, "status", "int", file.status);
        entry.nested(2, "data_file", described);
        entry
    }

    /// Writes a manifest, and returns its row for the manifest list.
    fn write_manifest(&mut self, path: String, snapshot_id: i64, files: &[File]) -> Record {
        let entries: Vec<_> = files.iter().map(|file| self.entry(file)).collect();
        let schema = entries[0].schema("manifest_entry");
        let records = entries.into_iter().map(|entry| Avro::Record(entry.values));
        let length = write_avro(&path, schema, records.collect());

        let mut row = Record::default();
        row.required(500, "manifest_path", "string", path);
        row.required(501, "manifest_length", "long", length);
        row.required(502, "partition_spec_id", "int", files[0].spec_id as i32);
        row.required(503, "added_snapshot_id", "long", snapshot_id);
        let holds_deletes = files[0].content != 0;
        if self.version() > 1 {
            row.required(517, "content", "int", i32::from(holds_deletes));
            row.required(515, "sequence_number", "long", snapshot_id);
            row.required(516, "min_sequence_number", "long", snapshot_id);
        }
        let statuses = [
            ("added", ADDED),
            ("existing", EXISTING),
            ("deleted", DELETED),
        ];
        for ((name, status), index) in statuses.into_iter().zip(0..) {
            let own = files.iter().filter(|file| file.status == status);
            let count = own.clone().count() as i32;
            let rows: i64 = own.map(|file| file.records).sum();
            row.required(504 + index, &format!("{name}_files_count"), "int", count);
            row.required(512 + index, &format!("{name}_rows_count"), "long", rows);
        }
        let summaries: Option<Vec<_>> = (0..files[0].partition.len())
            .map(|index| {
                let values: Vec<_> = files.iter().map(|file| &file.partition[index]).collect();
                summary(&values)
            })
            .collect();
        let summary_type = array(summary_record(false, None, None).schema("r508"));
        row.optional(507, "partitions", summary_type, summaries.map(Avro::Array));
        if let Some(next) = self.json["next-row-id"].as_i64() {
            let first_row_id = (!holds_deletes).then_some(next);
            row.optional(520, "first_row_id", "long", first_row_id);
            if !holds_deletes {
                let rows: i64 = files.iter().map(|file| file.records).sum();
                self.json["next-row-id"] = (next + rows).into();
            }
        }
        row
    }

    pub fn commit(&mut self, files: &[File]) {
        self.commit_manifests(&[files.to_vec()]);
    }

    /// Commits a snapshot. Snapshots count from 1, and have their ids as their sequence numbers.
    pub fn commit_manifests(&mut self, manifests: &[Vec<File>]) {
        let id = self.json["snapshots"].as_array().unwrap().len() as i64 + 1;
        let first_row_id = self.json["next-row-id"].as_i64();
        let mut schema = Value::Null;
        for (index, files) in manifests.iter().enumerate() {
            let row = self.write_manifest(self.manifest_path(id, index), id, files);
            schema = row.schema("manifest_file");
            self.listed.insert(index, Avro::Record(row.values));
        }
        write_avro(&self.list_path(id), schema, self.listed.clone());

        let mut data_files = 0;
        let mut delete_files = 0;
        for row in &self.listed {
            let live = number(row, "added_files_count") + number(row, "existing_files_count");
            if self.version() > 1 && number(row, "content") == 1 {
                delete_files += live;
            } else {
                data_files += live;
            }
        }
        let is_append = manifests.iter().flatten().all(|file| file.content == 0);
        let mut snapshot = json!({
            "snapshot-id": id,
            "timestamp-ms": id,
            "manifest-list": self.list_path(id),
            "schema-id": self.json["current-schema-id"],
            "summary": {
                "operation": if is_append { "append" } else { "delete" },
                "total-data-files": data_files.to_string(),
                "total-delete-files": delete_files.to_string(),
            },
        });
        if let Some(parent) = self.json["current-snapshot-id"].as_i64() {
            snapshot["parent-snapshot-id"] = parent.into();
        }
        if self.version() > 1 {
            snapshot["sequence-number"] = id.into();
        }
        if let Some(first) = first_row_id {
            snapshot["first-row-id"] = first.into();
            snapshot["added-rows"] = (self.json["next-row-id"].as_i64().unwrap() - first).into();
        }
        self.add_snapshot(snapshot);
    }

    /// Commits a snapshot that the crate has written.
    pub fn accept(&mut self, Proposal { snapshot, .. }: &Proposal) {
        self.listed = read_avro(snapshot.manifest_list.as_ref().unwrap());
        if let Some(first) = snapshot.first_row_id {
            self.json["next-row-id"] = (first + snapshot.added_rows.unwrap()).into();
        }
        self.add_snapshot(json!(snapshot));
    }

    fn add_snapshot(&mut self, snapshot: Value) {
        let id = &snapshot["snapshot-id"];
        self.json["current-snapshot-id"] = id.clone();
        self.json["refs"] = json!({"main": {"snapshot-id": id, "type": "branch"}});
        if let Some(number) = snapshot["sequence-number"].as_i64() {
            self.json["last-sequence-number"] = number.into();
        }
        self.push("snapshots", snapshot);
    }
}
