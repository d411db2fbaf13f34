//! What a catalog or a namespace holds, by listing or by search.

use futures_util::future::join_all;
use nunatak_catalog::{Kind, Namespace, PageRequest};
use serde_json::{Value, json};

use super::place::Place;
use super::reply::{Answer, Form, Reply};
use super::{catalogs, dropped, optional};
use crate::http::extract::Query;
use nunatak_service::operations::namespaces::Detail;
use nunatak_service::operations::{Session, namespaces, search, tabulars};

const PAGE_SIZE: &str = "100";

/// Each kind comes in pages of its own. After the first, `only` says which is being followed.
pub async fn contents(session: Session, place: Place, query: Query) -> Answer {
    let session = session.at(&place.catalog);
    let mut groups = Vec::new();
    let page = &PageRequest::parse(query.get("pageToken").or(Some("")), Some(PAGE_SIZE))?;
    let is_shown = |kind: &str| query.get("only").is_none_or(|only| only == kind);
    if is_shown("namespace") {
        let listed = namespaces::list(&session, place.namespace.as_ref(), page).await?;
        let entry = |name: &Namespace| json!({"name": name.last_level(), "path": place.namespace(name.clone()).path()});
        groups.push(json!({"kind": "namespace", "next": listed.next_token(), "entries": listed.items.iter().map(entry).collect::<Value>()}));
    }
    for kind in Kind::ALL.into_iter().filter(|kind| is_shown(kind.as_str())) {
        let Some(namespace) = &place.namespace else {
            break;
        };
        let Some(listed) = optional(tabulars::list(&session, kind, namespace, page).await)? else {
            continue;
        };
        let entries = listed.items.iter().map(|name| {
            json!({"name": name.as_str(), "path": Place { tabular: Some((kind, name.clone())), ..place.clone() }.path()})
        });
        groups.push(json!({"kind": kind.as_str(), "next": listed.next_token(), "entries": entries.collect::<Value>()}));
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
    Ok(Reply::Page(
        "namespace_settings.html",
        json!({"properties": properties, "protected": dropped::protection(&session, &place).await?}),
    ))
}

/// A catalog that fails is named beside the others' matches.
pub async fn search(session: Session, place: Option<Place>, query: Query) -> Answer {
    let text = query.get("text").unwrap_or_default().trim();
    let places = if text.is_empty() {
        Vec::new()
    } else {
        catalogs::covered(&session, place).await?
    };
    let searches: Vec<_> = places
        .into_iter()
        .map(|Place { catalog, namespace, .. }| {
            let session = session.at(&catalog);
            async move {
                match search::search(&session, namespace.as_ref(), text).await {
                    Ok(found) => json!({"catalog": catalog.as_str(), "matches": found.matches, "truncated": found.truncated}),
                    Err(error) => json!({"catalog": catalog.as_str(), "error": error.message}),
                }
            }
        })
        .collect();
    Ok(Reply::Page(
        "search.html",
        json!({"text": text, "results": join_all(searches).await}),
    ))
}
