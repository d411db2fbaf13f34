//! Serves the style sheet, the script and the icon, which are compiled into the binary.

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use nunatak_catalog::ErrorKind;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::frame::SECURITY_HEADERS;
use super::parameters::AssetName;
use crate::http::error::ApiResult;

struct Asset {
    name: &'static str,
    content_type: &'static str,
    content: &'static str,
}

const ASSETS: [Asset; 3] = [
    Asset {
        name: "console.css",
        content_type: "text/css; charset=utf-8",
        content: include_str!("assets/console.css"),
    },
    Asset {
        name: "console.js",
        content_type: "text/javascript; charset=utf-8",
        content: include_str!("assets/console.js"),
    },
    Asset {
        name: "icon.svg",
        content_type: "image/svg+xml",
        content: include_str!("assets/icon.svg"),
    },
];

/// A hash of all assets. Pages put it in each asset's address, so that a browser does not use its
/// cached copy once an upgrade has changed the asset.
pub fn version() -> String {
    let mut hash = 0;
    for asset in ASSETS {
        hash = xxh3_64_with_seed(asset.content.as_bytes(), hash);
    }
    format!("{hash:x}")
}

pub async fn serve(AssetName(wanted): AssetName) -> ApiResult<Response> {
    let asset = ASSETS
        .into_iter()
        .find(|asset| asset.name == wanted)
        .ok_or_else(|| ErrorKind::NotFound.with("There is no such asset"))?;
    let headers = [
        (CONTENT_TYPE, asset.content_type),
        (CACHE_CONTROL, "max-age=3600"),
    ];
    Ok((SECURITY_HEADERS, headers, asset.content).into_response())
}
