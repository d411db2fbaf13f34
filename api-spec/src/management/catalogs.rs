//! The definition of a catalog, and the requests that create and update one.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::wrapper::optional_wrapper;
use super::{ConnectionConfigInfo, Revision, StorageConfigInfo, StorageKind};
use crate::StringMap;

/// The catalog property that names the folder for tables that are created without a location.
pub const DEFAULT_BASE_LOCATION: &str = "default-base-location";
/// The catalog property that, when `false`, makes names match whatever their case.
pub const CASE_SENSITIVE: &str = "nunatak.case-sensitive";
/// The catalog property that, when `false`, leaves the random suffix out of new tables' folders.
pub const FOLDER_SUFFIX: &str = "nunatak.folder-suffix";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum CatalogType {
    #[default]
    Internal,
    External,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Catalog {
    #[serde(rename = "type", default)]
    pub catalog_type: CatalogType,
    pub name: String,
    /// Must hold `default-base-location`, unless the catalog is routed. Every client of the catalog receives these.
    #[serde(default)]
    #[schema(value_type = HashMap<String, String>)]
    #[serde(deserialize_with = "crate::coerce::value")]
    pub properties: StringMap,
    /// Required, unless the catalog is routed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_config_info: Option<StorageConfigInfo>,
    /// Only for an `EXTERNAL` catalog. Without it, that catalog is read-only, and fed by notifications.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection_config_info: Option<ConnectionConfigInfo>,
    /// Replaces `connectionConfigInfo` in a reply to a client that was generated from Polaris's
    /// specification, if that client would fail to read the connection.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    #[schema(read_only)]
    pub nunatak_connection_config_info: Option<ConnectionConfigInfo>,
    /// Holds the storage settings in a reply to such a client, if it would fail to read them.
    /// `storageConfigInfo` then says `FILE`.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    #[schema(read_only)]
    pub nunatak_storage_config_info: Option<StorageConfigInfo>,
    #[serde(flatten)]
    pub revision: Revision,
}

impl Catalog {
    /// Rearranges the catalog so that a client generated from Polaris's specification can read it.
    ///
    /// Settings that such a client would fail on move to the `nunatak_*` fields, which it ignores.
    /// The storage settings and the base location, which it requires, get placeholders if need be.
    pub fn for_polaris(mut self) -> Self {
        self.nunatak_connection_config_info = self
            .connection_config_info
            .take_if(|connection| !connection.suits_polaris());
        self.nunatak_storage_config_info = self
            .storage_config_info
            .take_if(|storage| matches!(storage.kind, StorageKind::Hdfs(_)));
        self.storage_config_info
            .get_or_insert_with(|| StorageConfigInfo::of_kind(StorageKind::File));
        self.properties
            .entry(DEFAULT_BASE_LOCATION.into())
            .or_default();
        self
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Catalogs {
    pub catalogs: Vec<Catalog>,
}

/// A catalog as the server describes it.
#[derive(Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct CatalogResponse {
    #[serde(flatten)]
    pub catalog: Catalog,
    /// Which of its properties have no effect, and why. Polaris's replies do not have this field.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl CatalogResponse {
    pub fn new(catalog: Catalog, warnings: Vec<String>) -> Self {
        Self { catalog, warnings }
    }
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Catalogs)]
#[non_exhaustive]
pub struct ListCatalogsResponse {
    pub catalogs: Vec<CatalogResponse>,
}

impl FromIterator<CatalogResponse> for ListCatalogsResponse {
    fn from_iter<I: IntoIterator<Item = CatalogResponse>>(catalogs: I) -> Self {
        Self {
            catalogs: catalogs.into_iter().collect(),
        }
    }
}

/// How a catalog compares the names of its namespaces, tables, views and policies.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Naming {
    /// In an external catalog, its backend decides this.
    pub is_case_sensitive: bool,
}

/// The catalog may also be sent bare, without this wrapper.
#[derive(Debug, ToSchema)]
pub struct CreateCatalogRequest {
    pub catalog: Catalog,
}

optional_wrapper!(CreateCatalogRequest, "catalog", { catalog: Catalog });

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpdateCatalogRequest {
    /// The update is refused with 409 unless the catalog is still at this version.
    #[serde(default, deserialize_with = "crate::coerce::value")]
    pub current_entity_version: Option<i64>,
    /// Replaces all properties, but keeps `default-base-location` if it is left out.
    #[schema(value_type = Option<HashMap<String, String>>)]
    #[serde(default, deserialize_with = "crate::coerce::value")]
    pub properties: Option<StringMap>,
    pub storage_config_info: Option<StorageConfigInfo>,
    /// Replaces the connection. Secrets that are left out are kept, unless they would go somewhere else.
    pub connection_config_info: Option<ConnectionConfigInfo>,
}
