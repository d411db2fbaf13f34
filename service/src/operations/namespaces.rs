use nunatak_api_spec::StringMap;
use nunatak_api_spec::iceberg::UpdateNamespacePropertiesResponse;
use nunatak_catalog::{Namespace, NamespaceInfo, Page, PageRequest, PropertyChanges, Result};

use super::CatalogSession;
use super::routed::Routed;
use crate::gate::{Action, Admission};

/// How much a caller is to learn about a namespace.
#[derive(Debug, Clone, Copy)]
pub enum Detail {
    Existence,
    Properties,
}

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
        Admission::RoutedCatalog(routed_catalog) => {
            Routed(session, routed_catalog)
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
        Admission::RoutedCatalog(routed_catalog) => {
            Routed(session, routed_catalog)
                .create_namespace(name, properties)
                .await
        }
    }
}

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
        Admission::RoutedCatalog(routed_catalog) => {
            Routed(session, routed_catalog)
                .load_namespace(name, wanted)
                .await?
        }
    };
    info.properties
        .retain(|_, _| matches!(wanted, Detail::Properties));
    Ok(info)
}

pub async fn update(
    session: &CatalogSession,
    name: &Namespace,
    changes: &PropertyChanges,
) -> Result<UpdateNamespacePropertiesResponse> {
    let permit = session.admit(Action::UpdateNamespace(name)).await?;
    permit
        .backend()?
        .directory()
        .update_namespace(name, changes)
        .await
}

pub async fn remove(session: &CatalogSession, name: &Namespace) -> Result<()> {
    match session.admit_or_stop(Action::DropNamespace(name)).await? {
        Admission::Permit(permit) => permit.backend()?.directory().drop_namespace(name).await,
        Admission::RoutedCatalog(routed_catalog) => {
            Routed(session, routed_catalog).drop_namespace(name).await
        }
    }
}
