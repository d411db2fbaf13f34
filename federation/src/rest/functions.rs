//! Lists and loads a REST upstream's functions. The protocol has no way to change them.

use nunatak_api_spec::iceberg::LoadFunctionResult;
use nunatak_catalog::{
    ErrorKind, Name, Namespace, Page, PageRequest, Result, TableName, url_segment,
};

use super::directory::page_of;
use super::{Call, Rest, StatusMeaning};
use crate::fault::Fault;

impl Rest {
    async fn functions_url(&self, namespace: &Namespace) -> Result<String> {
        Ok(format!(
            "{}/functions",
            self.layout_for(namespace).await?.namespace(namespace)
        ))
    }

    pub(super) async fn function_names(
        &self,
        namespace: &Namespace,
        page: &PageRequest,
    ) -> Result<Page<Name>> {
        let url = self.functions_url(namespace).await?;
        let names = self.names(&format!("{url}?")).await?;
        Ok(page_of(names, page))
    }

    pub(super) async fn function(&self, name: &TableName) -> Result<LoadFunctionResult> {
        if self.is_impossible(name.name.as_str()) {
            return Err(ErrorKind::NoSuchFunction.with(format!("Function does not exist: {name}")));
        }
        let url = format!(
            "{}/{}",
            self.functions_url(&name.namespace).await?,
            url_segment(name.name.as_str())
        );
        let meaning = StatusMeaning {
            missing: ErrorKind::NoSuchFunction,
            conflict: ErrorKind::BadGateway,
        };
        self.service
            .read(Call::get(url, meaning))
            .await?
            .json()
            .map_err(Fault::into_read_error)
    }
}
