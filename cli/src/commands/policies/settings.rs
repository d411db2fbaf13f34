//! The options that set what a policy does, and the JSON content that they become.

use clap::{Args, value_parser};
use nunatak_api_spec::management::MaintenanceOperation;
use nunatak_text::quantity::{byte_count, duration_with_unit};
use serde_json::{Map, Value, json};

use crate::error::{CommandError, Result};

const SECONDS_IN_DAY: f64 = 86_400.0;

/// A policy's content, as the JSON object that its text holds.
pub type Content = Map<String, Value>;

#[derive(Default, Args)]
pub struct Settings {
    /// Such as 7d [default: the table's setting for snapshots, and 3d for orphans]
    #[arg(long, value_name = "TIME", value_parser = duration_with_unit)]
    older_than: Option<std::time::Duration>,
    /// Snapshots to keep on each branch, however old [default: the table's setting]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
    retain_last: Option<u32>,
    /// Of a compacted file, such as 256MB [default: the table's setting]
    #[arg(long, value_name = "SIZE", value_parser = byte_count)]
    target_size: Option<u64>,
    /// Fewer small files in a partition are not compacted, unless they have deletes [default: 5]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(2..))]
    min_input_files: Option<u32>,
    /// Look for orphans only in this folder; may be repeated
    #[arg(long = "location", value_name = "FOLDER")]
    locations: Vec<String>,
    /// Start no jobs, which also stops a policy of the same kind that is attached higher up
    #[arg(long)]
    off: bool,
}

impl Settings {
    pub fn retaining(count: u32) -> Self {
        Self {
            retain_last: Some(count),
            ..Self::default()
        }
    }

    /// Returns the content of a new policy.
    pub fn content(&self, operation: MaintenanceOperation) -> Result<Content> {
        let mut content = Content::from_iter([("enable".into(), true.into())]);
        self.apply(operation, &mut content)?;
        Ok(content)
    }

    /// Changes the keys whose options were given, and keeps all others. An option that is not for
    /// `operation` is refused.
    pub fn apply(&self, operation: MaintenanceOperation, content: &mut Content) -> Result<()> {
        use MaintenanceOperation::{Compact, ExpireSnapshots, RemoveOrphans};
        let require = |option: &str, wanted| {
            if operation == wanted {
                return Ok(());
            }
            let operation = operation.as_str();
            Err(CommandError::usage(format!(
                "{operation} takes no --{option}"
            )))
        };
        if let Some(age) = self.older_than {
            let days = json!(age.as_secs_f64() / SECONDS_IN_DAY);
            if operation == RemoveOrphans {
                content.insert("max_orphan_file_age_in_days".into(), days);
            } else {
                require("older-than", ExpireSnapshots)?;
                configure(content, "max_snapshot_age_days", days);
            }
        }
        if let Some(count) = self.retain_last {
            require("retain-last", ExpireSnapshots)?;
            // Polaris's spelling would otherwise still count, if its number is higher.
            if let Some(Value::Object(config)) = content.get_mut("config") {
                config.remove("min_snapshot_to_keep");
            }
            configure(content, "min_snapshots_to_keep", count.into());
        }
        if let Some(bytes) = self.target_size {
            require("target-size", Compact)?;
            configure(content, "target_file_size_bytes", bytes.into());
        }
        if let Some(count) = self.min_input_files {
            require("min-input-files", Compact)?;
            configure(content, "min_input_files", count.into());
        }
        if !self.locations.is_empty() {
            require("location", RemoveOrphans)?;
            content.insert("locations".into(), json!(self.locations));
        }
        if self.off {
            content.insert("enable".into(), false.into());
        }
        Ok(())
    }
}

/// Sets a key of the content's `config`.
fn configure(content: &mut Content, key: &str, value: Value) {
    match content.get_mut("config") {
        Some(Value::Object(config)) => config.insert(key.into(), value),
        _ => content.insert("config".into(), json!({key: value})),
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_keeps_the_keys_that_it_does_not_name() {
        let stored = json!({"enable": false, "config": {"theirs": 1, "min_snapshot_to_keep": 9}});
        let mut content = serde_json::from_value(stored).unwrap();
        let operation = MaintenanceOperation::ExpireSnapshots;
        Settings::retaining(2)
            .apply(operation, &mut content)
            .unwrap();
        assert_eq!(
            Value::Object(content),
            json!({"enable": false, "config": {"theirs": 1, "min_snapshots_to_keep": 2}})
        );
    }
}
