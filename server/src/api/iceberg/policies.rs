//! Polaris's routes for maintenance policies.

use axum::http::StatusCode;
use nunatak_api_spec::iceberg::TableIdentifier;
use nunatak_api_spec::management::Privilege;
use nunatak_api_spec::policy::{
    AttachPolicyRequest, CreatePolicyRequest, ExplainedPolicy, ListPoliciesResponse,
    PoliciesInForce, UpdatePolicyRequest,
};
use nunatak_catalog::{ErrorKind, Name, Namespace, TableName};
use nunatak_service::gate::{Object, Right};
use nunatak_service::operations::{CatalogSession, policies};
use utoipa_axum::routes;

use crate::api::routes::{Effect, Routes};
use crate::http::address::Address;
use crate::http::error::ApiResult;
use crate::http::extract::{PageParameters, Query};
use crate::http::intake::Intake;
use crate::http::json::Json;
use crate::http::replay::Replay;

const POLICY_TYPE: &str = "policyType";

pub fn routes() -> Routes {
    Routes::default()
        .add(routes!(list_policies), Effect::Read)
        .add_with_body(
            routes!(create_policy),
            Intake::ordinary(Right::AtPath(&[Privilege::PolicyCreate])),
            Effect::Change(Replay::ReadCreated(StatusCode::OK, |request| {
                request.child("/name")
            })),
        )
        .add(routes!(load_policy), Effect::Read)
        .add_with_body(
            routes!(update_policy),
            Intake::ordinary(Right::AtPath(&[Privilege::PolicyWrite])),
            Effect::Change(Replay::ReadUpdated),
        )
        .add(routes!(drop_policy), Effect::Change(Replay::NO_CONTENT))
        .add_with_body(
            routes!(attach_policy),
            Intake::ordinary(Right::AtPath(&[Privilege::PolicyAttach])),
            Effect::Change(Replay::NO_CONTENT),
        )
        .add_with_body(
            routes!(detach_policy),
            Intake::ordinary(Right::AtPath(&[Privilege::PolicyDetach])),
            Effect::Change(Replay::NO_CONTENT),
        )
        .add(routes!(get_applicable_policies), Effect::Read)
}

/// List a namespace's policies
#[utoipa::path(
    get,
    path = "/polaris/v1/{prefix}/namespaces/{namespace}/policies",
    tag = "policies",
    params(("policyType" = Option<String>, Query), PageParameters),
    responses((status = OK, body = ListPoliciesResponse)),
)]
async fn list_policies(
    session: CatalogSession,
    address: Address<Namespace>,
    query: Query,
) -> ApiResult<Json<ListPoliciesResponse>> {
    let session = &session;
    let page = &query.page()?;
    let policy_type = query.non_empty(POLICY_TYPE);
    let listing = address.run(|namespace| async move {
        let page = policies::list(session, namespace, policy_type, page).await?;
        let identifier = |name| TableIdentifier {
            namespace: namespace.to_vec(),
            name,
        };
        Ok(ListPoliciesResponse {
            next_page_token: page.next_token(),
            identifiers: page.items.into_iter().map(identifier).collect(),
        })
    });
    Ok(Json(listing.await?))
}

/// Create a policy
#[utoipa::path(
    post,
    path = "/polaris/v1/{prefix}/namespaces/{namespace}/policies",
    tag = "policies",
    request_body = CreatePolicyRequest,
    responses((status = OK, body = ExplainedPolicy)),
)]
async fn create_policy(
    session: CatalogSession,
    address: Address<Namespace>,
    Json(request): Json<CreatePolicyRequest>,
) -> ApiResult<Json<ExplainedPolicy>> {
    let policy = address
        .run(|namespace| policies::create(&session, namespace, &request))
        .await?;
    Ok(Json(policy))
}

/// Load a policy
#[utoipa::path(
    get,
    path = "/polaris/v1/{prefix}/namespaces/{namespace}/policies/{policy-name}",
    tag = "policies",
    responses((status = OK, body = ExplainedPolicy)),
)]
async fn load_policy(
    session: CatalogSession,
    address: Address<TableName>,
) -> ApiResult<Json<ExplainedPolicy>> {
    let policy = address.run(|name| policies::load(&session, name)).await?;
    Ok(Json(policy))
}

/// Change a policy's description or content
#[utoipa::path(
    put,
    path = "/polaris/v1/{prefix}/namespaces/{namespace}/policies/{policy-name}",
    tag = "policies",
    request_body = UpdatePolicyRequest,
    responses((status = OK, body = ExplainedPolicy)),
)]
async fn update_policy(
    session: CatalogSession,
    address: Address<TableName>,
    Json(request): Json<UpdatePolicyRequest>,
) -> ApiResult<Json<ExplainedPolicy>> {
    let policy = address
        .run(|name| policies::update(&session, name, &request))
        .await?;
    Ok(Json(policy))
}

/// Drop a policy
#[utoipa::path(
    delete,
    path = "/polaris/v1/{prefix}/namespaces/{namespace}/policies/{policy-name}",
    tag = "policies",
    params(("detach-all" = Option<bool>, Query, description = "Also if it is attached.")),
    responses((status = NO_CONTENT)),
)]
async fn drop_policy(
    session: CatalogSession,
    address: Address<TableName>,
    query: Query,
) -> ApiResult<StatusCode> {
    let detach_all = query.flag("detach-all")?;
    address
        .run(|name| policies::remove(&session, name, detach_all))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Attach a policy to the catalog, a namespace or a table
#[utoipa::path(
    put,
    path = "/polaris/v1/{prefix}/namespaces/{namespace}/policies/{policy-name}/mappings",
    tag = "policies",
    request_body = AttachPolicyRequest,
    responses((status = NO_CONTENT)),
)]
async fn attach_policy(
    session: CatalogSession,
    address: Address<TableName>,
    Json(request): Json<AttachPolicyRequest>,
) -> ApiResult<StatusCode> {
    address
        .run(|name| policies::attach(&session, name, &request))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Detach a policy
#[utoipa::path(
    post,
    path = "/polaris/v1/{prefix}/namespaces/{namespace}/policies/{policy-name}/mappings",
    tag = "policies",
    request_body = AttachPolicyRequest,
    responses((status = NO_CONTENT)),
)]
async fn detach_policy(
    session: CatalogSession,
    address: Address<TableName>,
    Json(request): Json<AttachPolicyRequest>,
) -> ApiResult<StatusCode> {
    address
        .run(|name| policies::detach(&session, name, &request.target))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List the policies that hold for the catalog, a namespace or a table: of each type, the nearest
#[utoipa::path(
    get,
    path = "/polaris/v1/{prefix}/applicable-policies",
    tag = "policies",
    params(
        ("namespace" = Option<String>, Query, description = "Its levels are joined by `%1F`."),
        ("target-name" = Option<String>, Query, description = "A table or view in that namespace."),
        ("policyType" = Option<String>, Query),
    ),
    responses((status = OK, body = PoliciesInForce)),
)]
async fn get_applicable_policies(
    session: CatalogSession,
    query: Query,
) -> ApiResult<Json<PoliciesInForce>> {
    let namespace = query.namespace()?;
    let target = match (namespace, query.non_empty("target-name")) {
        (None, None) => Object::Catalog,
        (Some(namespace), None) => Object::Namespace(namespace),
        (Some(namespace), Some(name)) => Object::AnyTabular(namespace.table(Name::new(name)?)),
        (None, Some(_)) => {
            let error = ErrorKind::BadRequest.with("target-name needs a namespace");
            return Err(error.into());
        }
    };
    let applicable_policies =
        policies::applicable(&session, &target, query.non_empty(POLICY_TYPE)).await?;
    Ok(Json(PoliciesInForce::new(applicable_policies)))
}
