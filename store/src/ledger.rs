//! Lets the backend of an external catalog use our database, for audit records, shadow rows,
//! namespace properties and purges.

use std::sync::Arc;

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::iceberg::UpdateNamespacePropertiesResponse;
use nunatak_catalog::custody::{Custodian, PurgeOrder};
use nunatak_catalog::{Error, Kind, Namespace, PropertyChanges, Referee, Result, TableName};
use nunatak_federation::{Announcement, Change, Ledger, Remains};
use nunatak_storage::{Location, Storage};
use uuid::Uuid;

use crate::db::Transaction;
use crate::reservation::Reserved;
use crate::{
    CatalogRecord, Purge, Purged, Securable, Store, announced, namespaces, restrictions, shadows,
};

/// The [`Ledger`] of one external catalog, for the length of one request.
pub struct StoreLedger {
    store: Store,
    catalog: Arc<CatalogRecord>,
    custodian: Custodian,
    reservation: Reserved,
}

impl StoreLedger {
    pub fn new(store: Store, catalog: Arc<CatalogRecord>, custodian: Custodian) -> Self {
        Self {
            store,
            catalog,
            custodian,
            reservation: Reserved::default(),
        }
    }

    fn ids_of(&self, names: &[&TableName]) -> Vec<Uuid> {
        let id_of = |name: &&TableName| self.tabular(Kind::Table, name).id();
        names.iter().map(id_of).collect()
    }

    fn namespace(&self, name: &Namespace) -> Securable {
        Securable::external(&self.catalog, name, None)
    }

    fn tabular(&self, kind: Kind, name: &TableName) -> Securable {
        Securable::external(&self.catalog, &name.namespace, Some((kind, &name.name)))
    }

    /// Starts a transaction in which the namespace has a shadow row, and returns that row's id. The
    /// transaction does not carry the request's audit record, which [`Ledger::record`] writes.
    async fn begin_on(&self, namespace: &Namespace) -> Result<(Transaction, Uuid)> {
        let mut tx = self.store.db().begin().await?;
        let object = self.namespace(namespace);
        shadows::ensure(&mut tx, &object).await?;
        Ok((tx, object.id()))
    }
}

#[async_trait]
impl Referee for StoreLedger {
    async fn reserve(&self, names: &[&TableName]) {
        let ids = self.ids_of(names);
        self.reservation.reserve(&self.store, &ids).await;
    }

    async fn is_reserved_for_another(&self, names: &[&TableName]) -> bool {
        let ids = self.ids_of(names);
        self.reservation.is_for_another(&self.store, &ids).await
    }

    fn release(&self) {
        self.reservation.take();
    }
}

#[async_trait]
impl Ledger for StoreLedger {
    async fn announce(&self) -> Result<Announcement> {
        let id = Uuid::now_v7();
        self.store.announce_upstream_change(id).await?;
        Ok(Announcement(id))
    }

    async fn withdraw(&self, Announcement(id): Announcement) -> Result<()> {
        let mut tx = self.store.db().begin().await?;
        announced::remove(&mut tx, id).await?;
        tx.commit().await
    }

    async fn copy_restrictions(&self, from: &TableName, to: &TableName) -> Result<Vec<String>> {
        let from = self.tabular(Kind::Table, from).id();
        let mut tx = self.store.db().begin().await?;
        let names =
            restrictions::copy_shadow(&mut tx, from, &self.tabular(Kind::Table, to)).await?;
        tx.commit().await?;
        Ok(names)
    }

    async fn uncopy_restrictions(
        &self,
        from: &TableName,
        to: &TableName,
        names: &[String],
    ) -> Result<()> {
        let [from, to] = [from, to].map(|name| self.tabular(Kind::Table, name).id());
        let mut tx = self.store.db().begin().await?;
        restrictions::uncopy_shadow(&mut tx, from, to, names).await?;
        tx.commit().await
    }

    async fn record(
        &self,
        Announcement(id): Announcement,
        change: Change<'_>,
        is_certain: bool,
    ) -> Result<()> {
        // The idempotency key is left out. A change whose outcome is unknown is recorded here too,
        // and must not mark the key as having succeeded.
        let mut tx = self.store.clone().once_only(None).begin().await?;
        announced::remove(&mut tx, id).await?;
        if !is_certain {
            announced::mark_in_doubt(&mut tx.records);
        }
        match change {
            Change::Content => {}
            Change::NamespaceCreated(name) => {
                shadows::forget(&mut tx, &self.namespace(name), is_certain).await?
            }
            Change::NamespaceDropped(name) => {
                let object = self.namespace(name);
                shadows::forget(&mut tx, &object, is_certain).await?;
                namespaces::write_properties(&mut tx, object.id(), &StringMap::new()).await?;
            }
            Change::Replaced(names) => {
                for name in names {
                    shadows::forget(&mut tx, &self.tabular(Kind::Table, name), is_certain).await?;
                }
            }
            Change::Renamed { kind, from, to } => {
                shadows::rename(&mut tx, &self.tabular(kind, from), &self.tabular(kind, to))
                    .await?;
            }
        }
        tx.commit().await
    }

    async fn namespace_properties(&self, namespace: &Namespace) -> Result<StringMap> {
        let id = self.namespace(namespace).id();
        let properties = self.store.namespace_properties(id).await?;
        Ok(properties.unwrap_or_default())
    }

    async fn set_namespace_properties(
        &self,
        namespace: &Namespace,
        properties: &StringMap,
    ) -> Result<()> {
        let (mut tx, id) = self.begin_on(namespace).await?;
        namespaces::write_properties(&mut tx, id, properties).await?;
        tx.commit().await
    }

    async fn update_namespace_properties(
        &self,
        namespace: &Namespace,
        changes: &PropertyChanges,
    ) -> Result<UpdateNamespacePropertiesResponse> {
        let (mut tx, id) = self.begin_on(namespace).await?;
        let outcome = namespaces::change_properties(&mut tx, id, changes).await?;
        tx.commit().await?;
        outcome.ok_or_else(|| Error::no_such_namespace(namespace))
    }

    async fn is_managed(&self, location: &Location) -> Result<bool> {
        self.store.is_claimed(location).await
    }

    fn referee(&self) -> Option<&dyn Referee> {
        Some(self)
    }

    fn custodian(&self, _: &Arc<Storage>) -> Custodian {
        self.custodian.clone()
    }

    async fn record_purge(
        &self,
        name: &TableName,
        order: &PurgeOrder,
        remains: Remains,
    ) -> Result<()> {
        let mut tx = self.store.db().begin().await?;
        Purge::new(&self.catalog, name, order, Purged::Remains(remains))
            .insert(&mut tx, Uuid::now_v7())
            .await?;
        tx.commit().await?;
        self.store.shared.job_added.notify_one();
        Ok(())
    }
}
