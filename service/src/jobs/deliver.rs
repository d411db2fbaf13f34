//! Numbers new events, and sends them to webhooks. Each webhook has a task and a cursor of its own, and none takes a
//! worker from the other jobs, so a dead receiver holds up nothing else.

use nunatak_store::EventStream;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use nunatak_catalog::{ErrorKind, Result, fold, now_ms};
use nunatak_storage::GuardedHttp;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, Url};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::catalogs::Backends;
use crate::events::Signer;
use nunatak_store::{EventFilter, Store, StoredEvent, WebhookLease};

const POLL: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(10);
/// Progress is saved this often. A crash repeats what was sent since.
const SAVE_EVERY: Duration = Duration::from_secs(2);
/// Outlasts the time between two saves, in which one round of requests can time out.
const LEASE: Duration = Duration::from_secs(20);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(60);
const PAGE_SIZE: usize = 200;
const REQUESTS_AT_ONCE: usize = 16;

#[derive(Clone)]
pub struct WebhookSender {
    pub store: Store,
    pub backends: Arc<Backends>,
}

impl WebhookSender {
    /// Works until its task is dropped.
    pub async fn run(self) {
        let mut serving = JoinSet::new();
        loop {
            while serving.try_join_next().is_some() {}
            // The store has logged any error, and the next round will try again.
            if let Ok(last_event) = self.store.number_events().await {
                for webhook in self
                    .store
                    .take_webhooks(last_event, LEASE)
                    .await
                    .unwrap_or_default()
                {
                    serving.spawn(self.clone().serve(webhook, last_event));
                }
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn serve(self, mut webhook: WebhookLease, last_event: i64) {
        let error = self
            .catch_up(&mut webhook, last_event)
            .await
            .err()
            .map(|error| error.message);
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
        drop(
            self.store
                .note_webhook(&webhook, delay, error.as_deref())
                .await,
        );
    }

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
            for (number, round) in rounds(page.events) {
                // None is abandoned in flight, or it could arrive after its own repeat and what follows that.
                let sent: Vec<_> = round
                    .into_iter()
                    .map(|event| receiver.send(event))
                    .collect();
                join_all(sent).await.into_iter().collect::<Result<()>>()?;
                (webhook.delivered, webhook.failures) = (number, 0);
                self.keep(webhook, &mut saved).await?;
            }
            webhook.delivered = page.cursor;
            self.keep(webhook, &mut saved).await?;
        }
        webhook.failures = 0;
        Ok(())
    }

    async fn keep(&self, webhook: &WebhookLease, saved: &mut Instant) -> Result<()> {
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

/// Groups events into those that may be sent at once, each group with its last number. Only commits to different
/// tables may: anything else can depend on what came before.
fn rounds(events: Vec<StoredEvent>) -> Vec<(i64, Vec<StoredEvent>)> {
    let is_commit = |event: &StoredEvent| event.record.action == "commit-table";
    let mut rounds: Vec<(i64, Vec<StoredEvent>)> = Vec::new();
    for event in events {
        // Some catalogs ignore case.
        let is_apart = |other: &StoredEvent| {
            is_commit(other) && fold(&other.record.object) != fold(&event.record.object)
        };
        match rounds.last_mut() {
            Some((number, round))
                if is_commit(&event)
                    && round.len() < REQUESTS_AT_ONCE
                    && round.iter().all(is_apart) =>
            {
                *number = event.number;
                round.push(event);
            }
            _ => rounds.push((event.number, vec![event])),
        }
    }
    rounds
}

struct Receiver<'a> {
    http: &'a GuardedHttp,
    url: Url,
    signer: Signer,
}

impl Receiver<'_> {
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
        Ok(outcome.map(drop)?)
    }
}
