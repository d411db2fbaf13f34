//! What an external catalog's backend may keep in our database, for the length of one request.

use std::sync::Arc;

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::iceberg::UpdateNamespacePropertiesResponse;
use nunatak_catalog::custody::{Custodian, PurgeOrder};
use nunatak_catalog::{Error, Kind, Namespace, PropertyChanges, Result, TableName};
use nunatak_federation::{Announcement, Change, Ledger, Remains};
use nunatak_storage::{Location, Storage};
use uuid::Uuid;

use super::claims::Occupancy;
use super::db::{Transaction, params};
use super::{CatalogRecord, Purge, Purged, Securable, Store, announced, namespaces, shadows};

pub struct StoreLedger {
    pub store: Store,
    pub catalog: Arc<CatalogRecord>,
    pub custodian: Custodian,
}

impl StoreLedger {
    fn namespace(&self, name: &Namespace) -> Securable {
        Securable::external(&self.catalog, name, None)
    }

    fn tabular(&self, kind: Kind, name: &TableName) -> Securable {
        Securable::external(&self.catalog, &name.namespace, Some((kind, &name.name)))
    }

    /// Without the request's audit record, which [`Ledger::record`] writes.
    async fn begin_on(&self, namespace: &Namespace) -> Result<(Transaction, Uuid)> {
        let mut tx = self.store.db().begin().await?;
        let object = self.namespace(namespace);
        shadows::ensure(&mut tx, &object).await?;
        Ok((tx, object.id()))
    }
}

#[async_trait]
impl Ledger for StoreLedger {
    async fn announce(&self) -> Result<Announcement> {
        let id = Uuid::now_v7();
        self.store
            .announce_upstream_change(id)
            .await
            .map(|()| Announcement(id))
    }

    async fn withdraw(&self, Announcement(id): Announcement) -> Result<()> {
        let mut tx = self.store.db().begin().await?;
        announced::remove(&mut tx, id).await?;
        tx.commit().await
    }

    async fn record(
        &self,
        Announcement(id): Announcement,
        change: Change<'_>,
        is_certain: bool,
    ) -> Result<()> {
        // A change that only may have happened is recorded too, and must not count as the key's success.
        let mut tx = self.store.clone().once_only(None).begin().await?;
        announced::remove(&mut tx, id).await?;
        if !is_certain {
            announced::mark_in_doubt(&mut tx.records);
        }
        match change {
            Change::Content => {}
            Change::NamespaceCreated(name) => {
                shadows::forget(&mut tx, &self.namespace(name)).await?
            }
            Change::NamespaceDropped(name) => {
                let object = self.namespace(name);
                shadows::forget(&mut tx, &object).await?;
                namespaces::write_properties(&mut tx, object.id(), &StringMap::new()).await?;
            }
            Change::Replaced(names) => {
                for name in names {
                    shadows::forget(&mut tx, &self.tabular(Kind::Table, name)).await?;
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
        Ok(self
            .store
            .namespace_properties(self.namespace(namespace).id())
            .await?
            .unwrap_or_default())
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

impl Store {
    /// Whether a location overlaps that of a table in one of our own catalogs.
    pub async fn is_claimed(&self, location: &Location) -> Result<bool> {
        Ok(self.occupancy(location, None).await? != Occupancy::Free)
    }

    /// Whether a location is that of such a table or lies inside it, and does not just have some below it.
    pub async fn is_inside_claim(&self, location: &Location) -> Result<bool> {
        let key = format!("{}/", location.as_str());
        let sql =
            "SELECT prefix FROM location_claims WHERE prefix <= $1 ORDER BY prefix DESC LIMIT 1";
        let Some(row) = self.db().fetch_optional(sql, params![&key]).await? else {
            return Ok(false);
        };
        Ok(key.starts_with(row.get::<&str>("prefix")?))
    }
}
