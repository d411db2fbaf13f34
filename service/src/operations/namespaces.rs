//! Operations on namespaces.

use nunatak_api_spec::StringMap;
use nunatak_api_spec::iceberg::UpdateNamespacePropertiesResponse;
use nunatak_catalog::{
    ErrorKind, Namespace, NamespaceInfo, Page, PageRequest, PropertyChanges, Result,
};

use super::CatalogSession;
use super::routed::RoutedSession;
use crate::gate::{Action, Admission};

/// How much a caller asks to learn about a namespace.
#[derive(Debug, Clone, Copy)]
pub enum Detail {
    Existence,
    Properties,
}

/// Lists the children of `parent`, or the top-level namespaces, that the caller may see.
pub async fn list(
    session: &CatalogSession,
    parent: Option<&Namespace>,
    page: &PageRequest,
) -> Result<Page<Namespace>> {
    match session
        .admit_or_stop(Action::ListNamespaces(parent))
        .await?
    {
        Admission::Permit(permit) => permit.list_namespaces(parent, page).await,
        Admission::RoutedCatalog(routed) => {
            RoutedSession::new(session, routed)
                .list_namespaces(parent, page)
                .await
        }
    }
}

pub async fn create(
    session: &CatalogSession,
    name: &Namespace,
    properties: StringMap,
) -> Result<NamespaceInfo> {
    match session.admit_or_stop(Action::CreateNamespace(name)).await? {
        Admission::Permit(permit) => {
            permit
                .backend()?
                .directory()
                .create_namespace(name, properties)
                .await
        }
        Admission::RoutedCatalog(routed) => {
            RoutedSession::new(session, routed)
                .create_namespace(name, properties)
                .await
        }
    }
}

/// Creates a namespace and its ancestors where they are missing, as a step towards another change.
pub(super) async fn create_missing(session: &CatalogSession, name: &Namespace) -> Result<()> {
    // The idempotency key belongs to the change that was asked for.
    let mut keyless = session.at(&session.catalog);
    keyless.session.caller.attempt = None;
    let innermost_first: Vec<_> = name.and_ancestors().collect();
    for level in innermost_first.iter().rev() {
        let loaded = load(&keyless, level, Detail::Existence).await;
        if loaded.is_err_and(|error| error.kind.is_missing_name()) {
            match create(&keyless, level, StringMap::new()).await {
                Err(error) if error.kind != ErrorKind::AlreadyExists => return Err(error),
                // Another request may have created it meanwhile.
                _ => {}
            }
        }
    }
    Ok(())
}

/// Loads a namespace. Its properties are left out with [`Detail::Existence`], and for a caller who
/// may see it in a listing but not read them.
pub async fn load(
    session: &CatalogSession,
    name: &Namespace,
    wanted: Detail,
) -> Result<NamespaceInfo> {
    let action = match wanted {
        Detail::Existence => Action::NamespaceExists(name),
        Detail::Properties => Action::LoadNamespace(name),
    };
    let mut info = match session.admit_or_stop(action).await? {
        Admission::Permit(permit) => permit.load_namespace(name).await?,
        Admission::RoutedCatalog(routed) => {
            RoutedSession::new(session, routed)
                .load_namespace(name, wanted)
                .await?
        }
    };
    if matches!(wanted, Detail::Existence) {
        info.properties.clear();
    }
    Ok(info)
}

/// Sets and removes properties of a namespace.
pub async fn update(
    session: &CatalogSession,
    name: &Namespace,
    changes: &PropertyChanges,
) -> Result<UpdateNamespacePropertiesResponse> {
    let permit = session
        .admit(Action::UpdateNamespace(name, changes))
        .await?;
    permit
        .backend()?
        .directory()
        .update_namespace(name, changes)
        .await
}

/// Drops a namespace, which must be empty.
pub async fn remove(session: &CatalogSession, name: &Namespace) -> Result<()> {
    match session.admit_or_stop(Action::DropNamespace(name)).await? {
        Admission::Permit(permit) => permit.backend()?.directory().drop_namespace(name).await,
        Admission::RoutedCatalog(routed) => {
            RoutedSession::new(session, routed)
                .drop_namespace(name)
                .await
        }
    }
}
