//! Serves generic tables, for a REST service whose own API has them.

use async_trait::async_trait;
use nunatak_catalog::{
    Error, GenericChanges, GenericTables, Kind, LoadedGeneric, Namespace, Operation, Result,
    TableName,
};

use super::access::Recipients;
use super::{NativeApi, Rest};

impl Rest {
    fn native_for(&self, name: &TableName) -> Result<&dyn NativeApi> {
        let can_exist = self.can_exist(&name.namespace) && !self.is_impossible(name.name.as_str());
        match self.service.profile.native.as_deref() {
            Some(native) if can_exist => Ok(native),
            _ => Err(Error::no_such(Kind::Generic, name)),
        }
    }

    pub(super) async fn generic_names(&self, namespace: &Namespace) -> Result<Vec<String>> {
        match &self.service.profile.native {
            Some(native) if self.can_exist(namespace) => {
                native.generic_names(&self.service, namespace).await
            }
            _ => Err(Error::no_such_namespace(namespace)),
        }
    }
}

#[async_trait]
impl GenericTables for Rest {
    fn lacks(&self) -> &'static [Operation] {
        &[Operation::Create(Kind::Generic)]
    }

    /// The native API is told what a credential is to allow, so readers can have one too. But a
    /// credential that never expires was not made for this request and may allow anything, so it
    /// goes only to the callers who may have the upstream's other credentials.
    async fn load_generic(&self, name: &TableName) -> Result<LoadedGeneric> {
        let access = if self.service.recipients == Recipients::Nobody {
            None
        } else {
            self.context.data_access
        };
        let mut table = self
            .native_for(name)?
            .load_generic(&self.service, name, access)
            .await?;
        let never_expires = table
            .upstream_access
            .as_ref()
            .is_some_and(|given| given.refresh_property.is_none());
        if never_expires && !self.service.recipients.include(access) {
            table.upstream_access = None;
        }
        Ok(table)
    }

    async fn is_catalog_managed(&self, name: &TableName) -> Result<bool> {
        Ok(!self
            .native_for(name)?
            .is_external_table(&self.service, name)
            .await?)
    }

    async fn update_generic(&self, name: &TableName, changes: &GenericChanges) -> Result<()> {
        self.native_for(name)?
            .update_generic(&self.service, name, changes)
            .await
    }

    async fn drop_generic(&self, name: &TableName) -> Result<()> {
        self.native_for(name)?
            .drop_generic(&self.service, name)
            .await
    }
}
