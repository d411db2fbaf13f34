//! Functions, which only a REST upstream can have.

use nunatak_api_spec::iceberg::LoadFunctionResult;
use nunatak_catalog::{Name, Namespace, Page, PageRequest, Result, TableName};

use super::CatalogSession;
use crate::gate::Action;

pub async fn list(
    session: &CatalogSession,
    namespace: &Namespace,
    page: &PageRequest,
) -> Result<Page<Name>> {
    session
        .admit(Action::ListFunctions(namespace))
        .await?
        .backend()?
        .list_functions(namespace, page)
        .await
}

pub async fn load(session: &CatalogSession, name: &TableName) -> Result<LoadFunctionResult> {
    session
        .admit(Action::LoadFunction(name))
        .await?
        .backend()?
        .load_function(name)
        .await
}
