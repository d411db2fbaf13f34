//! What Polaris's four system policies mean here.

use std::collections::BTreeMap;

use nunatak_api_spec::management::{MaintenanceOperation, MaintenanceRequest};
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_storage::Location;
use serde::Deserialize;
use serde_json::Value;

const TYPES: [(&str, MaintenanceOperation); 4] = [
    ("system.data-compaction", MaintenanceOperation::Compact),
    (
        "system.metadata-compaction",
        MaintenanceOperation::RewriteManifests,
    ),
    (
        "system.snapshot-expiry",
        MaintenanceOperation::ExpireSnapshots,
    ),
    (
        "system.orphan-file-removal",
        MaintenanceOperation::RemoveOrphans,
    ),
];
const CONTENT_VERSION: &str = "2025-02-03";
const MAX_CONTENT_BYTES: usize = 64 << 10;
const DAY_MS: f64 = 86_400_000.0;
/// Nobody is watching, so it takes more to be worth a job than on request.
const MIN_INPUT_FILES: u32 = 5;

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "an object such as {\"enable\": true}"
)]
struct Content {
    enable: bool,
    version: Option<String>,
    /// Other systems may have their own keys in it.
    config: Option<BTreeMap<String, Value>>,
    max_orphan_file_age_in_days: Option<f64>,
    locations: Option<Vec<String>>,
}

fn invalid(problem: impl std::fmt::Display) -> Error {
    ErrorKind::BadRequest.with(format!("Invalid policy: {problem}"))
}

pub fn operation_of(policy_type: &str) -> Result<MaintenanceOperation> {
    let known = TYPES
        .iter()
        .find(|(name, _)| *name == policy_type)
        .map(|(_, operation)| *operation);
    let names = || TYPES.map(|(name, _)| name).join(", ");
    known.ok_or_else(|| {
        ErrorKind::BadRequest.with(format!(
            "Unknown policy type '{policy_type}'; the types are {}",
            names()
        ))
    })
}

impl Content {
    fn parse(text: &str) -> Result<Self> {
        if text.len() > MAX_CONTENT_BYTES {
            return Err(invalid(format!(
                "its content has more than {MAX_CONTENT_BYTES} bytes"
            )));
        }
        // serde would also take the fields from an array.
        let object: serde_json::Map<_, _> = serde_json::from_str(text).map_err(invalid)?;
        let content: Self =
            serde_path_to_error::deserialize(Value::Object(object)).map_err(invalid)?;
        let mut config = content.config.iter().flatten();
        if let Some(other) = content
            .version
            .as_ref()
            .filter(|version| ![CONTENT_VERSION, ""].contains(&version.as_str()))
        {
            Err(invalid(format!(
                "its version must be {CONTENT_VERSION}, not '{other}'"
            )))
        } else if let Some((key, _)) =
            config.find(|(_, value)| value.is_array() || value.is_object())
        {
            Err(invalid(format!(
                "config.{key} must be a string, a number or a boolean"
            )))
        } else {
            Ok(content)
        }
    }

    fn number(&self, key: &str, least: f64) -> Result<Option<f64>> {
        let Some(value) = self.config.as_ref().and_then(|config| config.get(key)) else {
            return Ok(None);
        };
        let number = value
            .as_f64()
            .or_else(|| value.as_str()?.trim().parse().ok());
        let number = number.filter(|number| number.is_finite() && *number >= least);
        number.map(Some).ok_or_else(|| {
            invalid(format!(
                "config.{key} must be a number from {least}, not {value}"
            ))
        })
    }
}

/// The job that a policy asks for. `None` if it is switched off.
pub fn request_of(policy_type: &str, text: &str) -> Result<Option<MaintenanceRequest>> {
    let mut request = MaintenanceRequest::from(operation_of(policy_type)?);
    let content = Content::parse(text)?;
    let in_ms = |days: f64| (days * DAY_MS) as u64;
    match request.operation {
        MaintenanceOperation::RemoveOrphans => {
            // A policy needs no right to a table's data, and a shorter time could lose what a writer is about to commit.
            if content
                .max_orphan_file_age_in_days
                .is_some_and(|days| days < 1.0)
            {
                return Err(invalid("max_orphan_file_age_in_days must be 1 or more"));
            }
            content
                .locations
                .iter()
                .flatten()
                .try_for_each(|folder| Location::parse(folder).map(drop).map_err(invalid))?;
            request.older_than_ms = content.max_orphan_file_age_in_days.map(in_ms);
            request.locations = content
                .locations
                .clone()
                .filter(|folders| !folders.is_empty());
        }
        _ if content.max_orphan_file_age_in_days.is_some() || content.locations.is_some() => {
            return Err(invalid(
                "max_orphan_file_age_in_days and locations are for system.orphan-file-removal",
            ));
        }
        MaintenanceOperation::ExpireSnapshots => {
            request.older_than_ms = content.number("max_snapshot_age_days", 0.0)?.map(in_ms);
            request.retain_last = content
                .number("min_snapshot_to_keep", 1.0)?
                .map(|count| count.ceil() as u32);
        }
        MaintenanceOperation::Compact => {
            request.target_file_size_bytes = content
                .number("target_file_size_bytes", 1.0)?
                .map(|bytes| bytes as u64);
            request.min_input_files = Some(
                content
                    .number("min_input_files", 2.0)?
                    .map_or(MIN_INPUT_FILES, |count| count as u32),
            );
        }
        MaintenanceOperation::RewriteManifests => {}
    }
    Ok(content.enable.then_some(request))
}
