//! Builds the records of the audit trail.

use nunatak_api_spec::management::{AuditEntry, ChangeTarget, Outcome};
use nunatak_catalog::{Error, Namespace, TableName, now_ms};

const MAX_TEXT_BYTES: usize = 2048;

/// Builds the record of an action that was allowed just now. The caller fills in the other fields.
pub fn record(request_id: &str, principal: Option<&str>, action: &str, object: &str) -> AuditEntry {
    AuditEntry {
        timestamp: now_ms(),
        request_id: request_id.to_owned(),
        principal: principal.map(str::to_owned),
        engine: None,
        action: action.to_owned(),
        catalog: None,
        object: storable(object),
        outcome: Outcome::Allowed,
        detail: None,
        target: None,
    }
}

/// Describes a namespace as the target of a change.
pub fn namespace_target(namespace: &Namespace) -> Box<ChangeTarget> {
    Box::new(ChangeTarget {
        namespace: namespace.to_vec(),
        name: None,
        to: None,
        metadata_location: None,
    })
}

/// Describes a table or view as the target of a change. `to` is its new name in a rename.
pub fn tabular_target(name: &TableName, to: Option<&TableName>) -> Box<ChangeTarget> {
    Box::new(ChangeTarget {
        name: Some(name.name.to_string()),
        to: to.map(Into::into),
        ..*namespace_target(&name.namespace)
    })
}

/// Turns the record of an action into the record of its refusal.
pub fn refused(record: AuditEntry, reason: &Error) -> AuditEntry {
    let detail = match &record.detail {
        Some(asked) if !asked.is_empty() => format!("{reason} (asked: {asked})"),
        _ => reason.to_string(),
    };
    AuditEntry {
        outcome: Outcome::Refused,
        detail: Some(storable(&detail)),
        target: None,
        ..record
    }
}

/// Makes text from a request safe to store, by shortening it and replacing its control characters.
pub fn storable(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].replace(char::is_control, "\u{fffd}")
}
