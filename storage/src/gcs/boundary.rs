//! Builds the credential access boundary that confines a Google token to one table's folders.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{Access, Error, Result, Scope};

/// Google's limit on the rules in a boundary. Each bucket takes one rule.
const MAX_RULES: usize = 10;

/// Returns the boundary's JSON. Each folder has one condition for its objects and one for listings.
pub(super) fn access_boundary(scope: &Scope) -> Result<Value> {
    let mut conditions = BTreeMap::<&str, Vec<String>>::new();
    for folder in &scope.folders {
        let bucket = folder.authority();
        let prefix = quoted(&folder.key_prefix());
        let for_objects =
            format!("resource.name.startsWith('projects/_/buckets/{bucket}/objects/{prefix}')");
        let for_listings = format!(
            "api.getAttribute('storage.googleapis.com/objectListPrefix', '').startsWith('{prefix}')"
        );
        conditions
            .entry(bucket)
            .or_default()
            .extend([for_objects, for_listings]);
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

/// Escapes text for a single-quoted string in CEL, the language of the conditions. Control
/// characters need no escape, because a location cannot hold any.
fn quoted(text: &str) -> String {
    text.replace('\\', "\\\\").replace('\'', "\\'")
}
