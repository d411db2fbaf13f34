//! The routes that manage grants, and that explain who can reach an object.

use axum::http::StatusCode;
use nunatak_api_spec::management::{
    CatalogRole, EffectiveAccess, GrantObject, GrantRequest, Grants, ObjectGrants, OwnRoleRequest,
    Privilege,
};
use nunatak_catalog::{ErrorKind, Name, Namespace, Result};
use nunatak_service::gate::Right;
use nunatak_service::operations::grants::{self, Holder};
use nunatak_service::operations::{Session, own_roles};
use utoipa_axum::routes;

use crate::api::routes::{Effect, Routes};
use crate::http::error::ApiResult;
use crate::http::extract::{Names, Query};
use crate::http::intake::Intake;
use crate::http::json::Json;
use crate::http::replay::Replay;

pub fn routes() -> Routes {
    Routes::default()
        .add(routes!(list_grants), Effect::Read)
        .add_with_body(
            routes!(add_grant),
            Intake::ordinary(Right::InCatalog(&[Privilege::CatalogManageAccess])),
            Effect::Change(Replay::Empty(StatusCode::CREATED)),
        )
        .add_with_body(
            routes!(revoke_grant),
            Intake::ordinary(Right::InCatalog(&[Privilege::CatalogManageAccess])),
            Effect::Change(Replay::Empty(StatusCode::CREATED)),
        )
        .add_with_body(
            routes!(ensure_own_role),
            Intake::ordinary(Right::InCatalog(&[Privilege::CatalogManageAccess])),
            Effect::Query,
        )
        .add(routes!(explain_access), Effect::Read)
        .add(routes!(list_object_grants), Effect::Read)
}

/// List a catalog role's grants
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/catalog-roles/{catalogRoleName}/grants",
    tag = "grants",
    responses((status = OK, body = Grants)),
)]
async fn list_grants(
    session: Session,
    Names([catalog, role]): Names<2>,
) -> ApiResult<Json<Grants>> {
    let grants = grants::list(&session, &catalog, &role).await?;
    Ok(Json(Grants { grants }))
}

/// Grant a privilege to a catalog role
#[utoipa::path(
    put,
    path = "/v1/catalogs/{catalogName}/catalog-roles/{catalogRoleName}/grants",
    tag = "grants",
    request_body = GrantRequest,
    responses((status = CREATED)),
)]
async fn add_grant(
    session: Session,
    Names([catalog, role]): Names<2>,
    Json(request): Json<GrantRequest>,
) -> ApiResult<StatusCode> {
    grants::add(&session, &catalog, &role, &request.grant).await?;
    Ok(StatusCode::CREATED)
}

/// Revoke a privilege from a catalog role
#[utoipa::path(
    post,
    path = "/v1/catalogs/{catalogName}/catalog-roles/{catalogRoleName}/grants",
    tag = "grants",
    request_body = GrantRequest,
    params(
        (
            "cascade" = Option<bool>,
            Query,
            description = "Also revoke it on everything inside the object.",
        ),
    ),
    responses((status = CREATED)),
)]
async fn revoke_grant(
    session: Session,
    Names([catalog, role]): Names<2>,
    query: Query,
    Json(request): Json<GrantRequest>,
) -> ApiResult<StatusCode> {
    let cascade = query.flag("cascade")?;
    grants::revoke(&session, &catalog, &role, &request.grant, cascade).await?;
    Ok(StatusCode::CREATED)
}

/// Get the catalog role that only one principal or principal role holds, and create it if need be
#[utoipa::path(
    post,
    path = "/v1/catalogs/{catalogName}/own-role",
    tag = "grants",
    request_body = OwnRoleRequest,
    responses((status = OK, body = CatalogRole)),
)]
async fn ensure_own_role(
    session: Session,
    Names([catalog]): Names<1>,
    Json(holder): Json<OwnRoleRequest>,
) -> ApiResult<Json<CatalogRole>> {
    Ok(Json(own_roles::ensure(&session, &catalog, &holder).await?))
}

/// What a principal may do on an object, and through which grants
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/access",
    tag = "grants",
    params(HolderParameters, ObjectParameters),
    responses((status = OK, body = EffectiveAccess)),
)]
async fn explain_access(
    session: Session,
    Names([catalog]): Names<1>,
    query: Query,
) -> ApiResult<Json<EffectiveAccess>> {
    let holder = named_holder(&query)?;
    let access = grants::explain(&session, &catalog, &named_object(&query)?, &holder).await?;
    Ok(Json(access))
}

/// List the grants that reach an object, with those who hold them
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/grants",
    tag = "grants",
    params(ObjectParameters),
    responses((status = OK, body = ObjectGrants)),
)]
async fn list_object_grants(
    session: Session,
    Names([catalog]): Names<1>,
    query: Query,
) -> ApiResult<Json<ObjectGrants>> {
    let grants = grants::on_object(&session, &catalog, &named_object(&query)?).await?;
    Ok(Json(ObjectGrants { grants }))
}

// This describes the parameters that `named_holder` reads, for the OpenAPI document.
#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Query, rename_all = "camelCase")]
#[expect(dead_code, reason = "only its description is used")]
pub(super) struct HolderParameters {
    /// Left out, the caller.
    principal: Option<String>,
    /// In place of a principal: anyone with this role.
    principal_role: Option<String>,
}

/// The person whom the query asks about.
pub(super) fn named_holder(query: &Query) -> Result<Holder> {
    match (
        query.non_empty("principal"),
        query.non_empty("principalRole"),
    ) {
        (None, None) => Ok(Holder::Caller),
        (Some(principal), None) => Name::new(principal).map(Holder::Principal),
        (None, Some(role)) => Name::new(role).map(Holder::Role),
        (Some(_), Some(_)) => {
            Err(ErrorKind::BadRequest.with("Give principal or principalRole, not both"))
        }
    }
}

// This describes the parameters that `named_object` reads, for the OpenAPI document.
#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "only its description is used")]
struct ObjectParameters {
    /// Levels joined by `%1F`. Left out, the catalog itself.
    namespace: Option<String>,
    table: Option<String>,
    view: Option<String>,
}

/// The object that the query names, which is the catalog if it names nothing.
fn named_object(query: &Query) -> Result<GrantObject> {
    let namespace = query
        .non_empty("namespace")
        .map(Namespace::from_path)
        .transpose()?
        .map(|name| name.to_vec());
    match (namespace, query.non_empty("table"), query.non_empty("view")) {
        (None, None, None) => Ok(GrantObject::Catalog),
        (Some(namespace), None, None) => Ok(GrantObject::Namespace { namespace }),
        (Some(namespace), Some(name), None) => Ok(GrantObject::Table {
            namespace,
            table_name: name.into(),
        }),
        (Some(namespace), None, Some(name)) => Ok(GrantObject::View {
            namespace,
            view_name: name.into(),
        }),
        _ => Err(ErrorKind::BadRequest
            .with("Give a namespace, and with it at most one of table and view")),
    }
}
