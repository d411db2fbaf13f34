//! The pages that list or search what a catalog or a namespace holds, and a namespace's settings.

use futures_util::future::join_all;
use nunatak_catalog::{Kind, Name, Namespace, PageRequest};
use serde_json::{Value, json};

use super::place::Place;
use super::reply::{Answer, Form, Reply};
use super::{catalogs, dropped, optional};
use crate::http::extract::Query;
use nunatak_service::operations::namespaces::Detail;
use nunatak_service::operations::{Session, namespaces, search, tabulars};

const PAGE_SIZE: &str = "100";

/// Lists the namespaces, tables, views and generic tables in a place. Each kind is paged on its
/// own, so a link to a later page names one kind in the parameter `only`.
pub async fn contents(session: Session, place: Place, query: Query) -> Answer {
    let session = session.at(&place.catalog);
    let mut groups = Vec::new();
    let page = &PageRequest::parse(query.get("pageToken").or(Some("")), Some(PAGE_SIZE))?;
    let is_shown = |kind: &str| query.get("only").is_none_or(|only| only == kind);
    if is_shown("namespace") {
        let listed = namespaces::list(&session, place.namespace.as_ref(), page).await?;
        let entry = |name: &Namespace| {
            let path = place.namespace(name.clone()).path();
            json!({"name": name.last_level(), "path": path})
        };
        let entries: Value = listed.items.iter().map(entry).collect();
        groups.push(json!({"kind": "namespace", "next": listed.next_token(), "entries": entries}));
    }
    if let Some(namespace) = &place.namespace {
        for kind in Kind::ALL.into_iter().filter(|kind| is_shown(kind.as_str())) {
            let listed = tabulars::list(&session, kind, namespace, page).await;
            let Some(listed) = optional(listed)? else {
                continue;
            };
            let entry = |name: &Name| {
                let path = place.tabular(kind, name.clone()).path();
                json!({"name": name.as_str(), "path": path})
            };
            let entries: Value = listed.items.iter().map(entry).collect();
            let next = listed.next_token();
            groups.push(json!({"kind": kind.as_str(), "next": next, "entries": entries}));
        }
    }
    Ok(Reply::Page("contents.html", json!({"groups": groups})))
}

pub async fn create_namespace(session: Session, place: Place, form: Form) -> Answer {
    let name = Namespace::child_of(place.namespace.as_ref(), form.text("name"))?;
    let created =
        namespaces::create(&session.at(&place.catalog), &name, Default::default()).await?;
    Ok(Reply::done(
        &place.namespace(created.name).path(),
        "created",
    ))
}

pub async fn namespace_settings(session: Session, place: Place) -> Answer {
    let session = session.at(&place.catalog);
    let name = place.namespace.as_ref().ok_or_else(Form::unknown_intent)?;
    let properties = namespaces::load(&session, name, Detail::Properties)
        .await?
        .properties;
    let protected = dropped::protection(&session, &place).await?;
    Ok(Reply::Page(
        "namespace_settings.html",
        json!({"properties": properties, "protected": protected}),
    ))
}

/// Searches one place, or all catalogs at once. If the search of one catalog fails, its error is
/// shown beside the other catalogs' matches.
pub async fn search(session: Session, place: Option<Place>, query: Query) -> Answer {
    let text = query.get("text").unwrap_or_default().trim();
    let places = if text.is_empty() {
        Vec::new()
    } else {
        catalogs::covered(&session, place).await?
    };
    let mut searches = Vec::new();
    for place in &places {
        searches.push(search_in(&session, place, text));
    }
    let results = join_all(searches).await;
    Ok(Reply::Page(
        "search.html",
        json!({"text": text, "results": results}),
    ))
}

async fn search_in(session: &Session, place: &Place, text: &str) -> Value {
    let session = session.at(&place.catalog);
    let catalog = place.catalog.as_str();
    match search::search(&session, place.namespace.as_ref(), text).await {
        Ok(found) => {
            json!({"catalog": catalog, "matches": found.matches, "truncated": found.truncated})
        }
        Err(error) => json!({"catalog": catalog, "error": error.message}),
    }
}
