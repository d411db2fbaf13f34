//! Lets one job or request read many tables at once, although only a few large ones fit in memory.
//!
//! Nobody knows how large a table's metadata is before reading it. Tables that are read together can
//! therefore fill the working memory, and wait for each other until some are refused. Starting over
//! would only repeat that, so a table that was refused is tried again by itself.

use tokio::sync::RwLock;

use super::working::refusal_count;
use crate::{ErrorKind, Result};

/// The tables that one job or request is working on at the same time.
#[derive(Default)]
pub struct Crowd(RwLock<()>);

impl Crowd {
    /// Runs the work on one table beside the others, and once more alone if memory was short. The
    /// work must be safe to repeat, and must not use the same crowd.
    pub async fn run<T, F>(&self, work: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let beside_others = self.0.read().await;
        let earlier_refusals = refusal_count();
        match work().await {
            // An outage gives the same kind of error. If the refusal was that of other work, the
            // mistake costs one more try.
            Err(error)
                if error.kind == ErrorKind::Unavailable && refusal_count() > earlier_refusals => {}
            outcome => return outcome,
        }
        drop(beside_others);
        let _alone = self.0.write().await;
        work().await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::future::join_all;

    use super::*;
    use crate::memory::{Budget, WorkingMemory};

    const MB: usize = 1 << 20;

    #[tokio::test(start_paused = true)]
    async fn tables_that_crowd_each_other_out_all_get_through() {
        let memory = WorkingMemory::new(Budget::new(160 * MB));
        let examine = || async {
            let file = memory.admit(30 * MB, "The file").await?;
            tokio::time::sleep(Duration::from_secs(4)).await;
            let parsed = memory.extend(90 * MB, file.bytes(), "The file").await;
            parsed.map(drop)
        };
        let unaided = join_all((0..16).map(|_| examine())).await;
        assert!(unaided.iter().any(Result::is_err));

        let crowd = Crowd::default();
        let outcomes = join_all((0..16).map(|_| crowd.run(examine))).await;
        assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
    }
}
