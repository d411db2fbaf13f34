//! The OpenAPI document, generated from the same declarations that make the routes.

use std::sync::LazyLock;

use axum::response::{IntoResponse, Response};
use nunatak_api_spec::error::ErrorResponse;
use utoipa::openapi::path::{Operation, ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{ClientCredentials, Flow, OAuth2, Scopes, SecurityScheme};
use utoipa::openapi::{
    self, ContentBuilder, ObjectBuilder, PathItem, Ref, Required, ResponseBuilder, SchemaFormat,
    Type,
};
use utoipa::{OpenApi, PartialSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::json::Json;
use crate::http::{AppState, CATALOG_PATH, repeat};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Nunatak",
        description = "An Apache Iceberg REST catalog. `/api/catalog/v1` is also served at `/v1`, and \
                       `/api/management/v1` at `/management/v1`."
    ),
    components(schemas(ErrorResponse)),
    security(("oauth2" = []))
)]
struct Skeleton;

pub fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new().routes(routes!(get_openapi))
}

/// This document
#[utoipa::path(get, path = "/openapi.json", tag = "server", security(()), responses((status = OK, body = Object)))]
async fn get_openapi() -> Response {
    static DOCUMENT: LazyLock<openapi::OpenApi> = LazyLock::new(document);
    Json(&*DOCUMENT).into_response()
}

fn document() -> openapi::OpenApi {
    let routes = super::documented(super::iceberg::routes(), super::management::routes());
    let mut document = Skeleton::openapi().merge_from(routes.into_openapi());
    let flow = ClientCredentials::new(format!("{CATALOG_PATH}/v1/oauth/tokens"), Scopes::new());
    let scheme = SecurityScheme::OAuth2(OAuth2::new([Flow::ClientCredentials(flow)]));
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("oauth2", scheme);
    for (path, item) in &mut document.paths.paths {
        operations(item).for_each(|(method, operation)| add_common_parts(method, path, operation));
    }
    document
}

pub fn operations(item: &mut PathItem) -> impl Iterator<Item = (&'static str, &mut Operation)> {
    let PathItem {
        get,
        head,
        post,
        put,
        delete,
        ..
    } = item;
    let methods = [
        ("GET", get),
        ("HEAD", head),
        ("POST", post),
        ("PUT", put),
        ("DELETE", delete),
    ];
    methods
        .into_iter()
        .filter_map(|(method, operation)| Some((method, operation.as_mut()?)))
}

/// Adds what every route would otherwise repeat: its path parameters, the idempotency key, and the error envelope.
fn add_common_parts(method: &str, path: &str, operation: &mut Operation) {
    for name in path
        .split('/')
        .filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'))
    {
        let description = match name {
            "prefix" => Some("The catalog's name."),
            "namespace" => Some("The namespace's levels, joined by `%1F`."),
            _ => None,
        };
        let parameter = ParameterBuilder::new()
            .name(name)
            .parameter_in(ParameterIn::Path)
            .required(Required::True);
        let parameter = parameter
            .description(description)
            .schema(Some(String::schema()));
        operation
            .parameters
            .get_or_insert_default()
            .push(parameter.build().into());
    }
    if !["GET", "HEAD"].contains(&method) && repeat::takes_key(path) {
        let parameter = ParameterBuilder::new()
            .name(crate::http::body::IDEMPOTENCY_KEY)
            .parameter_in(ParameterIn::Header);
        let uuid = ObjectBuilder::new()
            .schema_type(Type::String)
            .format(Some(SchemaFormat::Custom("uuid".into())));
        let parameter = parameter
            .description(Some("Makes it safe to send the request again."))
            .schema(Some(uuid));
        operation
            .parameters
            .get_or_insert_default()
            .push(parameter.build().into());
    }
    let content = ContentBuilder::new()
        .schema(Some(Ref::from_schema_name("ErrorResponse")))
        .build();
    let error = ResponseBuilder::new()
        .description("An error.")
        .content("application/json", content);
    operation
        .responses
        .responses
        .insert("default".into(), error.build().into());
}
