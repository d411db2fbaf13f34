//! Generic tables, for a service whose own API has them.

use async_trait::async_trait;
use nunatak_catalog::{
    Error, GenericChanges, GenericTables, Kind, LoadedGeneric, Namespace, Operation, Result,
    TableName,
};

use super::access::Passing;
use super::{NativeApi, Rest};

impl Rest {
    fn native_for(&self, name: &TableName) -> Result<&dyn NativeApi> {
        let can_exist = self.can_exist(&name.namespace) && !self.is_impossible(name.name.as_str());
        let native = self.service.profile.native.as_deref().filter(|_| can_exist);
        native.ok_or_else(|| Error::no_such(Kind::Generic, name))
    }

    pub(super) async fn generic_names(&self, namespace: &Namespace) -> Result<Vec<String>> {
        let native = self
            .service
            .profile
            .native
            .as_deref()
            .filter(|_| self.can_exist(namespace));
        native
            .ok_or_else(|| Error::no_such_namespace(namespace))?
            .generic_names(&self.service, namespace)
            .await
    }
}

#[async_trait]
impl GenericTables for Rest {
    fn lacks(&self) -> &'static [Operation] {
        &[Operation::Create(Kind::Generic)]
    }

    /// These credentials are asked for by what they are to allow, so readers can have theirs too. But one that
    /// never expires was not made for this request, and may allow anything.
    async fn load_generic(&self, name: &TableName) -> Result<LoadedGeneric> {
        let access = self
            .context
            .data_access
            .filter(|_| self.service.passing != Passing::Nobody);
        let mut table = self
            .native_for(name)?
            .load_generic(&self.service, name, access)
            .await?;
        table.upstream_access.take_if(|given| {
            given.refresh_property.is_none() && !self.service.passing.reaches(access)
        });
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
