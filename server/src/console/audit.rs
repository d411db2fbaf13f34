//! The audit trail, whole or as the activity of one place.

use nunatak_catalog::PageRequest;
use serde_json::json;

use super::place::Place;
use super::reply::{Answer, Reply};
use crate::api::audit_filter;
use crate::http::extract::Query;
use nunatak_service::operations::{Session, audit};

pub async fn list(session: Session, place: Option<Place>, query: Query) -> Answer {
    let page = &PageRequest::parse(query.get("pageToken").or(Some("")), Some("50"))?;
    let mut filter = audit_filter(&query)?;
    let found = match &place {
        None => audit::query(&session, &filter, page).await?,
        Some(place) => {
            let own_name = place
                .tabular
                .as_ref()
                .map(|(_, name)| format!(".{name}"))
                .unwrap_or_default();
            let object = place
                .namespace
                .as_ref()
                .map(|namespace| format!("{} {namespace}{own_name}", place.kind()));
            filter.object = object.as_deref().or(filter.object);
            audit::query_catalog(&session, &place.catalog, &filter, page).await?
        }
    };
    Ok(Reply::Page(
        "audit.html",
        json!({"next": found.next_token(), "records": found.items}),
    ))
}
