//! Reads the database's clock, by which every hold, lease and lifetime is measured. The replicas'
//! own clocks may differ by hours.
//!
//! A statement that only compares or stores the time reads the SQL view `clock` directly.

use std::time::Duration;

use nunatak_catalog::Result;

use crate::Store;
use crate::db::{DbError, DbResult, Row, Transaction, params};

const NOW: &str = "SELECT now_ms FROM clock";

/// Converts a duration to milliseconds, capped so that adding it to the time cannot overflow.
pub fn millis(span: Duration) -> i64 {
    i64::try_from(span.as_millis())
        .unwrap_or(i64::MAX)
        .min(i64::MAX / 2)
}

fn time_in(row: Option<Row>) -> DbResult<i64> {
    row.ok_or_else(|| DbError::corrupt("now_ms", "no row"))?
        .get("now_ms")
}

impl Store {
    /// Returns the database's time, in milliseconds since 1970.
    pub async fn now_ms(&self) -> Result<i64> {
        Ok(time_in(self.db().fetch_optional(NOW, params![]).await?)?)
    }
}

impl Transaction {
    pub async fn now_ms(&mut self) -> DbResult<i64> {
        time_in(self.fetch_optional(NOW, params![]).await?)
    }
}
