//! The routes for namespaces.

use axum::http::StatusCode;
use nunatak_api_spec::iceberg::{
    CreateNamespaceRequest, ListNamespacesResponse, NamespaceResponse,
    UpdateNamespacePropertiesRequest, UpdateNamespacePropertiesResponse,
};
use nunatak_api_spec::management::Privilege;
use nunatak_catalog::{Namespace, NamespaceInfo, PropertyChanges, url_segment};
use nunatak_service::gate::Right;
use nunatak_service::operations::namespaces::Detail;
use nunatak_service::operations::{CatalogSession, namespaces};
use serde_json::{Value, json};
use utoipa_axum::routes;

use crate::api::routes::{Effect, Routes};
use crate::http::address::Address;
use crate::http::error::ApiResult;
use crate::http::extract::{PageParameters, Query};
use crate::http::intake::Intake;
use crate::http::json::Json;
use crate::http::replay::{Repeated, Replay};

pub fn routes() -> Routes {
    Routes::default()
        .add(routes!(list_namespaces), Effect::Read)
        .add_with_body(
            routes!(create_namespace),
            Intake::ordinary(Right::InCatalog(&[Privilege::NamespaceCreate])),
            Effect::Change(Replay::ReadCreated(StatusCode::OK, created_namespace)),
        )
        .add(routes!(load_namespace), Effect::Read)
        .add(routes!(namespace_exists), Effect::Read)
        .add(routes!(drop_namespace), Effect::Change(Replay::NO_CONTENT))
        .add_with_body(
            routes!(update_namespace_properties),
            Intake::ordinary(Right::AtPath(&[Privilege::NamespaceWriteProperties])),
            Effect::Change(Replay::FromRequest(changed_properties)),
        )
}

/// The path of the namespace that a repeated request has created.
fn created_namespace(request: &Repeated<'_>) -> Option<String> {
    let levels: Vec<String> = serde_json::from_value(request.body["namespace"].clone()).ok()?;
    let name = Namespace::new(levels).ok()?;
    Some(format!("{}/{}", request.path, url_segment(name.path())))
}

/// Makes the reply to a repeated update of properties. It is no longer known which of the
/// properties to remove were missing, so all count as removed.
fn changed_properties(request: &Repeated<'_>) -> Value {
    let updates = request.body["updates"].as_object();
    let updated: Vec<_> = updates
        .into_iter()
        .flat_map(|updates| updates.keys())
        .collect();
    let removed = request.body["removals"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    json!({"updated": updated, "removed": removed, "missing": []})
}

fn reply(NamespaceInfo { name, properties }: NamespaceInfo) -> Json<NamespaceResponse> {
    Json(NamespaceResponse {
        namespace: name.to_vec(),
        properties,
    })
}

/// List the namespaces at one level
#[utoipa::path(
    get,
    path = "/v1/{prefix}/namespaces",
    tag = "namespaces",
    params(
        PageParameters,
        ("parent" = Option<String>, Query, description = "Left out, the top level."),
    ),
    responses((status = OK, body = ListNamespacesResponse)),
)]
async fn list_namespaces(
    session: CatalogSession,
    query: Query,
) -> ApiResult<Json<ListNamespacesResponse>> {
    let parent = query
        .non_empty("parent")
        .map(Namespace::from_path)
        .transpose()?;
    let page = namespaces::list(&session, parent.as_ref(), &query.page()?).await?;
    let namespaces = page.items.iter().map(Namespace::to_vec).collect();
    Ok(Json(ListNamespacesResponse {
        namespaces,
        next_page_token: page.next_token(),
    }))
}

/// Create a namespace, whose parent must exist
#[utoipa::path(
    post,
    path = "/v1/{prefix}/namespaces",
    tag = "namespaces",
    request_body = CreateNamespaceRequest,
    responses((status = OK, body = NamespaceResponse)),
)]
async fn create_namespace(
    session: CatalogSession,
    Json(request): Json<CreateNamespaceRequest>,
) -> ApiResult<Json<NamespaceResponse>> {
    let name = Namespace::new(request.namespace)?;
    let info = namespaces::create(&session, &name, request.properties.unwrap_or_default()).await?;
    Ok(reply(info))
}

/// Get a namespace's properties
#[utoipa::path(
    get,
    path = "/v1/{prefix}/namespaces/{namespace}",
    tag = "namespaces",
    responses((status = OK, body = NamespaceResponse)),
)]
async fn load_namespace(
    session: CatalogSession,
    address: Address<Namespace>,
) -> ApiResult<Json<NamespaceResponse>> {
    let info = address
        .run(|name| namespaces::load(&session, name, Detail::Properties))
        .await?;
    Ok(reply(info))
}

/// Check that a namespace exists
#[utoipa::path(
    head,
    path = "/v1/{prefix}/namespaces/{namespace}",
    tag = "namespaces",
    responses((status = NO_CONTENT)),
)]
async fn namespace_exists(
    session: CatalogSession,
    address: Address<Namespace>,
) -> ApiResult<StatusCode> {
    address
        .run(|name| namespaces::load(&session, name, Detail::Existence))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Drop an empty namespace
#[utoipa::path(
    delete,
    path = "/v1/{prefix}/namespaces/{namespace}",
    tag = "namespaces",
    responses((status = NO_CONTENT)),
)]
async fn drop_namespace(
    session: CatalogSession,
    address: Address<Namespace>,
) -> ApiResult<StatusCode> {
    address
        .run(|name| namespaces::remove(&session, name))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Set and remove a namespace's properties
#[utoipa::path(
    post,
    path = "/v1/{prefix}/namespaces/{namespace}/properties",
    tag = "namespaces",
    request_body = UpdateNamespacePropertiesRequest,
    responses((status = OK, body = UpdateNamespacePropertiesResponse)),
)]
async fn update_namespace_properties(
    session: CatalogSession,
    address: Address<Namespace>,
    Json(request): Json<UpdateNamespacePropertiesRequest>,
) -> ApiResult<Json<UpdateNamespacePropertiesResponse>> {
    let changes = PropertyChanges::try_from(request)?;
    let changed = address
        .run(|name| namespaces::update(&session, name, &changes))
        .await?;
    Ok(Json(changed))
}
