//! Reads a Hive connection's settings. Properties have the names that they have in `hive-site.xml`.

use std::fmt;
use std::time::Duration;

use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::AuthenticationType;
use nunatak_catalog::Result;
use nunatak_kerberos::Protection;
use reqwest::Url;

use crate::Settings;
use crate::settings::{boolean_property, invalid, parse_property};

const DEFAULT_PORT: u16 = 9083;
const USER: &str = "hive.metastore.user";
const FRAMED: &str = "hive.metastore.thrift.framed.transport.enabled";
const TLS: &str = "hive.metastore.use.SSL";
const SASL: &str = "hive.metastore.sasl.enabled";
const SERVICE_PRINCIPAL: &str = "hive.metastore.kerberos.principal";
const PROTECTION: &str = "hadoop.rpc.protection";
const LOCKS: &str = "iceberg.engine.hive.lock-enabled";
const HEARTBEAT: &str = "iceberg.hive.lock-heartbeat-interval-ms";

const DEFAULT_SERVICE_PRINCIPAL: &str = "hive/_HOST";
/// Hive takes a lock back after five minutes without a heartbeat, unless it is set up otherwise.
const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(10);
/// The settings of which only one value is supported, each with that value and what any other asks
/// for. Ignoring them would show another catalog's tables, or fail with no hint of the cause.
const FIXED: [(&str, &str, &str); 4] = [
    (
        "hive.metastore.catalog.default",
        "hive",
        "a Hive catalog other than the default one",
    ),
    (
        "hive.metastore.thrift.compact.protocol.enabled",
        "false",
        "Thrift's compact protocol",
    ),
    (
        "hive.metastore.client.thrift.transport.mode",
        "binary",
        "Thrift over HTTP",
    ),
    (
        "hive.metastore.service.discovery.mode",
        "",
        "discovery through ZooKeeper",
    ),
];

/// One of the servers of a metastore.
pub(super) struct Server {
    pub host: String,
    pub port: u16,
}

pub(super) struct Kerberos {
    /// The metastore's principal, in which `_HOST` stands for a server's host name.
    service_principal: String,
    pub accepted: Vec<Protection>,
}

pub(super) struct Options {
    pub servers: Vec<Server>,
    /// The owner of new objects. Without Kerberos, it is also the user that we claim to be.
    pub user: Option<String>,
    pub is_framed: bool,
    pub uses_tls: bool,
    pub kerberos: Option<Kerberos>,
    pub timeout: Duration,
    /// Whether a table that does not say so itself is locked for a change.
    pub locks_by_default: bool,
    pub heartbeat_interval: Duration,
}

impl Options {
    pub fn new(settings: &Settings<'_>) -> Result<Self> {
        use AuthenticationType::{Implicit, Kerberos};
        settings.require_authentication(&[Implicit, Kerberos], "IMPLICIT or KERBEROS")?;
        let properties = &with_hive_prefix(&settings.config.properties);
        check_fixed(properties)?;
        let uris = settings.required("uri", settings.config.target.uri.as_ref())?;
        let uses_kerberos = settings.authentication_type() == Kerberos
            || boolean_property(properties, SASL)? == Some(true);
        let heartbeat_ms =
            parse_property::<std::num::NonZeroU32>(properties, HEARTBEAT, "a number above 0")?;
        let options = Self {
            servers: uris
                .split(',')
                .map(|uri| Server::parse(uri, settings))
                .collect::<Result<_>>()?,
            user: properties.get(USER).cloned(),
            is_framed: boolean_property(properties, FRAMED)?.unwrap_or(false),
            uses_tls: boolean_property(properties, TLS)?.unwrap_or(false),
            kerberos: uses_kerberos.then(|| kerberos(properties)).transpose()?,
            timeout: settings.timeout()?,
            locks_by_default: boolean_property(properties, LOCKS)?.unwrap_or(true),
            heartbeat_interval: heartbeat_ms.map_or(DEFAULT_HEARTBEAT, |ms| {
                Duration::from_millis(ms.get().into())
            }),
        };
        if options.is_framed && uses_kerberos {
            return Err(invalid(format!(
                "Hive does not combine Kerberos with {FRAMED}"
            )));
        }
        Ok(options)
    }
}

/// Since version 3, Hive takes each `hive.metastore.*` setting without its first word too.
fn with_hive_prefix(properties: &StringMap) -> StringMap {
    let mut all = properties.clone();
    for (key, value) in properties {
        if key.starts_with("metastore.") {
            all.insert(format!("hive.{key}"), value.clone());
        }
    }
    all
}

fn check_fixed(properties: &StringMap) -> Result<()> {
    for (key, supported, otherwise) in FIXED {
        if let Some(value) = properties.get(key)
            && !value.trim().eq_ignore_ascii_case(supported)
        {
            let key = key.trim_start_matches("hive.");
            return Err(invalid(format!(
                "The property {key} asks for {otherwise}, which is not supported"
            )));
        }
    }
    Ok(())
}

fn kerberos(properties: &StringMap) -> Result<Kerberos> {
    let unknown_level = |()| {
        invalid(format!(
            "The connection property {PROTECTION} must be authentication, integrity or privacy, or \
             several of those with commas"
        ))
    };
    let accepted = match properties.get(PROTECTION) {
        Some(levels) => levels
            .split(',')
            .map(|level| level.parse().map_err(unknown_level))
            .collect::<Result<_>>()?,
        None => Protection::ALL.into(),
    };
    let principal = properties.get(SERVICE_PRINCIPAL);
    let principal = principal.map_or(DEFAULT_SERVICE_PRINCIPAL, |principal| principal.trim());
    Ok(Kerberos {
        service_principal: principal.to_owned(),
        accepted,
    })
}

impl Kerberos {
    pub fn principal_of(&self, server: &Server) -> String {
        let host = server.host.trim_end_matches('.').to_ascii_lowercase();
        self.service_principal.replace("_HOST", &host)
    }
}

impl Server {
    fn parse(uri: &str, settings: &Settings<'_>) -> Result<Self> {
        let malformed =
            || invalid("uri must look like thrift://host:9083, or be several of those with commas");
        let url = Url::parse(uri.trim()).map_err(|_| malformed())?;
        if url.scheme() != "thrift" || uri.contains('@') {
            return Err(malformed());
        }
        // Under an unknown scheme, a host is left as it is written. Under this one, any spelling of
        // an address becomes the usual one, which is the one that the guard knows.
        let as_http = Url::parse(&format!("http://{}", url.host_str().unwrap_or_default()));
        let as_http = as_http.map_err(|_| malformed())?;
        let host = as_http.host_str().ok_or_else(malformed)?.to_owned();
        settings.environment.http.check_host(&host)?;
        Ok(Self {
            host,
            port: url.port().unwrap_or(DEFAULT_PORT),
        })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
