//! The actions that manage grants, and that explain who can reach an object.

use nunatak_api_spec::management::Privilege;
use nunatak_catalog::{Name, Result};
use nunatak_store::{Grants, Role};

use super::AdminPermit;
use super::CatalogRoleAction;
use super::spec::{AdminAction, AdminSpec, Need};
use crate::audit::event;
use crate::gate::Object;

#[derive(Debug, Clone, Copy)]
pub enum GrantAction<'a> {
    List {
        catalog: &'a Name,
        role: &'a Name,
    },
    Add(Granting<'a>),
    Revoke {
        grant: Granting<'a>,
        cascade: bool,
    },
    Explain {
        catalog: &'a Name,
        object: &'a Object,
        /// Whether the caller asks about its own access, which takes no privilege.
        of_caller: bool,
    },
}

/// One privilege on one object, for one catalog role.
#[derive(Debug, Clone, Copy)]
pub struct Granting<'a> {
    pub catalog: &'a Name,
    pub role: &'a Name,
    pub object: &'a Object,
    pub privilege: Privilege,
}

impl<'a> AdminAction<'a> for GrantAction<'a> {
    fn spec(self) -> AdminSpec<'a> {
        match self {
            Self::List { catalog, role } => CatalogRoleAction::Read { catalog, role }.spec(),
            Self::Add(Granting {
                catalog,
                role,
                object,
                privilege,
            }) => {
                let need = Need::OnObject(Privilege::CatalogManageAccess);
                AdminSpec::change(event!("add-grant"), object.to_string(), need)
                    .on_object(catalog, object)
                    .detail(format!("{privilege} to catalog role {role}"))
            }
            Self::Revoke { grant, cascade } => {
                let Granting {
                    catalog,
                    role,
                    object,
                    privilege,
                } = grant;
                // The object need not exist upstream, so that a grant on a vanished table can be
                // revoked.
                let need = Need::OnCatalog(Privilege::CatalogManageAccess);
                let reach = if cascade {
                    ", and on everything inside"
                } else {
                    ""
                };
                AdminSpec::change(event!("revoke-grant"), object.to_string(), need)
                    .on_object(catalog, object)
                    .detail(format!("{privilege} from catalog role {role}{reach}"))
            }
            Self::Explain {
                catalog,
                object,
                of_caller,
            } => {
                let need = if of_caller {
                    Need::GrantInCatalog
                } else {
                    Need::AccessAdmin
                };
                AdminSpec::read("explain-access", object.to_string(), need)
                    .on_object(catalog, object)
            }
        }
    }
}

impl AdminPermit<'_, GrantAction<'_>> {
    /// The grants on the object that the action named, by the ids that were authorized.
    pub fn grants(&self) -> Result<Grants<'_>> {
        Ok(Grants::new(&self.store, &self.place()?.object))
    }

    /// The roles that the caller's token may use.
    pub fn caller_roles(&self) -> &[Role] {
        &self.subject.roles
    }
}
