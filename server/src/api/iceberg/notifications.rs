//! The route at which another catalog feeds a read-only copy of its tables.

use axum::http::StatusCode;
use nunatak_api_spec::management::Privilege;
use nunatak_api_spec::notification::NotificationRequest;
use nunatak_catalog::TableName;
use nunatak_service::gate::Right;
use nunatak_service::operations::{CatalogSession, notifications};
use utoipa_axum::routes;

use crate::api::routes::{Effect, Routes};
use crate::http::address::Address;
use crate::http::error::ApiResult;
use crate::http::intake::Intake;
use crate::http::json::Json;
use crate::http::replay::Replay;

pub fn routes() -> Routes {
    Routes::default().add_with_body(
        routes!(send_notification),
        // A sender may include the table's whole metadata.
        Intake::metadata(Right::InCatalog(&[Privilege::TableCreate])),
        Effect::Change(Replay::NO_CONTENT),
    )
}

/// Tell an EXTERNAL catalog without a connection that a table has changed
#[utoipa::path(
    post,
    path = "/v1/{prefix}/namespaces/{namespace}/tables/{table}/notifications",
    tag = "tables",
    request_body = NotificationRequest,
    responses((status = NO_CONTENT)),
)]
async fn send_notification(
    session: CatalogSession,
    address: Address<TableName>,
    Json(request): Json<NotificationRequest>,
) -> ApiResult<StatusCode> {
    address
        .run(|name| notifications::apply(&session, name, &request))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
