//! The routes that start recoveries and report on them.

use axum::http::StatusCode;
use nunatak_api_spec::management::{
    Privilege, Recoveries, Recovery, RecoveryItems, RecoveryRequest,
};
use nunatak_service::gate::Right;
use nunatak_service::operations::{Session, recoveries};
use utoipa_axum::routes;

use crate::api::routes::{Effect, Routes};
use crate::http::error::ApiResult;
use crate::http::extract::{Names, Query};
use crate::http::intake::Intake;
use crate::http::json::Json;
use crate::http::replay::Replay;

pub fn routes() -> Routes {
    Routes::default()
        .add_with_body(
            routes!(start_recovery),
            Intake::ordinary(Right::InCatalog(&[Privilege::CatalogManageMetadata])),
            Effect::Change(Replay::Impossible),
        )
        .add(routes!(list_recoveries), Effect::Read)
        .add(routes!(get_recovery), Effect::Read)
        .add(routes!(list_recovery_items), Effect::Read)
}

/// Start catching a catalog's pointers up with storage
#[utoipa::path(
    post,
    path = "/v1/catalogs/{catalogName}/recoveries",
    tag = "recoveries",
    request_body = RecoveryRequest,
    responses((status = ACCEPTED, body = Recovery)),
)]
async fn start_recovery(
    session: Session,
    Names([catalog]): Names<1>,
    Json(request): Json<RecoveryRequest>,
) -> ApiResult<(StatusCode, Json<Recovery>)> {
    let recovery = recoveries::start(&session, &catalog, &request).await?;
    Ok((StatusCode::ACCEPTED, Json(recovery)))
}

/// List a catalog's latest 100 recoveries
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/recoveries",
    tag = "recoveries",
    responses((status = OK, body = Recoveries)),
)]
async fn list_recoveries(
    session: Session,
    Names([catalog]): Names<1>,
) -> ApiResult<Json<Recoveries>> {
    let recoveries = recoveries::list(&session, &catalog).await?;
    Ok(Json(Recoveries { recoveries }))
}

/// Get a recovery's progress
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/recoveries/{recoveryId}",
    tag = "recoveries",
    responses((status = OK, body = Recovery)),
)]
async fn get_recovery(
    session: Session,
    Names([catalog, id]): Names<2>,
) -> ApiResult<Json<Recovery>> {
    Ok(Json(recoveries::get(&session, &catalog, &id).await?))
}

/// List the tables and views that a finished recovery did not find as the database had them
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/recoveries/{recoveryId}/items",
    tag = "recoveries",
    params(
        ("pageToken" = Option<String>, Query),
        ("pageSize" = Option<u32>, Query, description = "1,000 by default, and at most 10,000."),
    ),
    responses((status = OK, body = RecoveryItems)),
)]
async fn list_recovery_items(
    session: Session,
    Names([catalog, id]): Names<2>,
    query: Query,
) -> ApiResult<Json<RecoveryItems>> {
    let page = recoveries::items(&session, &catalog, &id, &query.bounded_page()?).await?;
    Ok(Json(RecoveryItems {
        next_page_token: page.next_token(),
        items: page.items,
    }))
}
