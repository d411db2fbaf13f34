//! What to answer when a change is repeated and its first reply was not kept: metadata is too large to keep, and
//! any reply can be lost in a crash just after the commit.

use axum::http::{Method, StatusCode};
use nunatak_catalog::{Namespace, url_segment};
use serde_json::{Value, json};

pub enum Equivalent {
    Empty(StatusCode),
    /// What a `GET` of this path gives now, with this status.
    Read(StatusCode, String),
    Made(Value),
    /// The reply held something that exists nowhere else, such as a secret.
    None,
}

impl Equivalent {
    /// `route` is the pattern that `path` has matched.
    pub fn of(method: &Method, route: &str, path: &str, body: &[u8]) -> Self {
        use StatusCode as S;
        let body = || super::json::parse::<Value>(body).unwrap_or_default();
        let child = |status, collection: &str, pointer| match body()
            .pointer(pointer)
            .and_then(Value::as_str)
        {
            Some(name) => Self::Read(status, format!("{collection}/{}", url_segment(name))),
            None => Self::None,
        };
        let sibling = |name| {
            format!(
                "{}/{name}",
                path.rsplit_once('/').map_or(path, |(parent, _)| parent)
            )
        };
        match (
            method.as_str(),
            route.rsplit('/').next().unwrap_or_default(),
        ) {
            ("DELETE", _) | (_, "rename" | "commit" | "restore" | "mappings") => {
                Self::Empty(S::NO_CONTENT)
            }
            (_, "grants") | ("PUT", "principal-roles") => Self::Empty(S::CREATED),
            ("PUT", _) if route.ends_with("/catalog-roles/{catalogName}") => {
                Self::Empty(S::CREATED)
            }
            (_, last) if last.starts_with('{') || last == "protection" => {
                Self::Read(S::OK, path.to_owned())
            }
            (_, "tables" | "views" | "generic-tables" | "policies") => child(S::OK, path, "/name"),
            (_, "register") => child(S::OK, &sibling("tables"), "/name"),
            (_, "register-view") => child(S::OK, &sibling("views"), "/name"),
            (_, "catalogs") => child(S::CREATED, path, "/catalog/name"),
            (_, "principal-roles") => child(S::CREATED, path, "/principalRole/name"),
            (_, "catalog-roles") => child(S::CREATED, path, "/catalogRole/name"),
            (_, "namespaces") => {
                let levels: Vec<String> =
                    serde_json::from_value(body()["namespace"].take()).unwrap_or_default();
                Namespace::new(levels).map_or(Self::None, |name| {
                    Self::Read(S::OK, format!("{path}/{}", url_segment(name.path())))
                })
            }
            (_, "properties") => {
                let body = body();
                let updated: Vec<_> = body["updates"]
                    .as_object()
                    .into_iter()
                    .flat_map(|updates| updates.keys())
                    .collect();
                Self::Made(
                    json!({"updated": updated, "removed": body["removals"].as_array().cloned().unwrap_or_default(), "missing": []}),
                )
            }
            _ => Self::None,
        }
    }
}
