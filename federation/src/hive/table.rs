//! A table's record in the Hive Metastore, kept as Iceberg's Java library keeps it.

use nunatak_api_spec::StringMap;
use nunatak_catalog::{Document, ErrorKind, GenericChanges, Kind, Result, Swap, now_ms};
use nunatak_metadata::schema::Field;
use nunatak_metadata::table::TableMetadata;

use super::thrift::Struct;
use crate::metastore::{
    self, COMMENT, Key, METADATA_LOCATION, PREVIOUS_METADATA_LOCATION, Record, annotate, columns,
    point,
};

// The numbers of the fields of Hive's `Table`.
const NAME: i16 = 1;
const DATABASE: i16 = 2;
const OWNER: i16 = 3;
const CREATE_TIME: i16 = 4;
const LAST_ACCESS_TIME: i16 = 5;
const RETENTION: i16 = 6;
const DESCRIPTOR: i16 = 7;
const PARTITION_KEYS: i16 = 8;
const PARAMETERS: i16 = 9;
const VIEW_ORIGINAL_TEXT: i16 = 10;
const VIEW_EXPANDED_TEXT: i16 = 11;
const TABLE_TYPE: i16 = 12;

const SERDE_CLASS: i16 = 2;
const SERDE_PARAMETERS: i16 = 3;

/// The numbers of the fields of Hive's `StorageDescriptor`.
mod descriptor {
    pub const COLUMNS: i16 = 1;
    pub const LOCATION: i16 = 2;
    pub const INPUT_FORMAT: i16 = 3;
    pub const OUTPUT_FORMAT: i16 = 4;
    pub const SERDE: i16 = 7;
}

const MAX_PARAMETER_BYTES: usize = 32_672;
const MAX_PARAMETER_NAME_BYTES: usize = 255;
/// Parameters that decide how Hive treats the table, so no table property may set them.
const RESERVED_PARAMETERS: [&str; 6] = [
    "EXTERNAL",
    STORAGE_HANDLER,
    STATISTICS_ARE_ACCURATE,
    "transactional",
    "TRANSLATED_TO_EXTERNAL",
    METADATA_HASH,
];
const STORAGE_HANDLER: &str = "storage_handler";
/// While a table has this parameter, Hive answers `count`, `min` and `max` from its own statistics.
const STATISTICS_ARE_ACCURATE: &str = "COLUMN_STATS_ACCURATE";
/// Java sets this on an encrypted table, and refuses metadata that does not match it.
const METADATA_HASH: &str = "metadata_hash";

/// The Java classes that a record names for reading and writing its table.
struct Formats {
    input: &'static str,
    output: &'static str,
    serializer: &'static str,
}

/// These classes are placeholders that every Hive has, for a table that Hive itself does not query.
const PLAIN_FORMATS: Formats = Formats {
    input: "org.apache.hadoop.mapred.FileInputFormat",
    output: "org.apache.hadoop.mapred.FileOutputFormat",
    serializer: "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe",
};
/// These classes let Hive query a table that has the property `engine.hive.enabled`.
const ENGINE_FORMATS: Formats = Formats {
    input: "org.apache.iceberg.mr.hive.HiveIcebergInputFormat",
    output: "org.apache.iceberg.mr.hive.HiveIcebergOutputFormat",
    serializer: "org.apache.iceberg.mr.hive.HiveIcebergSerDe",
};
const ICEBERG_HANDLER: &str = "org.apache.iceberg.mr.hive.HiveIcebergStorageHandler";

/// The whole record as the metastore sent it, with any fields that we do not know.
#[derive(Clone)]
pub(super) struct Table(pub Struct);

impl Table {
    /// Makes the record of a new table or view. It points to no metadata yet.
    pub fn new(key: &Key, swap: &Swap<'_>, user: &str) -> Self {
        let property = |key: &str| swap.document.properties().get(key).map(String::as_str);
        let is_table = swap.kind == Kind::Table;
        let table_type = if is_table {
            "EXTERNAL_TABLE"
        } else {
            "VIRTUAL_VIEW"
        };
        let mut parameters = StringMap::new();
        if is_table {
            parameters.insert("EXTERNAL".into(), "TRUE".into());
        }
        let owner = property("hive.metastore.table.owner").unwrap_or(user);
        let now = i32::try_from(now_ms() / 1000).unwrap_or(i32::MAX);
        let fields = Struct::default()
            .with(OWNER, owner)
            .with(CREATE_TIME, now)
            .with(LAST_ACCESS_TIME, now)
            .with(RETENTION, i32::MAX)
            .with(PARTITION_KEYS, Vec::<Struct>::new())
            .with(PARAMETERS, &parameters)
            .with(TABLE_TYPE, table_type);
        Self(fields).named(key).with_formats(&PLAIN_FORMATS)
    }

    fn with_formats(self, formats: &Formats) -> Self {
        let descriptor = self.0.child(DESCRIPTOR);
        let serde = descriptor.and_then(|fields| fields.child(descriptor::SERDE));
        let serde = serde.cloned().unwrap_or_default();
        let serde_parameters = serde.strings(SERDE_PARAMETERS);
        let serde = serde
            .with(SERDE_CLASS, formats.serializer)
            .with(SERDE_PARAMETERS, &serde_parameters);
        self.with_descriptor_field(descriptor::INPUT_FORMAT, formats.input)
            .with_descriptor_field(descriptor::OUTPUT_FORMAT, formats.output)
            .with_descriptor_field(descriptor::SERDE, serde)
    }

    /// Lets Hive query the table, or no longer, as `engine.hive.enabled` says. A table without that
    /// property stays as it is, because Hive 4 sets its own tables up without it.
    fn with_engine_as_in(self, document: &Document) -> Self {
        let Some(enabled) = document.properties().get("engine.hive.enabled") else {
            return self;
        };
        let mut parameters = self.0.strings(PARAMETERS);
        let formats = if enabled.eq_ignore_ascii_case("true") {
            parameters.insert(STORAGE_HANDLER.into(), ICEBERG_HANDLER.into());
            ENGINE_FORMATS
        } else {
            parameters.remove(STORAGE_HANDLER);
            PLAIN_FORMATS
        };
        Self(self.0.with(PARAMETERS, &parameters)).with_formats(&formats)
    }

    pub fn named(self, key: &Key) -> Self {
        Self(
            self.0
                .with(NAME, key.table.as_str())
                .with(DATABASE, key.database.as_str()),
        )
    }

    pub fn record(&self) -> Record {
        let descriptor = self.0.child(DESCRIPTOR);
        let parameters = self.0.strings(PARAMETERS);
        let serializer = descriptor.and_then(|fields| fields.child(descriptor::SERDE));
        Record {
            name: self.0.text(NAME).unwrap_or_default().to_owned(),
            location: descriptor
                .and_then(|fields| fields.text(descriptor::LOCATION))
                .map(str::to_owned),
            spark_path: serializer
                .and_then(|fields| fields.strings(SERDE_PARAMETERS).remove("path")),
            comment: parameters.get(COMMENT).cloned(),
            parameters,
        }
    }

    pub fn annotated(self, changes: &GenericChanges) -> Self {
        let mut parameters = self.0.strings(PARAMETERS);
        annotate(&mut parameters, changes);
        Self(self.0.with(PARAMETERS, &parameters))
    }

    /// Marks the record as released. No Iceberg client then takes it for a table, and a commit that
    /// expects `file` fails on it.
    pub fn released(self, file: &str) -> Self {
        let mut parameters = self.0.strings(PARAMETERS);
        let marks = [
            (metastore::TABLE_TYPE, "RELEASED"),
            (METADATA_LOCATION, "released"),
            (PREVIOUS_METADATA_LOCATION, file),
        ];
        parameters.extend(marks.map(|(key, value)| (key.to_owned(), value.to_owned())));
        Self(self.0.with(PARAMETERS, &parameters))
    }

    /// Returns the record as it has to be after a swap, apart from its columns. Hive may refuse new
    /// columns, so [`Self::with_columns`] sets those separately.
    pub fn updated_for(self, swap: &Swap<'_>) -> Result<Self> {
        let mut parameters = self.0.strings(PARAMETERS);
        if parameters.contains_key(METADATA_HASH) {
            return Err(ErrorKind::Unsupported
                .with("An encrypted table in Hive can be changed only by Iceberg's own library"));
        }
        for (key, _) in swap.previous.into_iter().flat_map(mirrored_properties) {
            parameters.remove(key);
        }
        let mut values: Vec<_> = mirrored_properties(swap.document)
            .map(|(key, value)| (key, Some(value.to_owned())))
            .collect();
        values.push(("uuid", swap.document.uuid().map(str::to_owned)));
        values.push((
            "current-schema",
            serde_json::to_string(swap.document.current_schema()?).ok(),
        ));
        let sql = match swap.document {
            Document::Table(table) => {
                values.extend(summary(table)?);
                None
            }
            Document::View(view) => view
                .current_version()?
                .representations
                .iter()
                .find_map(|form| form.sql.as_deref()),
        };
        for (key, value) in values {
            parameters.remove(key);
            if let Some(value) = value
                && value.len() <= MAX_PARAMETER_BYTES
            {
                parameters.insert(key.to_owned(), value);
            }
        }
        parameters.remove(STATISTICS_ARE_ACCURATE);
        point(&mut parameters, swap);
        let fields = self
            .0
            .with(PARAMETERS, &parameters)
            .with_optional(VIEW_ORIGINAL_TEXT, sql)
            .with_optional(VIEW_EXPANDED_TEXT, sql);
        Ok(Self(fields)
            .with_descriptor_field(descriptor::LOCATION, swap.document.location())
            .with_engine_as_in(swap.document))
    }

    pub fn with_columns(self, fields: &[Field]) -> Self {
        let column = |field: &Field| {
            let typed = Struct::default()
                .with(1, field.name.as_str())
                .with(2, columns::hive_type(&field.field_type).as_str());
            typed.with_optional(3, columns::comment(field).as_deref())
        };
        self.with_descriptor_field(
            descriptor::COLUMNS,
            fields.iter().map(column).collect::<Vec<_>>(),
        )
    }

    fn with_descriptor_field(self, field: i16, value: impl Into<super::thrift::Value>) -> Self {
        let descriptor = self.0.child(DESCRIPTOR).cloned().unwrap_or_default();
        Self(self.0.with(DESCRIPTOR, descriptor.with(field, value)))
    }
}

/// The table's properties that are copied into its record, each under its name as a parameter.
fn mirrored_properties(document: &Document) -> impl Iterator<Item = (&str, &str)> {
    let is_mirrored = |key: &str| {
        key.len() <= MAX_PARAMETER_NAME_BYTES
            && !RESERVED_PARAMETERS
                .iter()
                .any(|own| own.eq_ignore_ascii_case(key))
    };
    let properties = document
        .properties()
        .iter()
        .filter(move |(key, _)| is_mirrored(key));
    properties.map(|(key, value)| match key.as_str() {
        "gc.enabled" => ("external.table.purge", value.as_str()),
        key => (key, value.as_str()),
    })
}

/// The parameters from which Hive's planner and its users learn about a table without opening its
/// metadata. A value of `None` removes the parameter.
fn summary(table: &TableMetadata) -> Result<[(&'static str, Option<String>); 9]> {
    let snapshot = table.current_snapshot();
    let spec = table.default_spec()?;
    let order = table.default_sort_order()?;
    let summary = snapshot
        .as_ref()
        .and_then(|snapshot| snapshot.summary.as_ref());
    let total = |key: &str| summary?.get(key).cloned();
    let spec_json = if spec.fields.is_empty() {
        None
    } else {
        serde_json::to_string(spec).ok()
    };
    let order_json = if order.fields.is_empty() {
        None
    } else {
        serde_json::to_string(order).ok()
    };
    Ok([
        ("numFiles", total("total-data-files")),
        ("numRows", total("total-records")),
        ("totalSize", total("total-files-size")),
        ("snapshot-count", Some(table.snapshot_count().to_string())),
        (
            "current-snapshot-id",
            snapshot
                .as_ref()
                .map(|snapshot| snapshot.snapshot_id.to_string()),
        ),
        (
            "current-snapshot-timestamp-ms",
            snapshot
                .as_ref()
                .map(|snapshot| snapshot.timestamp_ms.to_string()),
        ),
        (
            "current-snapshot-summary",
            summary.and_then(|summary| serde_json::to_string(summary).ok()),
        ),
        ("default-partition-spec", spec_json),
        ("default-sort-order", order_json),
    ])
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::testing::{FOLDER, NEW_FILE, OLD_FILE, document, key, with_swap};

    /// A field that no version of Hive has today.
    const UNKNOWN: i16 = 99;

    fn created(document: &Document) -> Table {
        with_swap(None, document, |swap| {
            Table::new(&key(), swap, "etl").updated_for(swap).unwrap()
        })
    }

    fn committed(table: Table, previous: &Document, next: &Document) -> Result<Table> {
        with_swap(Some(previous), next, |swap| table.updated_for(swap))
    }

    fn with_parameters(parameters: serde_json::Value) -> Struct {
        let parameters: StringMap = from_value(parameters).unwrap();
        Struct::default().with(PARAMETERS, &parameters)
    }

    #[test]
    fn a_new_record_is_an_external_table_that_points_to_its_metadata() {
        let table = created(&document(&["id"], json!({})));
        assert_eq!(table.0.text(DATABASE), Some("db"));
        assert_eq!(table.0.text(OWNER), Some("etl"));
        assert_eq!(table.0.text(TABLE_TYPE), Some("EXTERNAL_TABLE"));
        let record = table.record();
        assert_eq!(record.iceberg(), Some((Kind::Table, NEW_FILE)));
        assert_eq!(record.location.as_deref(), Some(FOLDER));
        assert_eq!(record.parameters["EXTERNAL"], "TRUE");
        assert_eq!(record.parameters["snapshot-count"], "0");
        for absent in [
            "storage_handler",
            "default-partition-spec",
            PREVIOUS_METADATA_LOCATION,
        ] {
            assert!(!record.parameters.contains_key(absent), "{absent}");
        }
    }

    #[test]
    fn a_table_for_hives_engine_gets_icebergs_formats() {
        let table = created(&document(&["id"], json!({"engine.hive.enabled": "True"})));
        let input = table
            .0
            .child(DESCRIPTOR)
            .unwrap()
            .text(descriptor::INPUT_FORMAT);
        assert_eq!(
            input,
            Some("org.apache.iceberg.mr.hive.HiveIcebergInputFormat")
        );
        assert!(table.record().parameters["storage_handler"].ends_with("IcebergStorageHandler"));
    }

    #[test]
    fn a_commit_keeps_fields_and_parameters_that_we_do_not_know() {
        let stored = with_parameters(json!({"theirs": "kept", "removed": "1", "numRows": "5"}))
            .with(UNKNOWN, 7i64)
            .with(DESCRIPTOR, Struct::default().with(UNKNOWN, "inner"));
        let previous = document(&["id"], json!({"removed": "1"}));
        let next = document(&["id"], json!({"added": "2"}));

        let table = committed(Table(stored), &previous, &next).unwrap();
        let table = table.with_columns(&next.current_schema().unwrap().fields);

        assert_eq!(table.0.integer(UNKNOWN), Some(7));
        let descriptor = table.0.child(DESCRIPTOR).unwrap();
        assert_eq!(descriptor.text(UNKNOWN), Some("inner"));
        let column = Struct::default().with(1, "id").with(2, "bigint");
        assert_eq!(descriptor.items(descriptor::COLUMNS), [column.into()]);
        let parameters = table.record().parameters;
        assert_eq!(parameters["theirs"], "kept");
        assert_eq!(parameters["added"], "2");
        assert_eq!(parameters[PREVIOUS_METADATA_LOCATION], OLD_FILE);
        assert!(!parameters.contains_key("removed"));
        assert!(!parameters.contains_key("numRows"));
    }

    #[test]
    fn table_properties_cannot_steer_hive_or_overflow_its_columns() {
        let properties = json!({
            "EXTERNAL": "FALSE",
            "Transactional": "true",
            "metadata_location": "s3://elsewhere",
            "gc.enabled": "false",
            "long": "v".repeat(MAX_PARAMETER_BYTES + 1),
        });
        let parameters = created(&document(&["id"], properties)).record().parameters;
        assert_eq!(parameters["EXTERNAL"], "TRUE");
        assert_eq!(parameters[METADATA_LOCATION], NEW_FILE);
        assert_eq!(parameters["external.table.purge"], "false");
        for absent in ["Transactional", "gc.enabled", "long"] {
            assert!(!parameters.contains_key(absent), "{absent}");
        }
    }

    #[test]
    fn an_encrypted_table_is_left_alone() {
        let stored = Table(with_parameters(json!({METADATA_HASH: "abc"})));
        let metadata = document(&["id"], json!({}));
        let error = committed(stored, &metadata, &metadata).err().unwrap();
        assert_eq!(error.kind, ErrorKind::Unsupported);
    }

    #[test]
    fn a_released_record_is_no_table_and_still_names_its_last_file() {
        let record = created(&document(&["id"], json!({})))
            .released(NEW_FILE)
            .record();
        assert_eq!(record.kind(), None);
        assert!(!record.points_to(NEW_FILE));
        assert_eq!(record.parameters[PREVIOUS_METADATA_LOCATION], NEW_FILE);
    }
}
