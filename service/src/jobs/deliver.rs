//! Gives new events their numbers, and sends them to webhooks.
//!
//! Each webhook has a cursor, which is the number of the last event that it has been given. A
//! webhook that is behind is taken under a lease, and served by a task of its own. These tasks do
//! not use the job worker's slots, so a dead receiver holds up nothing else.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use nunatak_catalog::{ErrorKind, Result, fold, now_ms};
use nunatak_storage::GuardedHttp;
use nunatak_store::EventStream;
use nunatak_store::{EventFilter, Store, StoredEvent, WebhookLease};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, Url};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::catalogs::Backends;
use crate::events::Signer;

const POLL: Duration = Duration::from_millis(500);
/// How long a receiver has to answer one request.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How often a webhook's cursor is saved. After a crash, the events since the last save are sent
/// again.
const SAVE_EVERY: Duration = Duration::from_secs(2);
/// Each save renews the lease, so the lease must outlast the time between two saves. That time can
/// include one round of requests that time out.
const LEASE: Duration = Duration::from_secs(20);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(60);
const PAGE_SIZE: usize = 200;
const REQUESTS_AT_ONCE: usize = 16;

/// Delivers events to every webhook, each event at least once.
#[derive(Clone)]
pub struct WebhookSender {
    pub store: Store,
    pub backends: Arc<Backends>,
}

impl WebhookSender {
    /// Delivers events until this future is dropped.
    pub async fn run(self) {
        let mut serving = JoinSet::new();
        loop {
            while serving.try_join_next().is_some() {}
            // The store has logged any error, and the next round will try again.
            if let Ok(last_event) = self.store.number_events().await {
                let webhooks = self.store.take_webhooks(last_event, LEASE).await;
                for webhook in webhooks.unwrap_or_default() {
                    serving.spawn(self.clone().serve(webhook, last_event));
                }
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Sends one webhook its events, saves its cursor and gives up its lease. After a failure, the
    /// webhook waits for a delay that doubles with each failure in a row.
    async fn serve(self, mut webhook: WebhookLease, last_event: i64) {
        let outcome = self.catch_up(&mut webhook, last_event).await;
        let error = outcome.err().map(|error| error.message);
        let mut delay = Duration::ZERO;
        if let Some(error) = &error {
            delay =
                Duration::from_secs(1 << webhook.failures.clamp(0, 16)).min(LONGEST_RETRY_DELAY);
            webhook.failures += 1;
            tracing::warn!(
                webhook = webhook.name,
                ?delay,
                error,
                "a webhook failed and will be retried"
            );
        }
        // If this fails, the lease runs out and delivery resumes from the last saved cursor.
        let _ = self
            .store
            .note_webhook(&webhook, delay, error.as_deref())
            .await;
    }

    /// Sends the events up to `last_event`, and moves the webhook's cursor after each round.
    async fn catch_up(&self, webhook: &mut WebhookLease, last_event: i64) -> Result<()> {
        let http = self.backends.http();
        let settings = webhook.definition.settings.clone();
        let signer = Signer::new(self.backends.sealer(), &webhook.definition.secret)?;
        let receiver = Receiver {
            http,
            url: http.endpoint("url", &settings.url)?,
            signer,
        };
        let filter = EventFilter {
            catalog: settings.catalog.as_deref(),
            since: 0,
        };
        let mut saved = Instant::now();
        while webhook.delivered < last_event {
            let mut page = EventStream::new(&self.store)
                .page((webhook.delivered, last_event), filter, PAGE_SIZE)
                .await?;
            page.events.retain(|event| {
                settings.actions.is_empty() || settings.actions.contains(&event.record.action)
            });
            for round in rounds(page.events) {
                // Every request is awaited, even after one has failed. A request abandoned in
                // flight could arrive after its own retry, and after the events that follow it.
                let requests: Vec<_> = round
                    .events
                    .into_iter()
                    .map(|event| receiver.send(event))
                    .collect();
                for outcome in join_all(requests).await {
                    outcome?;
                }
                webhook.delivered = round.last_number;
                webhook.failures = 0;
                self.save_if_due(webhook, &mut saved).await?;
            }
            webhook.delivered = page.cursor;
            self.save_if_due(webhook, &mut saved).await?;
        }
        webhook.failures = 0;
        Ok(())
    }

    /// Saves the cursor and renews the lease, if [`SAVE_EVERY`] has passed since `saved`.
    async fn save_if_due(&self, webhook: &WebhookLease, saved: &mut Instant) -> Result<()> {
        if saved.elapsed() >= SAVE_EVERY {
            *saved = Instant::now();
            if !self.store.note_webhook(webhook, LEASE, None).await? {
                return Err(ErrorKind::CommitFailed
                    .with("It has been deleted, or another replica has taken over"));
            }
        }
        Ok(())
    }
}

/// Consecutive events that may be sent at the same time.
struct Round {
    events: Vec<StoredEvent>,
    /// The number of the last of the events.
    last_number: i64,
}

impl Round {
    /// Only commits to different tables may share a round. Any other event can depend on the events
    /// before it.
    fn has_room_for(&self, event: &StoredEvent) -> bool {
        let is_commit = |event: &StoredEvent| event.record.action == "commit-table";
        // The names are compared without case, because some catalogs ignore it.
        let is_independent = |other: &StoredEvent| {
            is_commit(other) && fold(&other.record.object) != fold(&event.record.object)
        };
        is_commit(event)
            && self.events.len() < REQUESTS_AT_ONCE
            && self.events.iter().all(is_independent)
    }
}

/// Splits events into rounds, and keeps their order.
fn rounds(events: Vec<StoredEvent>) -> Vec<Round> {
    let mut rounds: Vec<Round> = Vec::new();
    for event in events {
        match rounds.last_mut() {
            Some(round) if round.has_room_for(&event) => {
                round.last_number = event.number;
                round.events.push(event);
            }
            _ => rounds.push(Round {
                last_number: event.number,
                events: vec![event],
            }),
        }
    }
    rounds
}

/// The endpoint of one webhook.
struct Receiver<'a> {
    http: &'a GuardedHttp,
    url: Url,
    signer: Signer,
}

impl Receiver<'_> {
    /// Posts one event as a signed CloudEvent.
    async fn send(&self, event: StoredEvent) -> Result<()> {
        let event = crate::events::cloud_event(event);
        let body = serde_json::to_string(&event)
            .map_err(|error| ErrorKind::Internal.with(error.to_string()))?;
        let mut request = self
            .http
            .request(Method::POST, self.url.clone())?
            .timeout(TIMEOUT);
        for (name, value) in self.signer.headers(&event.id, now_ms() / 1000, &body) {
            request = request.header(name, value);
        }
        let request = request
            .header(CONTENT_TYPE, "application/cloudevents+json; charset=utf-8")
            .body(body);
        let outcome = GuardedHttp::call(self.url.authority(), request).await;
        let label = if outcome.is_ok() {
            "delivered"
        } else {
            "failed"
        };
        metrics::counter!("nunatak_webhook_requests_total", "outcome" => label).increment(1);
        outcome?;
        Ok(())
    }
}
