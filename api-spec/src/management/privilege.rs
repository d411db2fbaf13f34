use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Declares the enum and the list of its variants together, so that the two cannot drift.
macro_rules! privileges {
    ($($name:ident),+ $(,)?) => {
        /// Polaris's privileges. `SERVICE_MANAGE_ACCESS` comes only with the `service_admin` role.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
        #[serde(rename_all = "SCREAMING_SNAKE_CASE")]
        pub enum Privilege { $($name),+ }

        impl Privilege {
            pub const ALL: &[Self] = &[$(Self::$name),+];
        }
    };
}

privileges! {
    ServiceManageAccess,
    CatalogManageAccess, CatalogManageContent, CatalogManageMetadata, CatalogReadProperties,
    CatalogWriteProperties, CatalogAttachPolicy, CatalogDetachPolicy,
    NamespaceCreate, NamespaceDrop, NamespaceList, NamespaceReadProperties, NamespaceWriteProperties,
    NamespaceFullMetadata, NamespaceAttachPolicy, NamespaceDetachPolicy,
    TableCreate, TableDrop, TableList, TableReadProperties, TableWriteProperties, TableReadData,
    TableWriteData, TableFullMetadata, TableAttachPolicy, TableDetachPolicy,
    TableAssignUuid, TableUpgradeFormatVersion, TableAddSchema, TableSetCurrentSchema, TableAddPartitionSpec,
    TableAddSortOrder, TableSetDefaultSortOrder, TableAddSnapshot, TableSetSnapshotRef, TableRemoveSnapshots,
    TableRemoveSnapshotRef, TableSetLocation, TableSetProperties, TableRemoveProperties, TableSetStatistics,
    TableRemoveStatistics, TableRemovePartitionSpecs, TableManageStructure,
    ViewCreate, ViewDrop, ViewList, ViewReadProperties, ViewWriteProperties, ViewFullMetadata,
    PolicyCreate, PolicyWrite, PolicyRead, PolicyDrop, PolicyList, PolicyFullMetadata, PolicyAttach,
    PolicyDetach,
}

impl Privilege {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::deserialize(serde::de::value::StrDeserializer::<serde::de::value::Error>::new(name))
            .ok()
    }
}

impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
