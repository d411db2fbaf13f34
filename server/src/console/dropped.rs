//! Restoring what was dropped, and protecting what must not be.

use nunatak_api_spec::management::UndropRequest;
use nunatak_catalog::{Kind, Name, Result, TableName};
use serde_json::json;

use super::place::Place;
use super::reply::{Answer, Form, Reply};
use super::{catalogs, optional};
use crate::http::extract::Query;
use nunatak_service::gate::Object;
use nunatak_service::operations::{CatalogSession, Session, tabulars, undo};

pub async fn list(session: Session, place: Option<Place>, query: Query) -> Answer {
    let is_of_one = place.is_some();
    let page = query.bounded_page()?;
    let mut groups = Vec::new();
    let mut refusal = None;
    for Place {
        catalog, namespace, ..
    } in catalogs::covered(&session, place).await?
    {
        for kind in [Kind::Table, Kind::View] {
            let listed = undo::list(&session.at(&catalog), kind, namespace.as_ref(), &page).await;
            refusal = refusal.or(listed.as_ref().err().map(ToString::to_string));
            groups.extend(optional(listed)?.map(|listed| {
                json!({"catalog": catalog.as_str(), "kind": kind.as_str(), "has_more": listed.last_key.is_some(), "dropped": listed.items})
            }));
        }
    }
    Ok(Reply::Page(
        "dropped.html",
        json!({"refusal": refusal.filter(|_| is_of_one && groups.is_empty()), "groups": groups}),
    ))
}

pub async fn restore(session: Session, place: Place, form: Form) -> Answer {
    let session = session.at(&place.catalog);
    let (kind, from) = place.table()?;
    let to = TableName {
        name: form
            .optional("name")
            .map_or(Ok(from.name.clone()), Name::new)?,
        ..from.clone()
    };
    undo::restore(
        &session,
        kind,
        &from,
        &UndropRequest {
            id: form.optional("id"),
            to: Some((&to).into()),
        },
    )
    .await?;
    // A generic table is restored as a table, but has a page of its own.
    let kind = match tabulars::check_exists(&session, kind, &to).await {
        Err(error) if error.kind.is_missing_name() => Kind::Generic,
        _ => kind,
    };
    Ok(Reply::done(
        &Place {
            tabular: Some((kind, to.name)),
            ..place
        }
        .path(),
        "restored",
    ))
}

/// `None` where the catalog cannot protect.
pub async fn protection(session: &CatalogSession, place: &Place) -> Result<Option<bool>> {
    optional(undo::is_protected(session, Object::try_from(&place.grant_object())?).await)
}

pub async fn protect(session: Session, place: Place, form: Form) -> Answer {
    undo::protect(
        &session.at(&place.catalog),
        Object::try_from(&place.grant_object())?,
        form.intent() == "protect",
    )
    .await?;
    Ok(Reply::done(
        &(place.path()
            + if place.tabular.is_some() {
                ""
            } else {
                "/settings"
            }),
        "saved",
    ))
}
