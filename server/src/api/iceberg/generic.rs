//! Polaris's routes for generic tables, which are tables of other formats than Iceberg.

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use nunatak_api_spec::delegation::LoadCredentialsResponse;
use nunatak_api_spec::generic::{
    CreateGenericTableRequest, LoadGenericTableResponse, UpdateGenericTableRequest,
};
use nunatak_api_spec::iceberg::ListTablesResponse;
use nunatak_api_spec::management::Privilege;
use nunatak_catalog::{ErrorKind, GenericChanges, Kind, Namespace, TableName};
use nunatak_service::gate::{DataCheck, Right};
use nunatak_service::operations::{CatalogSession, generic};
use utoipa_axum::routes;

use crate::api::routes::{Effect, Routes};
use crate::http::address::Address;
use crate::http::error::{ApiError, ApiResult};
use crate::http::extract::{PageParameters, Query};
use crate::http::intake::Intake;
use crate::http::json::Json;
use crate::http::replay::Replay;

const DELEGATION: &str = "Polaris-Generic-Table-Access-Delegation";

pub fn routes() -> Routes {
    Routes::default()
        .add(routes!(list_generic_tables), Effect::Read)
        .add_with_body(
            routes!(create_generic_table),
            Intake::ordinary(Right::AtPath(&[Privilege::TableCreate])),
            Effect::Change(Replay::ReadCreated(StatusCode::OK, |request| {
                request.child("/name")
            })),
        )
        .add(routes!(load_generic_table), Effect::Read)
        .add_with_body(
            routes!(update_generic_table),
            Intake::ordinary(Right::AtPath(&[Privilege::TableWriteProperties])),
            Effect::Change(Replay::ReadUpdated),
        )
        .add(
            routes!(drop_generic_table),
            Effect::Change(Replay::NO_CONTENT),
        )
        .add(routes!(load_generic_credentials), Effect::Read)
}

/// Whether the client demands credentials.
struct Delegation(DataCheck);

impl<S: Sync> FromRequestParts<S> for Delegation {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        match parts
            .headers
            .get(DELEGATION)
            .map(|value| value.as_bytes().trim_ascii())
        {
            None | Some(b"") => Ok(Self(DataCheck::Skip)),
            Some(word) if word.eq_ignore_ascii_case(b"vended-credentials") => {
                Ok(Self(DataCheck::Make))
            }
            Some(_) => Err(ErrorKind::BadRequest
                .with(format!("{DELEGATION} must be vended-credentials"))
                .into()),
        }
    }
}

/// Describes the header that [`Delegation`] is read from in the OpenAPI document.
#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "only its description is used")]
struct DelegationHeader {
    /// `vended-credentials`. The request fails if there are none to give.
    #[param(rename = "Polaris-Generic-Table-Access-Delegation")]
    delegation: Option<String>,
}

/// Makes a reply that may hold credentials, and so must not be cached.
fn uncached(body: impl serde::Serialize) -> Response {
    ([(CACHE_CONTROL, "no-store")], Json(body)).into_response()
}

/// List a namespace's generic tables
#[utoipa::path(
    get,
    path = "/polaris/v1/{prefix}/namespaces/{namespace}/generic-tables",
    tag = "generic tables",
    params(PageParameters),
    responses((status = OK, body = ListTablesResponse)),
)]
async fn list_generic_tables(
    session: CatalogSession,
    address: Address<Namespace>,
    query: Query,
) -> ApiResult<Json<super::tabulars::Listing>> {
    super::tabulars::list(&session, Kind::Generic, &address, &query).await
}

/// Record a table of another format than Iceberg
#[utoipa::path(
    post,
    path = "/polaris/v1/{prefix}/namespaces/{namespace}/generic-tables",
    tag = "generic tables",
    params(DelegationHeader),
    request_body = CreateGenericTableRequest,
    responses((status = OK, body = LoadGenericTableResponse)),
)]
async fn create_generic_table(
    session: CatalogSession,
    address: Address<Namespace>,
    Delegation(credentials): Delegation,
    Json(request): Json<CreateGenericTableRequest>,
) -> ApiResult<Response> {
    let table = address
        .run(|namespace| generic::create(&session, namespace, &request, credentials))
        .await?;
    Ok(uncached(table))
}

/// Load a generic table, with what its Delta log says
#[utoipa::path(
    get,
    path = "/polaris/v1/{prefix}/namespaces/{namespace}/generic-tables/{generic-table}",
    tag = "generic tables",
    params(DelegationHeader),
    responses((status = OK, body = LoadGenericTableResponse)),
)]
async fn load_generic_table(
    session: CatalogSession,
    address: Address<TableName>,
    Delegation(credentials): Delegation,
) -> ApiResult<Response> {
    let table = address
        .run(|name| generic::load(&session, name, credentials))
        .await?;
    Ok(uncached(table))
}

/// Change a generic table's comment and properties in the catalog
#[utoipa::path(
    post,
    path = "/polaris/v1/{prefix}/namespaces/{namespace}/generic-tables/{generic-table}",
    tag = "generic tables",
    request_body = UpdateGenericTableRequest,
    responses((status = OK, body = LoadGenericTableResponse)),
)]
async fn update_generic_table(
    session: CatalogSession,
    address: Address<TableName>,
    Json(request): Json<UpdateGenericTableRequest>,
) -> ApiResult<Json<LoadGenericTableResponse>> {
    let changes = GenericChanges::try_from(request)?;
    let table = address
        .run(|name| generic::update(&session, name, &changes))
        .await?;
    Ok(Json(table))
}

/// Drop a generic table, leaving its files
#[utoipa::path(
    delete,
    path = "/polaris/v1/{prefix}/namespaces/{namespace}/generic-tables/{generic-table}",
    tag = "generic tables",
    responses((status = NO_CONTENT)),
)]
async fn drop_generic_table(
    session: CatalogSession,
    address: Address<TableName>,
) -> ApiResult<StatusCode> {
    address.run(|name| generic::remove(&session, name)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Get fresh storage credentials for a generic table
#[utoipa::path(
    get,
    path = "/polaris/v1/{prefix}/namespaces/{namespace}/generic-tables/{generic-table}/credentials",
    tag = "generic tables",
    responses((status = OK, body = LoadCredentialsResponse)),
)]
async fn load_generic_credentials(
    session: CatalogSession,
    address: Address<TableName>,
) -> ApiResult<Response> {
    let storage_credentials = address
        .run(|name| generic::credentials(&session, name))
        .await?;
    Ok(uncached(LoadCredentialsResponse {
        storage_credentials,
    }))
}
