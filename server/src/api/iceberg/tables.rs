//! The routes for Iceberg tables, including commits and transactions.

use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use nunatak_api_spec::iceberg::{
    CommitTableRequest, CommitTransactionRequest, CreateTableRequest, ListTablesResponse,
    LoadTableResult, RegisterRequest, RenameRequest, ReportMetricsRequest, RestrictedLoadResult,
    UnregisterTableResult,
};
use nunatak_api_spec::management::Privilege;
use nunatak_catalog::{ErrorKind, Kind, Loaded, Namespace, Purge, Snapshots, TableName};
use nunatak_service::gate::{Right, TO_COMMIT};
use nunatak_service::operations::delegation::Wanted;
use nunatak_service::operations::{CatalogSession, reports, tabulars};
use utoipa_axum::routes;

use super::delegation::DelegationHeader;
use super::reply::MetadataReply;
use crate::api::routes::{Effect, Routes};
use crate::http::address::Address;
use crate::http::error::ApiResult;
use crate::http::extract::{PageParameters, Query, is_from_java};
use crate::http::framed::Framed;
use crate::http::intake::Intake;
use crate::http::json::{ForwardableJson, JSON_TYPE, Json};
use crate::http::replay::Replay;

pub fn routes() -> Routes {
    Routes::default()
        .add(routes!(list_tables), Effect::Read)
        .add_with_body(
            routes!(create_table),
            Intake::metadata(Right::AtPath(&[Privilege::TableCreate])),
            Effect::Change(Replay::ReadCreated(StatusCode::OK, |request| {
                request.child("/name")
            })),
        )
        .add(routes!(load_table), Effect::Read)
        .add(routes!(table_exists), Effect::Read)
        .add_with_body(
            routes!(update_table),
            Intake::metadata(Right::AtPath(TO_COMMIT)),
            Effect::Change(Replay::ReadUpdated),
        )
        .add(routes!(drop_table), Effect::Change(Replay::NO_CONTENT))
        .add_with_body(
            routes!(register_table),
            Intake::ordinary(Right::InCatalog(&[Privilege::TableCreate])),
            Effect::Change(Replay::ReadCreated(StatusCode::OK, |request| {
                request.child_of_sibling("tables", "/name")
            })),
        )
        .add(
            routes!(unregister_table),
            Effect::Change(Replay::Impossible),
        )
        .add_with_body(
            routes!(rename_table),
            Intake::ordinary(Right::InCatalog(&[Privilege::TableDrop])),
            Effect::Change(Replay::NO_CONTENT),
        )
        .add_with_body(
            routes!(report_metrics),
            Intake::query(Right::AtPath(&[Privilege::TableReadData])),
            Effect::Query,
        )
        .add_with_body(
            routes!(commit_transaction),
            Intake::metadata(Right::InCatalog(TO_COMMIT)),
            Effect::Change(Replay::NO_CONTENT),
        )
}

/// List a namespace's tables
#[utoipa::path(
    get,
    path = "/v1/{prefix}/namespaces/{namespace}/tables",
    tag = "tables",
    params(PageParameters),
    responses((status = OK, body = ListTablesResponse)),
)]
async fn list_tables(
    session: CatalogSession,
    address: Address<Namespace>,
    query: Query,
) -> ApiResult<Json<super::tabulars::Listing>> {
    super::tabulars::list(&session, Kind::Table, &address, &query).await
}

/// Create a table, or stage its creation
#[utoipa::path(
    post,
    path = "/v1/{prefix}/namespaces/{namespace}/tables",
    tag = "tables",
    params(DelegationHeader),
    request_body = CreateTableRequest,
    responses((status = OK, body = LoadTableResult)),
)]
async fn create_table(
    session: CatalogSession,
    address: Address<Namespace>,
    wanted: Wanted,
    ForwardableJson(request): ForwardableJson<CreateTableRequest>,
) -> ApiResult<MetadataReply> {
    let table = address
        .run(|namespace| tabulars::create_table(&session, namespace, &request, wanted))
        .await?;
    Ok(MetadataReply(table))
}

/// Register a table from its metadata file
#[utoipa::path(
    post,
    path = "/v1/{prefix}/namespaces/{namespace}/register",
    tag = "tables",
    params(DelegationHeader),
    request_body = RegisterRequest,
    responses((status = OK, body = LoadTableResult)),
)]
async fn register_table(
    session: CatalogSession,
    address: Address<Namespace>,
    wanted: Wanted,
    Json(request): Json<RegisterRequest>,
) -> ApiResult<MetadataReply> {
    let table = address
        .run(|namespace| tabulars::register(&session, Kind::Table, namespace, &request, wanted))
        .await?;
    Ok(MetadataReply(table))
}

/// Remove a table and leave its files, so that another catalog can register it
#[utoipa::path(
    post,
    path = "/v1/{prefix}/namespaces/{namespace}/tables/{table}/unregister",
    tag = "tables",
    responses((status = OK, body = UnregisterTableResult)),
)]
async fn unregister_table(
    session: CatalogSession,
    address: Address<TableName>,
) -> ApiResult<Response> {
    let last = address
        .run(|name| tabulars::unregister(&session, name))
        .await?;
    let file = serde_json::Value::from(last.file.as_deref().unwrap_or_default());
    let body = Framed {
        prefix: format!(r#"{{"metadata-location":{file},"metadata":"#).into(),
        // Metadata without a file is kept for a repeat of the request, which could not load a table
        // that is gone.
        loaded: Loaded { file: None, ..last },
        suffix: "}".into(),
    };
    Ok(([(CONTENT_TYPE, JSON_TYPE)], body).into_response())
}

/// Load a table
#[utoipa::path(
    get,
    path = "/v1/{prefix}/namespaces/{namespace}/tables/{table}",
    tag = "tables",
    params(
        DelegationHeader,
        (
            "snapshots" = Option<String>,
            Query,
            description = "`all`, or `refs` for those that a branch or tag names.",
        ),
        ("If-None-Match" = Option<String>, Header, description = "The `ETag` of an earlier reply."),
    ),
    responses((status = OK, body = RestrictedLoadResult), (status = NOT_MODIFIED)),
)]
async fn load_table(
    session: CatalogSession,
    address: Address<TableName>,
    query: Query,
    wanted: Wanted,
    headers: HeaderMap,
) -> ApiResult<Response> {
    let mode = query.non_empty("snapshots").map(str::to_ascii_lowercase);
    let snapshots = match mode.as_deref() {
        None | Some("all") => Snapshots::All,
        Some("refs") => Snapshots::Referenced,
        Some(other) => {
            let message = format!("snapshots must be all or refs, not '{other}'");
            return Err(ErrorKind::BadRequest.with(message).into());
        }
    };
    let loaded = address
        .run(|name| tabulars::load_table(&session, name, snapshots, wanted))
        .await?;
    Ok(MetadataReply(loaded).into_conditional_response(&headers))
}

/// Check that a table exists
#[utoipa::path(
    head,
    path = "/v1/{prefix}/namespaces/{namespace}/tables/{table}",
    tag = "tables",
    responses((status = NO_CONTENT)),
)]
async fn table_exists(
    session: CatalogSession,
    address: Address<TableName>,
) -> ApiResult<StatusCode> {
    address
        .run(|name| tabulars::check_exists(&session, Kind::Table, name))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Commit updates to a table, or complete a staged create
#[utoipa::path(
    post,
    path = "/v1/{prefix}/namespaces/{namespace}/tables/{table}",
    tag = "tables",
    request_body = CommitTableRequest,
    responses((status = OK, body = LoadTableResult)),
)]
async fn update_table(
    session: CatalogSession,
    mut address: Address<TableName>,
    headers: HeaderMap,
    ForwardableJson(request): ForwardableJson<CommitTableRequest>,
) -> ApiResult<MetadataReply> {
    // A `+` in a name is usually resolved by trying which reading exists. A new table has no
    // reading that exists, so the kind of client decides: Java means a space.
    if request.creates() && is_from_java(&headers) {
        address = address.reading_plus_as_space();
    }
    let loaded = address
        .run(|name| tabulars::commit_table(&session, name, &request))
        .await?;
    Ok(loaded.into())
}

/// Drop a table
#[utoipa::path(
    delete,
    path = "/v1/{prefix}/namespaces/{namespace}/tables/{table}",
    tag = "tables",
    params(
        (
            "purgeRequested" = Option<bool>,
            Query,
            description = "Also delete its files, in the background.",
        ),
    ),
    responses((status = NO_CONTENT)),
)]
async fn drop_table(
    session: CatalogSession,
    address: Address<TableName>,
    query: Query,
) -> ApiResult<StatusCode> {
    let purge = if query.flag("purgeRequested")? {
        Purge::DeleteFiles
    } else {
        Purge::KeepFiles
    };
    address
        .run(|name| tabulars::remove(&session, Kind::Table, name, purge))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Rename a table, or move it to another namespace
#[utoipa::path(
    post,
    path = "/v1/{prefix}/tables/rename",
    tag = "tables",
    request_body = RenameRequest,
    responses((status = NO_CONTENT)),
)]
async fn rename_table(
    session: CatalogSession,
    Json(request): Json<RenameRequest>,
) -> ApiResult<StatusCode> {
    super::tabulars::rename(&session, Kind::Table, &request).await
}

/// Report on a scan or a commit
#[utoipa::path(
    post,
    path = "/v1/{prefix}/namespaces/{namespace}/tables/{table}/metrics",
    tag = "tables",
    request_body = ReportMetricsRequest,
    responses((status = NO_CONTENT)),
)]
async fn report_metrics(
    session: CatalogSession,
    address: Address<TableName>,
    Json(report): Json<ReportMetricsRequest>,
) -> ApiResult<StatusCode> {
    address
        .run(|name| reports::add(&session, name, &report))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Commit to several tables, all or none
#[utoipa::path(
    post,
    path = "/v1/{prefix}/transactions/commit",
    tag = "tables",
    request_body = CommitTransactionRequest,
    responses((status = NO_CONTENT)),
)]
async fn commit_transaction(
    session: CatalogSession,
    ForwardableJson(request): ForwardableJson<CommitTransactionRequest>,
) -> ApiResult<StatusCode> {
    tabulars::commit_transaction(&session, request.table_changes).await?;
    Ok(StatusCode::NO_CONTENT)
}
