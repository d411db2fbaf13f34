//! Presets, each of which names the privileges that one kind of work needs, and the request that
//! finds a catalog role to put them on.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Grant, GrantObject, Privilege};

/// A set of privileges on a namespace or a catalog. The server stores only the grants that a preset
/// stands for, so they are listed and revoked like any others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Preset {
    /// Lists and reads tables and views.
    Reader,
    /// Also creates, writes, alters, renames and drops them.
    Writer,
    /// Also manages namespaces and policies, and grants privileges to others.
    Owner,
}

impl Preset {
    pub const ALL: &[Self] = &[Self::Reader, Self::Writer, Self::Owner];

    /// Looks up a preset by its name, in any case.
    pub fn from_name(name: &str) -> Option<Self> {
        let has_name = |preset: &Self| preset.to_string().eq_ignore_ascii_case(name);
        Self::ALL.iter().copied().find(has_name)
    }

    pub fn privileges(self) -> &'static [Privilege] {
        use Privilege::*;
        match self {
            Self::Reader => &[NamespaceReadProperties, TableReadData, ViewReadProperties],
            Self::Writer => &[
                NamespaceReadProperties,
                TableFullMetadata,
                TableWriteData,
                ViewFullMetadata,
            ],
            Self::Owner => &[CatalogManageContent, CatalogManageAccess],
        }
    }

    /// The grants that give the preset on a namespace, or on the catalog if it has no levels.
    pub fn grants(self, namespace: &[String]) -> Vec<Grant> {
        let object = match namespace {
            [] => GrantObject::Catalog,
            levels => GrantObject::Namespace {
                namespace: levels.to_vec(),
            },
        };
        let grant = |privilege: &Privilege| Grant {
            object: object.clone(),
            privilege: *privilege,
        };
        self.privileges().iter().map(grant).collect()
    }
}

impl fmt::Display for Preset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Who is to have a catalog role that nobody else holds.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum OwnRoleRequest {
    Principal(String),
    PrincipalRole(String),
}

impl OwnRoleRequest {
    /// The name of the catalog role, which is also that of the principal role that holds it.
    pub fn role_name(&self) -> String {
        match self {
            Self::Principal(name) => format!("personal-{name}"),
            Self::PrincipalRole(name) => name.clone(),
        }
    }
}
