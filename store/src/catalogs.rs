//! Reads, creates, changes and deletes the rows of catalogs.

use std::time::Duration;

use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{
    ALLOW_MAINTENANCE, CATALOG_ADMIN, Catalog, DROP_HOLD, KEEP_REPLACED_CLEANED,
    KEEP_UNUSED_CLEANED, Privilege, Revision,
};
use nunatak_catalog::{ErrorKind, Name, Result, TableName, fold, now_ms};
use nunatak_text::quantity::duration_with_unit;
use uuid::Uuid;

use crate::db::{Row, Transaction, params, to_json};
use crate::{
    CatalogDefinition, CatalogKind, SERVICE_ADMIN, Securable, Store, cleaned, dropped, grants,
    revision, roles, shadows,
};

/// A catalog as it is stored.
#[derive(Debug, Clone)]
pub struct CatalogRecord {
    pub id: Uuid,
    pub name: Name,
    pub case_sensitive: bool,
    pub definition: CatalogDefinition,
    pub revision: Revision,
}

impl CatalogRecord {
    /// Fails for an external catalog that has not opted in to maintenance. Another system may
    /// maintain its tables, or rely on their files.
    pub fn check_allows_maintenance(&self) -> Result<()> {
        self.check_not_mirror()?;
        let allowed = self.definition.properties.get(ALLOW_MAINTENANCE);
        let has_opted_in = allowed.is_some_and(|allowed| allowed == "true");
        if self.is_external() && !has_opted_in {
            let message = format!(
                "Catalog {} is external, so maintenance needs its property \
                 {ALLOW_MAINTENANCE}=true",
                self.name
            );
            return Err(ErrorKind::Forbidden.with(message));
        }
        Ok(())
    }

    /// Fails for a mirror, whose tables only the catalog that feeds it may change.
    pub fn check_not_mirror(&self) -> Result<()> {
        if self.is_mirror() {
            return Err(ErrorKind::BadRequest.with(format!(
                "Catalog {} is read-only: it is EXTERNAL without a connection, and is fed by \
                 notifications",
                self.name
            )));
        }
        Ok(())
    }

    pub fn is_mirror(&self) -> bool {
        self.definition.kind() == CatalogKind::Mirror
    }

    /// Returns for how long a dropped table or view can be restored.
    pub fn drop_hold(&self) -> Duration {
        self.duration(DROP_HOLD).unwrap_or(Duration::from_hours(24))
    }

    /// Returns for how long a cleaned table is kept after its last load.
    pub fn keeps_unused_cleaned(&self) -> Duration {
        let own = self.duration(KEEP_UNUSED_CLEANED);
        own.unwrap_or(Duration::from_hours(7 * 24))
    }

    /// Returns for how long the files of a cleaned table's version stay once it has been replaced.
    pub fn keeps_replaced_cleaned(&self) -> Duration {
        let own = self.duration(KEEP_REPLACED_CLEANED);
        own.unwrap_or(Duration::from_hours(1))
    }

    fn duration(&self, property: &str) -> Option<Duration> {
        duration_with_unit(self.definition.properties.get(property)?).ok()
    }

    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            name: Name::new(row.get::<&str>("name")?)?,
            case_sensitive: row.get("case_sensitive")?,
            definition: row.json("definition")?,
            revision: revision(row)?,
        })
    }

    /// Whether the catalog has a connection, so that its namespaces and pointers are not in our
    /// database. Those of a mirror are, although the API calls it `EXTERNAL` too.
    pub fn is_external(&self) -> bool {
        self.definition.connection.is_some()
    }

    /// Returns the form in which this catalog compares and sorts a name.
    pub fn key(&self, name: &str) -> String {
        if self.case_sensitive {
            name.to_owned()
        } else {
            fold(name)
        }
    }
}

impl From<CatalogRecord> for Catalog {
    fn from(record: CatalogRecord) -> Self {
        let definition = record.definition;
        let is_routed = definition.is_routed();
        let CatalogDefinition {
            catalog_type,
            properties,
            storage,
            connection,
        } = definition;
        let storage_config_info = if is_routed {
            None
        } else {
            Some(storage.config)
        };
        Self {
            catalog_type,
            name: record.name.into(),
            properties,
            storage_config_info,
            nunatak_storage_config_info: None,
            connection_config_info: connection.map(|connection| connection.config),
            nunatak_connection_config_info: None,
            revision: record.revision,
        }
    }
}

impl Store {
    /// Returns every catalog, in the order of their names.
    pub async fn catalogs(&self) -> Result<Vec<CatalogRecord>> {
        let rows = self
            .db()
            .fetch("SELECT * FROM catalogs ORDER BY name", params![])
            .await?;
        rows.iter().map(CatalogRecord::from_row).collect()
    }

    pub async fn catalog(&self, id: Uuid) -> Result<Option<CatalogRecord>> {
        let row = self
            .db()
            .fetch_optional("SELECT * FROM catalogs WHERE id = $1", params![id])
            .await?;
        row.as_ref().map(CatalogRecord::from_row).transpose()
    }
}

/// Inserts a catalog with its `catalog_admin` role, which `service_admin` holds. As in Polaris,
/// that role manages access and metadata. It also gets `extra_privileges`.
pub(crate) async fn insert(
    tx: &mut Transaction,
    name: &Name,
    definition: &CatalogDefinition,
    extra_privileges: &[Privilege],
    created_ms: i64,
) -> Result<CatalogRecord> {
    let id = Uuid::now_v7();
    let role = Name::new(CATALOG_ADMIN)?;
    let case_sensitive = !definition.ignores_case()?;
    let sql = "INSERT INTO catalogs
                 (id, name, case_sensitive, definition, created_ms, updated_ms, version)
               VALUES ($1, $2, $3, $4, $5, $5, 1)
               ON CONFLICT DO NOTHING
               RETURNING *";
    let row = tx
        .fetch_optional(
            sql,
            params![id, name, case_sensitive, &to_json(definition)?, created_ms],
        )
        .await?;
    let row = row
        .ok_or_else(|| ErrorKind::AlreadyExists.with(format!("Catalog already exists: {name}")))?;

    roles::insert_catalog_role(tx, id, &role, &StringMap::new()).await?;
    roles::add_holder(tx, &Name::new(SERVICE_ADMIN)?, id, &role).await?;
    let usual_privileges = [
        Privilege::CatalogManageAccess,
        Privilege::CatalogManageMetadata,
    ];
    for privilege in usual_privileges.iter().chain(extra_privileges) {
        grants::insert(tx, &role, &Securable::catalog(id), *privilege).await?;
    }
    CatalogRecord::from_row(&row)
}

/// The part of the store that creates, changes and deletes catalogs.
pub struct Catalogs<'a> {
    store: &'a Store,
}

impl<'a> Catalogs<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store }
    }

    pub async fn create(
        &self,
        name: &Name,
        definition: &CatalogDefinition,
    ) -> Result<CatalogRecord> {
        let mut tx = self.store.begin_access_change().await?;
        let record = insert(&mut tx, name, definition, &[], self.store.time_of_change()).await?;
        tx.commit().await?;
        Ok(record)
    }

    /// Replaces the definition, provided that the catalog is still as `current` shows it.
    pub async fn update(
        &self,
        current: &CatalogRecord,
        definition: &CatalogDefinition,
    ) -> Result<CatalogRecord> {
        let mut tx = self.store.begin().await?;
        tx.describe(&definition.changes_since(&current.definition));
        let sql = "UPDATE catalogs
                   SET definition = $3, updated_ms = $4, version = version + 1
                   WHERE id = $1 AND version = $2
                   RETURNING *";
        let version = current.revision.entity_version;
        let row = tx
            .fetch_optional(
                sql,
                params![current.id, version, &to_json(definition)?, now_ms()],
            )
            .await?;
        let row = row.ok_or_else(|| {
            ErrorKind::CommitFailed.with(format!(
                "Catalog {} was changed by another request",
                current.name
            ))
        })?;
        tx.commit().await?;
        CatalogRecord::from_row(&row)
    }

    /// Deletes a catalog that is empty or external, with its roles and their grants.
    pub async fn delete(&self, catalog: &CatalogRecord) -> Result<()> {
        let name = &catalog.name;
        let mut tx = self.store.begin_access_change().await?;
        if catalog.is_external() {
            shadows::clear(&mut tx, catalog.id).await?;
        }
        dropped::hasten_purges(&mut tx, catalog.id).await?;
        cleaned::orphan_copies_in(&mut tx, catalog).await?;
        let deleted = tx
            .execute("DELETE FROM catalogs WHERE id = $1", params![catalog.id])
            .await
            .map_err(|error| {
                let message = format!(
                    "Catalog {name} cannot be dropped, it is not empty: drop its namespaces first"
                );
                error.reference_means(ErrorKind::BadRequest.with(message))
            })?;
        if !deleted {
            return Err(ErrorKind::NotFound.with(format!("Catalog does not exist: {name}")));
        }
        tx.commit().await
    }

    pub async fn list(&self) -> Result<Vec<CatalogRecord>> {
        self.store.catalogs().await
    }

    /// Returns a table that was imported read-only from `source` and has not been released, if
    /// there is one. The readers of such a table are still sent to `source`.
    pub async fn unreleased_import_from(&self, source: &Name) -> Result<Option<TableName>> {
        let shared = self.store.still_shared(source.as_str()).await?;
        let read_only = shared.into_iter().find(|table| table.origin.read_only);
        Ok(read_only.map(|table| table.name))
    }
}
