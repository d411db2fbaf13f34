//! Translates the content of a policy into the maintenance job that it asks for.
//!
//! The four policy types and their JSON content are those of Apache Polaris's system policies. The
//! same translation validates a policy when it is written, tells the scheduler what to start, and
//! explains the policy to its users.

use std::collections::BTreeMap;

use nunatak_api_spec::management::{MaintenanceOperation, MaintenanceRequest};
use nunatak_api_spec::policy::{Policy, PolicyNotes};
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_metadata::table::DEFAULT_MAX_SNAPSHOT_AGE_MS;
use nunatak_storage::Location;
use nunatak_store::CatalogRecord;
use nunatak_text::display;
use serde::Deserialize;
use serde_json::Value;

use crate::jobs::ORPHAN_WINDOW_MS;

// These are the keys of `config` that have an effect.
const TARGET_SIZE: &str = "target_file_size_bytes";
const MIN_FILES: &str = "min_input_files";
const MAX_AGE: &str = "max_snapshot_age_days";
const MIN_SNAPSHOTS: &str = "min_snapshots_to_keep";
/// This is how Polaris's example spells [`MIN_SNAPSHOTS`].
const MIN_SNAPSHOT: &str = "min_snapshot_to_keep";

/// No more keys than this get a warning of their own.
const MAX_WARNINGS: usize = 20;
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
    #[serde(deserialize_with = "nunatak_api_spec::coerce::value")]
    enable: bool,
    version: Option<String>,
    /// Settings for the job. Unknown keys are accepted, because other systems may keep their own
    /// settings here.
    config: Option<BTreeMap<String, Value>>,
    #[serde(default, deserialize_with = "nunatak_api_spec::coerce::value")]
    max_orphan_file_age_in_days: Option<f64>,
    locations: Option<Vec<String>>,
}

fn invalid(problem: impl std::fmt::Display) -> Error {
    ErrorKind::BadRequest.with(format!("Invalid policy: {problem}"))
}

/// Returns the operation that policies of this type start. Fails if the type is unknown.
pub fn operation_of(policy_type: &str) -> Result<MaintenanceOperation> {
    if let Some(operation) = MaintenanceOperation::of_policy_type(policy_type) {
        return Ok(operation);
    }
    let names = MaintenanceOperation::ALL.map(MaintenanceOperation::policy_type);
    let names = names.join(", ");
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
    let in_ms = |days: f64| (days * DAY_MS).round() as u64;
    match request.operation {
        MaintenanceOperation::RemoveOrphans => {
            // A shorter age could delete files that a writer is about to commit. A policy must not
            // be able to do that, because its author needs no right to the table's data.
            if content
                .max_orphan_file_age_in_days
                .is_some_and(|days| !days.is_finite() || days < 1.0)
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
            request.older_than_ms = content.number(MAX_AGE, 0.0)?.map(in_ms);
            let count = |key| {
                let number = content.number(key, 1.0)?;
                Ok::<_, Error>(number.map(|count| count.ceil() as u32))
            };
            // If both spellings are given, the one that keeps more counts.
            request.retain_last = count(MIN_SNAPSHOTS)?.max(count(MIN_SNAPSHOT)?);
        }
        MaintenanceOperation::Compact => {
            request.target_file_size_bytes =
                content.number(TARGET_SIZE, 1.0)?.map(|bytes| bytes as u64);
            let min_input_files = content.number(MIN_FILES, 2.0)?;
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

/// Explains a policy of `catalog`, and warns of what has no effect.
pub fn notes_on(policy: &Policy, catalog: &CatalogRecord) -> PolicyNotes {
    let mut notes = PolicyNotes::default();
    match request_of(&policy.policy_type, &policy.content) {
        Ok(Some(request)) => {
            notes.enabled = true;
            notes.explanation = explain(&request);
        }
        Ok(None) => {
            notes.explanation =
                "Is switched off, and so also stops a policy of its type that is attached higher up"
                    .into();
        }
        // An earlier version may have stored a value that it took no notice of.
        Err(error) => {
            notes.explanation = "Starts no job".into();
            notes.warnings.push(error.message);
        }
    }
    if let Ok(operation) = operation_of(&policy.policy_type)
        && let Ok(content) = Content::parse(&policy.content)
    {
        notes.warnings.extend(idle_keys(operation, &content));
    }
    if notes.enabled
        && let Err(error) = catalog.check_allows_maintenance()
    {
        notes.warnings.push(format!("No job will start. {error}"));
    }
    notes
}

/// Returns a warning for each key of `config` that has no effect.
fn idle_keys(operation: MaintenanceOperation, content: &Content) -> Vec<String> {
    let (known, hint): (&[&str], _) = match operation {
        MaintenanceOperation::Compact => (
            &[TARGET_SIZE, MIN_FILES],
            format!("takes {TARGET_SIZE} and {MIN_FILES}"),
        ),
        MaintenanceOperation::ExpireSnapshots => (
            &[MAX_AGE, MIN_SNAPSHOTS, MIN_SNAPSHOT],
            format!("takes {MAX_AGE} and {MIN_SNAPSHOTS}"),
        ),
        MaintenanceOperation::RewriteManifests => (&[], "takes no settings".into()),
        MaintenanceOperation::RemoveOrphans => (
            &[],
            "takes max_orphan_file_age_in_days and locations, outside config".into(),
        ),
    };
    let policy_type = operation.policy_type();
    let keys = content.config.iter().flat_map(BTreeMap::keys);
    let mut idle = keys.filter(|key| !known.contains(&key.as_str()));
    let warn = |key| format!("config.{key} has no effect: {policy_type} {hint}");
    let mut warnings: Vec<_> = idle.by_ref().take(MAX_WARNINGS).map(warn).collect();
    match idle.count() {
        0 => {}
        more => warnings.push(format!("{more} more key(s) in config have no effect")),
    }
    warnings
}

/// Says what a policy's job does.
fn explain(request: &MaintenanceRequest) -> String {
    match request.operation {
        MaintenanceOperation::Compact => {
            let files = request.min_input_files.unwrap_or(MIN_INPUT_FILES);
            let size = request.target_file_size_bytes.map(display::size);
            let size = size.unwrap_or_else(|| "the table's target size".into());
            format!(
                "Applies deletes, and merges {files} or more small files of a partition into files \
                 of {size}"
            )
        }
        MaintenanceOperation::RewriteManifests => "Merges small manifests".into(),
        MaintenanceOperation::ExpireSnapshots => {
            let age = match request.older_than_ms {
                Some(age) => format!("{}, or the table's own longer age", display::span(age)),
                None => {
                    let default = display::span(DEFAULT_MAX_SNAPSHOT_AGE_MS.unsigned_abs());
                    format!("the table's own maximum age, or else {default}")
                }
            };
            let count = request.retain_last.unwrap_or(1);
            format!(
                "Expires snapshots older than {age}, and deletes their files. Keeps at least the \
                 latest {count} of each branch"
            )
        }
        MaintenanceOperation::RemoveOrphans => {
            let age = display::span(request.older_than_ms.unwrap_or(ORPHAN_WINDOW_MS));
            let place = match &request.locations {
                Some(folders) => format!(", only in {}", folders.join(" and ")),
                None => String::new(),
            };
            format!(
                "Deletes files that the table does not use and that are older than {age}{place}"
            )
        }
    }
}
