//! The server's settings, which are read and checked once, at start.
//!
//! Every setting can be given in three ways. A flag such as `--cache-size` wins over the variable
//! `NUNATAK_CACHE_SIZE`, which wins over the key `cache_size` in the TOML file that `--config`
//! names. Empty text counts as not given.
//!
//! A setting that can hold a secret can also be read from a file, which `NUNATAK_…_FILE` names.
//!
//! All three sources are first reduced to text, so that each setting has one parser. Some settings
//! are secrets, and a secret can also be pasted into the wrong setting. An error therefore names
//! the flag, variable or key, and says what was expected, without quoting the value.
//!
//! To add a setting, add a row to `table.rs`, and parse it and give it its default in this file.
//! `sources.rs` collects the text, and `values.rs` holds the parsers.

mod sources;
mod table;
mod values;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use nunatak_kerberos::Identity;
use nunatak_service::authn::parse_providers;
use nunatak_service::{
    Config, DatabaseUrl, JobKind, MemoryLimit, PostgresOptions, SQLITE_FILE, SparkAddress,
    WAREHOUSE,
};
use nunatak_storage::{Egress, OutboundProxy};
use nunatak_text::quantity;
use tracing::level_filters::LevelFilter;

pub use sources::SettingsArgs;
use sources::Sources;
pub use values::{LogFormat, database_url};

/// The PEM files with which the server serves HTTPS.
#[derive(Debug, Clone)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// Every setting, parsed and with its default filled in. `table.rs` says what each one means.
#[derive(Debug)]
pub struct Settings {
    pub listen: SocketAddr,
    pub metrics_listen: Option<SocketAddr>,
    pub tls: Option<TlsFiles>,
    pub public_url: Option<String>,
    pub plan_lifetime: Duration,
    pub max_connections: usize,
    pub log_level: LevelFilter,
    pub log_format: LogFormat,
    pub otlp_endpoint: Option<String>,
    /// The settings that do not concern HTTP.
    pub service: Config,
}

impl Settings {
    /// Reads the TOML file if one is named, and parses and checks every setting.
    pub fn load(args: &SettingsArgs) -> Result<Self, String> {
        let given = Sources::gather(args)?;
        let data_dir = match given.get(table::DATA_DIR, values::path)? {
            Some(folder) => folder,
            None => values::path("nunatak-data")?,
        };
        let tls = tls_files(&given)?;
        let service = service_config(&given, data_dir, tls.as_ref())?;
        let settings = Self {
            tls,
            public_url: given.get(table::PUBLIC_URL, values::public_url)?,
            listen: given
                .get(table::LISTEN, values::socket_address)?
                .unwrap_or((Ipv4Addr::LOCALHOST, 8181).into()),
            metrics_listen: given.get(table::METRICS_LISTEN, values::socket_address)?,
            otlp_endpoint: given.get(table::OTLP_ENDPOINT, values::otlp_endpoint)?,
            plan_lifetime: given
                .get(table::PLAN_LIFETIME, quantity::duration)?
                .unwrap_or(Duration::from_hours(1)),
            max_connections: given
                .get(table::MAX_CONNECTIONS, values::count)?
                .unwrap_or(service.memory_limit.connections()),
            log_level: given
                .get(table::LOG_LEVEL, values::log_level)?
                .unwrap_or(LevelFilter::INFO),
            log_format: given
                .get(table::LOG_FORMAT, values::log_format)?
                .unwrap_or(LogFormat::Text),
            service,
        };
        settings.check_together()?;
        Ok(settings)
    }

    /// Refuses settings that are each valid, but that cannot be used together.
    fn check_together(&self) -> Result<(), String> {
        if self.service.no_auth && !self.listen.ip().is_loopback() {
            return Err(format!(
                "--no-auth only binds to loopback, and NUNATAK_LISTEN is {}",
                self.listen
            ));
        }
        let is_postgres = matches!(self.service.database, DatabaseUrl::Postgres(_));
        if is_postgres && self.service.secret_key.is_none() {
            let message = "NUNATAK_SECRET_KEY is required on PostgreSQL, so that all replicas \
                accept the same tokens; make one with `openssl rand -hex 32`";
            return Err(message.into());
        }
        Ok(())
    }
}

fn tls_files(given: &Sources) -> Result<Option<TlsFiles>, String> {
    let certificate = given.get(table::TLS_CERT, values::path)?;
    let key = given.get(table::TLS_KEY, values::path)?;
    match (certificate, key) {
        (Some(certificate), Some(key)) => Ok(Some(TlsFiles { certificate, key })),
        (None, None) => Ok(None),
        _ => Err("give both NUNATAK_TLS_CERT and NUNATAK_TLS_KEY, or neither".into()),
    }
}

fn egress(given: &Sources) -> Result<Egress, String> {
    let bypass = given.get(table::OUTBOUND_PROXY_BYPASS, values::bypass_list)?;
    let proxy = given.get(table::OUTBOUND_PROXY, OutboundProxy::parse)?;
    let proxy = proxy.map(|proxy| proxy.bypassed_for(bypass.unwrap_or_default()));
    let authorities = given.get(table::CA_FILE, values::authorities)?;
    Ok(Egress::new(proxy, authorities.unwrap_or_default()))
}

fn kerberos_identity(given: &Sources) -> Result<Identity, String> {
    let principal = given.get(table::KERBEROS_PRINCIPAL, |text| Ok(text.to_owned()))?;
    let with_keytab = given.get(table::KERBEROS_KEYTAB, |text| {
        let principal = principal
            .clone()
            .ok_or("it needs NUNATAK_KERBEROS_PRINCIPAL too")?;
        Identity::with_keytab(principal, &values::path(text)?).map_err(|error| error.to_string())
    })?;
    let identity = with_keytab.or(principal.map(Identity::in_ticket_cache));
    Ok(identity.unwrap_or_default())
}

/// Parses the settings that do not concern HTTP.
fn service_config(
    given: &Sources,
    data_dir: PathBuf,
    tls: Option<&TlsFiles>,
) -> Result<Config, String> {
    let mut secret_files = Vec::from_iter(tls.map(|tls| tls.key.clone()));
    for (_, from_file) in table::FROM_FILES {
        secret_files.extend(given.get(from_file, values::path)?);
    }
    secret_files.extend(given.get(table::KERBEROS_KEYTAB, values::path)?);
    let memory_limit = given
        .get(table::MEMORY_LIMIT, values::memory_limit)?
        .unwrap_or_else(|| {
            MemoryLimit::new(crate::process::memory_limit_bytes().unwrap_or(2 << 30))
        });
    Ok(Config {
        secret_files,
        memory_limit,
        database: given
            .get(table::DATABASE_URL, values::database_url)?
            .unwrap_or_else(|| DatabaseUrl::Sqlite(data_dir.join(SQLITE_FILE))),
        postgres: PostgresOptions {
            connections: given
                .get(table::DATABASE_CONNECTIONS, values::database_connections)?
                .unwrap_or(PostgresOptions::default().connections),
            schema: given.get(table::DATABASE_SCHEMA, values::schema_name)?,
        },
        audit_reads: given
            .get(table::AUDIT_READS, values::read_period)?
            .flatten(),
        root_credential: given.get(table::ROOT_CREDENTIAL, values::credential)?,
        secret_key: given.get(table::SECRET_KEY, values::secret_key)?,
        previous_secret_key: given.get(table::PREVIOUS_SECRET_KEY, values::secret_key)?,
        oidc_providers: given
            .get(table::OIDC_PROVIDERS, parse_providers)?
            .unwrap_or_default(),
        audit_retention: given
            .get(table::AUDIT_RETENTION, quantity::duration)?
            .unwrap_or(Duration::from_hours(90 * 24)),
        default_catalog: match given.get(table::DEFAULT_CATALOG, values::name)? {
            Some(name) => name,
            None => values::name("default")?,
        },
        allow_paths: given
            .get(table::ALLOW_PATHS, |text| values::list(text, values::path))?
            .unwrap_or_else(|| vec![data_dir.join(WAREHOUSE)]),
        allow_hosts: given
            .get(table::ALLOW_HOSTS, values::hosts)?
            .unwrap_or_default(),
        egress: egress(given)?,
        kerberos: kerberos_identity(given)?,
        credential_lifetime: given
            .get(table::CREDENTIAL_LIFETIME, values::credential_lifetime)?
            .unwrap_or(Duration::from_hours(1)),
        token_lifetime: given
            .get(table::TOKEN_LIFETIME, quantity::duration)?
            .unwrap_or(Duration::from_hours(1)),
        jobs: given
            .get(table::JOBS, values::job_kinds)?
            .unwrap_or_else(JobKind::all),
        maintenance_interval: given
            .get(table::MAINTENANCE_INTERVAL, quantity::duration)?
            .unwrap_or(Duration::from_hours(1)),
        maintenance_jobs: given
            .get(table::MAINTENANCE_JOBS, values::count)?
            .unwrap_or(2),
        compaction_limit_bytes: given
            .get(table::COMPACTION_LIMIT, quantity::byte_count)?
            .unwrap_or(20 << 30),
        spark: given.get(table::SPARK_CONNECT, SparkAddress::parse)?,
        max_requests: given
            .get(table::MAX_REQUESTS, values::count)?
            .unwrap_or(memory_limit.requests()),
        cache_bytes: given
            .get(table::CACHE_SIZE, quantity::byte_count)?
            .unwrap_or(memory_limit.for_cache()),
        no_auth: given.get(table::NO_AUTH, values::switch)?.unwrap_or(false),
        data_dir,
    })
}
