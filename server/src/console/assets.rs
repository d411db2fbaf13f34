//! The style sheet, the script and the icon, which are in the binary.

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use nunatak_catalog::ErrorKind;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::frame::CONFINEMENT;
use super::parameters::AssetName;
use crate::http::error::ApiResult;

const ASSETS: [(&str, &str, &str); 3] = [
    (
        "console.css",
        "text/css; charset=utf-8",
        include_str!("assets/console.css"),
    ),
    (
        "console.js",
        "text/javascript; charset=utf-8",
        include_str!("assets/console.js"),
    ),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

/// Pages put this in each asset's address, so that browsers can keep them until an upgrade.
pub fn version() -> String {
    format!(
        "{:x}",
        ASSETS
            .iter()
            .fold(0, |seed, (_, _, content)| xxh3_64_with_seed(
                content.as_bytes(),
                seed
            ))
    )
}

pub async fn serve(AssetName(wanted): AssetName) -> ApiResult<Response> {
    let asset = ASSETS.into_iter().find(|(name, ..)| *name == wanted);
    let (_, content_type, content) =
        asset.ok_or_else(|| ErrorKind::NotFound.with("There is no such asset"))?;
    Ok((
        CONFINEMENT,
        [
            (CONTENT_TYPE, content_type),
            (CACHE_CONTROL, "max-age=3600"),
        ],
        content,
    )
        .into_response())
}
