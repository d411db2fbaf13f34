//! The actions that manage principals.

use nunatak_catalog::Name;
use nunatak_store::Principals;

use super::AdminPermit;
use super::spec::{AdminAction, AdminSpec, Need, THE_SERVER};
use crate::audit::event;
use crate::authn::Token;

#[derive(Debug, Clone, Copy)]
pub enum PrincipalAction<'a> {
    List,
    Create(&'a Name),
    /// Reads a principal, or the roles that it holds.
    Read(&'a Name),
    Update(&'a Name),
    Delete(&'a Name),
    RotateCredentials(&'a Name),
    ResetCredentials(&'a Name),
    SetSecrets(&'a Name),
    EndPreviousSecret(&'a Name),
    AssignRole {
        principal: &'a Name,
        role: &'a Name,
    },
    RevokeRole {
        principal: &'a Name,
        role: &'a Name,
    },
}

impl<'a> AdminAction<'a> for PrincipalAction<'a> {
    fn spec(self) -> AdminSpec<'a> {
        let about = |name| format!("principal {name}");
        let by_admin = |event, name| AdminSpec::change(event, about(name), Need::ServiceAdmin);
        match self {
            Self::List => AdminSpec::read("list-principals", THE_SERVER, Need::ServiceAdmin),
            Self::Create(name) => by_admin(event!("create-principal"), name),
            Self::Read(name) => AdminSpec::read("read-principal", about(name), Need::ServiceAdmin),
            Self::Update(name) => by_admin(event!("update-principal"), name),
            Self::Delete(name) => by_admin(event!("delete-principal"), name),
            Self::RotateCredentials(name) => AdminSpec::change(
                event!("rotate-credentials"),
                about(name),
                Need::Itself(name),
            ),
            Self::ResetCredentials(name) => by_admin(event!("reset-credentials"), name),
            Self::SetSecrets(name) => {
                by_admin(event!("rotate-credentials"), name).detail("to chosen secrets")
            }
            Self::EndPreviousSecret(name) => AdminSpec::change(
                event!("end-previous-secret"),
                about(name),
                Need::Itself(name),
            ),
            Self::AssignRole { principal, role } => {
                by_admin(event!("assign-principal-role"), principal).detail(role.as_str())
            }
            Self::RevokeRole { principal, role } => {
                by_admin(event!("revoke-principal-role"), principal).detail(role.as_str())
            }
        }
    }
}

impl AdminPermit<'_, PrincipalAction<'_>> {
    pub fn principals(&self) -> Principals<'_> {
        Principals::new(&self.store)
    }

    /// The caller's token, if the caller is the local principal of this name.
    pub fn own_token(&self, name: &Name) -> Option<&Token> {
        if self.subject.name == name.as_str() {
            self.subject.token.as_ref()
        } else {
            None
        }
    }
}
