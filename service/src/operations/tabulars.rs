//! Operations on Iceberg tables and views, which are together called *tabulars*.

use std::borrow::Cow;
use std::collections::HashMap;

use nunatak_api_spec::iceberg::{
    CommitTableRequest, CommitViewRequest, CreateTableRequest, CreateViewRequest, RegisterRequest,
};
use nunatak_catalog::{
    ErrorKind, Kind, Loaded, Name, Namespace, Page, PageRequest, Purge, Result, Snapshots,
    TableName, cpu,
};
use nunatak_metadata::table::TableUpdate;
use nunatak_store::CatalogRecord;

use super::delegation::{self, Delegated, Wanted};
use super::routed::RoutedSession;
use super::{CatalogSession, client_locations, view_owners};
use crate::gate::{Action, Admission, DataCheck, Permit, Visible};

/// Catalog properties with this prefix are the default properties of new tables. The Java client
/// applies them itself, but other clients leave that to the server.
pub(super) const TABLE_DEFAULT_PREFIX: &str = "table-default.";
pub(super) const MAX_TABLES_IN_TRANSACTION: usize = 1000;
/// No engine sends nearly this many, and a commit holds its table's lock while they are applied.
const MAX_UPDATES: usize = 10_000;

/// Refuses a commit that is too long. Removals of snapshots do not count, because the Java client
/// sends one for each snapshot that it expires.
fn check_length(request: &CommitTableRequest) -> Result<()> {
    let updates = request
        .updates
        .iter()
        .filter(|update| !matches!(update, TableUpdate::RemoveSnapshots { .. }));
    check_count(updates.count().max(request.requirements.len()))
}

fn check_count(count: usize) -> Result<()> {
    if count > MAX_UPDATES {
        return Err(ErrorKind::BadRequest.with(format!(
            "A commit may have at most {MAX_UPDATES} updates and as many requirements, not {count}"
        )));
    }
    Ok(())
}

/// Lists the tables, views or generic tables of a namespace that the caller may see.
pub async fn list(
    session: &CatalogSession,
    kind: Kind,
    namespace: &Namespace,
    page: &PageRequest,
) -> Result<Page<Name>> {
    match session.admit_or_stop(Action::List(kind, namespace)).await? {
        Admission::Permit(permit) => permit.list(kind, namespace, page).await,
        Admission::RoutedCatalog(routed) => {
            RoutedSession::new(session, routed)
                .list(kind, namespace, page)
                .await
        }
    }
}

/// Fails unless the table or view exists.
pub async fn check_exists(session: &CatalogSession, kind: Kind, name: &TableName) -> Result<()> {
    let check = |permit: Permit| async move { permit.backend()?.check_exists(kind, name).await };
    session
        .admit_and_run(Action::Exists(kind, name), DataCheck::Skip, check)
        .await
}

/// Loads a table's metadata, with as much of the `wanted` access to its files as can be given.
pub async fn load_table(
    session: &CatalogSession,
    name: &TableName,
    snapshots: Snapshots,
    wanted: Wanted,
) -> Result<Delegated> {
    let load = |permit: Permit| async move {
        let Visible {
            loaded,
            read_restrictions,
        } = permit.load_table(name, snapshots).await?;
        let access = delegation::table_access(session, &permit, name, &loaded, wanted).await?;
        Ok(Delegated {
            loaded,
            access,
            read_restrictions,
        })
    };
    session
        .admit_and_run(Action::Load(Kind::Table, name), wanted.data_check(), load)
        .await
}

pub async fn load_view(session: &CatalogSession, name: &TableName) -> Result<Loaded> {
    let load = |permit: Permit| async move {
        let view = permit
            .backend()?
            .load(Kind::View, name, Snapshots::All)
            .await?;
        view_owners::checked(&permit, view).await
    };
    session
        .admit_and_run(Action::Load(Kind::View, name), DataCheck::Skip, load)
        .await
}

/// Creates or stages a table, with the catalog's defaults for the properties that the request
/// omits.
pub async fn create_table(
    session: &CatalogSession,
    namespace: &Namespace,
    request: &CreateTableRequest,
    wanted: Wanted,
) -> Result<Delegated> {
    let name = namespace.table(Name::new(&request.name)?);
    let permit = session
        .admit_checking(Action::Create(Kind::Table, &name), wanted.data_check())
        .await?;
    client_locations::check_create(
        &permit,
        request.location.as_ref(),
        request.properties.as_ref(),
    )?;
    let mut request = Cow::Borrowed(request);
    for (key, value) in &permit.catalog().definition.properties {
        if let Some(key) = key.strip_prefix(TABLE_DEFAULT_PREFIX) {
            cpu::run(request.verbatim.0.len(), || request.to_mut())
                .properties
                .get_or_insert_default()
                .entry(key.to_owned())
                .or_insert_with(|| value.clone());
        }
    }
    let loaded = permit.backend()?.create_table(&name, &request).await?;
    delegation::new_table_access(session, &permit, &name, loaded, wanted).await
}

pub async fn create_view(
    session: &CatalogSession,
    namespace: &Namespace,
    request: &CreateViewRequest,
) -> Result<Loaded> {
    let name = namespace.table(Name::new(&request.name)?);
    let permit = session.admit(Action::Create(Kind::View, &name)).await?;
    client_locations::check_create(
        &permit,
        request.location.as_ref(),
        request.properties.as_ref(),
    )?;
    let view = permit.backend()?.create_view(&name, request).await?;
    if permit.is_trusted_engine() {
        view_owners::vouch(&permit, &view).await;
    }
    Ok(view)
}

/// Adds a table or view from a metadata file that already exists.
pub async fn register(
    session: &CatalogSession,
    kind: Kind,
    namespace: &Namespace,
    request: &RegisterRequest,
    wanted: Wanted,
) -> Result<Delegated> {
    let name = namespace.table(Name::new(&request.name)?);
    let action = Action::Register {
        kind,
        name: &name,
        overwrite: request.overwrite == Some(true),
    };
    let permit = session.admit_checking(action, wanted.data_check()).await?;
    let loaded = permit.backend()?.register(kind, &name, request).await?;
    delegation::new_table_access(session, &permit, &name, loaded, wanted).await
}

/// Commits updates to a table, or completes a staged create.
pub async fn commit_table(
    session: &CatalogSession,
    name: &TableName,
    request: &CommitTableRequest,
) -> Result<Loaded> {
    check_length(request)?;
    let commit = |permit: Permit| async move {
        client_locations::check_commit(&permit, name, request).await?;
        permit.backend()?.commit_table(name, request).await
    };
    session
        .admit_and_run(Action::CommitTable(name, request), DataCheck::Skip, commit)
        .await
}

pub async fn commit_view(
    session: &CatalogSession,
    name: &TableName,
    request: &CommitViewRequest,
) -> Result<Loaded> {
    let requirement_count = request.requirements.as_ref().map_or(0, Vec::len);
    check_count(request.updates.len().max(requirement_count))?;
    let commit = |permit: Permit| async move {
        client_locations::check_view_commit(&permit, request)?;
        let may_vouch = view_owners::may_vouch(&permit, request);
        let view = permit.backend()?.commit_view(name, request).await?;
        if may_vouch {
            view_owners::vouch(&permit, &view).await;
        }
        Ok(view)
    };
    session
        .admit_and_run(Action::CommitView(name, request), DataCheck::Skip, commit)
        .await
}

/// Commits to all the tables or to none.
pub async fn commit_transaction(
    session: &CatalogSession,
    requests: Vec<CommitTableRequest>,
) -> Result<()> {
    if !(1..=MAX_TABLES_IN_TRANSACTION).contains(&requests.len()) {
        let message =
            format!("table-changes must hold between 1 and {MAX_TABLES_IN_TRANSACTION} changes");
        return Err(ErrorKind::BadRequest.with(message));
    }
    for request in &requests {
        check_length(request)?;
    }
    let named = |request: CommitTableRequest| match &request.identifier {
        Some(identifier) => Ok((TableName::try_from(identifier)?, request)),
        None => Err(ErrorKind::BadRequest.with("Each of the table-changes needs an identifier")),
    };
    let changes = &requests
        .into_iter()
        .map(named)
        .collect::<Result<Vec<_>>>()?;
    let commit = |permit: Permit| async move {
        for (name, request) in changes {
            client_locations::check_commit(&permit, name, request).await?;
        }
        let changes = with_one_spelling(permit.catalog(), changes);
        permit.backend()?.commit_transaction(&changes).await
    };
    session
        .admit_and_run(Action::CommitTransaction(changes), DataCheck::Skip, commit)
        .await
}

/// Gives each table of a transaction its first spelling, since a backend tells tables apart by their
/// names as they are written.
fn with_one_spelling<'a>(
    catalog: &CatalogRecord,
    changes: &'a [(TableName, CommitTableRequest)],
) -> Cow<'a, [(TableName, CommitTableRequest)]> {
    let mut first_spellings = HashMap::new();
    let mut respelled = Cow::Borrowed(changes);
    for (index, (name, _)) in changes.iter().enumerate() {
        let key = (
            catalog.key(name.namespace.path()),
            catalog.key(name.name.as_str()),
        );
        let first = *first_spellings.entry(key).or_insert(name);
        if first != name {
            respelled.to_mut()[index].0 = first.clone();
        }
    }
    respelled
}

pub async fn rename(
    session: &CatalogSession,
    kind: Kind,
    from: &TableName,
    to: &TableName,
) -> Result<()> {
    let permit = session.admit(Action::Rename { kind, from, to }).await?;
    permit.backend()?.directory().rename(kind, from, to).await
}

/// Drops a table or view.
pub async fn remove(
    session: &CatalogSession,
    kind: Kind,
    name: &TableName,
    purge: Purge,
) -> Result<()> {
    let permit = session.admit(Action::Drop(kind, name, purge)).await?;
    permit.backend()?.remove(kind, name, purge).await
}

/// Removes a table from the catalog without touching its files, and returns its last metadata.
pub async fn unregister(session: &CatalogSession, name: &TableName) -> Result<Loaded> {
    let permit = session.admit(Action::Unregister(name)).await?;
    permit.backend()?.unregister(name).await
}
