use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{
    CASE_SENSITIVE, Catalog, CatalogType, DEFAULT_BASE_LOCATION, Privilege, Revision, StorageConfigInfo,
    StorageKind,
};
use nunatak_catalog::{ErrorKind, Name, Result, now_ms};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::db::{Row, Transaction, params, to_json};
use super::{SERVICE_ADMIN, Securable, Store, grants, lookup, revision, roles};
use crate::sealing::Sealed;

/// The catalog role that every catalog is created with.
pub const CATALOG_ADMIN: &str = "catalog_admin";

/// What an administrator says about a catalog. Stored as JSON, so its fields are a file format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CatalogDefinition {
    pub catalog_type: CatalogType,
    pub properties: StringMap,
    pub storage: StoredStorage,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredStorage {
    /// Without its `credentials`, which are in `keys`.
    pub config: StorageConfigInfo,
    pub keys: Option<Sealed>,
}

impl StoredStorage {
    /// Whether both have the same type, and send their keys, or what derives from them, to the same addresses.
    pub fn is_same_store(&self, other: &Self) -> bool {
        use StorageKind::{Azure, File, Gcs, S3};
        match (&self.config.kind, &other.config.kind) {
            (S3(a), S3(b)) => {
                (&a.endpoint, &a.endpoint_internal, &a.sts_endpoint)
                    == (&b.endpoint, &b.endpoint_internal, &b.sts_endpoint)
            }
            (Azure(a), Azure(b)) => (&a.endpoint, &a.authority_host) == (&b.endpoint, &b.authority_host),
            (Gcs(a), Gcs(b)) => {
                (&a.endpoint, &a.sts_endpoint, &a.iam_endpoint)
                    == (&b.endpoint, &b.sts_endpoint, &b.iam_endpoint)
            }
            (a, b) => matches!((a, b), (File, File)),
        }
    }

    /// Whether both reach the same store as the same cloud identity.
    pub fn is_same_identity(&self, other: &Self) -> bool {
        let identity = |storage: &Self| match storage.config.kind.clone() {
            StorageKind::S3(s3) => [s3.role_arn, s3.external_id],
            StorageKind::Azure(azure) => [azure.tenant_id, None],
            StorageKind::Gcs(gcs) => [gcs.gcs_service_account, None],
            StorageKind::File => [None, None],
        };
        self.is_same_store(other)
            && identity(self) == identity(other)
            && self.keys.is_some() == other.keys.is_some()
    }
}

impl CatalogDefinition {
    pub fn base_location(&self) -> Result<&str> {
        let base = self.properties.get(DEFAULT_BASE_LOCATION).map(String::as_str);
        base.ok_or_else(|| {
            ErrorKind::BadRequest.with(format!("A catalog needs the property {DEFAULT_BASE_LOCATION}"))
        })
    }
}

#[derive(Debug, Clone)]
pub struct CatalogRecord {
    pub id: Uuid,
    pub name: Name,
    pub case_sensitive: bool,
    pub definition: CatalogDefinition,
    pub revision: Revision,
}

impl CatalogRecord {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            name: Name::new(row.get::<&str>("name")?)?,
            case_sensitive: row.get("case_sensitive")?,
            definition: row.json("definition")?,
            revision: revision(row)?,
        })
    }

    /// The form in which this catalog compares and sorts a name.
    pub(super) fn key(&self, name: &str) -> String {
        if self.case_sensitive { name.to_owned() } else { lookup::fold(name) }
    }
}

impl From<CatalogRecord> for Catalog {
    fn from(CatalogRecord { name, definition, revision, .. }: CatalogRecord) -> Self {
        let CatalogDefinition { catalog_type, properties, storage } = definition;
        Self { catalog_type, name: name.into(), properties, storage_config_info: storage.config, revision }
    }
}

impl Store {
    pub async fn catalogs(&self) -> Result<Vec<CatalogRecord>> {
        let rows = self.db().fetch("SELECT * FROM catalogs ORDER BY name", params![]).await?;
        rows.iter().map(CatalogRecord::from_row).collect()
    }

    pub async fn catalog(&self, id: Uuid) -> Result<Option<CatalogRecord>> {
        let row = self.db().fetch_optional("SELECT * FROM catalogs WHERE id = $1", params![id]).await?;
        row.as_ref().map(CatalogRecord::from_row).transpose()
    }

    pub async fn create_catalog(&self, name: &Name, definition: &CatalogDefinition) -> Result<CatalogRecord> {
        let mut tx = self.begin_access_change().await?;
        let record = insert(&mut tx, name, definition, &[], self.time_of_change()).await?;
        tx.commit().await?;
        Ok(record)
    }

    /// Replaces the definition, provided that the catalog is still as `current` shows it.
    pub async fn update_catalog(
        &self,
        current: &CatalogRecord,
        definition: &CatalogDefinition,
    ) -> Result<CatalogRecord> {
        let mut tx = self.begin().await?;
        let sql = "UPDATE catalogs SET definition = $3, updated_ms = $4, version = version + 1
                   WHERE id = $1 AND version = $2 RETURNING *";
        let version = current.revision.entity_version;
        let row =
            tx.fetch_optional(sql, params![current.id, version, &to_json(definition)?, now_ms()]).await?;
        let row = row.ok_or_else(|| {
            ErrorKind::CommitFailed.with(format!("Catalog {} was changed by another request", current.name))
        })?;
        tx.commit().await?;
        CatalogRecord::from_row(&row)
    }

    /// Deletes an empty catalog, with its roles and their grants.
    pub async fn delete_catalog(&self, catalog: &CatalogRecord) -> Result<()> {
        let name = &catalog.name;
        let mut tx = self.begin_access_change().await?;
        let deleted =
            tx.execute("DELETE FROM catalogs WHERE id = $1", params![catalog.id]).await.map_err(|error| {
                let message =
                    format!("Catalog {name} cannot be dropped, it is not empty: drop its namespaces first");
                error.reference_means(ErrorKind::BadRequest.with(message))
            })?;
        if !deleted {
            return Err(ErrorKind::NotFound.with(format!("Catalog does not exist: {name}")));
        }
        tx.commit().await
    }
}

/// Inserts a catalog with its `catalog_admin` role, held by `service_admin`. As in Polaris, that role
/// manages access and metadata; anything more is in `extra_privileges`.
pub(super) async fn insert(
    tx: &mut Transaction,
    name: &Name,
    definition: &CatalogDefinition,
    extra_privileges: &[Privilege],
    created_ms: i64,
) -> Result<CatalogRecord> {
    let (id, role) = (Uuid::now_v7(), Name::new(CATALOG_ADMIN)?);
    let case_sensitive = definition.properties.get(CASE_SENSITIVE).is_none_or(|value| value != "false");
    let sql = "INSERT INTO catalogs (id, name, case_sensitive, definition, created_ms, updated_ms, version)
               VALUES ($1, $2, $3, $4, $5, $5, 1) ON CONFLICT DO NOTHING RETURNING *";
    let row =
        tx.fetch_optional(sql, params![id, name, case_sensitive, &to_json(definition)?, created_ms]).await?;
    let row = row.ok_or_else(|| ErrorKind::AlreadyExists.with(format!("Catalog already exists: {name}")))?;

    roles::insert_catalog_role(tx, id, &role, &StringMap::new()).await?;
    roles::add_holder(tx, &Name::new(SERVICE_ADMIN)?, id, &role).await?;
    for privilege in
        [Privilege::CatalogManageAccess, Privilege::CatalogManageMetadata].iter().chain(extra_privileges)
    {
        grants::insert(tx, &role, &Securable::catalog(id), *privilege).await?;
    }
    CatalogRecord::from_row(&row)
}
