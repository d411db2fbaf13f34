//! Keeps the health of every table up to date, so that a list of them reads only the database.
//!
//! A *pass* inspects those tables of a catalog or a namespace that have changed, and stores what it
//! finds. Commits know nothing of this: in a managed catalog, one query compares the pointers with
//! the files that were inspected last. An external catalog has to be asked about each table.
//!
//! A pass starts in two ways. The [`Inspector`] makes one for each catalog in every round. And a
//! request for the list starts one if tables are pending, so that an answer is never a round behind
//! for long. Replicas take turns at whole catalogs, so they do not read the same tables.

mod pass;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use nunatak_catalog::{Namespace, Result, TableName};
use nunatak_store::{CatalogRecord, Scope, Securable, Store};
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;

use super::Setup;
use super::maintenance::Adviser;
use crate::catalogs::Backends;
use pass::Pass;

/// How many tables all passes together read at once, beyond the one that each may read regardless.
const SHARED_READS: usize = 8;
/// Requests start no pass over a namespace while this many passes are running.
const MAX_PASSES: usize = 64;
/// A request starts a pass over a large managed catalog only if none has run for this long.
const PAUSE_BETWEEN_REQUESTED_PASSES: Duration = Duration::from_secs(5);

/// Completes when a pass has ended, and says whether it has found all the tables.
pub type PassEnd = Shared<BoxFuture<'static, bool>>;

/// Starts the passes of one process.
pub struct Inspector {
    store: Store,
    backends: Arc<Backends>,
    pub setup: Setup,
    reads: Semaphore,
    passes: Mutex<HashMap<Scope, (AbortHandle, PassEnd)>>,
}

impl Inspector {
    pub fn new(store: Store, backends: Arc<Backends>, setup: Setup) -> Self {
        Self {
            store,
            backends,
            setup,
            reads: Semaphore::new(SHARED_READS),
            passes: Mutex::default(),
        }
    }

    /// Makes rounds until this future is dropped.
    pub async fn run(self: Arc<Self>) {
        loop {
            tokio::time::sleep(self.setup.round()).await;
            // The store has logged any error, and the next round will try again.
            for catalog in self.store.catalogs().await.unwrap_or_default() {
                // Calls to an upstream can cost money, so one is walked unasked only if it has opted
                // in to maintenance.
                if !catalog.definition.is_routed() && catalog.check_allows_maintenance().is_ok() {
                    let _ = self.take_turn(&catalog, self.setup.round() / 2).await;
                }
            }
        }
    }

    /// Starts a pass over a whole catalog, for a request that will not wait for it.
    pub async fn hasten(self: &Arc<Self>, catalog: &CatalogRecord) -> Result<()> {
        self.take_turn(catalog, PAUSE_BETWEEN_REQUESTED_PASSES)
            .await
    }

    /// Starts a pass over a whole catalog, unless a replica has worked on one within `pause`. For
    /// an external catalog, the pause is the maintenance interval.
    async fn take_turn(self: &Arc<Self>, catalog: &CatalogRecord, pause: Duration) -> Result<()> {
        let pause = if catalog.is_external() {
            self.setup.interval
        } else {
            let scope = Scope::new(catalog, None);
            let stamp = self.stamp(catalog);
            let pending = self.store.pending_tables(&scope, &stamp, i64::MAX, 1);
            if pending.await?.is_empty() {
                return Ok(());
            }
            pause
        };
        if self.store.claim_inspection(catalog.id, pause).await? {
            self.start(catalog, None);
        }
        Ok(())
    }

    /// Starts a pass, or joins the one that this process is making over the same scope. Returns
    /// `None` if too many are running.
    pub fn start(
        self: &Arc<Self>,
        catalog: &CatalogRecord,
        namespace: Option<&Namespace>,
    ) -> Option<PassEnd> {
        let scope = Scope::new(catalog, namespace);
        let mut passes = self.passes.lock().unwrap_or_else(PoisonError::into_inner);
        passes.retain(|_, (task, _)| !task.is_finished());
        if let Some((_, end)) = passes.get(&scope) {
            return Some(end.clone());
        }
        if namespace.is_some() && passes.len() >= MAX_PASSES {
            return None;
        }
        let pass = Pass::new(Arc::clone(self), catalog.clone(), namespace.cloned());
        let task = tokio::spawn(pass.run());
        let handle = task.abort_handle();
        let end = task
            .map(|outcome| outcome.unwrap_or(false))
            .boxed()
            .shared();
        passes.insert(scope, (handle, end.clone()));
        Some(end)
    }

    /// Stops the passes that are running.
    pub fn stop(&self) {
        let passes = self.passes.lock().unwrap_or_else(PoisonError::into_inner);
        for (task, _) in passes.values() {
            task.abort();
        }
    }

    /// Describes all that decides which advice works in a catalog, beside the tables themselves.
    pub fn stamp(&self, catalog: &CatalogRecord) -> String {
        let version = catalog.revision.entity_version;
        format!("{} catalog={version}", self.setup.advice_stamp)
    }

    /// Returns the adviser for the table that has this name.
    pub fn adviser(
        &self,
        catalog: &CatalogRecord,
        name: &TableName,
        object: &Securable,
    ) -> Result<Adviser<'_>> {
        let catalog = self.backends.open(catalog.clone());
        Adviser::new(&self.store, catalog, &self.setup, name, object.clone())
    }
}
