//! The routes that query the audit trail.

use nunatak_api_spec::management::{AuditEntries, AuditEntry, Outcome};
use nunatak_catalog::{ErrorKind, Page, Result, now_ms};
use nunatak_service::operations::audit::AuditFilter;
use nunatak_service::operations::{Session, audit};
use nunatak_text::moment;
use utoipa_axum::routes;

use crate::api::routes::{Effect, Routes};
use crate::http::error::ApiResult;
use crate::http::extract::{Names, Query};
use crate::http::json::Json;

pub fn routes() -> Routes {
    Routes::default()
        .add(routes!(read_audit), Effect::Read)
        .add(routes!(read_catalog_audit), Effect::Read)
}

// This describes the parameters of both routes, for the OpenAPI document.
#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Query, rename_all = "camelCase")]
#[expect(dead_code, reason = "only its description is used")]
struct Parameters {
    principal: Option<String>,
    action: Option<String>,
    object: Option<String>,
    /// Take `object` as the table or view that last had this name in the catalog, and follow it back
    /// through renames and restores.
    follow: Option<bool>,
    #[param(inline)]
    outcome: Option<Outcome>,
    request_id: Option<String>,
    /// Milliseconds since 1970, inclusive.
    since: Option<i64>,
    /// Exclusive.
    until: Option<i64>,
    page_token: Option<String>,
    /// 1,000 by default, and at most 10,000.
    page_size: Option<u32>,
}

/// Read the audit trail, newest first
#[utoipa::path(
    get,
    path = "/v1/audit",
    tag = "audit",
    params(Parameters, ("catalog" = Option<String>, Query)),
    responses((status = OK, body = AuditEntries)),
)]
async fn read_audit(session: Session, query: Query) -> ApiResult<Json<AuditEntries>> {
    let page = audit::query(&session, &filter(&query)?, &query.bounded_page()?).await?;
    Ok(reply(page))
}

/// Read one catalog's part of the audit trail
#[utoipa::path(
    get,
    path = "/v1/catalogs/{catalogName}/audit",
    tag = "audit",
    params(Parameters),
    responses((status = OK, body = AuditEntries)),
)]
async fn read_catalog_audit(
    session: Session,
    Names([catalog]): Names<1>,
    query: Query,
) -> ApiResult<Json<AuditEntries>> {
    let page =
        audit::query_catalog(&session, &catalog, &filter(&query)?, &query.bounded_page()?).await?;
    Ok(reply(page))
}

fn reply(page: Page<AuditEntry>) -> Json<AuditEntries> {
    Json(AuditEntries {
        next_page_token: page.next_token(),
        records: page.items,
    })
}

/// Reads the filter from the query. The console's page of the audit trail takes the same
/// parameters.
pub fn filter(query: &Query) -> Result<AuditFilter<'_>> {
    let invalid = |name: &str, expected: &str| {
        ErrorKind::BadRequest.with(format!("{name} must be {expected}"))
    };
    let text = |name| match query.non_empty(name) {
        Some(value) if value.contains('\0') => Err(invalid(name, "free of null characters")),
        value => Ok(value),
    };
    let time = |name| {
        let parse = |text: &str| text.parse().ok().or_else(|| moment::parse(text, now_ms()));
        let expected =
            "milliseconds since 1970, a time such as 2026-01-31T12:00, or an age such as 2h";
        query
            .non_empty(name)
            .map(|text| parse(text).ok_or_else(|| invalid(name, expected)))
            .transpose()
    };
    let outcome = query.non_empty("outcome").map(|name| {
        let known = [Outcome::Allowed, Outcome::Refused]
            .into_iter()
            .find(|outcome| outcome.as_str() == name);
        known.ok_or_else(|| invalid("outcome", "allowed or refused"))
    });
    Ok(AuditFilter {
        principal: text("principal")?,
        catalog: text("catalog")?,
        action: text("action")?,
        object: text("object")?,
        follows: query.flag("follow")?,
        outcome: outcome.transpose()?,
        request_id: text("requestId")?,
        since: time("since")?,
        until: time("until")?,
    })
}
