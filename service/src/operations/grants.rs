//! Adds and revokes the grants of catalog roles, and explains who can reach an object.

use nunatak_api_spec::management::{
    EffectiveAccess, EffectivePrivilege, Grant, GrantObject, GrantPath, HeldGrant, Privilege,
};
use nunatak_catalog::{ErrorKind, Name, Result};
use nunatak_store::SERVICE_ADMIN;

use super::Session;
pub use crate::gate::Holder;
use crate::gate::{GrantAction, Granting, Object, Privileges};

/// Lists the grants of one catalog role.
pub async fn list(session: &Session, catalog: &Name, role: &Name) -> Result<Vec<Grant>> {
    let permit = session.admit(GrantAction::List { catalog, role }).await?;
    permit.grants()?.of_role(role).await
}

/// Grants a privilege to a catalog role.
pub async fn add(session: &Session, catalog: &Name, role: &Name, grant: &Grant) -> Result<()> {
    let object = &grantable_object(grant)?;
    let privilege = grant.privilege;
    let grant = Granting {
        catalog,
        role,
        object,
        privilege,
    };
    let permit = session.admit(GrantAction::Add(grant)).await?;
    permit.grants()?.add(role, privilege).await
}

/// Revokes a privilege from a catalog role. With `cascade`, it is also revoked on everything inside
/// the object.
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

/// Returns the grant's object, provided that the privilege can be granted on that kind of object.
fn grantable_object(grant: &Grant) -> Result<Object> {
    let object = Object::try_from(&grant.object)?;
    if !Privileges::grantable_on(&object).contains(grant.privilege) {
        return Err(ErrorKind::BadRequest
            .with(format!("{} cannot be granted on {object}", grant.privilege)));
    }
    Ok(object)
}

/// Lists the grants that reach an object, and who holds them. Only a service administrator is told
/// the names of the principals.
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
        for grant in &mut grants {
            grant.principals = None;
        }
    }
    Ok(grants)
}

/// Says what `holder` may do on an object, and through which grants.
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
    // The service administrator's privilege comes with the role itself, and is no stored grant.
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
