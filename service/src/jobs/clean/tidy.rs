//! Deletes the files of a cleaned table that nobody needs, or all of them.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, future};
use nunatak_catalog::{ErrorKind, Result};
use nunatak_store::{Verdict, millis};

use super::Run;

const FILES_PER_DELETION: usize = 1000;

impl Run<'_> {
    /// Takes the table from its readers, and deletes it.
    pub(super) async fn delete(&self) -> Result<Verdict> {
        let store = &self.worker.store;
        let job = self.lease.job;
        self.lease.persist(|| store.retire_cleaned(job)).await?;
        while self.folder.delete_some().await? {
            self.lease.renew().await?;
        }
        self.lease.persist(|| store.delete_cleaned(job)).await?;
        Ok(Verdict::Succeeded)
    }

    /// Deletes the versions that were replaced at least `keep_replaced` ago, and whatever a crash
    /// has left. No file is being written meanwhile, since this job is the only writer.
    pub(super) async fn tidy_if_due(&mut self, keep_replaced: Duration) -> Result<()> {
        let now_ms = self.copy.now_ms;
        if self.copy.tidy_ms.is_none_or(|due_ms| due_ms > now_ms) {
            return Ok(());
        }
        let has_more = match self.tidy(now_ms - millis(keep_replaced)).await {
            // Some files have gone already, so the others are left until the table is made anew.
            Err(error) if error.kind == ErrorKind::NotFound => false,
            has_more => has_more?,
        };
        self.copy.tidy_ms = has_more.then(|| now_ms + millis(keep_replaced));
        Ok(())
    }

    /// Returns whether a replaced version is left.
    async fn tidy(&mut self, replaced_until_ms: i64) -> Result<bool> {
        let mut state = self.read_state().await?;
        state.forget_replaced_until(replaced_until_ms);
        // The state is stored first, so that it never names a file that has gone.
        self.save(&state, None).await?;
        let storage = self.folder.storage();
        let mut needed = state.needed_files(storage).await?;
        needed.insert(self.copy.state_file.as_deref().unwrap_or_default());

        let files = storage.dated_files(self.folder.location())?;
        let unneeded = files
            .map_ok(|dated| dated.file)
            .try_filter(|file| future::ready(!needed.contains(file)));
        let mut batches = unneeded.chunks(FILES_PER_DELETION);
        while let Some(batch) = batches.next().await {
            let batch = batch.into_iter().collect::<Result<_, _>>()?;
            self.lease.renew().await?;
            self.folder.delete(batch).await?;
        }
        Ok(state.has_replaced_versions())
    }
}
