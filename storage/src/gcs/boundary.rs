//! The credential access boundary that confines a token to one table.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{Access, Error, Result, Scope};

/// Google's limit. There is one rule for each bucket.
const MAX_RULES: usize = 10;

pub(super) fn access_boundary(scope: &Scope) -> Result<Value> {
    let mut conditions = BTreeMap::<&str, Vec<String>>::new();
    for folder in &scope.folders {
        let bucket = folder.authority();
        let prefix = quoted(&folder.key_prefix());
        conditions.entry(bucket).or_default().extend([
            format!("resource.name.startsWith('projects/_/buckets/{bucket}/objects/{prefix}')"),
            format!("api.getAttribute('storage.googleapis.com/objectListPrefix', '').startsWith('{prefix}')"),
        ]);
    }
    if conditions.len() > MAX_RULES {
        return Err(Error::InvalidSetting(format!(
            "A token can be confined to at most {MAX_RULES} buckets"
        )));
    }
    let role = if scope.access == Access::Read {
        "objectViewer"
    } else {
        "objectUser"
    };
    let rules = conditions.iter().map(|(bucket, conditions)| {
        json!({
            "availableResource": format!("//storage.googleapis.com/projects/_/buckets/{bucket}"),
            "availablePermissions": [format!("inRole:roles/storage.{role}")],
            "availabilityCondition": {"expression": conditions.join(" || ")},
        })
    });
    Ok(json!({"accessBoundary": {"accessBoundaryRules": rules.collect::<Value>()}}))
}

/// For the inside of a single-quoted CEL string. Locations hold no control characters.
fn quoted(text: &str) -> String {
    text.replace('\\', "\\\\").replace('\'', "\\'")
}
