//! Charges a job's growing list of tables to the memory that all jobs share.

use std::time::Duration;

use nunatak_catalog::memory::{Budget, Reservation};
use nunatak_catalog::{ErrorKind, Result};
use tokio::time::Instant;

/// What a job keeps about one table: its name, and a finding or an outcome.
const BYTES_PER_TABLE: usize = 512;
/// A list up to this long is too small to be worth waiting for memory.
const UNCHARGED_TABLES: usize = 1000;
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(200);

/// The memory that one job has reserved for its list. It is given back when this is dropped.
pub(super) struct ListMemory<'a> {
    budget: &'a Budget,
    /// The subject of an error's sentence, such as "The import".
    what: &'static str,
    reserved: Vec<Reservation>,
    reserved_bytes: usize,
}

impl<'a> ListMemory<'a> {
    pub fn new(budget: &'a Budget, what: &'static str) -> Self {
        Self {
            budget,
            what,
            reserved: Vec::new(),
            reserved_bytes: 0,
        }
    }

    /// Reserves enough for a list of this many tables.
    ///
    /// It always leaves an eighth of the budget free for purges. It does not join the budget's
    /// queue, where it would hold them up, and where two growing lists could wait for each other.
    pub async fn grow_to(&mut self, tables: usize) -> Result<()> {
        let needed = tables.saturating_sub(UNCHARGED_TABLES) * BYTES_PER_TABLE;
        if needed <= self.reserved_bytes {
            return Ok(());
        }
        let spare = self.budget.capacity() / 8;
        if needed + spare > self.budget.capacity() {
            return Err(self.budget.too_large(needed + spare, self.what));
        }
        let missing = needed - self.reserved_bytes;
        let started = Instant::now();
        while started.elapsed() < LONGEST_WAIT {
            if let Some(mut reservation) = self.budget.try_reserve(missing + spare) {
                reservation.shrink_to(missing);
                self.reserved.push(reservation);
                self.reserved_bytes = needed;
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
        }
        Err(ErrorKind::Unavailable.with(format!(
            "{} needs memory that other jobs are using",
            self.what
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_list_leaves_an_eighth_and_says_why_it_cannot_grow() {
        let budget = Budget::new(8000 * BYTES_PER_TABLE);
        let mut first = ListMemory::new(&budget, "The import");
        first.grow_to(UNCHARGED_TABLES + 3000).await.unwrap();
        first.grow_to(UNCHARGED_TABLES + 7000).await.unwrap();
        assert!(budget.try_reserve(1000 * BYTES_PER_TABLE).is_some());
        let error = first.grow_to(UNCHARGED_TABLES + 7001).await.unwrap_err();
        assert!(error.message.contains("NUNATAK_MEMORY_LIMIT"), "{error}");

        let mut second = ListMemory::new(&budget, "The recovery");
        second.grow_to(UNCHARGED_TABLES).await.unwrap();
        let error = second.grow_to(UNCHARGED_TABLES + 1).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Unavailable);
        drop(first);
        second.grow_to(UNCHARGED_TABLES + 7000).await.unwrap();
    }
}
