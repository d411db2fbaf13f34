//! Translates the content of a policy into the maintenance job that it asks for.
//!
//! The four policy types and their JSON content are those of Apache Polaris's system policies. The
//! same translation validates a policy when it is written, and tells the scheduler what to start.

use std::collections::BTreeMap;

use nunatak_api_spec::management::{MaintenanceOperation, MaintenanceRequest};
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_storage::Location;
use serde::Deserialize;
use serde_json::Value;

/// Each policy type, with the operation that it starts.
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
/// The only version of Polaris's content schema that is accepted.
const CONTENT_VERSION: &str = "2025-02-03";
const MAX_CONTENT_BYTES: usize = 64 << 10;
const DAY_MS: f64 = 86_400_000.0;
/// The default for a compaction policy's `min_input_files`. It is higher than the default for a job
/// on request, because a job that runs unattended should start only when it is worth the work.
const MIN_INPUT_FILES: u32 = 5;

/// The content of a policy of any of the four types.
#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "an object such as {\"enable\": true}"
)]
struct Content {
    enable: bool,
    version: Option<String>,
    /// Settings for the job. Unknown keys are accepted, because other systems may keep their own
    /// settings here.
    config: Option<BTreeMap<String, Value>>,
    max_orphan_file_age_in_days: Option<f64>,
    locations: Option<Vec<String>>,
}

fn invalid(problem: impl std::fmt::Display) -> Error {
    ErrorKind::BadRequest.with(format!("Invalid policy: {problem}"))
}

/// Returns the operation that policies of this type start. Fails if the type is unknown.
pub fn operation_of(policy_type: &str) -> Result<MaintenanceOperation> {
    if let Some((_, operation)) = TYPES.iter().find(|(name, _)| *name == policy_type) {
        return Ok(*operation);
    }
    let names = TYPES.map(|(name, _)| name).join(", ");
    Err(ErrorKind::BadRequest.with(format!(
        "Unknown policy type '{policy_type}'; the types are {names}"
    )))
}

impl Content {
    fn parse(text: &str) -> Result<Self> {
        if text.len() > MAX_CONTENT_BYTES {
            return Err(invalid(format!(
                "its content has more than {MAX_CONTENT_BYTES} bytes"
            )));
        }
        // The text is parsed as an object first, because serde would also fill a struct from an
        // array.
        let object: serde_json::Map<_, _> = serde_json::from_str(text).map_err(invalid)?;
        let content: Self =
            serde_path_to_error::deserialize(Value::Object(object)).map_err(invalid)?;
        if let Some(version) = &content.version
            && !version.is_empty()
            && version != CONTENT_VERSION
        {
            return Err(invalid(format!(
                "its version must be {CONTENT_VERSION}, not '{version}'"
            )));
        }
        for (key, value) in content.config.iter().flatten() {
            if value.is_array() || value.is_object() {
                return Err(invalid(format!(
                    "config.{key} must be a string, a number or a boolean"
                )));
            }
        }
        Ok(content)
    }

    /// Reads a setting of `config` that must be `least` or more. It may be a JSON number, or a
    /// string that holds one.
    fn number(&self, key: &str, least: f64) -> Result<Option<f64>> {
        let Some(value) = self.config.as_ref().and_then(|config| config.get(key)) else {
            return Ok(None);
        };
        let number = value
            .as_f64()
            .or_else(|| value.as_str()?.trim().parse().ok());
        match number {
            Some(number) if number.is_finite() && number >= least => Ok(Some(number)),
            _ => Err(invalid(format!(
                "config.{key} must be a number from {least}, not {value}"
            ))),
        }
    }
}

/// Returns the job that a policy asks for, or `None` if the policy is switched off. Invalid content
/// is an error in either case.
pub fn request_of(policy_type: &str, text: &str) -> Result<Option<MaintenanceRequest>> {
    let mut request = MaintenanceRequest::from(operation_of(policy_type)?);
    let content = Content::parse(text)?;
    let in_ms = |days: f64| (days * DAY_MS) as u64;
    match request.operation {
        MaintenanceOperation::RemoveOrphans => {
            // A shorter age could delete files that a writer is about to commit. A policy must not
            // be able to do that, because its author needs no right to the table's data.
            if content
                .max_orphan_file_age_in_days
                .is_some_and(|days| days < 1.0)
            {
                return Err(invalid("max_orphan_file_age_in_days must be 1 or more"));
            }
            for folder in content.locations.iter().flatten() {
                Location::parse(folder).map_err(invalid)?;
            }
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
            let min_input_files = content.number("min_input_files", 2.0)?;
            request.min_input_files =
                Some(min_input_files.map_or(MIN_INPUT_FILES, |count| count as u32));
        }
        MaintenanceOperation::RewriteManifests => {}
    }
    if !content.enable {
        return Ok(None);
    }
    Ok(Some(request))
}
