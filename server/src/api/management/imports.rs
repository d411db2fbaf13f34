//! The routes that start imports and report on them.

use axum::http::StatusCode;
use nunatak_api_spec::management::{Import, ImportItems, ImportRequest, Imports, Privilege};
use nunatak_service::gate::Right;
use nunatak_service::operations::{Session, imports};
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
            routes!(start_import),
            Intake::ordinary(Right::InCatalog(&[Privilege::CatalogManageMetadata])),
            Effect::Change(Replay::Impossible),
        )
        .add(routes!(list_imports), Effect::Read)
        .add(routes!(get_import), Effect::Read)
        .add(routes!(list_import_items), Effect::Read)
}

/// Start adopting another catalog's namespaces, tables and views
#[utoipa::path(
    post,
    path = "/v1/catalogs/{catalogName}/imports",
    tag = "imports",
    request_body = ImportRequest,
    responses((status = ACCEPTED, body = Import)),
)]
async fn start_import(
    session: Session,
    Names([catalog]): Names<1>,
    Json(request): Json<ImportRequest>,
) -> ApiResult<(StatusCode, Json<Import>)> {
    let import = imports::start(&session, &catalog, &request).await?;
    Ok((StatusCode::ACCEPTED, Json(import)))
}

/// List a catalog's latest 100 imports
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/imports",
    tag = "imports",
    responses((status = OK, body = Imports)),
)]
async fn list_imports(session: Session, Names([catalog]): Names<1>) -> ApiResult<Json<Imports>> {
    let imports = imports::list(&session, &catalog).await?;
    Ok(Json(Imports { imports }))
}

/// Get an import's progress
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/imports/{importId}",
    tag = "imports",
    responses((status = OK, body = Import)),
)]
async fn get_import(session: Session, Names([catalog, id]): Names<2>) -> ApiResult<Json<Import>> {
    Ok(Json(imports::get(&session, &catalog, &id).await?))
}

/// List what became of each namespace, table and view
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/imports/{importId}/items",
    tag = "imports",
    params(
        ("pageToken" = Option<String>, Query),
        ("pageSize" = Option<u32>, Query, description = "1,000 by default, and at most 10,000."),
    ),
    responses((status = OK, body = ImportItems)),
)]
async fn list_import_items(
    session: Session,
    Names([catalog, id]): Names<2>,
    query: Query,
) -> ApiResult<Json<ImportItems>> {
    let page = imports::items(&session, &catalog, &id, &query.bounded_page()?).await?;
    Ok(Json(ImportItems {
        next_page_token: page.next_token(),
        items: page.items,
    }))
}
