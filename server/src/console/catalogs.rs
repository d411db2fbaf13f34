//! The page that lists the catalogs, and the page of one catalog's settings.

use nunatak_api_spec::management::{Catalog, CatalogResponse, UpdateCatalogRequest};
use nunatak_catalog::{Name, Result};
use serde_json::json;

use super::optional;
use super::place::Place;
use super::reply::{Answer, Form, Reply};
use nunatak_api_spec::management::ROUTED;
use nunatak_service::operations::{Session, catalogs};

/// The catalogs that the visitor may list.
async fn visible(session: &Session) -> Result<Vec<CatalogResponse>> {
    Ok(optional(catalogs::list(session).await)?.unwrap_or_default())
}

/// The places that a page covers. A page about one place covers that place. A page about the whole
/// server covers every visible catalog except the routed ones, which hold no tables of their own.
pub async fn covered(session: &Session, place: Option<Place>) -> Result<Vec<Place>> {
    if let Some(place) = place {
        return Ok(vec![place]);
    }
    let mut all = visible(session).await?;
    all.retain(|described| {
        described
            .catalog
            .connection_config_info
            .as_ref()
            .is_none_or(|connection| connection.connection_type != ROUTED)
    });
    all.into_iter()
        .map(|described| Name::new(described.catalog.name).map(Place::catalog))
        .collect()
}

pub async fn list(session: Session) -> Answer {
    Ok(Reply::Page(
        "catalogs.html",
        json!({"catalogs": visible(&session).await?}),
    ))
}

pub async fn settings(session: Session, place: Place) -> Answer {
    let catalog = catalogs::get(&session, &place.catalog).await?;
    let vending_failure = catalogs::vending_failure(&session, &place.catalog).await?;
    Ok(Reply::Page(
        "catalog_settings.html",
        json!({"catalog": catalog, "vending_failure": vending_failure}),
    ))
}

/// Deletes the catalog, checks its storage and connection, or sets or removes one property.
pub async fn change(session: Session, place: Place, form: Form) -> Answer {
    let name = &place.catalog;
    if form.intent() == "delete" {
        catalogs::delete(&session, name).await?;
        return Ok(Reply::done("", "deleted"));
    }
    let Catalog {
        mut properties,
        connection_config_info,
        revision,
        ..
    } = catalogs::get(&session, name).await?.catalog;
    match form.intent() {
        "check" => {
            let mut reports = vec![("Storage", catalogs::check_storage(&session, name).await?)];
            if connection_config_info.is_some() {
                let report = catalogs::check_connection(&session, name).await?;
                reports.push(("Connection", report));
            }
            return Ok(Reply::Page("checks.html", json!({"reports": reports})));
        }
        "set" => {
            properties.insert(form.text("key").into(), form.text("value").into());
        }
        "remove" => {
            properties.remove(&form.decoded::<String>("key")?);
        }
        _ => return Err(Form::unknown_intent().into()),
    }
    let request = UpdateCatalogRequest {
        current_entity_version: Some(revision.entity_version),
        properties: Some(properties),
        storage_config_info: None,
        connection_config_info: None,
    };
    catalogs::update(&session, name, request).await?;
    Ok(Reply::done(&format!("{}/settings", place.path()), "saved"))
}
