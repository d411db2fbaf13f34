//! The forms of the audit trail and of events that have no place for the engine through which a
//! principal has acted. Other programs may build them field by field, so they cannot gain one.

#![expect(deprecated, reason = "these types refer to each other")]

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ChangeTarget, Outcome};

#[deprecated(note = "use `AuditEntry`")]
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditRecord {
    pub timestamp: i64,
    pub request_id: String,
    pub principal: Option<String>,
    pub action: String,
    pub catalog: Option<String>,
    pub object: String,
    pub outcome: Outcome,
    pub detail: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Box<ChangeTarget>>,
}

#[deprecated(note = "use `AuditEntries`")]
#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditRecords {
    pub records: Vec<AuditRecord>,
    pub next_page_token: Option<String>,
}

#[deprecated(note = "use `CloudEvent`")]
#[derive(Debug, Serialize, ToSchema)]
pub struct Event {
    pub specversion: &'static str,
    pub id: String,
    pub source: String,
    #[serde(rename = "type")]
    pub event_type: String,
    pub subject: String,
    pub time: String,
    pub sequence: String,
    pub datacontenttype: &'static str,
    pub data: AuditRecord,
}

#[deprecated(note = "use `CloudEvents`")]
#[derive(Debug, Serialize, ToSchema)]
pub struct Events {
    pub events: Vec<Event>,
    pub cursor: String,
}
