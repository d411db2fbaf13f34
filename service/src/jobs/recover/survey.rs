//! Examines every table and view that the catalog knows, within the working memory.
//!
//! A commit in progress looks just like a lost one. So a table that does not look current is a
//! *suspect*, and is compared with the same listing again after a pause. The suspects of a batch
//! share one pause, as far as there is room to keep their listings until then.

use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_api_spec::management::Recovery;
use nunatak_catalog::lineage::Archive;
use nunatak_catalog::memory::{Budget, Reservation, working};
use nunatak_catalog::{Result, TIME_FOR_A_COMMIT};
use nunatak_store::KnownTable;

use super::case::Case;
use super::{Run, TABLES_AT_ONCE};

/// The count of checked tables is saved after each batch.
const TABLES_IN_BATCH: usize = 500;

/// Where a table stands after the first round of its batch.
enum Look {
    /// The case is `None` if the table has been dropped meanwhile.
    Settled(Option<Case>),
    Suspect {
        case: Case,
        archive: Box<Archive>,
        _room: Reservation,
    },
}

impl Run<'_> {
    /// Makes a case for each of the tables.
    pub(super) async fn survey(
        &self,
        tables: &[KnownTable],
        recovery: &mut Recovery,
    ) -> Result<Vec<Case>> {
        let mut cases = Vec::new();
        recovery.checked = 0;
        for batch in tables.chunks(TABLES_IN_BATCH) {
            cases.extend(self.survey_batch(batch).await?.into_iter().flatten());
            recovery.checked += batch.len() as u64;
            self.lease
                .persist(|| self.store.note_recovery(self.lease.job, recovery, &[]))
                .await?;
        }
        Ok(cases)
    }

    async fn survey_batch(&self, batch: &[KnownTable]) -> Result<Vec<Option<Case>>> {
        let room = &Budget::new(working().budget().capacity() / 16);
        let looks = batch
            .iter()
            .map(|table| self.crowd.run(move || self.look_at(table, room)));
        let looks = several_at_once(looks.collect()).await?;
        if looks
            .iter()
            .any(|look| matches!(look, Look::Suspect { .. }))
        {
            tokio::time::sleep(TIME_FOR_A_COMMIT).await;
        }
        several_at_once(looks.into_iter().map(|look| self.settle(look)).collect()).await
    }

    /// `room` limits the listings that are kept for the batch's pause. A suspect whose listing does
    /// not fit makes a pause of its own.
    async fn look_at(&self, table: &KnownTable, room: &Budget) -> Result<Look> {
        let Some((case, archive)) = self.first_look(table).await? else {
            return Ok(Look::Settled(None));
        };
        if case.is_current() {
            return Ok(Look::Settled(Some(case)));
        }
        if let Some(_room) = room.try_reserve(archive.size_in_memory()) {
            let archive = Box::new(archive);
            return Ok(Look::Suspect {
                case,
                archive,
                _room,
            });
        }
        tokio::time::sleep(TIME_FOR_A_COMMIT).await;
        Ok(Look::Settled(self.second_look(&case, &archive).await?))
    }

    async fn settle(&self, look: Look) -> Result<Option<Case>> {
        match look {
            Look::Settled(case) => Ok(case),
            Look::Suspect { case, archive, .. } => {
                self.crowd.run(|| self.second_look(&case, &archive)).await
            }
        }
    }
}

/// Returns the results in the order of `work`.
async fn several_at_once<T>(work: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(work)
        .buffered(TABLES_AT_ONCE)
        .try_collect()
        .await
}
