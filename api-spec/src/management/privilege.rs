//! The privileges that a grant can give. They have the same names as in Apache Polaris.

use std::fmt;

use serde::de::value::StrDeserializer;
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
use utoipa::ToSchema;

/// Declares the enum and the list of its variants together, so that the two always agree.
macro_rules! privileges {
    ($($name:ident),+ $(,)?) => {
        /// Polaris's privileges. `SERVICE_MANAGE_ACCESS` comes only with the `service_admin` role.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, ToSchema)]
        #[serde(rename_all = "SCREAMING_SNAKE_CASE")]
        pub enum Privilege { $($name),+ }

        impl Privilege {
            /// Every privilege.
            pub const ALL: &[Self] = &[$(Self::$name),+];

            /// Looks up a privilege by the name that it has in JSON, such as `TABLE_READ_DATA`.
            pub fn from_name(name: &str) -> Option<Self> {
                #[derive(Deserialize)]
                #[serde(rename_all = "SCREAMING_SNAKE_CASE")]
                enum Known { $($name),+ }

                let deserializer = StrDeserializer::<serde::de::value::Error>::new(name);
                match Known::deserialize(deserializer).ok()? {
                    $(Known::$name => Some(Self::$name)),+
                }
            }
        }
    };
}

privileges! {
    ServiceManageAccess,
    CatalogManageAccess, CatalogManageContent, CatalogManageMetadata, CatalogReadProperties,
    CatalogWriteProperties, CatalogAttachPolicy, CatalogDetachPolicy,
    NamespaceCreate, NamespaceDrop, NamespaceList, NamespaceReadProperties,
    NamespaceWriteProperties, NamespaceFullMetadata, NamespaceAttachPolicy, NamespaceDetachPolicy,
    TableCreate, TableDrop, TableList, TableReadProperties, TableWriteProperties, TableReadData,
    TableWriteData, TableFullMetadata, TableAttachPolicy, TableDetachPolicy, TableAssignUuid,
    TableUpgradeFormatVersion, TableAddSchema, TableSetCurrentSchema, TableAddPartitionSpec,
    TableAddSortOrder, TableSetDefaultSortOrder, TableAddSnapshot, TableSetSnapshotRef,
    TableRemoveSnapshots, TableRemoveSnapshotRef, TableSetLocation, TableSetProperties,
    TableRemoveProperties, TableSetStatistics, TableRemoveStatistics, TableRemovePartitionSpecs,
    TableManageStructure,
    ViewCreate, ViewDrop, ViewList, ViewReadProperties, ViewWriteProperties, ViewFullMetadata,
    PolicyCreate, PolicyWrite, PolicyRead, PolicyDrop, PolicyList, PolicyFullMetadata, PolicyAttach,
    PolicyDetach,
}

impl<'de> Deserialize<'de> for Privilege {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Self::from_name(&name).ok_or_else(|| {
            let reason = if name.starts_with("SEMANTIC_MODEL_") {
                "since it has no semantic models"
            } else {
                "only such as TABLE_READ_DATA and CATALOG_MANAGE_CONTENT"
            };
            D::Error::custom(format!("Nunatak has no privilege {name}, {reason}"))
        })
    }
}

impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
