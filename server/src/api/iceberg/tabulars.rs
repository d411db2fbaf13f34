//! The parts that the table routes and the view routes share.

use axum::http::StatusCode;
use nunatak_api_spec::iceberg::RenameRequest;
use nunatak_catalog::{Kind, Name, Namespace, Page, TableName};
use nunatak_service::operations::{CatalogSession, tabulars};
use serde::ser::{Error as _, SerializeMap};
use serde::{Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use crate::http::address::Address;
use crate::http::error::ApiResult;
use crate::http::extract::Query;
use crate::http::json::Json;

/// Is written as a `ListTablesResponse`, without a copy of the namespace for each name.
pub struct Listing {
    namespace: Vec<String>,
    page: Page<Name>,
}

#[derive(Serialize)]
struct Identifier<'a> {
    namespace: &'a RawValue,
    name: &'a str,
}

impl Serialize for Listing {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let namespace = &to_raw_value(&self.namespace).map_err(S::Error::custom)?;
        let names = self.page.items.iter().map(Name::as_str);
        let identifiers: Vec<_> = names.map(|name| Identifier { namespace, name }).collect();
        let mut reply = serializer.serialize_map(None)?;
        reply.serialize_entry("identifiers", &identifiers)?;
        reply.serialize_entry("next-page-token", &self.page.next_token())?;
        reply.end()
    }
}

pub async fn list(
    session: &CatalogSession,
    kind: Kind,
    address: &Address<Namespace>,
    query: &Query,
) -> ApiResult<Json<Listing>> {
    let page = &query.page()?;
    let listing = address.run(|namespace| async move {
        Ok(Listing {
            page: tabulars::list(session, kind, namespace, page).await?,
            namespace: namespace.to_vec(),
        })
    });
    Ok(Json(listing.await?))
}

pub async fn rename(
    session: &CatalogSession,
    kind: Kind,
    request: &RenameRequest,
) -> ApiResult<StatusCode> {
    let from = TableName::try_from(&request.source)?;
    let to = TableName::try_from(&request.destination)?;
    tabulars::rename(session, kind, &from, &to).await?;
    Ok(StatusCode::NO_CONTENT)
}
