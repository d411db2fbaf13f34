//! Builds the records of the audit trail.

use nunatak_api_spec::management::{AuditRecord, ChangeTarget, Outcome};
use nunatak_catalog::{Error, Namespace, TableName, now_ms};

const MAX_TEXT_BYTES: usize = 2048;

/// A record of something allowed, now. Callers fill in the rest.
pub fn record(
    request_id: &str,
    principal: Option<&str>,
    action: &str,
    object: &str,
) -> AuditRecord {
    AuditRecord {
        timestamp: now_ms(),
        request_id: request_id.to_owned(),
        principal: principal.map(str::to_owned),
        action: action.to_owned(),
        catalog: None,
        object: storable(object),
        outcome: Outcome::Allowed,
        detail: None,
        target: None,
    }
}

pub fn namespace_target(namespace: &Namespace) -> Box<ChangeTarget> {
    Box::new(ChangeTarget {
        namespace: namespace.to_vec(),
        name: None,
        to: None,
        metadata_location: None,
    })
}

pub fn tabular_target(name: &TableName, to: Option<&TableName>) -> Box<ChangeTarget> {
    let own = Some(name.name.to_string());
    let to = to.map(Into::into);
    Box::new(ChangeTarget {
        name: own,
        to,
        ..*namespace_target(&name.namespace)
    })
}

pub fn refused(record: AuditRecord, reason: &Error) -> AuditRecord {
    let asked = record
        .detail
        .as_ref()
        .filter(|asked| !asked.is_empty())
        .map(|asked| format!(" (asked: {asked})"));
    let detail = storable(&format!("{reason}{}", asked.unwrap_or_default()));
    AuditRecord {
        outcome: Outcome::Refused,
        detail: Some(detail),
        target: None,
        ..record
    }
}

/// Text from a request, made short and free of control characters.
pub fn storable(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].replace(char::is_control, "\u{fffd}")
}
