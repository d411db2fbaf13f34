//! Reads a JDBC or SQLAlchemy address, and checks where it leads before each new connection.

use std::net::SocketAddr;
use std::time::Duration;

use nunatak_api_spec::Secret;
use nunatak_catalog::{ErrorKind, Result};
use nunatak_storage::{GuardedHttp, LocalFolders, Location};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};

use super::dialect::Dialect;
use crate::Settings;
use crate::settings::invalid;

const POSTGRES_PORT: u16 = 5432;
const MYSQL_PORT: u16 = 3306;
const FORMS: &str = "uri must look like jdbc:postgresql://host:5432/database, \
    jdbc:mysql://host:3306/database or jdbc:sqlite:/path/to/file";

/// Where the database is, with the guard that has to allow it.
pub(super) enum Address {
    Postgres(Box<PgConnectOptions>, GuardedHttp),
    MySql(Box<MySqlConnectOptions>, GuardedHttp),
    Sqlite(Location, LocalFolders),
}

/// Options to connect with, which the guard has just allowed.
pub(super) enum Options {
    Postgres(Box<PgConnectOptions>),
    MySql(Box<MySqlConnectOptions>),
    Sqlite(Box<SqliteConnectOptions>),
}

impl Address {
    pub fn new(settings: &Settings<'_>) -> Result<Self> {
        let uri = settings.required("uri", settings.config.target.uri.as_ref())?;
        let uri = uri.strip_prefix("jdbc:").unwrap_or(uri);
        match uri.strip_prefix("sqlite:") {
            Some(path) => Self::of_file(settings, path),
            None => Self::of_server(settings, uri),
        }
    }

    fn of_server(settings: &Settings<'_>, uri: &str) -> Result<Self> {
        let url = Url::parse(uri).map_err(|_| invalid(FORMS))?;
        let http = settings.environment.http.clone();
        // SQLAlchemy adds the driver to the scheme, as in `postgresql+psycopg2`.
        match url.scheme().split('+').next() {
            Some("postgres" | "postgresql") => {
                Ok(Self::Postgres(Box::new(postgres(settings, &url)?), http))
            }
            Some("mysql" | "mariadb") => Ok(Self::MySql(Box::new(mysql(settings, &url)?), http)),
            _ => Err(invalid(FORMS)),
        }
    }

    fn of_file(settings: &Settings<'_>, path: &str) -> Result<Self> {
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

    pub fn dialect(&self) -> Dialect {
        match self {
            Self::Postgres(..) => Dialect::Postgres,
            Self::MySql(..) => Dialect::MySql,
            Self::Sqlite(..) => Dialect::Sqlite,
        }
    }

    /// Resolves the host or the path, has the guard check the result, and returns the options to
    /// try in order. They name what was resolved, so that a second look-up cannot lead elsewhere.
    /// The host's name stays in them only for TLS.
    pub async fn check(&self, timeout: Duration) -> Result<Vec<Options>> {
        match self {
            Self::Postgres(options, http) => {
                let addresses = http.addresses(options.get_host(), options.get_port());
                let at = |address: SocketAddr| options.clone().hostaddr(address.ip());
                let candidates = addresses.await?.into_iter().map(at).map(Box::new);
                Ok(candidates.map(Options::Postgres).collect())
            }
            Self::MySql(options, http) => {
                let addresses = http.addresses(options.get_host(), options.get_port());
                let at = |address: SocketAddr| options.clone().host(&address.ip().to_string());
                let candidates = addresses.await?.into_iter().map(at).map(Box::new);
                Ok(candidates.map(Options::MySql).collect())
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
                    .busy_timeout(timeout / 2)
                    .disable_statement_logging();
                Ok(vec![Options::Sqlite(Box::new(options))])
            }
        }
    }
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Returns the address's one host, unless the guard can refuse it without resolving it.
fn host<'a>(settings: &Settings<'_>, url: &'a Url) -> Result<&'a str> {
    let host = url
        .host_str()
        .filter(|host| !host.contains(['%', ',']))
        .ok_or_else(|| invalid(FORMS))?;
    settings.environment.http.check_host(host)?;
    Ok(host)
}

/// Returns the login's user, or else the parameter `user`, or else the name before the `@`.
fn user(settings: &Settings<'_>, url: &Url) -> Result<String> {
    let parameter = url.query_pairs().filter(|(key, _)| key == "user").last();
    let in_address = parameter.map_or_else(|| decoded(url.username()), |(_, name)| name.into());
    let user = settings.login().username.as_ref().unwrap_or(&in_address);
    Ok(settings.required("username", Some(user))?.to_owned())
}

fn database(url: &Url) -> Option<String> {
    Some(decoded(url.path().trim_start_matches('/'))).filter(|name| !name.is_empty())
}

/// sqlx trusts these beside the public authorities, in the modes that verify a certificate.
fn private_authorities(settings: &Settings<'_>) -> Option<Vec<u8>> {
    let pem = settings.environment.http.egress().authorities().pem();
    pem.map(Vec::from)
}

/// Reads a PostgreSQL address. Only a few parameters are taken, because others, such as `sslkey`,
/// would have the server read its own files.
fn postgres(settings: &Settings<'_>, url: &Url) -> Result<PgConnectOptions> {
    // The password is always set, or the server's own PGPASSWORD would go to this host.
    let mut options = PgConnectOptions::new_without_pgpass()
        .host(host(settings, url)?)
        .port(url.port().unwrap_or(POSTGRES_PORT))
        .password(settings.secrets.get("password").map_or("", Secret::expose))
        // PgBouncer refuses a connection that sets this.
        .extra_float_digits(None)
        .application_name("nunatak");
    for (key, value) in url.query_pairs() {
        match (key.as_ref(), value.as_ref()) {
            ("ssl", "true" | "") => options = options.ssl_mode(PgSslMode::VerifyFull),
            ("user", _) | ("ssl", "false") => {}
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
    if let Some(pem) = private_authorities(settings) {
        options = options.ssl_root_cert_from_pem(pem);
    }
    let user = user(settings, url)?;
    Ok(options
        .username(&user)
        .database(&database(url).unwrap_or(user))
        .disable_statement_logging())
}

/// Reads a MySQL or MariaDB address, and like [`postgres`] takes only a few parameters.
fn mysql(settings: &Settings<'_>, url: &Url) -> Result<MySqlConnectOptions> {
    let host = host(settings, url)?;
    let mut options = MySqlConnectOptions::new()
        .host(host)
        .tls_sni_servername(host.trim_matches(['[', ']']))
        .port(url.port().unwrap_or(MYSQL_PORT))
        // An update that only checks and locks a row must count it, though it changes nothing.
        .found_rows(true);
    if let Some(password) = settings.secrets.get("password") {
        options = options.password(password.expose());
    }
    let mut named_mode = None;
    let mut implied_mode = None;
    for (key, value) in url.query_pairs() {
        let name = key.to_ascii_lowercase().replace(['-', '_'], "");
        match (name.as_str(), value.as_ref()) {
            ("sslmode", mode) => named_mode = Some(mysql_ssl_mode(mode)?),
            ("usessl", "true") => implied_mode = Some(MySqlSslMode::VerifyIdentity),
            ("usessl", "false") => implied_mode = Some(MySqlSslMode::Disabled),
            // Many addresses have these. We always speak UTF-8, and store no times.
            ("charset" | "characterencoding" | "useunicode" | "servertimezone", _) => {}
            _ if key == "user" => {}
            _ => {
                return Err(invalid(format!(
                    "uri takes user, sslMode and useSSL, and not this {key}"
                )));
            }
        }
    }
    // As in Connector/J, the older `useSSL` counts only without an `sslMode`.
    options = options.ssl_mode(named_mode.or(implied_mode).unwrap_or_default());
    if let Some(pem) = private_authorities(settings) {
        options = options.ssl_ca_from_pem(pem);
    }
    Ok(options
        .username(&user(settings, url)?)
        .database(&database(url).ok_or_else(|| invalid(FORMS))?)
        .disable_statement_logging())
}

/// Reads a TLS mode as MySQL's driver or MariaDB's spells it.
fn mysql_ssl_mode(mode: &str) -> Result<MySqlSslMode> {
    match mode.to_ascii_lowercase().replace('-', "_").as_str() {
        "disable" => Ok(MySqlSslMode::Disabled),
        "trust" => Ok(MySqlSslMode::Required),
        "verify_full" => Ok(MySqlSslMode::VerifyIdentity),
        other => other
            .parse()
            .map_err(|_| invalid("uri has an unknown sslMode")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::with_settings;

    fn address_of(uri: &str, username: Option<&str>) -> Address {
        let login = json!({"authenticationType": "BASIC", "username": username});
        let connection =
            json!({"connectionType": "JDBC", "uri": uri, "authenticationParameters": login});
        with_settings(connection, Address::new).unwrap()
    }

    fn options_of(uri: &str, username: Option<&str>) -> PgConnectOptions {
        match address_of(uri, username) {
            Address::Postgres(options, _) => *options,
            _ => panic!("{uri} was not taken for PostgreSQL"),
        }
    }

    #[test]
    fn the_addresses_of_each_driver_for_mysql_are_read_alike() {
        for uri in [
            "jdbc:mysql://db.invalid/my%20db?user=a%40b&sslMode=VERIFY_IDENTITY&useUnicode=true",
            "jdbc:mysql://db.invalid:3306/my%20db?user=a%40b&useSSL=true",
            "jdbc:mariadb://db.invalid/my%20db?user=a%40b&sslMode=verify-full&useSSL=false",
            "mysql+mysqldb://a%40b@db.invalid/my%20db?ssl_mode=VERIFY_IDENTITY&charset=utf8mb4",
        ] {
            let Address::MySql(options, _) = address_of(uri, None) else {
                panic!("{uri} was not taken for MySQL");
            };
            assert_eq!(options.get_host(), "db.invalid", "{uri}");
            assert_eq!(options.get_port(), 3306, "{uri}");
            assert_eq!(options.get_username(), "a@b", "{uri}");
            assert_eq!(options.get_database(), Some("my db"), "{uri}");
            let mode = options.get_ssl_mode();
            assert!(matches!(mode, MySqlSslMode::VerifyIdentity), "{uri}");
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
