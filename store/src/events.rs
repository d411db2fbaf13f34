//! Turns the audit records of changes into a numbered stream of events.
//!
//! Transactions can commit in a different order than they take numbers from a sequence. A reader of
//! such numbers could therefore move past one that becomes visible later. So a record first gets
//! only an *arrival*, its place in a queue. It gets its event number once it is visible, and only
//! one transaction at a time hands out numbers.

use nunatak_api_spec::management::AuditEntry;
use nunatak_catalog::Result;

use crate::db::{DbResult, Transaction, params};
use crate::{Store, audit};

/// The audit record of a change, with its place in the stream.
pub struct StoredEvent {
    pub id: String,
    pub number: i64,
    pub record: AuditEntry,
}

/// Selects the events that a reader gets.
#[derive(Debug, Default, Clone, Copy)]
pub struct EventFilter<'a> {
    pub catalog: Option<&'a str>,
    /// The earliest time, in milliseconds since 1970. It keeps out the events of an earlier catalog
    /// that had the same name.
    pub since: i64,
}

/// One page of the stream.
pub struct EventPage {
    pub events: Vec<StoredEvent>,
    /// Every event up to this number has been returned or filtered out.
    pub cursor: i64,
    /// Events up to this number may have been deleted.
    pub last_expired: i64,
}

/// How far the stream reaches at each end. Both numbers are 0 before the first event.
#[derive(Default)]
struct EventState {
    last_number: i64,
    last_expired: i64,
}

/// Records that events up to `number` may have been deleted.
pub(crate) async fn note_expired(tx: &mut Transaction, number: i64) -> DbResult<()> {
    tx.execute(
        "UPDATE event_state SET last_expired = $1 WHERE last_expired < $1",
        params![number],
    )
    .await?;
    Ok(())
}

impl Store {
    /// Numbers every change that was committed before the call, and returns the last number.
    pub async fn number_events(&self) -> Result<i64> {
        let waiting = "SELECT MAX(arrival) AS arrival FROM audit WHERE arrival IS NOT NULL";
        let newest: Option<i64> = match self.db().fetch_optional(waiting, params![]).await? {
            Some(row) => row.get("arrival")?,
            None => None,
        };
        if let Some(newest) = newest {
            while self.number_batch(newest).await? {}
        }
        Ok(self.event_state().await?.last_number)
    }

    /// Numbers the oldest waiting records. Returns whether any record with an arrival up to
    /// `newest` is still waiting.
    async fn number_batch(&self, newest: i64) -> Result<bool> {
        let mut tx = self.db().begin().await?;
        // This creates the one row of `event_state` if it is missing, and locks it.
        let lock = "INSERT INTO event_state
                    VALUES (TRUE, 0, 0)
                    ON CONFLICT (only_row)
                    DO UPDATE SET only_row = TRUE";
        let number = "UPDATE audit
                      SET arrival = NULL,
                          event_number = (SELECT last_number FROM event_state) + batch.place
                      FROM (SELECT id, row_number() OVER (ORDER BY arrival) AS place
                            FROM (SELECT id, arrival FROM audit WHERE arrival IS NOT NULL
                                  ORDER BY arrival LIMIT 1000) AS oldest
                           ) AS batch
                      WHERE audit.id = batch.id";
        let advance = "UPDATE event_state
                       SET last_number =
                         (SELECT MAX(event_number) FROM audit WHERE event_number IS NOT NULL)";
        tx.execute(lock, params![]).await?;
        if tx.execute(number, params![]).await? {
            tx.execute(advance, params![]).await?;
        }
        let waiting = "SELECT arrival FROM audit WHERE arrival <= $1 ORDER BY arrival LIMIT 1";
        let has_more = tx.fetch_optional(waiting, params![newest]).await?.is_some();
        tx.commit().await?;
        Ok(has_more)
    }

    async fn event_state(&self) -> DbResult<EventState> {
        let sql = "SELECT last_number, last_expired FROM event_state";
        let Some(row) = self.db().fetch_optional(sql, params![]).await? else {
            return Ok(EventState::default());
        };
        Ok(EventState {
            last_number: row.get("last_number")?,
            last_expired: row.get("last_expired")?,
        })
    }
}

/// The part of the store that reads events.
pub struct EventStream<'a> {
    store: &'a Store,
}

impl<'a> EventStream<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store }
    }

    /// Returns up to `limit` events with numbers above `after` and up to `last`. `last` must come
    /// from [`Self::last_number`].
    pub async fn page(
        &self,
        (after, last): (i64, i64),
        filter: EventFilter<'_>,
        limit: usize,
    ) -> Result<EventPage> {
        let sql = "SELECT *
                   FROM audit
                   WHERE event_number > $1 AND event_number <= $2
                     AND ($3 IS NULL OR catalog = $3) AND time_ms >= $4
                   ORDER BY event_number LIMIT $5";
        let values = params![
            after,
            last,
            filter.catalog,
            filter.since,
            i64::try_from(limit).unwrap_or(i64::MAX)
        ];
        let mut events = Vec::new();
        for row in self.store.db().fetch(sql, values).await? {
            let (id, record) = audit::record(&row)?;
            events.push(StoredEvent {
                id,
                number: row.get("event_number")?,
                record,
            });
        }
        let cursor = match events.last() {
            Some(event) if events.len() == limit => event.number,
            _ => last,
        };
        // This is read after the events, so that it covers any that were deleted in the meantime.
        let last_expired = self.store.event_state().await?.last_expired;
        Ok(EventPage {
            events,
            cursor,
            last_expired,
        })
    }

    /// Returns the number of the latest event, counting every change that was committed before the
    /// call.
    pub async fn last_number(&self) -> Result<i64> {
        self.store.number_events().await
    }
}
