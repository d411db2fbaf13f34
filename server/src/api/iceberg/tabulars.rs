//! The parts that the table routes and the view routes share.

use axum::http::StatusCode;
use nunatak_api_spec::iceberg::{ListTablesResponse, RenameRequest, TableIdentifier};
use nunatak_catalog::{Kind, Namespace, TableName};
use nunatak_service::operations::{CatalogSession, tabulars};

use crate::http::address::Address;
use crate::http::error::ApiResult;
use crate::http::extract::Query;
use crate::http::json::Json;

pub async fn list(
    session: &CatalogSession,
    kind: Kind,
    address: &Address<Namespace>,
    query: &Query,
) -> ApiResult<Json<ListTablesResponse>> {
    let page = &query.page()?;
    let listing = address.run(|namespace| async move {
        let page = tabulars::list(session, kind, namespace, page).await?;
        let levels = namespace.to_vec();
        let next_page_token = page.next_token();
        let names = page.items.into_iter();
        let identifiers = names
            .map(|name| TableIdentifier {
                namespace: levels.clone(),
                name: name.into(),
            })
            .collect();
        Ok(ListTablesResponse {
            identifiers,
            next_page_token,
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
