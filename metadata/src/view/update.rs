//! The updates and requirements of a view commit, as the REST protocol sends them.

use serde::Deserialize;
use utoipa::ToSchema;

use super::{ViewMetadata, ViewVersion};
use crate::Properties;
use crate::error::{Error, Result};
use crate::schema::Schema;

/// One change to a view.
#[derive(Debug, Clone, Deserialize, ToSchema)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum ViewUpdate {
    AssignUuid {
        uuid: String,
    },
    #[serde(rename_all = "kebab-case")]
    UpgradeFormatVersion {
        format_version: i64,
    },
    AddSchema {
        schema: Schema,
    },
    #[serde(rename_all = "kebab-case")]
    AddViewVersion {
        view_version: ViewVersion,
    },
    /// -1 means the version that this commit added last.
    #[serde(rename_all = "kebab-case")]
    SetCurrentViewVersion {
        view_version_id: i32,
    },
    SetLocation {
        location: String,
    },
    RemoveProperties {
        removals: Vec<String>,
    },
    SetProperties {
        #[schema(value_type = HashMap<String, String>)]
        updates: Properties,
    },
}

impl ViewUpdate {
    /// The update's name in the protocol.
    pub fn action(&self) -> &'static str {
        match self {
            Self::AssignUuid { .. } => "assign-uuid",
            Self::UpgradeFormatVersion { .. } => "upgrade-format-version",
            Self::AddSchema { .. } => "add-schema",
            Self::AddViewVersion { .. } => "add-view-version",
            Self::SetCurrentViewVersion { .. } => "set-current-view-version",
            Self::SetLocation { .. } => "set-location",
            Self::RemoveProperties { .. } => "remove-properties",
            Self::SetProperties { .. } => "set-properties",
        }
    }
}

/// Something that must hold for a view commit to go ahead.
#[derive(Debug, Clone, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum ViewRequirement {
    AssertViewUuid { uuid: String },
}

impl ViewRequirement {
    /// Fails with [`Error::Conflict`] unless the requirement holds.
    pub fn check(&self, view: &ViewMetadata) -> Result<()> {
        let Self::AssertViewUuid { uuid } = self;
        if uuid.eq_ignore_ascii_case(&view.view_uuid) {
            return Ok(());
        }
        Err(Error::Conflict(format!(
            "Requirement failed: view UUID does not match: expected {uuid} != {}",
            view.view_uuid
        )))
    }
}
