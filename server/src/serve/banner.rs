//! What the server prints when it is ready: its address, and settings to paste into a client.

use std::net::{Ipv4Addr, SocketAddr};

use secrecy::ExposeSecret;

use crate::http::{CATALOG_PATH, CONSOLE_PATH};
use crate::settings::Settings;
use nunatak_cli::present::snippets::{PLACEHOLDERS, Snippets};
use nunatak_service::authn::Credential;

/// A generated root credential is shown, because nobody could learn it otherwise. One that comes
/// from the settings is never shown.
pub fn banner(
    settings: &Settings,
    mut address: SocketAddr,
    generated: Option<&Credential>,
    has_catalog: bool,
) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let scheme = if settings.tls.is_some() {
        "https"
    } else {
        "http"
    };
    let origin = settings
        .public_url
        .clone()
        .unwrap_or_else(|| format!("{scheme}://{address}"));
    let uri = format!("{origin}{CATALOG_PATH}");
    let (client_id, secret) = match generated {
        Some(credential) => (
            credential.client_id.as_str(),
            credential.secret.expose_secret(),
        ),
        None => PLACEHOLDERS,
    };
    let mut text = format!(
        "Nunatak {} is serving {uri}\nThe console is at {origin}{CONSOLE_PATH}\n",
        env!("CARGO_PKG_VERSION")
    );
    if cfg!(debug_assertions) {
        text += "\nThis is an unoptimised build, and is many times slower than a release build. \
                 For real work, use `cargo run --release -- serve`.\n";
    }
    if generated.is_some() {
        text += &format!("\nRoot credential, shown only this once: {client_id}:{secret}\n");
    }
    if settings.service.no_auth {
        text += "\nAuthentication is off: anyone on this machine can do anything.\n";
    }
    let catalog = settings.service.default_catalog.as_str();
    if !has_catalog {
        text += &format!(
            "\nThere is no catalog named {catalog}. Create one in the console, or with `nunatak catalogs create`.\n"
        );
    }
    let snippets = Snippets {
        uri: &uri,
        catalog,
        login: (!settings.service.no_auth).then_some((client_id, secret)),
    };
    for (engine, snippet) in [
        ("PyIceberg", snippets.pyiceberg(None)),
        ("DuckDB", snippets.duckdb()),
    ] {
        text += &format!("\n{engine}:\n");
        text.extend(snippet.lines().map(|line| format!("    {line}\n")));
    }
    text
}
