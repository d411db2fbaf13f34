//! Reads a JDBC or SQLAlchemy address, and checks where it leads before each new connection.

use std::time::Duration;

use nunatak_api_spec::Secret;
use nunatak_catalog::{ErrorKind, Result};
use nunatak_storage::{GuardedHttp, LocalFolders, Location};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};

use crate::Settings;
use crate::settings::invalid;

const DEFAULT_PORT: u16 = 5432;
const FORMS: &str =
    "uri must look like jdbc:postgresql://host:5432/database or jdbc:sqlite:/path/to/file";

/// Where the database is, with the guard that has to allow it.
pub(super) enum Address {
    Postgres(Box<PgConnectOptions>, GuardedHttp),
    Sqlite(Location, LocalFolders),
}

/// Options to connect with, which the guard has just allowed.
pub(super) enum Checked {
    /// One set of options for each of the host's IP addresses, to be tried in order.
    Postgres(Vec<PgConnectOptions>),
    Sqlite(Box<SqliteConnectOptions>),
}

impl Address {
    pub fn new(settings: &Settings<'_>) -> Result<Self> {
        let uri = settings.required("uri", settings.config.target.uri.as_ref())?;
        let uri = uri.strip_prefix("jdbc:").unwrap_or(uri);
        let Some(path) = uri.strip_prefix("sqlite:") else {
            return Ok(Self::Postgres(
                Box::new(postgres(settings, uri)?),
                settings.environment.http.clone(),
            ));
        };
        let path = path
            .strip_prefix("file:")
            .unwrap_or(path)
            .split('?')
            .next()
            .filter(|path| path.starts_with('/'));
        let file = Location::parse(path.ok_or_else(|| invalid(FORMS))?)?;
        let folders = &settings.environment.local_folders;
        folders.resolve_shareable(&file)?;
        Ok(Self::Sqlite(file, folders.clone()))
    }

    /// Resolves the host or the path, and has the guard check the result. The options name what was
    /// resolved, so that a second look-up cannot lead elsewhere.
    pub async fn check(&self, timeout: Duration) -> Result<Checked> {
        match self {
            Self::Postgres(options, http) => {
                let addresses = http
                    .addresses(options.get_host(), options.get_port())
                    .await?;
                // The name has to stay, since the certificate is checked against it. That check
                // also keeps any other host from answering.
                if matches!(options.get_ssl_mode(), PgSslMode::VerifyFull) {
                    return Ok(Checked::Postgres(vec![options.as_ref().clone()]));
                }
                let at_address = |address: &std::net::SocketAddr| {
                    options.clone().host(&address.ip().to_string())
                };
                Ok(Checked::Postgres(
                    addresses.iter().map(at_address).collect(),
                ))
            }
            Self::Sqlite(file, folders) => {
                let real = folders.resolve_shareable(file)?;
                let path = real
                    .local_path()
                    .ok_or_else(|| ErrorKind::BadRequest.with(FORMS))?;
                let options = SqliteConnectOptions::new()
                    .filename(path)
                    .create_if_missing(true)
                    .synchronous(SqliteSynchronous::Full)
                    .busy_timeout(timeout / 2);
                Ok(Checked::Sqlite(Box::new(
                    options.disable_statement_logging(),
                )))
            }
        }
    }
}

/// Reads a PostgreSQL address. Only a few parameters are taken, because others, such as `sslkey`,
/// would have the server read its own files.
fn postgres(settings: &Settings<'_>, uri: &str) -> Result<PgConnectOptions> {
    // SQLAlchemy adds the driver to the scheme, as in `postgresql+psycopg2`.
    let is_postgres = |url: &Url| {
        matches!(
            url.scheme().split('+').next(),
            Some("postgres" | "postgresql")
        )
    };
    let url = Url::parse(uri)
        .ok()
        .filter(is_postgres)
        .ok_or_else(|| invalid(FORMS))?;
    let host = url
        .host_str()
        .filter(|host| !host.contains(['%', ',']))
        .ok_or_else(|| invalid(FORMS))?;
    settings.environment.http.check_host(host)?;
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut user = Some(decoded(url.username())).filter(|user| !user.is_empty());
    // The password is always set, or the server's own PGPASSWORD would go to this host.
    let mut options = PgConnectOptions::new_without_pgpass()
        .host(host)
        .port(url.port().unwrap_or(DEFAULT_PORT))
        .password(settings.secrets.get("password").map_or("", Secret::expose))
        // PgBouncer refuses a connection that sets this.
        .extra_float_digits(None)
        .application_name("nunatak");
    for (key, value) in url.query_pairs() {
        match (key.as_ref(), value.as_ref()) {
            ("user", name) => user = Some(name.to_owned()),
            ("ssl", "true" | "") => options = options.ssl_mode(PgSslMode::VerifyFull),
            ("ssl", "false") => {}
            ("sslmode", mode) => {
                let mode = mode
                    .parse()
                    .map_err(|_| invalid("uri has an unknown sslmode"))?;
                options = options.ssl_mode(mode);
            }
            ("currentSchema", schema)
                if schema
                    .chars()
                    .all(|c| c.is_alphanumeric() || "_,".contains(c)) =>
            {
                options = options.options([("search_path", schema)]);
            }
            _ => {
                return Err(invalid(format!(
                    "uri takes user, ssl, sslmode and a plain currentSchema, and not this {key}"
                )));
            }
        }
    }
    let user = settings.login().username.as_ref().or(user.as_ref());
    let user = settings.required("username", user)?;
    let database = decoded(url.path().trim_start_matches('/'));
    let database = if database.is_empty() { user } else { &database };
    Ok(options
        .username(user)
        .database(database)
        .disable_statement_logging())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::with_settings;

    fn options_of(uri: &str, username: Option<&str>) -> PgConnectOptions {
        let login = json!({"authenticationType": "BASIC", "username": username});
        let connection =
            json!({"connectionType": "JDBC", "uri": uri, "authenticationParameters": login});
        match with_settings(connection, Address::new).unwrap() {
            Address::Postgres(options, _) => *options,
            Address::Sqlite(..) => panic!("{uri} was taken for a SQLite file"),
        }
    }

    #[test]
    fn addresses_of_jdbc_and_of_sqlalchemy_are_read_alike() {
        for uri in [
            "jdbc:postgresql://db.invalid:6000/my%20db?user=a%40b",
            "postgresql+psycopg2://a%40b@db.invalid:6000/my%20db",
            "postgres://other@db.invalid:6000/my%20db?user=a%40b",
        ] {
            let options = options_of(uri, None);
            assert_eq!(options.get_host(), "db.invalid", "{uri}");
            assert_eq!(options.get_port(), 6000, "{uri}");
            assert_eq!(options.get_username(), "a@b", "{uri}");
            assert_eq!(options.get_database(), Some("my db"), "{uri}");
        }
    }

    #[test]
    fn the_login_outranks_the_address_and_names_the_default_database() {
        let options = options_of("jdbc:postgresql://db.invalid?user=other", Some("etl"));
        assert_eq!(options.get_port(), 5432);
        assert_eq!(options.get_username(), "etl");
        assert_eq!(options.get_database(), Some("etl"));
    }

    #[test]
    fn ssl_verifies_the_certificate_and_a_schema_becomes_the_search_path() {
        let uri = "jdbc:postgresql://db.invalid/x?ssl=true&currentSchema=lake,public";
        let options = options_of(uri, Some("etl"));
        assert!(matches!(options.get_ssl_mode(), PgSslMode::VerifyFull));
        assert!(
            options
                .get_options()
                .unwrap()
                .contains("search_path=lake,public")
        );
    }
}
