//! Snapshots and the branches and tags that name them.

use std::sync::Arc;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::error::{Result, ensure};
use crate::json::unwritable;
use crate::{Properties, UnknownKeys};

/// The branch whose head is the table's current snapshot.
pub const MAIN_BRANCH: &str = "main";
/// How files before format version 3 say that there is no current snapshot.
pub(crate) const NO_SNAPSHOT: i64 = -1;
const OPERATIONS: [&str; 4] = ["append", "replace", "overwrite", "delete"];

/// A snapshot with every field parsed, as a client sends it.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Snapshot {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence_number: Option<i64>,
    pub snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    pub timestamp_ms: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<HashMap<String, String>>)]
    pub summary: Option<Properties>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest_list: Option<String>,
    /// What the oldest writers give in place of a manifest list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifests: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_id: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_rows: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_id: Option<String>,
    #[serde(flatten)]
    #[schema(ignore)]
    pub unknown: UnknownKeys,
}

/// A snapshot as a table holds it: its raw JSON, and the two fields that commits look at.
///
/// A table can have a very long history. In this form, cloning it only raises reference counts, and
/// writing it only copies bytes.
#[derive(Debug, Clone)]
pub struct StoredSnapshot {
    pub id: i64,
    pub sequence_number: i64,
    json: Arc<RawValue>,
}

impl Snapshot {
    /// Checks a snapshot that a client sent, and converts it to the stored form.
    pub(crate) fn accepted(&self) -> Result<StoredSnapshot> {
        let id = self.snapshot_id;
        let sequence_number = self.sequence_number.unwrap_or(0);
        ensure!(id != NO_SNAPSHOT, "Snapshot id {id} is reserved");
        ensure!(
            self.parent_snapshot_id != Some(id),
            "Snapshot {id} is its own parent"
        );
        ensure!(
            self.manifest_list.is_some() || self.manifests.is_some(),
            "Snapshot {id} has no manifest-list"
        );
        for (name, number) in [
            ("sequence-number", self.sequence_number),
            ("timestamp-ms", Some(self.timestamp_ms)),
            ("first-row-id", self.first_row_id),
            ("added-rows", self.added_rows),
        ] {
            ensure!(
                number.is_none_or(|number| number >= 0),
                "Snapshot {id} has a negative {name}"
            );
        }
        ensure!(
            self.first_row_id.is_none() || self.added_rows.is_some(),
            "Snapshot {id} has a first-row-id but no added-rows"
        );

        let mut snapshot = self.clone();
        if let Some(summary) = &mut snapshot.summary {
            // Java reads a summary without an operation as `overwrite`, which promises the least.
            let operation = summary
                .entry("operation".into())
                .or_insert_with(|| "overwrite".into());
            ensure!(
                OPERATIONS.contains(&operation.as_str()),
                "Snapshot {id} has an unknown operation: {operation}"
            );
        }
        let json = serde_json::value::to_raw_value(&snapshot).map_err(unwritable)?;
        Ok(StoredSnapshot {
            id,
            sequence_number,
            json: json.into(),
        })
    }
}

impl StoredSnapshot {
    /// Parses all the fields. Returns `None` if the snapshot is malformed.
    pub(crate) fn parse(&self) -> Option<Snapshot> {
        serde_json::from_str(self.json.get()).ok()
    }

    /// Whether the snapshot's JSON has this text anywhere.
    pub(crate) fn mentions(&self, text: &str) -> bool {
        self.json.get().contains(text)
    }

    pub(crate) fn json_len(&self) -> usize {
        self.json.get().len()
    }
}

impl Serialize for StoredSnapshot {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        self.json.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for StoredSnapshot {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "kebab-case", expecting = "a snapshot")]
        struct Header {
            snapshot_id: i64,
            sequence_number: Option<i64>,
        }

        let json = Box::<RawValue>::deserialize(deserializer)?;
        let header: Header = serde_json::from_str(json.get()).map_err(D::Error::custom)?;
        Ok(Self {
            id: header.snapshot_id,
            sequence_number: header.sequence_number.unwrap_or(0),
            json: json.into(),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum RefType {
    #[serde(alias = "BRANCH")]
    Branch,
    #[serde(alias = "TAG")]
    Tag,
}

impl RefType {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Branch => "branch",
            Self::Tag => "tag",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct SnapshotRef {
    pub snapshot_id: i64,
    #[serde(rename = "type")]
    pub ref_type: RefType,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_snapshots_to_keep: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_snapshot_age_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_ref_age_ms: Option<i64>,
    #[serde(flatten)]
    #[schema(ignore)]
    pub unknown: UnknownKeys,
}

impl SnapshotRef {
    pub(crate) fn branch(snapshot_id: i64) -> Self {
        Self {
            snapshot_id,
            ref_type: RefType::Branch,
            min_snapshots_to_keep: None,
            max_snapshot_age_ms: None,
            max_ref_age_ms: None,
            unknown: UnknownKeys::new(),
        }
    }

    /// Checks a branch or tag that a client wants to set under `name`.
    pub(crate) fn check(&self, name: &str) -> Result<()> {
        let is_branch = self.ref_type == RefType::Branch;
        ensure!(!name.is_empty(), "A branch or tag needs a name");
        ensure!(
            is_branch || name != MAIN_BRANCH,
            "Cannot set {MAIN_BRANCH} to a tag: it must be a branch"
        );
        let check_setting = |setting: &str, value: Option<i64>, is_allowed: bool| {
            if let Some(value) = value {
                ensure!(is_allowed, "Tag {name} cannot have {setting}");
                ensure!(
                    value > 0,
                    "The {setting} of {name} must be greater than 0, not {value}"
                );
            }
            Ok(())
        };
        let min_snapshots = self.min_snapshots_to_keep.map(i64::from);
        check_setting("min-snapshots-to-keep", min_snapshots, is_branch)?;
        check_setting("max-snapshot-age-ms", self.max_snapshot_age_ms, is_branch)?;
        check_setting("max-ref-age-ms", self.max_ref_age_ms, true)
    }
}
