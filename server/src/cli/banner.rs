//! What the server prints when it is ready: its address, and settings to paste into a client.

use std::net::{Ipv4Addr, SocketAddr};

use secrecy::ExposeSecret;

use crate::authn::Credential;
use crate::http::CATALOG_PATH;
use crate::settings::Settings;

/// `generated` is shown, being known to nobody else. A credential from the settings never is.
pub fn banner(
    settings: &Settings,
    mut address: SocketAddr,
    generated: Option<&Credential>,
    has_catalog: bool,
) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let scheme = if settings.tls.is_some() { "https" } else { "http" };
    let origin = settings.public_url.clone().unwrap_or_else(|| format!("{scheme}://{address}"));
    let uri = format!("{origin}{CATALOG_PATH}");
    let (client_id, secret) = match generated {
        Some(credential) => (credential.client_id.as_str(), credential.secret.expose_secret()),
        None => ("CLIENT_ID", "CLIENT_SECRET"),
    };
    let mut text = format!("Nunatak {} is serving {uri}\n", env!("CARGO_PKG_VERSION"));
    if generated.is_some() {
        text += &format!("\nRoot credential, shown only this once: {client_id}:{secret}\n");
    }
    let (python_login, duckdb_login) = if settings.no_auth {
        text += "\nAuthentication is off: anyone on this machine can do anything.\n";
        (String::new(), "AUTHORIZATION_TYPE 'none'".to_owned())
    } else {
        let oauth = format!(r#"**{{"oauth2-server-uri": "{uri}/v1/oauth/tokens"}}"#);
        (
            format!(",\n        credential=\"{client_id}:{secret}\",\n        {oauth}"),
            format!(
                "CLIENT_ID '{client_id}', CLIENT_SECRET '{secret}',\n        OAUTH2_SERVER_URI '{uri}/v1/oauth/tokens'"
            ),
        )
    };
    let catalog = settings.default_catalog.as_str();
    if !has_catalog {
        text += &format!(
            "\nThere is no catalog named {catalog}. Create one at {origin}/api/management/v1/catalogs\n"
        );
    }
    let sql_catalog = catalog.replace('\'', "''");
    text + &format!(
        r#"
PyIceberg:
    from pyiceberg.catalog import load_catalog
    catalog = load_catalog("nunatak", uri="{uri}", warehouse={catalog:?}{python_login})

DuckDB:
    ATTACH '{sql_catalog}' AS lake (TYPE iceberg, ENDPOINT '{uri}',
        {duckdb_login});
"#
    )
}
