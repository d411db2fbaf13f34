use nunatak_api_spec::StringMap;
use nunatak_api_spec::iceberg::UpdateNamespacePropertiesResponse;
use nunatak_catalog::{Namespace, NamespaceInfo, Page, PageRequest, PropertyChanges, Result};

use super::CatalogSession;
use crate::gate::Action;

pub async fn list(
    session: &CatalogSession,
    parent: Option<&Namespace>,
    page: &PageRequest,
) -> Result<Page<Namespace>> {
    let permit = session.admit(Action::ListNamespaces(parent)).await?;
    permit.list_namespaces(parent, page).await
}

pub async fn create(
    session: &CatalogSession,
    name: &Namespace,
    properties: StringMap,
) -> Result<NamespaceInfo> {
    let permit = session.admit(Action::CreateNamespace(name)).await?;
    permit.backend()?.directory().create_namespace(name, properties).await
}

pub async fn check_exists(session: &CatalogSession, name: &Namespace) -> Result<()> {
    let permit = session.admit(Action::NamespaceExists(name)).await?;
    permit.backend()?.directory().load_namespace(name).await.map(drop)
}

pub async fn load(session: &CatalogSession, name: &Namespace) -> Result<NamespaceInfo> {
    let permit = session.admit(Action::LoadNamespace(name)).await?;
    permit.backend()?.directory().load_namespace(name).await
}

pub async fn update(
    session: &CatalogSession,
    name: &Namespace,
    changes: &PropertyChanges,
) -> Result<UpdateNamespacePropertiesResponse> {
    let permit = session.admit(Action::UpdateNamespace(name)).await?;
    permit.backend()?.directory().update_namespace(name, changes).await
}

pub async fn remove(session: &CatalogSession, name: &Namespace) -> Result<()> {
    let permit = session.admit(Action::DropNamespace(name)).await?;
    permit.backend()?.directory().drop_namespace(name).await
}
