//! Events, which report each change as a CloudEvent, and the webhooks to which they are sent. A
//! client can also fetch events itself, with a cursor that marks how far it has read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::AuditEntry;
use crate::Secret;

/// The cursor that skips all past events, so that only later ones are returned.
pub const LATEST_CURSOR: &str = "latest";

/// A CloudEvent 1.0 in JSON.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Event)]
pub struct CloudEvent {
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
    pub data: AuditEntry,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Events)]
pub struct CloudEvents {
    /// Oldest first.
    pub events: Vec<CloudEvent>,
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

/// The part of a [`NewWebhook`] that has no headers, and so can be serialized.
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

/// Everything that a webhook can be created with.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = CreateWebhookRequest)]
#[non_exhaustive]
pub struct NewWebhook {
    pub name: String,
    /// Its query, if it has one, is stored encrypted and is never returned.
    pub url: String,
    /// Only this catalog's events.
    pub catalog: Option<String>,
    /// Only these, such as `commit-table`.
    #[serde(default)]
    pub actions: Vec<String>,
    /// It gets the events after this. `latest` by default.
    pub cursor: Option<String>,
    /// Sent with each event. The values are stored encrypted and are never returned.
    pub headers: Option<BTreeMap<String, Secret>>,
}

impl From<CreateWebhookRequest> for NewWebhook {
    fn from(request: CreateWebhookRequest) -> Self {
        Self {
            name: request.name,
            url: request.url,
            catalog: request.catalog,
            actions: request.actions,
            cursor: request.cursor,
            headers: None,
        }
    }
}

/// Replaces a webhook's settings. Its cursor stays where it is.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct UpdateWebhookRequest {
    /// The same address without a query keeps the stored query. A bare `?` removes it.
    pub url: String,
    /// Only this catalog's events.
    pub catalog: Option<String>,
    /// Only these, such as `commit-table`.
    #[serde(default)]
    pub actions: Vec<String>,
    /// `whsec_` and the base64 of 24 to 64 bytes. Left out, the signing secret stays.
    pub secret: Option<Secret>,
    /// Replaces all headers. Left out, they stay, unless the address changes.
    pub headers: Option<BTreeMap<String, Secret>>,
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

/// A webhook, with whether it has stopped and what it sends beside each event.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WebhookStatus {
    #[serde(flatten)]
    pub webhook: Webhook,
    /// Whether its receiver has answered 410. Nothing is sent until the webhook is updated.
    #[serde(default)]
    pub stopped: bool,
    /// Whether the address has a query, which `url` leaves out.
    #[serde(default)]
    pub has_query: bool,
    #[serde(default)]
    pub header_names: Vec<String>,
}

impl From<Webhook> for WebhookStatus {
    fn from(webhook: Webhook) -> Self {
        Self {
            webhook,
            stopped: false,
            has_query: false,
            header_names: Vec::new(),
        }
    }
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

#[derive(Debug, Default, Serialize, ToSchema)]
#[schema(as = Webhooks)]
#[non_exhaustive]
pub struct WebhookStatuses {
    pub webhooks: Vec<WebhookStatus>,
}
