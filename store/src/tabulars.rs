//! Reads, swaps and removes the pointers of a managed catalog's tables and views.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use nunatak_api_spec::management::AuditEntry;
use nunatak_catalog::custody::{Custodian, Inquiry, PurgeOrder};
use nunatak_catalog::{
    Condemned, Document, Entry, Error, ErrorKind, Freshness, Pointer, PointerStore, Referee,
    Result, Swap, SwapOutcome, TableName, Ticket,
};
use nunatak_storage::{Location, Storage};
use uuid::Uuid;

use crate::db::{Sql, Transaction, params};
use crate::dropped::Hold;
use crate::reservation::{Reservation, lock_key};
use crate::{
    Arrival, Lookup, ManagedPointers, Origin, Purge, Purged, Store, access, claims, dropped, jobs,
    millis, origin, protection, restrictions,
};

/// Builds [`MOVE_POINTER`]. `$unreserved` tests that no other commit has reserved the table.
macro_rules! move_pointer_if {
    ($unreserved:literal) => {
        concat!(
            "UPDATE tabulars
             SET metadata_file = $6, metadata_hash = $7
             WHERE id = $1 AND namespace_id = $2 AND name_key = $3
               AND metadata_file = $4 AND metadata_hash = $5
               AND ($8 OR ",
            $unreserved,
            ")"
        )
    };
}

/// Moves a pointer, provided that the row is as expected and no other commit has reserved it. `$8`
/// says that this commit holds the reservation, and `$9` is the key of its lock. SQLite has no
/// reservations.
const MOVE_POINTER: Sql = Sql {
    postgres: move_pointer_if!("pg_try_advisory_xact_lock_shared($9)"),
    sqlite: move_pointer_if!("$9 IS NOT NULL"),
};

#[async_trait]
impl PointerStore for ManagedPointers {
    fn shares_files(&self, name: &TableName) -> bool {
        self.is_mirror() || self.origin_of(name).is_some()
    }

    fn is_mirror(&self) -> bool {
        self.catalog.is_mirror()
    }

    fn check_version(
        &self,
        name: &TableName,
        previous: Option<&Document>,
        next: &Document,
    ) -> Result<()> {
        self.catalog.check_not_mirror()?;
        self.check_metadata_folder(previous, next)?;
        if let Some(origin) = self.origin_of(name)
            && let Some(previous) = previous
        {
            origin.check_commit(name, previous, next)?;
        }
        Ok(())
    }

    async fn entry(&self, name: &TableName, freshness: Freshness) -> Result<Option<Entry>> {
        let pinned = self.pins.tabular(name)?;
        if freshness == Freshness::SinceRequest {
            return Ok(pinned.map(|row| row.entry.clone()));
        }
        let latest = self
            .store
            .look_up(Lookup::tabular(&self.catalog.name, name))
            .await?
            .tabular;
        // A table that has taken the pinned table's name is not the one that was authorized.
        Ok(latest
            .filter(|row| pinned.is_none_or(|pinned| pinned.id == row.id))
            .map(|row| row.entry))
    }

    async fn default_location(&self, name: &TableName) -> Result<String> {
        self.generate_folder(name).await
    }

    async fn check_unclaimed(&self, name: &TableName, locations: &[Location]) -> Result<()> {
        self.make_room(name, locations, Inquiry::Taking).await
    }

    async fn check_staging(&self, name: &TableName, locations: &[Location]) -> Result<()> {
        self.make_room(name, locations, Inquiry::Staging).await
    }

    async fn can_guard(&self, name: &TableName, folder: &Location) -> Result<bool> {
        self.is_vacant(name, folder).await
    }

    async fn has_table_in(&self, folders: &[Location], _: Inquiry) -> Result<bool> {
        for folder in folders {
            if self.store.is_claimed(folder).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn referee(&self) -> Option<&dyn Referee> {
        Some(self)
    }

    async fn check_not_repeated(&self) -> Result<()> {
        self.store.check_not_repeated().await
    }

    async fn swap(&self, swaps: &[Swap<'_>]) -> Result<SwapOutcome> {
        let reservation = self.reservation.take();
        for swap in swaps {
            // A registration writes no new version, so its file has not been checked yet.
            if swap.expected.is_none() || swap.is_replacement() {
                self.check_metadata_inside(swap.document, &swap.new.file)?;
            }
        }
        let tx = self.store.begin().await?;
        self.swap_in(tx, swaps, reservation).await
    }

    /// A table that is still in an import's source has rules that depend on the request's own view of
    /// it.
    fn ticket(&self, name: &TableName) -> Option<Ticket> {
        let row = self.pins.tabular(name).ok()??;
        let is_plain = row.origin.is_none() && matches!(self.arrival, Arrival::ByRequest);
        is_plain.then(|| Ticket::new(row.id, self.store.clone()))
    }

    async fn check_tickets(&self, tickets: &[&Ticket]) -> Result<Vec<Result<()>>> {
        self.store.check_none_repeated(&handles_in(tickets)?).await
    }

    async fn swap_for(&self, tickets: &[&Ticket], swaps: &[Swap<'_>]) -> Result<SwapOutcome> {
        let reservation = self.reservation.take();
        match self.store.begin_shared(&handles_in(tickets)?).await? {
            Some(tx) => self.swap_in(tx, swaps, reservation).await,
            // The next attempt finds out whose key has been taken, and goes without that member.
            None => Ok(SwapOutcome::Conflict),
        }
    }

    fn custodian(&self, _: &Arc<Storage>) -> Custodian {
        self.custodian.clone()
    }

    async fn remove_entry(
        &self,
        name: &TableName,
        expected: &Pointer,
        purge: Option<Condemned<'_>>,
    ) -> Result<SwapOutcome> {
        self.remove_row(
            name,
            expected,
            purge.map(|condemned| condemned.order),
            self.catalog.drop_hold(),
        )
        .await
    }

    /// Another catalog takes over the table, so there is no hold during which this one could
    /// restore it.
    async fn release(&self, name: &TableName, expected: &Pointer) -> Result<SwapOutcome> {
        self.remove_row(name, expected, None, Duration::ZERO).await
    }
}

#[async_trait]
impl Referee for ManagedPointers {
    async fn reserve(&self, names: &[&TableName]) {
        let ids: Vec<Uuid> = names
            .iter()
            .filter_map(|name| Some(self.pins.tabular(name).ok()??.id))
            .collect();
        self.reservation.reserve(&self.store, &ids).await;
    }

    fn release(&self) {
        self.reservation.take();
    }
}

/// Returns each request's handle on the store.
fn handles_in<'a>(tickets: &[&'a Ticket]) -> Result<Vec<&'a Store>> {
    tickets.iter().map(|ticket| ticket.request()).collect()
}

impl ManagedPointers {
    async fn swap_in(
        &self,
        mut tx: Transaction,
        swaps: &[Swap<'_>],
        reservation: Option<Reservation>,
    ) -> Result<SwapOutcome> {
        // Rows are locked in the same order on every replica, so two transactions cannot deadlock.
        let mut ordered = Vec::with_capacity(swaps.len());
        for swap in swaps {
            ordered.push((self.row_key(swap.name)?, swap));
        }
        ordered.sort_by(|(a, _), (b, _)| a.cmp(b));

        if swaps.iter().any(|swap| !swap.claims.owned.is_empty()) {
            claims::lock(&mut tx).await?;
        }
        for (key, swap) in ordered {
            let Some(id) = self
                .write_pointer(&mut tx, &key, swap, reservation.as_ref())
                .await?
            else {
                return Ok(SwapOutcome::Conflict);
            };
            if let Arrival::ByNotification(timestamp) = self.arrival {
                note_notification(&mut tx, id, swap.name, timestamp).await?;
            }
            // Protection does not apply to an import, which replaces a table only with a later
            // version of itself. Nor does it to a notification, since a mirror follows its sender.
            let replaces_table = swap.is_replacement() && swap.expected != Some(swap.new);
            let is_notified = matches!(self.arrival, Arrival::ByNotification(_));
            if replaces_table && !is_notified && self.import_origin().is_none() {
                let namespace = self.pins.namespace(&swap.name.namespace)?;
                protection::check(
                    &mut tx,
                    namespace,
                    Some(id),
                    &format!("replace {}", swap.name),
                )
                .await?;
            }
            if !claims::apply(&mut tx, swap.claims, id).await? {
                return Ok(SwapOutcome::Conflict);
            }
            note_file(&mut tx.records, swap);
            if let Some(adopted) = self.import_origin() {
                origin::write(&mut tx, id, Some(adopted)).await?;
                restrictions::inherit(&mut tx, (self.catalog.id, id), swap.name, adopted, None)
                    .await?;
            }
        }
        commit(tx).await
    }

    /// Deletes a table's row if its pointer is still `expected`. The table can be restored for the
    /// time of `hold`, and any purge is due after that.
    async fn remove_row(
        &self,
        name: &TableName,
        expected: &Pointer,
        purge: Option<&PurgeOrder>,
        hold: Duration,
    ) -> Result<SwapOutcome> {
        let Some(id) = self.pins.tabular(name)?.map(|row| row.id) else {
            return Ok(SwapOutcome::Conflict);
        };
        let (_, key) = self.row_key(name)?;
        let namespace = self.pins.namespace(&name.namespace)?;
        let mut tx = self.store.begin().await?;
        access::raise_epoch_if_granted(&mut tx, id).await?;
        let lock = "UPDATE tabulars
                    SET kind = kind
                    WHERE id = $1 AND namespace_id = $2 AND name_key = $3 AND metadata_file = $4";
        if !tx
            .execute(lock, params![id, namespace.id, &key, &expected.file])
            .await?
        {
            return Ok(SwapOutcome::Conflict);
        }
        protection::check(&mut tx, namespace, Some(id), &format!("drop {name}")).await?;
        let drop_id = Uuid::now_v7();
        let dropped_ms = tx.now_ms().await?;
        let expires_ms = dropped_ms + millis(hold);
        if !hold.is_zero() {
            let hold = Hold {
                id: drop_id,
                purge: purge.is_some(),
                dropped_ms,
                expires_ms,
            };
            dropped::insert(&mut tx, &hold, id, namespace).await?;
        }
        tx.execute("DELETE FROM tabulars WHERE id = $1", params![id])
            .await?;
        if let Some(order) = purge {
            let folders = claims::hand_to_purge(&mut tx, id, drop_id).await?;
            Purge::new(&self.catalog, name, order, Purged::Folders(folders))
                .insert(&mut tx, drop_id)
                .await?;
            jobs::reschedule(&mut tx, drop_id, expires_ms).await?;
        }
        claims::release(&mut tx, id).await?;
        let outcome = commit(tx).await;
        if purge.is_some() {
            self.store.shared.job_added.notify_one();
        }
        outcome
    }

    /// Returns the origin to give to the tables that are written, if an import is writing them.
    fn import_origin(&self) -> Option<&Origin> {
        match &self.arrival {
            Arrival::ByImport(origin) => origin.as_ref(),
            Arrival::ByRequest | Arrival::ByNotification(_) => None,
        }
    }

    /// Returns the origin of a pinned table that is still in its source catalog too.
    pub(crate) fn origin_of(&self, name: &TableName) -> Option<&Origin> {
        self.pins.tabular(name).ok()??.origin.as_ref()
    }

    /// Returns the namespace's id and the name's key, which together identify a table's row.
    pub(crate) fn row_key(&self, name: &TableName) -> Result<(Uuid, String)> {
        Ok((
            self.pins.namespace(&name.namespace)?.id,
            self.catalog.key(name.name.as_str()),
        ))
    }

    /// Moves a pointer, or inserts the row of a new table. Returns the row's id, or `None` if the
    /// row is not as the swap expects.
    async fn write_pointer(
        &self,
        tx: &mut Transaction,
        (namespace, key): &(Uuid, String),
        swap: &Swap<'_>,
        reservation: Option<&Reservation>,
    ) -> Result<Option<Uuid>> {
        let Swap {
            name, kind, new, ..
        } = *swap;
        let file = &new.file;
        let hash = &new.fingerprint.bytes()[..];
        match (self.pins.tabular(name)?, swap.expected) {
            // An import may replace only the version that it has looked at.
            (Some(pinned), Some(expected))
                if self.import_origin().is_some() && pinned.entry.pointer != *expected =>
            {
                Err(Error::contended(name))
            }
            (Some(pinned), Some(expected)) => {
                let values = params![
                    pinned.id,
                    *namespace,
                    key,
                    &expected.file,
                    &expected.fingerprint.bytes()[..],
                    file,
                    hash,
                    reservation.is_some(),
                    lock_key(pinned.id)
                ];
                let moved = tx.execute(MOVE_POINTER, values).await?;
                Ok(if moved { Some(pinned.id) } else { None })
            }
            (None, None) => {
                let sql = "INSERT INTO tabulars
                             (id, namespace_id, name_key, name, kind, metadata_file, metadata_hash)
                           VALUES ($1, $2, $3, $4, $5, $6, $7)
                           ON CONFLICT DO NOTHING";
                let id = Uuid::now_v7();
                let values = params![
                    id,
                    *namespace,
                    key,
                    name.name.as_str(),
                    kind.as_str(),
                    file,
                    hash
                ];
                let inserted = tx.execute(sql, values).await.map_err(|error| {
                    error.reference_means(Error::no_such_namespace(&name.namespace))
                })?;
                Ok(if inserted { Some(id) } else { None })
            }
            // The gate authorized a change to an existing object and the swap would create one, or
            // the other way round.
            _ => Err(ErrorKind::CommitFailed.with(format!(
                "Another request created or dropped {name}; try again"
            ))),
        }
    }
}

/// Records a notification's timestamp, and fails unless it is later than the table's last.
async fn note_notification(
    tx: &mut Transaction,
    id: Uuid,
    name: &TableName,
    timestamp: i64,
) -> Result<()> {
    let sql = "UPDATE tabulars SET notified_at = $2
               WHERE id = $1 AND (notified_at IS NULL OR notified_at < $2)";
    if tx.execute(sql, params![id, timestamp]).await? {
        return Ok(());
    }
    Err(ErrorKind::AlreadyExists.with(format!(
        "A notification with a newer timestamp has been processed for table {name}"
    )))
}

/// Adds the new metadata file to the audit records that are about the swapped table.
fn note_file(records: &mut [AuditEntry], Swap { name, new, .. }: &Swap<'_>) {
    for target in records
        .iter_mut()
        .filter_map(|record| record.target.as_mut())
    {
        if target.name.as_deref() == Some(name.name.as_str())
            && name.namespace.levels().eq(&target.namespace)
        {
            target.metadata_location = Some(new.file.clone());
        }
    }
}

/// Commits, and reports a commit that the database did not confirm as an unknown outcome.
async fn commit(tx: Transaction) -> Result<SwapOutcome> {
    match tx.commit().await {
        Err(error) if error.kind == ErrorKind::CommitStateUnknown => {
            Ok(SwapOutcome::Unknown(error.message))
        }
        Err(error) => Err(error),
        Ok(()) => Ok(SwapOutcome::Committed),
    }
}
