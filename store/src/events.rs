//! The records of changes, as a numbered stream.
//!
//! Transactions commit in another order than they take numbers from a sequence, so a reader of such numbers could
//! pass one that appears later. Here a record is numbered only once it is visible, by one transaction at a time.

use nunatak_api_spec::management::AuditRecord;
use nunatak_catalog::Result;

use super::db::{DbResult, Transaction, params};
use super::{Store, audit};

pub struct StoredEvent {
    pub id: String,
    pub number: i64,
    pub record: AuditRecord,
}

#[derive(Debug, Default, Clone, Copy)]
pub struct EventFilter<'a> {
    pub catalog: Option<&'a str>,
    /// In milliseconds. It keeps out an earlier catalog of the same name.
    pub since: i64,
}

pub struct EventPage {
    pub events: Vec<StoredEvent>,
    /// Everything up to this number has been looked at.
    pub cursor: i64,
    /// Events up to this number may be missing.
    pub last_expired: i64,
}

pub(super) async fn note_expired(tx: &mut Transaction, number: i64) -> DbResult<()> {
    tx.execute(
        "UPDATE event_state SET last_expired = $1 WHERE last_expired < $1",
        params![number],
    )
    .await
    .map(drop)
}

impl Store {
    /// Numbers every change that was committed before the call, and returns the last number.
    pub async fn number_events(&self) -> Result<i64> {
        let waiting = "SELECT MAX(arrival) AS arrival FROM audit WHERE arrival IS NOT NULL";
        let newest = self
            .db()
            .fetch_optional(waiting, params![])
            .await?
            .map(|row| row.get("arrival"))
            .transpose()?;
        if let Some::<i64>(newest) = newest.flatten() {
            while self.number_some(newest).await? {}
        }
        Ok(self.event_state().await?.0)
    }

    /// Returns whether any that arrived up to `newest` is still waiting.
    async fn number_some(&self, newest: i64) -> Result<bool> {
        let mut tx = self.db().begin().await?;
        let take_turn = "INSERT INTO event_state VALUES (TRUE, 0, 0) ON CONFLICT (only_row) DO UPDATE SET only_row = TRUE";
        let number = "UPDATE audit SET arrival = NULL, event_number = (SELECT last_number FROM event_state) + batch.place
                      FROM (SELECT id, row_number() OVER (ORDER BY arrival) AS place FROM
                               (SELECT id, arrival FROM audit WHERE arrival IS NOT NULL ORDER BY arrival LIMIT 1000) AS oldest
                           ) AS batch
                      WHERE audit.id = batch.id";
        let advance = "UPDATE event_state SET last_number = (SELECT MAX(event_number) FROM audit WHERE event_number IS NOT NULL)";
        tx.execute(take_turn, params![]).await?;
        if tx.execute(number, params![]).await? {
            tx.execute(advance, params![]).await?;
        }
        let waiting = "SELECT arrival FROM audit WHERE arrival <= $1 ORDER BY arrival LIMIT 1";
        let has_more = tx.fetch_optional(waiting, params![newest]).await?.is_some();
        tx.commit().await.map(|()| has_more)
    }

    /// The last number, and the last that has expired.
    async fn event_state(&self) -> DbResult<(i64, i64)> {
        let row = self
            .db()
            .fetch_optional(
                "SELECT last_number, last_expired FROM event_state",
                params![],
            )
            .await?;
        row.map_or(Ok((0, 0)), |row| {
            Ok((row.get("last_number")?, row.get("last_expired")?))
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

    /// Those with numbers above `after` and up to `last`, which [`Self::last_number`] has given.
    pub async fn page(
        &self,
        (after, last): (i64, i64),
        filter: EventFilter<'_>,
        limit: usize,
    ) -> Result<EventPage> {
        let sql = "SELECT * FROM audit WHERE event_number > $1 AND event_number <= $2
                   AND ($3 IS NULL OR catalog = $3) AND time_ms >= $4 ORDER BY event_number LIMIT $5";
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
        let cursor = events
            .last()
            .filter(|_| events.len() == limit)
            .map_or(last, |event| event.number);
        // Read afterwards, so that it covers a deletion in between.
        Ok(EventPage {
            events,
            cursor,
            last_expired: self.store.event_state().await?.1,
        })
    }

    /// The number of the latest event, counting every change that was committed before the call.
    pub async fn last_number(&self) -> Result<i64> {
        self.store.number_events().await
    }
}
