//! Who can reach a place, and the catalog roles through which they do.

use nunatak_api_spec::management::{CatalogRole, Grant, Privilege};
use nunatak_catalog::{ErrorKind, Name, url_segment};
use serde_json::json;

use super::optional;
use super::place::Place;
use super::reply::{Answer, Form, Reply};
use crate::http::extract::Names;
use nunatak_service::gate::{Object, Privileges};
use nunatak_service::operations::grants::Holder;
use nunatak_service::operations::{Session, catalog_roles, catalogs, grants, principal_roles};

pub async fn show(session: Session, place: Place) -> Answer {
    let catalog = &place.catalog;
    let object = &place.grant_object();
    let mut content =
        json!({"own": grants::explain(&session, catalog, object, &Holder::Caller).await?});
    if let Some(grants) = optional(grants::on_object(&session, catalog, object).await)? {
        content["grants"] = json!(grants);
        content["catalog"] = json!(optional(catalogs::get(&session, catalog).await)?);
        content["catalog_roles"] = json!(optional(catalog_roles::list(&session, catalog).await)?);
        content["principal_roles"] = json!(optional(principal_roles::list(&session).await)?);
        content["grantable"] = json!(
            Privileges::grantable_on(&Object::try_from(object)?)
                .iter()
                .collect::<Vec<_>>()
        );
    }
    Ok(Reply::Page("access.html", content))
}

/// One form makes the whole chain from a principal role to the place.
pub async fn grant(session: Session, place: Place, form: Form) -> Answer {
    let catalog = &place.catalog;
    let back = format!("{}/access", place.path());
    if form.intent() == "revoke" {
        grants::revoke(
            &session,
            catalog,
            &form.chosen("role")?,
            &form.decoded("grant")?,
            false,
        )
        .await?;
        return Ok(Reply::done(&back, "revoked"));
    }
    let privilege = Privilege::from_name(form.text("privilege"))
        .ok_or_else(|| ErrorKind::BadRequest.with("Choose a privilege"))?;
    let role = Name::new(form.text("role"))?;
    let holder = form.optional("holder").map(Name::new).transpose()?;
    if catalog_roles::get(&session, catalog, &role)
        .await
        .is_err_and(|error| error.kind == ErrorKind::NotFound)
    {
        let definition = CatalogRole {
            name: role.to_string(),
            properties: None,
            revision: Default::default(),
        };
        catalog_roles::create(&session, catalog, definition).await?;
    }
    // First, so that a misspelled holder leaves no grant behind.
    if let Some(holder) = holder {
        principal_roles::assign_catalog_role(&session, &holder, catalog, &role).await?;
    }
    grants::add(
        &session,
        catalog,
        &role,
        &Grant {
            object: place.grant_object(),
            privilege,
        },
    )
    .await?;
    Ok(Reply::done(&back, "granted"))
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
            principal_roles::assign_catalog_role(
                &session,
                &Name::new(form.text("holder"))?,
                &catalog,
                &role,
            )
            .await?
        }
        "unassign" => {
            principal_roles::revoke_catalog_role(&session, &form.chosen("holder")?, &catalog, &role)
                .await?
        }
        "revoke" => {
            grants::revoke(&session, &catalog, &role, &form.decoded("grant")?, false).await?
        }
        "delete" => {
            catalog_roles::delete(&session, &catalog, &role).await?;
            return Ok(Reply::done(&format!("{home}/access"), "deleted"));
        }
        _ => Err(Form::unknown_intent())?,
    }
    Ok(Reply::done(
        &format!("{home}/roles/{}", url_segment(role.as_str())),
        "saved",
    ))
}
