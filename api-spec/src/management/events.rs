//! Events, which report each change as a CloudEvent, and the webhooks to which they are sent. A
//! client can also fetch events itself, with a cursor that marks how far it has read.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::AuditRecord;
use crate::Secret;

/// The cursor that skips all past events, so that only later ones are returned.
pub const LATEST_CURSOR: &str = "latest";

/// A CloudEvent 1.0 in JSON.
#[derive(Debug, Serialize, ToSchema)]
pub struct Event {
    pub specversion: &'static str,
    /// The same in every delivery.
    pub id: String,
    /// `/nunatak`, or `/nunatak/catalogs/{name}`.
    pub source: String,
    /// `nunatak.` and the action, such as `nunatak.commit-table`.
    #[serde(rename = "type")]
    pub event_type: String,
    pub subject: String,
    pub time: String,
    /// Rises with each event, also as text. It is the cursor for what follows.
    pub sequence: String,
    pub datacontenttype: &'static str,
    pub data: AuditRecord,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Events {
    /// Oldest first.
    pub events: Vec<Event>,
    /// To ask with next.
    pub cursor: String,
}

/// Also stored, so its fields are a file format.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct WebhookSettings {
    pub url: String,
    /// Only this catalog's events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub catalog: Option<String>,
    /// Only these, such as `commit-table`. Empty for all.
    #[serde(default)]
    pub actions: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateWebhookRequest {
    pub name: String,
    pub url: String,
    /// Only this catalog's events.
    pub catalog: Option<String>,
    /// Only these, such as `commit-table`.
    #[serde(default)]
    pub actions: Vec<String>,
    /// It gets the events after this. `latest` by default.
    pub cursor: Option<String>,
}

/// Replaces a webhook's settings. Its cursor stays where it is.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct UpdateWebhookRequest {
    pub url: String,
    /// Only this catalog's events.
    pub catalog: Option<String>,
    /// Only these, such as `commit-table`.
    #[serde(default)]
    pub actions: Vec<String>,
    /// `whsec_` and the base64 of 24 to 64 bytes. Left out, the signing secret stays.
    pub secret: Option<Secret>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Webhook {
    pub name: String,
    #[serde(flatten)]
    pub settings: WebhookSettings,
    pub create_timestamp: i64,
    /// All events up to this have been delivered.
    pub cursor: String,
    /// Events after the cursor, before the filter.
    pub backlog: i64,
    /// Attempts that have failed since the last success.
    pub failures: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// The only reply that holds the signing secret.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct WebhookWithSecret {
    pub webhook: Webhook,
    pub secret: String,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Webhooks {
    pub webhooks: Vec<Webhook>,
}
