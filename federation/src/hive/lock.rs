//! The metastore's exclusive lock on a table, which Java's and Python's writers take too.
//!
//! Hive takes back a lock for which no heartbeat has come for some time. While a lock is awaited,
//! each poll counts as one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nunatak_catalog::{ErrorKind, Result, SwapOutcome};

use super::client::Exception::NoSuchObject;
use super::client::{Client, Method, found};
use super::thrift::{Struct, Value};
use crate::metastore::Key;

const LOCK: Method = Method("lock", &[]);
const CHECK_LOCK: Method = Method("check_lock", &[]);
const HEARTBEAT: Method = Method("heartbeat", &[NoSuchObject]);
const UNLOCK: Method = Method("unlock", &[]);
const SHOW_LOCKS: Method = Method("show_locks", &[]);
const EXCLUSIVE: i32 = 3;
const TABLE_LEVEL: i32 = 2;
const NO_TRANSACTION: i32 = 6;
const ACQUIRED: i64 = 1;
const WAITING: i64 = 2;
const FIRST_POLL: Duration = Duration::from_millis(20);
const LONGEST_POLL: Duration = Duration::from_secs(1);

/// A lock that we hold or have asked for. Dropping this releases it, even if it is still waiting or
/// the reply that granted it was lost.
pub(super) struct Lock(Option<Request>);

struct Request {
    client: Arc<Client>,
    key: Key,
    /// A name that is unique to this request, by which the lock can be found if its id never
    /// arrived.
    agent: String,
    id: Option<i64>,
}

fn request_of(fields: Struct) -> Struct {
    Struct::default().with(1, fields)
}

impl Lock {
    /// Asks for the lock and polls until it is granted. It gives up after the connection's time
    /// limit.
    pub async fn acquire(client: &Arc<Client>, key: &Key) -> Result<Self> {
        let agent = format!("nunatak-{}", uuid::Uuid::new_v4());
        let component = Struct::default()
            .with(1, EXCLUSIVE)
            .with(2, TABLE_LEVEL)
            .with(3, key.database.as_str())
            .with(4, key.table.as_str())
            .with(6, NO_TRANSACTION);
        let wanted = Struct::default()
            .with(1, vec![component])
            .with(3, client.user())
            .with(4, "nunatak")
            .with(5, agent.as_str());

        // The guard exists before the request is sent, so that every way out withdraws the request.
        let mut lock = Self(None);
        let request = lock.0.insert(Request {
            client: Arc::clone(client),
            key: key.clone(),
            agent,
            id: None,
        });
        let started = Instant::now();
        let mut pause = FIRST_POLL;
        // This call is never repeated, since a second request would wait for the first.
        let mut result = found(client.call(LOCK, request_of(wanted)).await)?;
        loop {
            let response = result.as_ref().and_then(|result| result.child(0));
            request.id = response
                .and_then(|response| response.integer(1))
                .or(request.id);
            let state = response.and_then(|response| response.integer(2));
            match (state, request.id) {
                (Some(ACQUIRED), _) => return Ok(lock),
                (Some(WAITING), Some(id)) if started.elapsed() < client.options.timeout => {
                    tokio::time::sleep(pause).await;
                    pause = (pause * 2).min(LONGEST_POLL);
                    result = client
                        .get(CHECK_LOCK, request_of(Struct::default().with(1, id)))
                        .await?;
                }
                _ => {
                    let message = format!(
                        "Another writer holds the Hive lock on {}.{}; try again",
                        key.database, key.table
                    );
                    return Err(ErrorKind::CommitFailed.with(message));
                }
            }
        }
    }

    /// Makes a change while heartbeats keep the lock, and then releases the lock. If Hive takes
    /// the lock back meanwhile, the change is abandoned wherever it has got to.
    pub async fn hold_during(
        mut self,
        change: impl Future<Output = Result<SwapOutcome>>,
    ) -> Result<SwapOutcome> {
        let outcome = tokio::select! {
            biased;
            outcome = change => outcome,
            () = self.beat_until_lost() => Ok(SwapOutcome::Unknown(
                "Hive has taken the table's lock back".into(),
            )),
        };
        // The release is awaited, so that this process's next commit finds the table free.
        if let Some(request) = self.0.take() {
            // The task finishes even if this future is dropped, and logs its own failure.
            let _ = tokio::spawn(request.withdraw()).await;
        }
        outcome
    }

    async fn beat_until_lost(&self) {
        let Some(Request { client, id, .. }) = &self.0 else {
            return;
        };
        loop {
            tokio::time::sleep(client.options.heartbeat_interval).await;
            let beat = request_of(Struct::default().with_optional(1, *id));
            // A heartbeat that fails says nothing about the lock, and the next one may get through.
            if let Ok(None) = client.get(HEARTBEAT, beat).await {
                return;
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some(request) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(request.withdraw());
        }
    }
}

impl Request {
    async fn withdraw(self) {
        // It is tried twice, because a lock that stays behind stops the table's writers for
        // minutes.
        if self.unlock().await.is_err()
            && let Err(error) = self.unlock().await
        {
            tracing::warn!(
                database = self.key.database,
                table = self.key.table,
                %error,
                "cannot release a Hive lock"
            );
        }
    }

    async fn unlock(&self) -> Result<()> {
        if let Some(id) = self.find_id().await? {
            let call = request_of(Struct::default().with(1, id));
            self.client.get(UNLOCK, call).await?;
        }
        Ok(())
    }

    /// Returns the lock's id. If no reply has given it, the table's locks are searched for our
    /// agent.
    async fn find_id(&self) -> Result<Option<i64>> {
        const AGENT_INFO: i16 = 13;
        if self.id.is_some() {
            return Ok(self.id);
        }
        let table = Struct::default()
            .with(1, self.key.database.as_str())
            .with(2, self.key.table.as_str());
        let result = self
            .client
            .get(SHOW_LOCKS, request_of(table))
            .await?
            .unwrap_or_default();
        let mut locks = result
            .child(0)
            .into_iter()
            .flat_map(|response| response.items(1))
            .filter_map(Value::as_struct);
        Ok(locks
            .find(|lock| lock.text(AGENT_INFO) == Some(&self.agent))
            .and_then(|lock| lock.integer(1)))
    }
}
