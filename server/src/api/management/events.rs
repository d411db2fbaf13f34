//! The routes that read events and manage webhooks.

use axum::http::StatusCode;
use nunatak_api_spec::management::{
    CloudEvents, NewWebhook, UpdateCheck, UpdateWebhookRequest, WebhookStatus, WebhookStatuses,
    WebhookWithSecret,
};
use nunatak_catalog::{Name, PageRequest};
use nunatak_service::gate::Right;
use nunatak_service::operations::{Session, events};
use utoipa_axum::routes;

use crate::api::routes::{Effect, Routes};
use crate::http::error::ApiResult;
use crate::http::extract::{Names, Query};
use crate::http::intake::Intake;
use crate::http::json::{Json, SecretJson};
use crate::http::replay::Replay;

pub fn routes() -> Routes {
    Routes::default()
        .add(routes!(read_events), Effect::Read)
        .add(routes!(read_catalog_events), Effect::Read)
        .add_with_body(
            routes!(create_webhook),
            Intake::ordinary(Right::ServiceAdmin),
            Effect::Change(Replay::Impossible),
        )
        .add(routes!(list_webhooks), Effect::Read)
        .add(routes!(get_webhook), Effect::Read)
        .add_with_body(
            routes!(update_webhook),
            Intake::ordinary(Right::ServiceAdmin),
            Effect::Change(Replay::ReadUpdated),
        )
        .add_with_body(
            routes!(check_webhook_update),
            Intake::ordinary(Right::ServiceAdmin),
            Effect::Query,
        )
        .add(routes!(delete_webhook), Effect::Change(Replay::NO_CONTENT))
}

// This describes the parameters that `follow` reads, for the OpenAPI document.
#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Query, rename_all = "camelCase")]
#[expect(dead_code, reason = "only its description is used")]
struct Parameters {
    /// That of the last reply, an event's `sequence`, or `latest`. Without it, the oldest events come first.
    cursor: Option<String>,
    /// 1,000 by default, and at most 10,000.
    page_size: Option<u32>,
}

async fn follow(
    session: &Session,
    catalog: Option<&Name>,
    query: &Query,
) -> ApiResult<Json<CloudEvents>> {
    // The empty token asks for a first page, so the size is always set.
    let page = PageRequest::parse(Some(""), query.get("pageSize"))?;
    let limit = page.size.unwrap_or(1);
    let events = events::follow(session, catalog, query.non_empty("cursor"), limit).await?;
    Ok(Json(events))
}

/// Read the changes after a cursor, oldest first
#[utoipa::path(
    get,
    path = "/v1/events",
    tag = "events",
    params(Parameters),
    responses((status = OK, body = CloudEvents)),
)]
async fn read_events(session: Session, query: Query) -> ApiResult<Json<CloudEvents>> {
    follow(&session, None, &query).await
}

/// Read one catalog's changes after a cursor
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/events",
    tag = "events",
    params(Parameters),
    responses((status = OK, body = CloudEvents)),
)]
async fn read_catalog_events(
    session: Session,
    Names([catalog]): Names<1>,
    query: Query,
) -> ApiResult<Json<CloudEvents>> {
    follow(&session, Some(&catalog), &query).await
}

/// Create a webhook, and get its signing secret
#[utoipa::path(
    post,
    path = "/v1/webhooks",
    tag = "events",
    request_body = NewWebhook,
    responses((status = CREATED, body = WebhookWithSecret)),
)]
async fn create_webhook(
    session: Session,
    Json(request): Json<NewWebhook>,
) -> ApiResult<(StatusCode, SecretJson<WebhookWithSecret>)> {
    let webhook = events::create_webhook(&session, request).await?;
    Ok((StatusCode::CREATED, SecretJson(webhook)))
}

/// List the webhooks, with how far each has got
#[utoipa::path(
    get,
    path = "/v1/webhooks",
    tag = "events",
    responses((status = OK, body = WebhookStatuses)),
)]
async fn list_webhooks(session: Session) -> ApiResult<Json<WebhookStatuses>> {
    let mut reply = WebhookStatuses::default();
    reply.webhooks = events::webhooks(&session).await?;
    Ok(Json(reply))
}

/// Get a webhook
#[utoipa::path(
    get,
    path = "/v1/webhooks/{webhookName}",
    tag = "events",
    responses((status = OK, body = WebhookStatus)),
)]
async fn get_webhook(session: Session, Names([name]): Names<1>) -> ApiResult<Json<WebhookStatus>> {
    Ok(Json(events::webhook(&session, &name).await?))
}

/// Change a webhook's address, headers, filter or signing secret, and resume it if it has stopped
#[utoipa::path(
    put,
    path = "/v1/webhooks/{webhookName}",
    tag = "events",
    request_body = UpdateWebhookRequest,
    responses((status = OK, body = WebhookStatus)),
)]
async fn update_webhook(
    session: Session,
    Names([name]): Names<1>,
    Json(request): Json<UpdateWebhookRequest>,
) -> ApiResult<Json<WebhookStatus>> {
    Ok(Json(
        events::update_webhook(&session, &name, request).await?,
    ))
}

/// Say what an update of a webhook would change
#[utoipa::path(
    post,
    path = "/v1/webhooks/{webhookName}/update-check",
    tag = "events",
    request_body = UpdateWebhookRequest,
    responses((status = OK, body = UpdateCheck)),
)]
async fn check_webhook_update(
    session: Session,
    Names([name]): Names<1>,
    Json(request): Json<UpdateWebhookRequest>,
) -> ApiResult<Json<UpdateCheck>> {
    Ok(Json(
        events::check_webhook_update(&session, &name, request).await?,
    ))
}

/// Delete a webhook
#[utoipa::path(
    delete,
    path = "/v1/webhooks/{webhookName}",
    tag = "events",
    responses((status = NO_CONTENT)),
)]
async fn delete_webhook(session: Session, Names([name]): Names<1>) -> ApiResult<StatusCode> {
    events::delete_webhook(&session, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
