//! A table's record in Glue. An update replaces the whole record, so whatever others have put there
//! is carried over.

use std::collections::BTreeSet;

use nunatak_api_spec::StringMap;
use nunatak_catalog::{GenericChanges, Kind, Result, Swap};
use nunatak_metadata::properties::LOCATION_KEYS;
use nunatak_metadata::schema::Field;
use serde_json::{Map, Value, json};

use super::strings;
use crate::metastore::{COMMENT, Key, Record, TABLE_TYPE, annotate, columns, point, table_type};

/// The fields of a `TableInput` besides the name, the parameters and the storage descriptor. They
/// are listed because Glue refuses an input with a field that it sets itself.
const KEPT_FIELDS: [&str; 10] = [
    "TableType",
    "Description",
    "Owner",
    "LastAccessTime",
    "LastAnalyzedTime",
    "Retention",
    "PartitionKeys",
    "ViewOriginalText",
    "ViewExpandedText",
    "TargetTable",
];
const ADDITIONAL_LOCATIONS: &str = "AdditionalLocations";
const MAX_DESCRIPTION_CHARACTERS: usize = 2048;

#[derive(Default, Clone)]
pub(super) struct Table {
    name: String,
    /// The `VersionId` that the record had when it was read.
    pub version: Option<String>,
    parameters: StringMap,
    descriptor: Map<String, Value>,
    /// Those of [`KEPT_FIELDS`] that the record has.
    kept: Map<String, Value>,
}

impl From<&Value> for Table {
    fn from(table: &Value) -> Self {
        let present = |field: &&str| {
            let value = table.get(field).filter(|value| !value.is_null())?;
            Some(((*field).to_owned(), value.clone()))
        };
        Self {
            name: table["Name"].as_str().unwrap_or_default().to_owned(),
            version: table["VersionId"].as_str().map(str::to_owned),
            parameters: strings(&table["Parameters"]),
            descriptor: table["StorageDescriptor"]
                .as_object()
                .cloned()
                .unwrap_or_default(),
            kept: KEPT_FIELDS.iter().filter_map(present).collect(),
        }
    }
}

impl Table {
    pub fn record(&self) -> Record {
        let text = |value: Option<&Value>| Some(value?.as_str()?.to_owned());
        Record {
            name: self.name.clone(),
            parameters: self.parameters.clone(),
            location: text(self.descriptor.get("Location")),
            spark_path: text(
                self.descriptor
                    .get("SerdeInfo")
                    .map(|serializer| &serializer["Parameters"]["path"]),
            ),
            comment: text(self.kept.get("Description"))
                .or_else(|| self.parameters.get(COMMENT).cloned()),
        }
    }

    /// Returns the name of the table that this record stands for, if it is a resource link.
    pub fn link_target(&self) -> Option<String> {
        let target = self.kept.get("TargetTable")?;
        let database = target["DatabaseName"].as_str().unwrap_or_default();
        Some(format!("{database}.{}", target["Name"].as_str()?))
    }

    pub fn annotated(mut self, changes: &GenericChanges) -> Self {
        annotate(&mut self.parameters, changes);
        if let Some(doc) = &changes.doc {
            // Glue shows the field `Description` as the comment, so that has to change too.
            self.kept.remove("Description");
            if !doc.is_empty() {
                self.describe(doc);
            }
        }
        self
    }

    fn describe(&mut self, comment: &str) {
        let short: String = comment.chars().take(MAX_DESCRIPTION_CHARACTERS).collect();
        self.kept.insert("Description".into(), short.into());
    }

    /// Makes the `TableInput` that stores this record under `key`.
    pub fn input(&self, key: &Key) -> Value {
        let own = [
            ("Name", json!(key.table)),
            ("Parameters", json!(self.parameters)),
            ("StorageDescriptor", json!(self.descriptor)),
        ];
        own.into_iter()
            .map(|(field, value)| (field.to_owned(), value))
            .chain(self.kept.clone())
            .collect()
    }

    /// Returns the record as it has to be after a swap.
    pub fn updated_for(mut self, swap: &Swap<'_>) -> Result<Self> {
        point(&mut self.parameters, swap);
        self.kept
            .insert("TableType".into(), "EXTERNAL_TABLE".into());
        self.descriptor
            .insert("Location".into(), swap.document.location().into());
        self.list_write_paths(swap);
        if let Some(fields) = columns::changed(swap)? {
            let columns = fields.iter().map(|field| self.column(field)).collect();
            self.descriptor.insert("Columns".into(), columns);
        }
        if let Some(comment) = swap.document.properties().get(COMMENT) {
            self.describe(comment);
        }
        Ok(self)
    }

    /// Lake Formation's credentials for a table reach only the folders that its record names.
    fn list_write_paths(&mut self, swap: &Swap<'_>) {
        let properties = swap.document.properties();
        let paths: BTreeSet<_> = LOCATION_KEYS
            .iter()
            .filter_map(|key| properties.get(*key))
            .collect();
        if paths.is_empty() {
            self.descriptor.remove(ADDITIONAL_LOCATIONS);
        } else {
            self.descriptor
                .insert(ADDITIONAL_LOCATIONS.into(), json!(paths));
        }
    }

    /// Changes the record's `table_type`, so that no Iceberg client takes it for a table.
    pub fn inactive(self) -> Self {
        self.of_type("RENAMING")
    }

    pub fn active(self) -> Self {
        self.of_type(table_type(Kind::Table))
    }

    fn of_type(mut self, table_type: &str) -> Self {
        self.parameters.insert(TABLE_TYPE.into(), table_type.into());
        self
    }

    /// Describes a column for Glue. If it has no comment in the Iceberg schema, it keeps any that
    /// someone has written in Glue.
    fn column(&self, field: &Field) -> Value {
        let earlier = self
            .descriptor
            .get("Columns")
            .and_then(Value::as_array)
            .into_iter()
            .flatten();
        let mut namesakes = earlier.filter(|column| {
            column["Name"]
                .as_str()
                .is_some_and(|name| name.eq_ignore_ascii_case(&field.name))
        });
        let comment = columns::comment(field)
            .or_else(|| namesakes.find_map(|column| Some(column["Comment"].as_str()?.to_owned())));
        let parameters = json!({
            "iceberg.field.id": field.id.to_string(),
            "iceberg.field.optional": (!field.required).to_string(),
            "iceberg.field.current": "true",
        });
        let mut column = json!({
            "Name": field.name,
            "Type": columns::hive_type(&field.field_type),
            "Parameters": parameters,
        });
        if let Some(comment) = comment {
            column["Comment"] = comment.into();
        }
        column
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{FOLDER, NEW_FILE, OLD_FILE, document, generic_changes, key, with_swap};

    fn stored() -> Table {
        Table::from(&json!({
            "Name": "t",
            "VersionId": "7",
            "CreateTime": 1,
            "Owner": "them",
            "Retention": null,
            "Description": "Theirs",
            "Parameters": {
                "table_type": "iceberg",
                "metadata_location": OLD_FILE,
                "theirs": "kept",
            },
            "StorageDescriptor": {
                "Columns": [{"Name": "ID", "Type": "bigint", "Comment": "Written in Glue"}],
                "Unknown": {"inner": true},
            },
        }))
    }

    /// The `TableInput` of a commit that gives the table, which had only `id`, these columns.
    fn input_after_commit(columns: &[&str]) -> Value {
        let previous = document(&["id"], json!({}));
        let next = document(columns, json!({}));
        with_swap(Some(&previous), &next, |swap| {
            stored().updated_for(swap).unwrap().input(&key())
        })
    }

    #[test]
    fn a_commit_keeps_what_others_wrote_and_leaves_out_what_glue_sets() {
        let expected = json!({
            "Name": "t",
            "TableType": "EXTERNAL_TABLE",
            "Owner": "them",
            "Description": "Theirs",
            "Parameters": {
                "table_type": "ICEBERG",
                "metadata_location": NEW_FILE,
                "previous_metadata_location": OLD_FILE,
                "theirs": "kept",
            },
            "StorageDescriptor": {
                "Columns": [{"Name": "ID", "Type": "bigint", "Comment": "Written in Glue"}],
                "Unknown": {"inner": true},
                "Location": FOLDER,
            },
        });
        assert_eq!(input_after_commit(&["id"]), expected);
    }

    #[test]
    fn a_new_schema_keeps_the_comments_that_were_written_in_glue() {
        let input = input_after_commit(&["id", "added"]);
        let columns = &input["StorageDescriptor"]["Columns"];
        assert_eq!(columns[0]["Comment"], "Written in Glue");
        assert_eq!(columns[1]["Name"], "added");
        assert_eq!(columns[1]["Parameters"]["iceberg.field.id"], "2");
        assert_eq!(columns[1].get("Comment"), None);
    }

    #[test]
    fn an_inactive_record_is_no_table_until_it_is_activated() {
        let inactive = stored().inactive();
        assert_eq!(inactive.record().kind(), None);
        assert_eq!(
            inactive.active().record().iceberg(),
            Some((Kind::Table, OLD_FILE))
        );
    }

    #[test]
    fn a_delta_table_of_sparks_is_where_its_serializer_says() {
        let table = Table::from(&json!({
            "Parameters": {"spark.sql.sources.provider": "DELTA"},
            "StorageDescriptor": {
                "Location": "s3://lake/placeholder",
                "SerdeInfo": {"Parameters": {"path": FOLDER}},
            },
        }));
        assert_eq!(table.record().kind(), Some(Kind::Generic));
        assert!(table.record().points_to(FOLDER));
    }

    #[test]
    fn a_comment_is_replaced_removed_or_left_as_it_is() {
        let comment = |request| {
            stored()
                .annotated(&generic_changes(request))
                .record()
                .comment
        };
        assert_eq!(comment(json!({"doc": "Ours"})).as_deref(), Some("Ours"));
        assert_eq!(comment(json!({"doc": ""})), None);
        assert_eq!(
            comment(json!({"updates": {"k": "v"}})).as_deref(),
            Some("Theirs")
        );
    }
}
