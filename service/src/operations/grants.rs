use nunatak_api_spec::management::{
    EffectiveAccess, EffectivePrivilege, Grant, GrantObject, GrantPath, HeldGrant, Privilege,
};
use nunatak_catalog::{ErrorKind, Name, Result};

use super::Session;
use crate::gate::{GrantAction, Granting, Object, Privileges};
use nunatak_store::SERVICE_ADMIN;

pub async fn list(session: &Session, catalog: &Name, role: &Name) -> Result<Vec<Grant>> {
    let permit = session.admit(GrantAction::List { catalog, role }).await?;
    permit.grants()?.of_role(role).await
}

pub async fn add(session: &Session, catalog: &Name, role: &Name, grant: &Grant) -> Result<()> {
    let object = &grantable_object(grant)?;
    let privilege = grant.privilege;
    let permit = session
        .admit(GrantAction::Add(Granting {
            catalog,
            role,
            object,
            privilege,
        }))
        .await?;
    permit.grants()?.add(role, privilege).await
}

pub async fn revoke(
    session: &Session,
    catalog: &Name,
    role: &Name,
    grant: &Grant,
    cascade: bool,
) -> Result<()> {
    let object = &grantable_object(grant)?;
    let privilege = grant.privilege;
    let grant = Granting {
        catalog,
        role,
        object,
        privilege,
    };
    let permit = session
        .admit(GrantAction::Revoke { grant, cascade })
        .await?;
    permit.grants()?.revoke(role, privilege, cascade).await
}

fn grantable_object(grant: &Grant) -> Result<Object> {
    let object = Object::try_from(&grant.object)?;
    if !Privileges::grantable_on(&object).contains(grant.privilege) {
        return Err(ErrorKind::BadRequest
            .with(format!("{} cannot be granted on {object}", grant.privilege)));
    }
    Ok(object)
}

/// Who can reach an object.
pub async fn on_object(
    session: &Session,
    catalog: &Name,
    object: &GrantObject,
) -> Result<Vec<HeldGrant>> {
    let object = &Object::try_from(object)?;
    let permit = session
        .admit(GrantAction::Explain {
            catalog,
            object,
            of_caller: false,
        })
        .await?;
    let mut grants = permit.grants()?.on_object().await?;
    if permit.require_service_admin("list principals").is_err() {
        grants.iter_mut().for_each(|grant| grant.principals = None);
    }
    Ok(grants)
}

/// Whose access is to be explained.
#[derive(Debug)]
pub enum Holder {
    Caller,
    Principal(Name),
    /// For the users of OIDC providers, who are known only by their roles.
    Role(Name),
}

/// What someone may do on an object, and through which grants.
pub async fn explain(
    session: &Session,
    catalog: &Name,
    object: &GrantObject,
    holder: &Holder,
) -> Result<EffectiveAccess> {
    let object = &Object::try_from(object)?;
    let of_caller = matches!(holder, Holder::Caller);
    let permit = session
        .admit(GrantAction::Explain {
            catalog,
            object,
            of_caller,
        })
        .await?;
    let grants = permit.grants()?;
    let (principal, roles) = match holder {
        Holder::Caller => (
            permit.caller_name().to_owned(),
            permit.caller_roles().to_vec(),
        ),
        Holder::Role(name) => (name.to_string(), vec![grants.principal_role(name).await?]),
        Holder::Principal(name) => (name.to_string(), grants.roles_of_principal(name).await?),
    };

    let mut paths = grants.reaching(&roles).await?;
    if roles.iter().any(|role| role.name == SERVICE_ADMIN) {
        let grant = Grant {
            object: GrantObject::Catalog,
            privilege: Privilege::ServiceManageAccess,
        };
        paths.push(GrantPath {
            principal_role: SERVICE_ADMIN.into(),
            catalog_role: None,
            grant,
        });
    }
    let effective = Privileges::grantable_on(object).iter().map(|privilege| {
        let via = paths
            .iter()
            .filter(|path| Privileges::conferred_by(path.grant.privilege).contains(privilege));
        EffectivePrivilege {
            privilege,
            via: via.cloned().collect(),
        }
    });
    Ok(EffectiveAccess {
        principal,
        privileges: effective
            .filter(|privilege| !privilege.via.is_empty())
            .collect(),
    })
}
