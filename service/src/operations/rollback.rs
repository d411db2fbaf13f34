//! Rolls tables back to earlier snapshots, and says who has committed a table's snapshots.
//!
//! A rollback is an ordinary commit that moves the branch `main`. It removes no snapshot, so it can
//! be undone by another rollback. It is planned from a load of each table, and its commit requires
//! that `main` has not moved since.

use std::collections::HashSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_api_spec::iceberg::CommitTableRequest;
use nunatak_api_spec::management::{AuditedCommit, Rollback, RollbackRequest, TableRollback};
use nunatak_catalog::{
    Error, ErrorKind, Kind, Namespace, Operation, Page, PageRequest, Result, Snapshots, TableName,
    cpu,
};
use nunatak_metadata::snapshot::Snapshot;
use nunatak_metadata::table::TableMetadata;
use nunatak_text::display;

use super::tabulars::MAX_TABLES_IN_TRANSACTION;
use super::{CatalogSession, namespaces, tabulars};
use crate::gate::{Action, DataCheck, Permit};
use crate::jobs::move_main;

const TABLES_AT_ONCE: usize = 8;
/// Each table has to be loaded to see whether it has changed, and the reply names them all.
const MAX_TABLES_IN_NAMESPACE: usize = 10_000;

/// The snapshot that a request asks for.
#[derive(Clone, Copy)]
enum Target<'a> {
    Snapshot(i64),
    Time(i64),
    Reference(&'a str),
}

/// What a rollback is to do to one table.
struct Plan {
    name: TableName,
    outcome: TableRollback,
    /// `None` if the table stays as it is.
    commit: Option<CommitTableRequest>,
}

fn invalid(message: impl Into<String>) -> Error {
    ErrorKind::BadRequest.with(message)
}

fn target_of(request: &RollbackRequest) -> Result<Target<'_>> {
    match (
        &request.snapshot_id,
        request.timestamp_ms,
        &request.reference,
    ) {
        (Some(id), None, None) => id
            .parse()
            .map(Target::Snapshot)
            .map_err(|_| invalid("snapshotId must be a 64-bit number in decimal digits")),
        (None, Some(time_ms), None) => Ok(Target::Time(time_ms)),
        (None, None, Some(name)) => Ok(Target::Reference(name)),
        _ => Err(invalid(
            "Give exactly one of snapshotId, timestampMs and ref",
        )),
    }
}

/// Makes the snapshot that the request names the table's current one.
pub async fn table(
    session: &CatalogSession,
    name: &TableName,
    request: &RollbackRequest,
) -> Result<Rollback> {
    let plan = plan(session, name.clone(), request).await?;
    if plan.outcome.to_snapshot_id.is_none() {
        return Err(invalid(format!("{name} had no snapshot yet at that time")));
    }
    carry_out(session, vec![plan], request.dry_run).await
}

/// Takes all the Iceberg tables in a namespace, and in those inside it, back to one time. It changes
/// all of them or none.
pub async fn namespace(
    session: &CatalogSession,
    namespace: &Namespace,
    request: &RollbackRequest,
) -> Result<Rollback> {
    let permit = session
        .admit(Action::PlanNamespaceRollback(namespace))
        .await?;
    if !matches!(target_of(request)?, Target::Time(_)) {
        return Err(invalid(
            "A namespace can be rolled back only to a time, which timestampMs gives",
        ));
    }
    let names = tables_below(session, namespace).await?;
    let plans: Vec<_> = stream::iter(names)
        .map(|name| plan(session, name, request))
        .buffered(TABLES_AT_ONCE)
        .try_collect()
        .await?;

    let changes = plans.iter().filter(|plan| plan.commit.is_some()).count();
    if changes > MAX_TABLES_IN_TRANSACTION {
        return Err(invalid(format!(
            "{changes} tables would change, and one transaction takes {MAX_TABLES_IN_TRANSACTION}"
        )));
    }
    if changes > 1 {
        let lacking = permit.backend()?.unsupported().await?;
        if lacking.contains(&Operation::CommitTransaction) {
            return Err(ErrorKind::Unsupported.with(format!(
                "Catalog {} cannot change several tables in one transaction; roll them back one \
                 by one",
                permit.catalog().name
            )));
        }
    }
    carry_out(session, plans, request.dry_run).await
}

async fn tables_below(session: &CatalogSession, root: &Namespace) -> Result<Vec<TableName>> {
    let everything = &PageRequest::default();
    let mut waiting = vec![root.clone()];
    let mut tables = Vec::new();
    while let Some(namespace) = waiting.pop() {
        let names = tabulars::list(session, Kind::Table, &namespace, everything).await?;
        tables.extend(names.items.into_iter().map(|name| namespace.table(name)));
        if tables.len() > MAX_TABLES_IN_NAMESPACE {
            return Err(invalid(format!(
                "Namespace {root} has more than the {MAX_TABLES_IN_NAMESPACE} tables that one \
                 rollback takes"
            )));
        }
        let children = namespaces::list(session, Some(&namespace), everything).await?;
        // Some upstreams ignore the parent, and a walk of their answers would never end.
        let is_child = |child: &Namespace| child.levels().count() > namespace.levels().count();
        waiting.extend(children.items.into_iter().rev().filter(is_child));
    }
    Ok(tables)
}

async fn plan(
    session: &CatalogSession,
    name: TableName,
    request: &RollbackRequest,
) -> Result<Plan> {
    let name = &name;
    let plan = |permit: Permit| async move {
        let target = target_of(request)?;
        let backend = permit.backend()?;
        let loaded = backend.load(Kind::Table, name, Snapshots::All).await?;
        let document = permit.parse_table(&loaded).await?;
        let table = document.table()?;
        cpu::run(loaded.json.len(), || plan_for(name, table, target))
    };
    session
        .admit_and_run(Action::PlanRollback(name), DataCheck::Skip, plan)
        .await
}

fn plan_for(name: &TableName, table: &TableMetadata, target: Target<'_>) -> Result<Plan> {
    let current = table.current_snapshot_id();
    let mut plan = Plan {
        name: name.clone(),
        outcome: TableRollback::new(name.into()),
        commit: None,
    };
    plan.outcome.from_snapshot_id = current.map(|id| id.to_string());
    let Some(snapshot) = find_snapshot(name, table, target)? else {
        return Ok(plan);
    };
    let id = snapshot.snapshot_id;
    plan.outcome.to_snapshot_id = Some(id.to_string());
    plan.outcome.to_timestamp_ms = Some(snapshot.timestamp_ms);
    if current == Some(id) {
        return Ok(plan);
    }

    plan.commit = Some(move_main(table, [], id)?);
    plan.outcome.changed = true;
    Ok(plan)
}

/// Returns `None` for a time before the table's very first snapshot.
fn find_snapshot(
    name: &TableName,
    table: &TableMetadata,
    target: Target<'_>,
) -> Result<Option<Snapshot>> {
    let with_id = |id| {
        let mut snapshots = table.snapshots();
        snapshots.find(|snapshot| snapshot.snapshot_id == id)
    };
    let id = match target {
        Target::Snapshot(id) => id,
        Target::Reference(reference) => {
            let missing = || {
                let shown: String = reference.chars().take(256).collect();
                ErrorKind::NotFound.with(format!("{name} has no tag or branch {shown}"))
            };
            table.reference(reference).ok_or_else(missing)?.snapshot_id
        }
        Target::Time(time_ms) => match (table.snapshot_id_at(time_ms), table.start_of_log()) {
            (Some(id), _) => id,
            (None, None) if table.current_snapshot_id().is_none() => return Ok(None),
            (None, None) => return Err(invalid(format!("{name} has no snapshot log"))),
            (None, Some((_, oldest))) if with_id(oldest).is_some_and(is_very_first) => {
                return Ok(None);
            }
            (None, Some((start_ms, _))) => {
                return Err(invalid(format!(
                    "The history of {name} goes back only to {} UTC, since older snapshots have \
                     expired",
                    display::time(start_ms)
                )));
            }
        },
    };
    let missing =
        || ErrorKind::NotFound.with(format!("{name} has no snapshot {id}; it may have expired"));
    with_id(id).map(Some).ok_or_else(missing)
}

/// A snapshot that has replaced a whole table has no parent either, but a later sequence number.
/// In format version 1 only its totals tell that a snapshot has lost its parent to an expiry.
fn is_very_first(snapshot: Snapshot) -> bool {
    let number = |key: &str| snapshot.summary.as_ref()?.get(key)?.parse::<u64>().ok();
    let has_inherited =
        number("total-data-files").unwrap_or(0) > number("added-data-files").unwrap_or(0);
    snapshot.parent_snapshot_id.is_none()
        && snapshot
            .sequence_number
            .map_or(!has_inherited, |number| number <= 1)
}

async fn carry_out(session: &CatalogSession, plans: Vec<Plan>, dry_run: bool) -> Result<Rollback> {
    let mut outcomes = Vec::new();
    let mut changes = Vec::new();
    for plan in plans {
        outcomes.push(plan.outcome);
        changes.extend(plan.commit.map(|commit| (plan.name, commit)));
    }
    if !dry_run && !changes.is_empty() {
        let changes = &changes[..];
        let commit = |permit: Permit| async move {
            let backend = permit.backend()?;
            // Not every backend has transactions, and one table needs none.
            let [(name, request)] = changes else {
                return backend.commit_transaction(changes).await;
            };
            backend.commit_table(name, request).await?;
            Ok(())
        };
        session
            .admit_and_run(Action::RollBack(changes), DataCheck::Skip, commit)
            .await?;
    }
    Ok(Rollback::new(dry_run, outcomes))
}

/// Returns a page of the commits that have added the table's snapshots, as far as the audit trail
/// still has them.
pub async fn commits(
    session: &CatalogSession,
    name: &TableName,
    page: &PageRequest,
) -> Result<Page<AuditedCommit>> {
    let read = |permit: Permit| async move {
        let backend = permit.backend()?;
        let loaded = backend.load(Kind::Table, name, Snapshots::All).await?;
        let document = permit.parse_table(&loaded).await?;
        let table = document.table()?;
        let ids: HashSet<String> = cpu::run(loaded.json.len(), || {
            let snapshots = table.snapshots();
            snapshots.map(|each| each.snapshot_id.to_string()).collect()
        });
        // This also leaves out the commits to an earlier table of the same name, which the caller
        // may have had no right to.
        let mut commits = permit.authors().commits(name, page).await?;
        commits.items.retain_mut(|commit| {
            commit.snapshot_ids.retain(|id| ids.contains(id));
            !commit.snapshot_ids.is_empty()
        });
        Ok(commits)
    };
    session
        .admit_and_run(Action::ReadCommits(name), DataCheck::Skip, read)
        .await
}
