//! Gives new events their numbers, and sends them to webhooks.
//!
//! Each webhook has a cursor, which is the number of the last event that it has been given. A
//! webhook that is behind is taken under a lease, and served by a task of its own. These tasks do
//! not use the job worker's slots, so a dead receiver holds up nothing else.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use nunatak_catalog::{ErrorKind, Result, fold};
use nunatak_store::EventStream;
use nunatak_store::{EventFilter, Store, StoredEvent, WebhookLease};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::catalogs::Backends;
use crate::events::cloud_event;
use crate::webhook::{Failure, Receiver, Retry};

const POLL: Duration = Duration::from_millis(500);
/// How often a webhook's cursor is saved. After a crash, the events since the last save are sent
/// again.
const SAVE_EVERY: Duration = Duration::from_secs(2);
/// Each save renews the lease, so the lease must outlast the time between two saves. That time can
/// include one round of requests that time out.
const LEASE: Duration = Receiver::TIMEOUT.saturating_add(Duration::from_secs(10));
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

    /// Sends one webhook its events, saves its cursor and gives up its lease.
    async fn serve(self, mut webhook: WebhookLease, last_event: i64) {
        let failure = self.catch_up(&mut webhook, last_event).await.err();
        let mut delay = Some(Duration::ZERO);
        if let Some(Failure { message, retry }) = &failure {
            delay = retry_delay(*retry, webhook.failures);
            webhook.failures += 1;
            match delay {
                Some(delay) => tracing::warn!(
                    webhook = webhook.name,
                    ?delay,
                    error = message,
                    "a webhook failed and will be retried"
                ),
                None => tracing::warn!(
                    webhook = webhook.name,
                    error = message,
                    "a webhook has stopped"
                ),
            }
        }
        let error = failure.as_ref().map(|failure| failure.message.as_str());
        // If this fails, the lease runs out and delivery resumes from the last saved cursor.
        let _ = self.store.note_webhook(&webhook, delay, error).await;
    }

    /// Sends the events up to `last_event`, and moves the webhook's cursor after each round.
    async fn catch_up(&self, webhook: &mut WebhookLease, last_event: i64) -> Result<(), Failure> {
        let settings = webhook.definition.settings.clone();
        let backends = &self.backends;
        let receiver = Receiver::new(backends.http(), backends.sealer(), &webhook.definition)?;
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
                    .map(|event| receiver.send(cloud_event(event)))
                    .collect();
                let failures = join_all(requests).await.into_iter().filter_map(Result::err);
                if let Some(gravest) = failures.max_by_key(|failure| failure.retry) {
                    return Err(gravest);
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
            if !self.store.note_webhook(webhook, Some(LEASE), None).await? {
                return Err(ErrorKind::CommitFailed
                    .with("It has been deleted, or another replica has taken over"));
            }
        }
        Ok(())
    }
}

/// The pause before the next attempt, if there is to be one. It doubles with each of the failures in
/// a row, and is longer if the receiver asks for that.
fn retry_delay(asked: Retry, failures: i64) -> Option<Duration> {
    let usual = Duration::from_secs(1 << failures.clamp(0, 16)).min(LONGEST_RETRY_DELAY);
    match asked {
        Retry::NotBefore(pause) => Some(usual.max(pause)),
        Retry::Never => None,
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
