//! Operations on namespaces.

use nunatak_api_spec::StringMap;
use nunatak_api_spec::iceberg::UpdateNamespacePropertiesResponse;
use nunatak_catalog::{Namespace, NamespaceInfo, Page, PageRequest, PropertyChanges, Result};

use super::CatalogSession;
use super::routed::RoutedSession;
use crate::gate::{Action, Admission};

/// How much a caller asks to learn about a namespace. Each level needs a different privilege.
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

/// Loads a namespace. With [`Detail::Existence`], its properties are left out.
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
        Admission::Permit(permit) => permit.backend()?.directory().load_namespace(name).await?,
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
