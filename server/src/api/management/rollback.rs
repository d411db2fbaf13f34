//! The routes that roll tables back, and that say who has committed their snapshots.

use nunatak_api_spec::management::{AuditedCommits, Privilege, Rollback, RollbackRequest};
use nunatak_catalog::{Namespace, TableName};
use nunatak_service::gate::Right;
use nunatak_service::operations::{CatalogSession, rollback};
use utoipa_axum::routes;

use super::ShortPageParameters;
use crate::api::routes::{Effect, Routes};
use crate::http::address::Address;
use crate::http::error::ApiResult;
use crate::http::extract::Query;
use crate::http::intake::Intake;
use crate::http::json::Json;
use crate::http::replay::Replay;

pub fn routes() -> Routes {
    let intake = Intake::ordinary(Right::AtPath(&[Privilege::TableSetSnapshotRef]));
    let effect = Effect::Change(Replay::Impossible);
    Routes::default()
        .add_with_body(routes!(roll_back_table), intake, effect)
        .add_with_body(routes!(roll_back_namespace), intake, effect)
        .add(routes!(list_commits), Effect::Read)
}

/// Make an earlier snapshot the table's current one
#[utoipa::path(
    post,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/tables/{table}/rollback",
    tag = "undo",
    request_body = RollbackRequest,
    responses((status = OK, body = Rollback)),
)]
async fn roll_back_table(
    session: CatalogSession,
    address: Address<TableName>,
    Json(request): Json<RollbackRequest>,
) -> ApiResult<Json<Rollback>> {
    let rollback = address.run(|name| rollback::table(&session, name, &request));
    Ok(Json(rollback.await?))
}

/// Take all the tables in a namespace back to one time, in one transaction
#[utoipa::path(
    post,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/rollback",
    tag = "undo",
    request_body = RollbackRequest,
    responses((status = OK, body = Rollback)),
)]
async fn roll_back_namespace(
    session: CatalogSession,
    address: Address<Namespace>,
    Json(request): Json<RollbackRequest>,
) -> ApiResult<Json<Rollback>> {
    let rollback = address.run(|name| rollback::namespace(&session, name, &request));
    Ok(Json(rollback.await?))
}

/// List who has committed a table's snapshots, as far as the audit trail knows
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/namespaces/{namespace}/tables/{table}/commits",
    tag = "audit",
    params(ShortPageParameters),
    responses((status = OK, body = AuditedCommits)),
)]
async fn list_commits(
    session: CatalogSession,
    address: Address<TableName>,
    query: Query,
) -> ApiResult<Json<AuditedCommits>> {
    let page = query.short_page()?;
    let commits = address.run(|name| rollback::commits(&session, name, &page));
    let commits = commits.await?;
    let token = commits.next_token();
    Ok(Json(AuditedCommits::new(commits.items, token)))
}
