//! The pages that list and restore dropped tables and views, and the switch that protects a table
//! or a namespace from being dropped.

use nunatak_api_spec::management::UndropRequest;
use nunatak_catalog::{Kind, Name, Result};
use serde_json::json;

use super::place::Place;
use super::reply::{Answer, Form, Reply};
use super::{catalogs, optional};
use crate::http::extract::Query;
use nunatak_service::gate::Object;
use nunatak_service::operations::{CatalogSession, Session, tabulars, undo};

pub async fn list(session: Session, place: Option<Place>, query: Query) -> Answer {
    let is_for_one_place = place.is_some();
    let page = query.bounded_page()?;
    let mut groups = Vec::new();
    let mut first_refusal = None;
    for place in catalogs::covered(&session, place).await? {
        let session = session.at(&place.catalog);
        for kind in [Kind::Table, Kind::View] {
            let listed = undo::list(&session, kind, place.namespace.as_ref(), &page).await;
            if let Err(error) = &listed {
                first_refusal.get_or_insert_with(|| error.to_string());
            }
            if let Some(listed) = optional(listed)? {
                groups.push(json!({
                    "catalog": place.catalog.as_str(),
                    "kind": kind.as_str(),
                    "has_more": listed.last_key.is_some(),
                    "dropped": listed.items,
                }));
            }
        }
    }
    // The page of one place says why it can list nothing. The page of the whole server just leaves
    // out the catalogs that refuse.
    let refusal = if is_for_one_place && groups.is_empty() {
        first_refusal
    } else {
        None
    };
    Ok(Reply::Page(
        "dropped.html",
        json!({"refusal": refusal, "groups": groups}),
    ))
}

/// Restores a dropped table or view in its namespace, under a new name if the form gives one.
pub async fn restore(session: Session, place: Place, form: Form) -> Answer {
    let session = session.at(&place.catalog);
    let (kind, from) = place.table()?;
    let mut to = from.clone();
    if let Some(name) = form.optional("name") {
        to.name = Name::new(name)?;
    }
    let request = UndropRequest {
        id: form.optional("id"),
        to: Some((&to).into()),
    };
    undo::restore(&session, kind, &from, &request).await?;
    // A generic table is restored through the route for tables, but has a page of its own. If no
    // Iceberg table has the name now, the restored table is a generic one.
    let kind = match tabulars::check_exists(&session, kind, &to).await {
        Err(error) if error.kind.is_missing_name() => Kind::Generic,
        _ => kind,
    };
    Ok(Reply::done(
        &place.tabular(kind, to.name).path(),
        "restored",
    ))
}

/// Whether the place is protected, or `None` if its catalog does not support protection or the
/// visitor may not ask.
pub async fn protection(session: &CatalogSession, place: &Place) -> Result<Option<bool>> {
    let object = Object::try_from(&place.grant_object())?;
    optional(undo::is_protected(session, object).await)
}

/// Turns protection on or off, and goes back to the page that has the switch.
pub async fn protect(session: Session, place: Place, form: Form) -> Answer {
    let object = Object::try_from(&place.grant_object())?;
    let is_protected = form.intent() == "protect";
    undo::protect(&session.at(&place.catalog), object, is_protected).await?;
    let back = if place.tabular.is_some() {
        place.path()
    } else {
        format!("{}/settings", place.path())
    };
    Ok(Reply::done(&back, "saved"))
}
