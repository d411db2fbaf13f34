//! The pages that show and change who can reach a place, and the page of one catalog role.

use nunatak_api_spec::management::{
    CatalogRole, Grant, GrantObject, OwnRoleRequest, Preset, Privilege,
};
use nunatak_catalog::{ErrorKind, Name, Result, url_segment};
use serde_json::json;

use super::optional;
use super::place::Place;
use super::reply::{Answer, Form, Reply};
use crate::http::extract::Names;
use nunatak_service::gate::{Object, Privileges};
use nunatak_service::operations::grants::Holder;
use nunatak_service::operations::{
    Session, catalog_roles, catalogs, grants, own_roles, principal_roles, principals,
};

/// Shows the visitor's own privileges on the place and, if the visitor may see them, all grants.
pub async fn show(session: Session, place: Place) -> Answer {
    let catalog = &place.catalog;
    let object = &place.grant_object();
    let own = grants::explain(&session, catalog, object, &Holder::Caller).await?;
    let mut content = json!({"own": own});
    if let Some(grants) = optional(grants::on_object(&session, catalog, object).await)? {
        content["grants"] = json!(grants);
        content["catalog"] = json!(optional(catalogs::get(&session, catalog).await)?);
        content["catalog_roles"] = json!(optional(catalog_roles::list(&session, catalog).await)?);
        content["principal_roles"] = json!(optional(principal_roles::list(&session).await)?);
        content["principals"] = json!(optional(principals::list(&session).await)?);
        let grantable = Privileges::grantable_on(&Object::try_from(object)?);
        content["grantable"] = json!(grantable.iter().collect::<Vec<_>>());
    }
    Ok(Reply::Page("access.html", content))
}

/// Revokes a grant, or adds one. To add one, a single form creates the catalog role if it is
/// missing, assigns it to a principal role if one is chosen, and grants it the privilege.
pub async fn grant(session: Session, place: Place, form: Form) -> Answer {
    let catalog = &place.catalog;
    let back = format!("{}/access", place.path());
    if form.intent() == "revoke" {
        let role = form.chosen("role")?;
        let grant = form.decoded("grant")?;
        grants::revoke(&session, catalog, &role, &grant, false).await?;
        return Ok(Reply::done(&back, "revoked"));
    }
    if form.intent() == "preset" {
        give_preset(&session, &place, &form).await?;
        return Ok(Reply::done(&back, "granted"));
    }
    let privilege = Privilege::from_name(form.text("privilege"))
        .ok_or_else(|| ErrorKind::BadRequest.with("Choose a privilege"))?;
    let role = Name::new(form.text("role"))?;
    let holder = form.optional("holder").map(Name::new).transpose()?;
    let existing = catalog_roles::get(&session, catalog, &role).await;
    if existing.is_err_and(|error| error.kind == ErrorKind::NotFound) {
        let definition = CatalogRole {
            name: role.to_string(),
            properties: None,
            revision: Default::default(),
        };
        catalog_roles::create(&session, catalog, definition).await?;
    }
    // The role is assigned before the privilege is granted, so that a misspelt principal role
    // leaves no grant behind.
    if let Some(holder) = holder {
        principal_roles::assign_catalog_role(&session, &holder, catalog, &role).await?;
    }
    let grant = Grant {
        object: place.grant_object(),
        privilege,
    };
    grants::add(&session, catalog, &role, &grant).await?;
    Ok(Reply::done(&back, "granted"))
}

/// Gives a preset to a principal or a principal role, through a catalog role that only it holds.
async fn give_preset(session: &Session, place: &Place, form: &Form) -> Result<()> {
    let invalid = |message: &str| ErrorKind::BadRequest.with(message);
    let preset = Preset::from_name(form.text("preset"));
    let preset = preset.ok_or_else(|| invalid("Choose a preset"))?;
    let namespace = match place.grant_object() {
        GrantObject::Catalog => Vec::new(),
        GrantObject::Namespace { namespace } => namespace,
        _ => return Err(invalid("A preset applies to a namespace or a catalog")),
    };
    let holder = match (form.optional("principal"), form.optional("group")) {
        (Some(principal), None) => OwnRoleRequest::Principal(principal),
        (None, Some(role)) => OwnRoleRequest::PrincipalRole(role),
        _ => return Err(invalid("Give either a principal or a principal role")),
    };
    let role = own_roles::ensure(session, &place.catalog, &holder).await?;
    let role = Name::new(role.name)?;
    for grant in preset.grants(&namespace) {
        grants::add(session, &place.catalog, &role, &grant).await?;
    }
    Ok(())
}

pub async fn catalog_role(session: Session, Names([catalog, role]): Names<2>) -> Answer {
    let content = json!({
        "role": role.as_str(),
        "grants": grants::list(&session, &catalog, &role).await?,
        "holders": catalog_roles::holders(&session, &catalog, &role).await?,
        "principal_roles": optional(principal_roles::list(&session).await)?,
    });
    Ok(Reply::Page("catalog_role.html", content))
}

pub async fn change_catalog_role(
    session: Session,
    Names([catalog, role]): Names<2>,
    form: Form,
) -> Answer {
    let home = Place::catalog(catalog.clone()).path();
    match form.intent() {
        "assign" => {
            let holder = Name::new(form.text("holder"))?;
            principal_roles::assign_catalog_role(&session, &holder, &catalog, &role).await?;
        }
        "unassign" => {
            let holder = form.chosen("holder")?;
            principal_roles::revoke_catalog_role(&session, &holder, &catalog, &role).await?;
        }
        "revoke" => {
            let grant = form.decoded("grant")?;
            grants::revoke(&session, &catalog, &role, &grant, false).await?;
        }
        "delete" => {
            catalog_roles::delete(&session, &catalog, &role).await?;
            return Ok(Reply::done(&format!("{home}/access"), "deleted"));
        }
        _ => return Err(Form::unknown_intent().into()),
    }
    let back = format!("{home}/roles/{}", url_segment(role.as_str()));
    Ok(Reply::done(&back, "saved"))
}
