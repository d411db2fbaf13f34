//! The actions that manage principal roles and catalog roles.

use nunatak_api_spec::management::Privilege;
use nunatak_catalog::{Name, Result};
use nunatak_store::{CatalogRoles, PrincipalRoles};

use super::AdminPermit;
use super::spec::{AdminAction, AdminSpec, Need, THE_CATALOG, THE_SERVER};
use crate::audit::event;

#[derive(Debug, Clone, Copy)]
pub enum PrincipalRoleAction<'a> {
    List,
    Create(&'a Name),
    /// Reads a role, or its members.
    Read(&'a Name),
    Update(&'a Name),
    Delete(&'a Name),
}

impl<'a> AdminAction<'a> for PrincipalRoleAction<'a> {
    fn spec(self) -> AdminSpec<'a> {
        let about = |name| format!("principal role {name}");
        let by_admin = |event, name| AdminSpec::change(event, about(name), Need::ServiceAdmin);
        match self {
            Self::List => AdminSpec::read("list-principal-roles", THE_SERVER, Need::ServiceAdmin),
            Self::Create(name) => by_admin(event!("create-principal-role"), name),
            Self::Read(name) => {
                AdminSpec::read("read-principal-role", about(name), Need::ServiceAdmin)
            }
            Self::Update(name) => by_admin(event!("update-principal-role"), name),
            Self::Delete(name) => by_admin(event!("delete-principal-role"), name),
        }
    }
}

impl AdminPermit<'_, PrincipalRoleAction<'_>> {
    pub fn principal_roles(&self) -> PrincipalRoles<'_> {
        PrincipalRoles::new(&self.store)
    }
}

/// An action on the roles of one catalog. A `holder` is a principal role.
#[derive(Debug, Clone, Copy)]
pub enum CatalogRoleAction<'a> {
    List {
        catalog: &'a Name,
    },
    Create {
        catalog: &'a Name,
        role: &'a Name,
    },
    /// Reads a role, or its holders.
    Read {
        catalog: &'a Name,
        role: &'a Name,
    },
    Update {
        catalog: &'a Name,
        role: &'a Name,
    },
    Delete {
        catalog: &'a Name,
        role: &'a Name,
    },
    ListHeld {
        catalog: &'a Name,
        holder: &'a Name,
    },
    Assign {
        catalog: &'a Name,
        holder: &'a Name,
        role: &'a Name,
    },
    Revoke {
        catalog: &'a Name,
        holder: &'a Name,
        role: &'a Name,
    },
}

impl<'a> AdminAction<'a> for CatalogRoleAction<'a> {
    fn spec(self) -> AdminSpec<'a> {
        let about_role = |name| format!("catalog role {name}");
        let about_holder = |name| format!("principal role {name}");
        let need = Need::OnCatalog(Privilege::CatalogManageAccess);
        match self {
            Self::List { catalog } => {
                AdminSpec::read("list-catalog-roles", THE_CATALOG, need).in_catalog(catalog)
            }
            Self::Create { catalog, role } => {
                AdminSpec::change(event!("create-catalog-role"), about_role(role), need)
                    .in_catalog(catalog)
            }
            Self::Read { catalog, role } => {
                AdminSpec::read("read-catalog-role", about_role(role), need).in_catalog(catalog)
            }
            Self::Update { catalog, role } => {
                AdminSpec::change(event!("update-catalog-role"), about_role(role), need)
                    .in_catalog(catalog)
            }
            Self::Delete { catalog, role } => {
                AdminSpec::change(event!("delete-catalog-role"), about_role(role), need)
                    .in_catalog(catalog)
            }
            Self::ListHeld { catalog, holder } => AdminSpec::read(
                "read-principal-role",
                about_holder(holder),
                Need::ServiceAdmin,
            )
            .in_catalog(catalog),
            Self::Assign {
                catalog,
                holder,
                role,
            } => AdminSpec::change(event!("assign-catalog-role"), about_holder(holder), need)
                .in_catalog(catalog)
                .detail(role.as_str()),
            Self::Revoke {
                catalog,
                holder,
                role,
            } => AdminSpec::change(event!("revoke-catalog-role"), about_holder(holder), need)
                .in_catalog(catalog)
                .detail(role.as_str()),
        }
    }
}

impl AdminPermit<'_, CatalogRoleAction<'_>> {
    pub fn catalog_roles(&self) -> Result<CatalogRoles<'_>> {
        Ok(CatalogRoles::new(&self.store, self.catalog()?.id))
    }
}
