//! The page that shows the audit trail, either of the whole server or of one place.

use nunatak_catalog::PageRequest;
use serde_json::json;

use super::place::Place;
use super::reply::{Answer, Reply};
use crate::api::audit_filter;
use crate::http::extract::Query;
use nunatak_service::operations::{Session, audit};

/// The place as audit records name it, such as `table ns.t`. For a catalog it is `None`, because a
/// catalog's page shows the records of every object in it.
fn audited_object(place: &Place) -> Option<String> {
    let namespace = place.namespace.as_ref()?;
    let kind = place.kind();
    Some(match &place.tabular {
        Some((_, name)) => format!("{kind} {namespace}.{name}"),
        None => format!("{kind} {namespace}"),
    })
}

pub async fn list(session: Session, place: Option<Place>, query: Query) -> Answer {
    let page = &PageRequest::parse(query.get("pageToken").or(Some("")), Some("50"))?;
    let mut filter = audit_filter(&query)?;
    let found = match &place {
        None => audit::query(&session, &filter, page).await?,
        Some(place) => {
            let object = audited_object(place);
            filter.object = object.as_deref().or(filter.object);
            filter.follows |= place.tabular.is_some();
            audit::query_catalog(&session, &place.catalog, &filter, page).await?
        }
    };
    Ok(Reply::Page(
        "audit.html",
        json!({"next": found.next_token(), "records": found.items}),
    ))
}
