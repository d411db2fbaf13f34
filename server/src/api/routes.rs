//! A list of routes, in which each must say whether it changes anything, and what body it takes.

use axum::Extension;
use utoipa::PartialSchema;
use utoipa::openapi::extensions::ExtensionsBuilder;
use utoipa::openapi::path::{Operation, Parameter, ParameterBuilder, ParameterIn, PathItem};
use utoipa::openapi::{
    ContentBuilder, ObjectBuilder, Ref, Required, ResponseBuilder, SchemaFormat, Type,
};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

use crate::http::AppState;
use crate::http::body::IDEMPOTENCY_KEY;
use crate::http::intake::Intake;
use crate::http::layers::{Idempotent, layer};
use crate::http::replay::Replay;

/// Whether a route changes anything, which decides whether it takes an `Idempotency-Key`.
#[derive(Clone, Copy)]
pub enum Effect {
    /// A `GET` or a `HEAD`.
    Read,
    /// A `POST` that is safe to repeat as it is, and so takes no `Idempotency-Key`.
    Query,
    /// The route takes an `Idempotency-Key`, and this is how it answers a repeat.
    Change(Replay),
}

/// A router that also collects its routes' entries for the OpenAPI document.
#[derive(Default)]
pub struct Routes(OpenApiRouter<AppState>);

impl Routes {
    /// Adds a route that `utoipa_axum::routes!` has made, and that takes no JSON body.
    pub fn add(self, route: UtoipaMethodRouter<AppState>, effect: Effect) -> Self {
        self.add_route(route, effect, None)
    }

    /// Adds a route whose handler takes a JSON body.
    pub fn add_with_body(
        self,
        route: UtoipaMethodRouter<AppState>,
        intake: Intake,
        effect: Effect,
    ) -> Self {
        self.add_route(route, effect, Some(intake))
    }

    fn add_route(
        self,
        route: UtoipaMethodRouter<AppState>,
        effect: Effect,
        intake: Option<Intake>,
    ) -> Self {
        let (schemas, mut paths, mut handler) = route;
        for (path, item) in &mut paths.paths {
            for (method, operation) in operations(item) {
                debug_assert_eq!(
                    matches!(method, "GET" | "HEAD"),
                    matches!(effect, Effect::Read),
                    "{method} {path} declares the wrong effect"
                );
                describe_common_parts(path, effect, operation);
                if let Some(intake) = intake {
                    describe_limits(intake, operation);
                }
            }
        }
        if let Effect::Change(replay) = effect {
            handler = handler.route_layer(layer(Idempotent(replay)));
        }
        if let Some(intake) = intake {
            handler = handler.route_layer(Extension(intake));
        }
        Self(self.0.routes((schemas, paths, handler)))
    }

    pub fn merge(self, other: Self) -> Self {
        Self(self.0.merge(other.0))
    }

    pub fn into_inner(self) -> OpenApiRouter<AppState> {
        self.0
    }
}

/// The operations at one path of an OpenAPI document, each with its method.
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

/// Adds what every route's description would otherwise repeat: its path parameters, the idempotency
/// key, and the error envelope.
fn describe_common_parts(path: &str, effect: Effect, operation: &mut Operation) {
    let placeholders = path
        .split('/')
        .filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let mut parameters: Vec<_> = placeholders.map(path_parameter).collect();
    if let Effect::Change(_) = effect {
        parameters.push(idempotency_key_parameter());
    }
    for parameter in parameters {
        operation
            .parameters
            .get_or_insert_default()
            .push(parameter.into());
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

fn describe_limits(intake: Intake, operation: &mut Operation) {
    // Several extensions would be written in an order that varies from run to run.
    let limits = serde_json::json!({"bytes": intake.max_bytes, "values": intake.max_values()});
    operation.extensions = Some(ExtensionsBuilder::new().add("x-max-body", limits).build());
}

fn path_parameter(name: &str) -> Parameter {
    let description = match name {
        "prefix" => Some("The catalog's name."),
        "namespace" => Some("The namespace's levels, joined by `%1F`."),
        _ => None,
    };
    ParameterBuilder::new()
        .name(name)
        .parameter_in(ParameterIn::Path)
        .required(Required::True)
        .description(description)
        .schema(Some(String::schema()))
        .build()
}

fn idempotency_key_parameter() -> Parameter {
    let uuid = ObjectBuilder::new()
        .schema_type(Type::String)
        .format(Some(SchemaFormat::Custom("uuid".into())));
    ParameterBuilder::new()
        .name(IDEMPOTENCY_KEY)
        .parameter_in(ParameterIn::Header)
        .description(Some("Makes it safe to send the request again."))
        .schema(Some(uuid))
        .build()
}
