//! Bounds the rows that a caller can make the database keep without any right to change something.
//!
//! Such rows are charged to an *account*, which belongs to one caller. A new row is never refused.
//! Instead the account's oldest rows make way, so a client that never cleans up keeps working. Each
//! row stores the running total of its account, so a charge costs the same however many there are.

use uuid::Uuid;

use crate::db::{DbResult, Sql, Transaction, params};
use crate::shadows::derived_id;

/// An account keeps its latest rows up to this many bytes.
const QUOTA_BYTES: i64 = 16 << 20;
/// A smaller row is charged this much, which limits an account to 16,384 rows.
const SMALLEST_CHARGE: usize = 1 << 10;

/// Makes the charges to one account take turns. SQLite has only one writer.
const LOCK: Sql = Sql {
    postgres: "SELECT pg_advisory_xact_lock(1853189729, hashtext($1::uuid::text))",
    sqlite: "SELECT $1",
};

/// One kind of row, for which each caller has an account.
pub(crate) struct Quota {
    /// Tells this quota's accounts from the same callers' other accounts.
    pub name: &'static str,
    /// Selects the greatest `charged` of account `$1`, as `total`.
    pub total: &'static str,
    /// Evicts the rows of account `$1` whose `charged` is at most `$2`.
    pub evict: &'static str,
}

/// The values of a new row's columns `account` and `charged`.
pub(crate) struct Charge {
    pub account: Uuid,
    pub charged: i64,
}

impl Quota {
    /// Makes room for a row of `bytes`, which the caller then stores in the same transaction.
    pub async fn charge(
        &self,
        tx: &mut Transaction,
        owner: &str,
        bytes: usize,
    ) -> DbResult<Charge> {
        let account = derived_id(derived_id(Uuid::nil(), self.name), owner);
        tx.execute(LOCK, params![account]).await?;
        let total: Option<i64> = match tx.fetch_optional(self.total, params![account]).await? {
            Some(row) => row.get("total")?,
            None => None,
        };
        let bytes = i64::try_from(bytes.max(SMALLEST_CHARGE)).unwrap_or(QUOTA_BYTES);
        let charged = total.unwrap_or(0) + bytes;
        if charged > QUOTA_BYTES {
            tx.execute(self.evict, params![account, charged - QUOTA_BYTES])
                .await?;
        }
        Ok(Charge { account, charged })
    }
}
