//! The database's clock, by which every hold, lease and lifetime runs. Replicas' own clocks may differ by hours.
//!
//! A statement that only compares or stores the time reads the view `clock` itself.

use std::time::Duration;

use nunatak_catalog::Result;

use super::Store;
use super::db::{DbError, DbResult, Row, Transaction, params};

const NOW: &str = "SELECT now_ms FROM clock";

/// A span in milliseconds, small enough to be added to the time.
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
    /// In milliseconds since 1970.
    pub async fn now_ms(&self) -> Result<i64> {
        Ok(time_in(self.db().fetch_optional(NOW, params![]).await?)?)
    }
}

impl Transaction {
    pub async fn now_ms(&mut self) -> DbResult<i64> {
        time_in(self.fetch_optional(NOW, params![]).await?)
    }
}
