//! Stores webhooks, and how far the delivery of events to each has got. One replica at a time
//! delivers to a webhook, under a lease.

use std::collections::BTreeSet;
use std::time::Duration;

use nunatak_api_spec::management::{Webhook, WebhookSettings, WebhookStatus};
use nunatak_catalog::{Error, ErrorKind, Name, Result, now_ms};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::db::{DbResult, Row, params, to_json};
use crate::entities::collect;
use crate::sealing::Sealed;
use crate::{Changes, Store, millis};

/// The `due_ms` of a webhook that has stopped. Only an update makes it due again.
const NEVER: i64 = i64::MAX;

/// A webhook's settings and secrets. They are stored as JSON, so the fields are a file format.
#[derive(Debug, Serialize, Deserialize)]
pub struct WebhookDefinition {
    pub settings: WebhookSettings,
    /// The signing secrets, the query and the headers. They share one sealed value, which every
    /// release seals anew when the server's key is rotated.
    pub secret: Sealed,
    /// What may be shown of the sealed query.
    #[serde(default)]
    pub has_query: bool,
    /// What may be shown of the sealed headers.
    #[serde(default)]
    pub header_names: Vec<String>,
}

impl WebhookDefinition {
    /// Describes how the settings differ from those of an earlier definition. An address can hold
    /// a token, so it is not shown.
    pub fn changes_since(&self, earlier: &Self) -> Changes {
        let old = &earlier.settings;
        let new = &self.settings;
        let mut changes = Changes::default();
        changes.replaced_if(old.url != new.url, "url");
        changes.settings("catalog", &old.catalog, &new.catalog);
        changes.settings(
            "actions",
            &BTreeSet::from_iter(&old.actions),
            &BTreeSet::from_iter(&new.actions),
        );
        changes
    }
}

/// A webhook that this process has taken, to deliver events to it.
pub struct WebhookLease {
    id: Uuid,
    attempt: i64,
    pub name: String,
    pub definition: WebhookDefinition,
    /// The webhook's cursor: only events with a higher number are still to be delivered.
    pub delivered: i64,
    /// How many deliveries in a row have failed.
    pub failures: i64,
}

fn missing(name: &Name) -> Error {
    ErrorKind::NotFound.with(format!("Webhook {name} does not exist"))
}

fn webhook(row: &Row, last_event: i64) -> DbResult<WebhookStatus> {
    let delivered: i64 = row.get("delivered")?;
    let due_ms: i64 = row.get("due_ms")?;
    let definition: WebhookDefinition = row.json("definition")?;
    let mut status = WebhookStatus::from(Webhook {
        name: row.get("name")?,
        settings: definition.settings,
        create_timestamp: row.get("created_ms")?,
        cursor: delivered.to_string(),
        backlog: (last_event - delivered).max(0),
        failures: row.get("failures")?,
        error: row.get("last_error")?,
    });
    status.stopped = due_ms == NEVER;
    status.has_query = definition.has_query;
    status.header_names = definition.header_names;
    Ok(status)
}

impl Store {
    /// Takes the lease on every webhook that is behind `last_event`, except those that are already
    /// leased or are waiting to retry after a failure.
    pub async fn take_webhooks(
        &self,
        last_event: i64,
        lease: Duration,
    ) -> Result<Vec<WebhookLease>> {
        let find_any = "SELECT 1
                        FROM webhooks
                        WHERE delivered < $1 AND due_ms <= (SELECT now_ms FROM clock) LIMIT 1";
        let due = self
            .db()
            .fetch_optional(find_any, params![last_event])
            .await?;
        if due.is_none() {
            return Ok(Vec::new());
        }
        let mut tx = self.db().begin().await?;
        let sql = "UPDATE webhooks
                   SET attempt = attempt + 1, due_ms = (SELECT now_ms FROM clock) + $2
                   WHERE delivered < $1 AND due_ms <= (SELECT now_ms FROM clock)
                   RETURNING *";
        let rows = tx.fetch(sql, params![last_event, millis(lease)]).await?;
        tx.commit().await?;
        collect(rows, |row| {
            Ok(WebhookLease {
                id: row.get("id")?,
                attempt: row.get("attempt")?,
                name: row.get("name")?,
                definition: row.json("definition")?,
                delivered: row.get("delivered")?,
                failures: row.get("failures")?,
            })
        })
    }

    /// Saves a webhook's progress, and keeps every replica off it for `delay`, or without one until
    /// it is updated. Returns false if the webhook has been deleted, or another replica has taken
    /// it.
    pub async fn note_webhook(
        &self,
        lease: &WebhookLease,
        delay: Option<Duration>,
        error: Option<&str>,
    ) -> Result<bool> {
        let mut tx = self.db().begin().await?;
        let sql = "UPDATE webhooks
                   SET delivered = $3, failures = $5, last_error = $6,
                     due_ms = CASE WHEN $7 THEN $8 ELSE (SELECT now_ms FROM clock) + $4 END
                   WHERE id = $1 AND attempt = $2";
        let values = params![
            lease.id,
            lease.attempt,
            lease.delivered,
            millis(delay.unwrap_or_default()),
            lease.failures,
            error,
            delay.is_none(),
            NEVER
        ];
        let is_held = tx.execute(sql, values).await?;
        tx.commit().await?;
        Ok(is_held)
    }
}

/// The part of the store that manages webhooks.
pub struct Webhooks<'a> {
    store: &'a Store,
}

impl<'a> Webhooks<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store }
    }

    /// Creates a webhook that gets the events after `cursor`. `last_event` is the number of the
    /// latest event, from which the backlog is computed.
    pub async fn create(
        &self,
        name: &Name,
        definition: &WebhookDefinition,
        (cursor, last_event): (i64, i64),
    ) -> Result<Webhook> {
        let mut tx = self.store.begin().await?;
        let sql = "INSERT INTO webhooks
                   VALUES ($1, $2, $3, $4, $5, 0, 0, 0, NULL)
                   ON CONFLICT DO NOTHING
                   RETURNING *";
        let row = tx
            .fetch_optional(
                sql,
                params![
                    Uuid::now_v7(),
                    name,
                    &to_json(definition)?,
                    now_ms(),
                    cursor
                ],
            )
            .await?;
        let row = row.ok_or_else(|| {
            ErrorKind::AlreadyExists.with(format!("Webhook {name} already exists"))
        })?;
        tx.commit().await?;
        Ok(webhook(&row, last_event)?.webhook)
    }

    pub async fn list(&self) -> Result<Vec<WebhookStatus>> {
        let last_event = self.store.number_events().await?;
        let rows = self
            .store
            .db()
            .fetch("SELECT * FROM webhooks ORDER BY name", params![])
            .await?;
        Ok(rows
            .iter()
            .map(|row| webhook(row, last_event))
            .collect::<DbResult<_>>()?)
    }

    pub async fn get(&self, name: &Name) -> Result<WebhookStatus> {
        self.list()
            .await?
            .into_iter()
            .find(|status| status.webhook.name == name.as_str())
            .ok_or_else(|| missing(name))
    }

    pub async fn definition(&self, name: &Name) -> Result<WebhookDefinition> {
        let sql = "SELECT definition FROM webhooks WHERE name = $1";
        let row = self.store.db().fetch_optional(sql, params![name]).await?;
        Ok(row.ok_or_else(|| missing(name))?.json("definition")?)
    }

    /// Replaces a webhook's definition, and keeps its cursor. A delivery that is under way loses
    /// its lease, and one that has failed or stopped is tried again at once.
    pub async fn update(
        &self,
        name: &Name,
        definition: &WebhookDefinition,
        changes: &Changes,
    ) -> Result<()> {
        let mut tx = self.store.begin().await?;
        tx.describe(changes);
        let sql = "UPDATE webhooks
                   SET definition = $2, attempt = attempt + 1,
                     due_ms = CASE WHEN failures > 0 THEN 0 ELSE due_ms END
                   WHERE name = $1";
        if !tx
            .execute(sql, params![name, &to_json(definition)?])
            .await?
        {
            return Err(missing(name));
        }
        tx.commit().await
    }

    pub async fn delete(&self, name: &Name) -> Result<()> {
        let mut tx = self.store.begin().await?;
        let sql = "DELETE FROM webhooks WHERE name = $1";
        if !tx.execute(sql, params![name]).await? {
            return Err(missing(name));
        }
        tx.commit().await
    }
}
