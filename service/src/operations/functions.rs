//! Lists and loads SQL functions. Only an external catalog whose upstream speaks REST can have any.

use nunatak_api_spec::iceberg::LoadFunctionResult;
use nunatak_catalog::{Name, Namespace, Page, PageRequest, Result, TableName};

use super::CatalogSession;
use crate::gate::Action;

pub async fn list(
    session: &CatalogSession,
    namespace: &Namespace,
    page: &PageRequest,
) -> Result<Page<Name>> {
    let permit = session.admit(Action::ListFunctions(namespace)).await?;
    permit.backend()?.list_functions(namespace, page).await
}

pub async fn load(session: &CatalogSession, name: &TableName) -> Result<LoadFunctionResult> {
    let permit = session.admit(Action::LoadFunction(name)).await?;
    permit.backend()?.load_function(name).await
}
