//! The list of catalogs, and one catalog's settings.

use nunatak_api_spec::management::{Catalog, UpdateCatalogRequest};
use nunatak_catalog::{Name, Result};
use serde_json::json;

use super::optional;
use super::place::Place;
use super::reply::{Answer, Form, Reply};
use nunatak_api_spec::management::ROUTED;
use nunatak_service::operations::{Session, catalogs};

async fn visible(session: &Session) -> Result<Vec<Catalog>> {
    Ok(optional(catalogs::list(session).await)?.unwrap_or_default())
}

/// What a page covers: its own place, or else each catalog that holds tables itself.
pub async fn covered(session: &Session, place: Option<Place>) -> Result<Vec<Place>> {
    if let Some(place) = place {
        return Ok(vec![place]);
    }
    let mut all = visible(session).await?;
    all.retain(|catalog| {
        catalog
            .connection_config_info
            .as_ref()
            .is_none_or(|connection| connection.connection_type != ROUTED)
    });
    all.into_iter()
        .map(|catalog| Name::new(catalog.name).map(Place::catalog))
        .collect()
}

pub async fn list(session: Session) -> Answer {
    Ok(Reply::Page(
        "catalogs.html",
        json!({"catalogs": visible(&session).await?}),
    ))
}

pub async fn settings(session: Session, place: Place) -> Answer {
    Ok(Reply::Page(
        "catalog_settings.html",
        json!({"catalog": catalogs::get(&session, &place.catalog).await?}),
    ))
}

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
    } = catalogs::get(&session, name).await?;
    match form.intent() {
        "check" => {
            let mut reports = vec![("Storage", catalogs::check_storage(&session, name).await?)];
            if connection_config_info.is_some() {
                reports.push((
                    "Connection",
                    catalogs::check_connection(&session, name).await?,
                ));
            }
            return Ok(Reply::Page("checks.html", json!({"reports": reports})));
        }
        "set" => drop(properties.insert(form.text("key").into(), form.text("value").into())),
        "remove" => drop(properties.remove(&form.decoded::<String>("key")?)),
        _ => Err(Form::unknown_intent())?,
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
