//! Says where the driver protects a connection to PostgreSQL less than libpq would.
//!
//! The driver checks a certificate only in the two `verify` modes, and always trusts its built-in
//! public authorities beside those in `sslrootcert`. Neither can be changed from outside.

use secrecy::ExposeSecret;
use sqlx::postgres::PgSslMode;

use crate::DatabaseUrl;
use crate::primary::{HostList, options_of};

/// libpq's parameters for protecting a connection that the driver ignores.
const IGNORED: [&str; 9] = [
    "channel_binding",
    "gssencmode",
    "require_auth",
    "requiressl",
    "ssl_min_protocol_version",
    "sslcertmode",
    "sslcrl",
    "sslcrldir",
    "sslpassword",
];

impl DatabaseUrl {
    /// Returns a sentence for each way in which the URL's settings for TLS do not mean what they do
    /// in libpq. A URL that cannot be read has none, because opening it will fail.
    pub fn differences_from_libpq(&self) -> Vec<String> {
        let Self::Postgres(url) = self else {
            return Vec::new();
        };
        let has_root_variable = std::env::var_os("PGSSLROOTCERT").is_some();
        differences(url.expose_secret(), has_root_variable).unwrap_or_default()
    }
}

fn differences(url: &str, has_root_variable: bool) -> Option<Vec<String>> {
    let list = HostList::parse(url).ok()?;
    let url = list.urls.first()?;
    let (_, query) = url.split_once('?')?;
    let parameters: Vec<_> = query
        .split('&')
        .filter_map(|parameter| parameter.split_once('='))
        .collect();
    let names_roots = ["sslrootcert", "ssl-root-cert", "ssl-ca"];
    let has_own_roots =
        has_root_variable || parameters.iter().any(|(key, _)| names_roots.contains(key));

    let mut differences = Vec::new();
    let mode = options_of(url).ok()?.get_ssl_mode();
    differences.extend(difference_of_mode(mode, has_own_roots).map(str::to_owned));
    if list.wants_system_roots {
        differences.push(
            "sslrootcert=system trusts the public authorities that are built into the server, and \
             not the system's; name a private authority's file instead"
                .into(),
        );
    }
    for (key, value) in parameters {
        if IGNORED.contains(&key) && !matches!(value, "disable" | "prefer") {
            differences.push(format!("{key} is ignored"));
        }
    }
    Some(differences)
}

fn difference_of_mode(mode: PgSslMode, has_own_roots: bool) -> Option<&'static str> {
    match (mode, has_own_roots) {
        (PgSslMode::Allow, _) => Some("sslmode=allow never uses TLS; use sslmode=verify-full"),
        (PgSslMode::Prefer | PgSslMode::Require, true) => Some(
            "sslmode=require and sslmode=prefer accept any certificate, even with sslrootcert; use \
             sslmode=verify-full",
        ),
        (PgSslMode::VerifyCa, _) => Some(
            "sslmode=verify-ca also accepts any public authority's certificate, for any name; use \
             sslmode=verify-full",
        ),
        (PgSslMode::VerifyFull, true) => Some(
            "sslmode=verify-full trusts the public authorities as well as sslrootcert, which \
             matters only if one of them would certify the database's host name",
        ),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_difference_is_named_and_nothing_else() {
        for (query, expected) in [
            ("sslmode=disable&sslrootcert=ca", None),
            ("sslmode=require&channel_binding=prefer", None),
            ("sslmode=verify-full", None),
            ("sslmode=allow", Some("never uses TLS")),
            ("sslmode=require&sslrootcert=ca", Some("any certificate")),
            ("sslmode=verify-ca&sslrootcert=ca", Some("for any name")),
            ("sslmode=verify-full&sslrootcert=ca", Some("as well as")),
            ("sslrootcert=system", Some("not the system's")),
            ("sslmode=require&sslcrl=x", Some("sslcrl is ignored")),
        ] {
            let found = differences(&format!("postgres://u@a,b/db?{query}"), false).unwrap();
            assert_eq!(found.len(), usize::from(expected.is_some()), "{query}");
            assert!(found.concat().contains(expected.unwrap_or("")), "{query}");
        }
    }
}
