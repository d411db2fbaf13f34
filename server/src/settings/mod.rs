//! The server's settings, checked once at start.

mod sources;
mod values;

use nunatak_service::authn::parse_providers;
use nunatak_service::{Config, DatabaseUrl, JobKind, SQLITE_FILE, SparkAddress, WAREHOUSE};
use nunatak_text::quantity;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, ArgMatches};
use nunatak_catalog::Name;
use sources::{Setting, Sources};
use tracing::level_filters::LevelFilter;
pub use values::{LogFormat, database_url};

/// Declares each setting as a constant, and the list of them all.
macro_rules! settings {
    ($($name:ident = $key:literal, $value_name:expr, $help:literal;)+) => {
        $(const $name: Setting = Setting { key: $key, value_name: $value_name, help: $help };)+
        const ALL: &[Setting] = &[$($name),+];
    };
}

settings! {
    LISTEN = "listen", Some("ADDRESS"), "Address and port to serve on [default: 127.0.0.1:8181]";
    TLS_CERT = "tls-cert", Some("FILE"), "Serve HTTPS with this PEM certificate chain";
    TLS_KEY = "tls-key", Some("FILE"), "The PEM private key of that certificate";
    PUBLIC_URL = "public-url", Some("URL"), "The address at which clients reach the server through a proxy";
    DATA_DIR = "data-dir", Some("FOLDER"),
        "Holds the SQLite file, the generated secret key and the default warehouse [default: ./nunatak-data]";
    DATABASE_URL = "database-url", Some("URL"),
        "postgres://…, sqlite://…, or memory for throwaway use [default: SQLite in the data folder]";
    ROOT_CREDENTIAL = "root-credential", Some("ID:SECRET"),
        "The first administrator, read on the first start only [default: generated and shown once]";
    SECRET_KEY = "secret-key", Some("TEXT"),
        "32 characters or more, the same on every replica; required on PostgreSQL [default: generated]";
    PREVIOUS_SECRET_KEY = "previous-secret-key", Some("TEXT"), "Another key that is still accepted, while rotating keys";
    OIDC_PROVIDERS = "oidc-providers", Some("JSON"), "The external issuers whose tokens are accepted";
    AUDIT_RETENTION = "audit-retention", Some("TIME"), "How long audit records are kept [default: 90d]";
    DEFAULT_CATALOG = "default-catalog", Some("NAME"), "The catalog of clients that name no warehouse [default: default]";
    ALLOW_PATHS = "allow-paths", Some("FOLDERS"),
        "Comma list of the only local folders that catalogs may use [default: the default warehouse]";
    ALLOW_HOSTS = "allow-hosts", Some("HOSTS"),
        "Comma list of the loopback or private hosts and CIDRs that catalogs may point at [default: none]";
    CREDENTIAL_LIFETIME = "credential-lifetime", Some("TIME"), "How long a vended storage credential lasts [default: 1h]";
    TOKEN_LIFETIME = "token-lifetime", Some("TIME"), "How long an access token lasts [default: 1h]";
    PLAN_LIFETIME = "plan-lifetime", Some("TIME"), "How long a scan plan can be continued [default: 1h]";
    JOBS = "jobs", Some("KINDS"),
        "The background work to take: all, none, or some of purge, import, maintenance, policy, webhook, cleanup [default: all]";
    MAINTENANCE_INTERVAL = "maintenance-interval", Some("TIME"), "The least time between a policy's jobs on one table [default: 1h]";
    MAINTENANCE_JOBS = "maintenance-jobs", Some("COUNT"), "Policies start no job while so many are running, on all replicas [default: 2]";
    COMPACTION_LIMIT = "compaction-limit", Some("SIZE"), "The most data that the server itself rewrites in one job [default: 20GB]";
    SPARK_CONNECT = "spark-connect", Some("URL"), "The Spark that does what the server cannot, such as sc://spark:15002 [default: none]";
    CACHE_SIZE = "cache-size", Some("SIZE"), "Memory for table metadata and manifests [default: 256MB]";
    MAX_REQUESTS = "max-requests", Some("COUNT"), "Reads in progress, and as many changes, before more get 503 [default: 1024]";
    MAX_CONNECTIONS = "max-connections", Some("COUNT"),
        "Open connections, before the one that has been idle longest is closed [default: 4096]";
    LOG_LEVEL = "log-level", Some("LEVEL"), "off, error, warn, info or debug [default: info]";
    LOG_FORMAT = "log-format", Some("FORMAT"), "text or json [default: text]";
    NO_AUTH = "no-auth", None, "Let anyone do anything, without a token; only on a loopback address";
}

#[derive(Debug)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Debug)]
pub struct Settings {
    pub listen: SocketAddr,
    pub tls: Option<TlsFiles>,
    pub public_url: Option<String>,
    pub plan_lifetime: Duration,
    pub max_requests: usize,
    pub max_connections: usize,
    pub log_level: LevelFilter,
    pub log_format: LogFormat,
    /// The settings that do not concern HTTP.
    pub service: Config,
}

impl Settings {
    pub fn arguments() -> impl Iterator<Item = Arg> {
        sources::arguments(ALL)
    }

    pub fn load(matches: &ArgMatches) -> Result<Self, String> {
        let given = Sources::gather(ALL, matches)?;
        let name = |text: &str| Name::new(text).map_err(|error| error.message);
        let level = |text: &str| {
            text.parse()
                .map_err(|_| "expected off, error, warn, info or debug".to_owned())
        };
        let data_dir = given
            .get(DATA_DIR, values::path)?
            .map_or_else(|| values::path("nunatak-data"), Ok)?;
        let tls = match (
            given.get(TLS_CERT, values::path)?,
            given.get(TLS_KEY, values::path)?,
        ) {
            (Some(certificate), Some(key)) => Some(TlsFiles { certificate, key }),
            (None, None) => None,
            _ => return Err("give both NUNATAK_TLS_CERT and NUNATAK_TLS_KEY, or neither".into()),
        };
        let service = Config {
            secret_files: tls.iter().map(|tls| tls.key.clone()).collect(),
            database: given
                .get(DATABASE_URL, values::database_url)?
                .unwrap_or_else(|| DatabaseUrl::Sqlite(data_dir.join(SQLITE_FILE))),
            root_credential: given.get(ROOT_CREDENTIAL, values::credential)?,
            secret_key: given.get(SECRET_KEY, values::secret_key)?,
            previous_secret_key: given.get(PREVIOUS_SECRET_KEY, values::secret_key)?,
            oidc_providers: given
                .get(OIDC_PROVIDERS, parse_providers)?
                .unwrap_or_default(),
            audit_retention: given
                .get(AUDIT_RETENTION, quantity::duration)?
                .unwrap_or(Duration::from_hours(90 * 24)),
            default_catalog: given
                .get(DEFAULT_CATALOG, name)?
                .map_or_else(|| name("default"), Ok)?,
            allow_paths: given
                .get(ALLOW_PATHS, |text| values::list(text, values::path))?
                .unwrap_or_else(|| vec![data_dir.join(WAREHOUSE)]),
            allow_hosts: given.get(ALLOW_HOSTS, values::hosts)?.unwrap_or_default(),
            credential_lifetime: given
                .get(CREDENTIAL_LIFETIME, values::credential_lifetime)?
                .unwrap_or(Duration::from_hours(1)),
            token_lifetime: given
                .get(TOKEN_LIFETIME, quantity::duration)?
                .unwrap_or(Duration::from_secs(3600)),
            jobs: given
                .get(JOBS, values::job_kinds)?
                .unwrap_or_else(JobKind::all),
            maintenance_interval: given
                .get(MAINTENANCE_INTERVAL, quantity::duration)?
                .unwrap_or(Duration::from_hours(1)),
            maintenance_jobs: given.get(MAINTENANCE_JOBS, values::count)?.unwrap_or(2),
            compaction_limit_bytes: given
                .get(COMPACTION_LIMIT, quantity::byte_count)?
                .unwrap_or(20 << 30),
            spark: given.get(SPARK_CONNECT, SparkAddress::parse)?,
            cache_bytes: given
                .get(CACHE_SIZE, quantity::byte_count)?
                .unwrap_or(256 << 20),
            no_auth: given.get(NO_AUTH, values::switch)?.unwrap_or(false),
            data_dir,
        };
        let settings = Self {
            tls,
            public_url: given.get(PUBLIC_URL, values::public_url)?,
            listen: given
                .get(LISTEN, values::socket_address)?
                .unwrap_or((Ipv4Addr::LOCALHOST, 8181).into()),
            plan_lifetime: given
                .get(PLAN_LIFETIME, quantity::duration)?
                .unwrap_or(Duration::from_hours(1)),
            max_requests: given.get(MAX_REQUESTS, values::count)?.unwrap_or(1024),
            max_connections: given.get(MAX_CONNECTIONS, values::count)?.unwrap_or(4096),
            log_level: given.get(LOG_LEVEL, level)?.unwrap_or(LevelFilter::INFO),
            log_format: given
                .get(LOG_FORMAT, values::log_format)?
                .unwrap_or(LogFormat::Text),
            service,
        };
        settings.check_together()?;
        Ok(settings)
    }

    fn check_together(&self) -> Result<(), String> {
        if self.service.no_auth && !self.listen.ip().is_loopback() {
            return Err(format!(
                "--no-auth only binds to loopback, and NUNATAK_LISTEN is {}",
                self.listen
            ));
        }
        if matches!(self.service.database, DatabaseUrl::Postgres(_))
            && self.service.secret_key.is_none()
        {
            return Err(
                "NUNATAK_SECRET_KEY is required on PostgreSQL, so that all replicas accept the same tokens; \
                        make one with `openssl rand -hex 32`"
                    .into(),
            );
        }
        Ok(())
    }
}
