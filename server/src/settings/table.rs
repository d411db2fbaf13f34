//! The table of settings, in the order in which `--help` shows them.

/// One setting. Its flag is `--key`, its environment variable is `NUNATAK_KEY`, and its key in the
/// TOML file is `key`.
#[derive(Debug, Clone, Copy)]
pub struct Setting {
    pub key: &'static str,
    /// What `--help` calls the value. It is `None` for a switch.
    pub value_name: Option<&'static str>,
    pub help: &'static str,
}

impl Setting {
    /// The name of the setting's environment variable.
    pub fn variable(&self) -> String {
        format!("NUNATAK_{}", self.key.replace('-', "_").to_uppercase())
    }
}

/// Declares each setting as a constant, and `ALL` as the list of them.
macro_rules! settings {
    ($($name:ident = $key:literal, $value_name:expr, $help:literal;)+) => {
        $(pub const $name: Setting = Setting { key: $key, value_name: $value_name, help: $help };)+
        pub const ALL: &[Setting] = &[$($name),+];
    };
}

settings! {
    LISTEN = "listen", Some("ADDRESS"), "Address and port to serve on [default: 127.0.0.1:8181]";
    METRICS_LISTEN = "metrics-listen", Some("ADDRESS"),
        "Serve /metrics only on this address and port, without TLS [default: with the rest]";
    TLS_CERT = "tls-cert", Some("FILE"), "Serve HTTPS with this PEM certificate chain";
    TLS_KEY = "tls-key", Some("FILE"), "The PEM private key of that certificate";
    PUBLIC_URL = "public-url", Some("URL"),
        "The address at which clients reach the server through a proxy";
    DATA_DIR = "data-dir", Some("FOLDER"),
        "Holds the SQLite file, the generated secret key and the default warehouse \
         [default: ./nunatak-data]";
    DATABASE_URL = "database-url", Some("URL"),
        "postgres://…, sqlite://…, or memory for throwaway use \
         [default: SQLite in the data folder]";
    DATABASE_URL_FILE = "database-url-file", Some("FILE"), "A file that holds that URL";
    DATABASE_CONNECTIONS = "database-connections", Some("COUNT"),
        "The most connections to PostgreSQL, 4 or more [default: 16]";
    DATABASE_SCHEMA = "database-schema", Some("NAME"),
        "The PostgreSQL schema for the server's tables [default: by the user's search_path]";
    ROOT_CREDENTIAL = "root-credential", Some("ID:SECRET"),
        "The first administrator, read on the first start only [default: generated and shown once]";
    ROOT_CREDENTIAL_FILE = "root-credential-file", Some("FILE"), "A file that holds that credential";
    SECRET_KEY = "secret-key", Some("TEXT"),
        "32 characters or more, the same on every replica; required on PostgreSQL \
         [default: generated]";
    SECRET_KEY_FILE = "secret-key-file", Some("FILE"), "A file that holds that key";
    PREVIOUS_SECRET_KEY = "previous-secret-key", Some("TEXT"),
        "Another key that is still accepted, while rotating keys";
    PREVIOUS_SECRET_KEY_FILE = "previous-secret-key-file", Some("FILE"), "A file that holds that key";
    OIDC_PROVIDERS = "oidc-providers", Some("JSON"),
        "The external issuers whose tokens are accepted";
    OIDC_PROVIDERS_FILE = "oidc-providers-file", Some("FILE"), "A file that holds that JSON";
    AUDIT_READS = "audit-reads", Some("BOOL|TIME"),
        "Record loads and plans, summed over this time; true means 1m [default: false]";
    AUDIT_RETENTION = "audit-retention", Some("TIME"),
        "How long audit records are kept [default: 90d]";
    DEFAULT_CATALOG = "default-catalog", Some("NAME"),
        "The catalog of clients that name no warehouse [default: default]";
    ALLOW_PATHS = "allow-paths", Some("FOLDERS"),
        "Comma list of the only local folders that catalogs may use \
         [default: the default warehouse]";
    ALLOW_HOSTS = "allow-hosts", Some("HOSTS"),
        "Comma list of the loopback or private hosts and CIDRs that catalogs may point at \
         [default: none]";
    OUTBOUND_PROXY = "outbound-proxy", Some("URL"),
        "An HTTP proxy for storage, logins, upstreams and webhooks [default: none]";
    OUTBOUND_PROXY_FILE = "outbound-proxy-file", Some("FILE"), "A file that holds that address";
    OUTBOUND_PROXY_BYPASS = "outbound-proxy-bypass", Some("HOSTS"),
        "Comma list of the hosts and CIDRs that are contacted without that proxy [default: none]";
    CA_FILE = "ca-file", Some("FILE"),
        "PEM certificates of authorities to trust beside the system's [default: none]";
    KERBEROS_PRINCIPAL = "kerberos-principal", Some("NAME"),
        "Who the server is to a secured Hive Metastore or HDFS [default: by the ticket cache]";
    KERBEROS_KEYTAB = "kerberos-keytab", Some("FILE"),
        "The keytab of that principal [default: none; the ticket cache is used]";
    CREDENTIAL_LIFETIME = "credential-lifetime", Some("TIME"),
        "How long a vended storage credential lasts [default: 1h]";
    TOKEN_LIFETIME = "token-lifetime", Some("TIME"), "How long an access token lasts [default: 1h]";
    PLAN_LIFETIME = "plan-lifetime", Some("TIME"),
        "How long a scan plan can be continued [default: 1h]";
    JOBS = "jobs", Some("KINDS"),
        "The background work to take: all, none, or some of purge, import, maintenance, policy, \
         inspection, webhook, cleanup [default: all]";
    MAINTENANCE_INTERVAL = "maintenance-interval", Some("TIME"),
        "The least time between a policy's jobs on one table [default: 1h]";
    MAINTENANCE_JOBS = "maintenance-jobs", Some("COUNT"),
        "Policies start no job while so many are running, on all replicas [default: 2]";
    COMPACTION_LIMIT = "compaction-limit", Some("SIZE"),
        "The most data that the server itself rewrites in one job [default: 20GB]";
    SPARK_CONNECT = "spark-connect", Some("URL"),
        "The Spark that does what the server cannot, such as sc://spark:15002 [default: none]";
    SPARK_CONNECT_FILE = "spark-connect-file", Some("FILE"), "A file that holds that address";
    MEMORY_LIMIT = "memory-limit", Some("SIZE"),
        "The memory that the server may take, 256MB or more [default: the container's limit]";
    CACHE_SIZE = "cache-size", Some("SIZE"),
        "Memory for table metadata and manifests \
         [default: a quarter of the memory limit, and 256MB at most]";
    MAX_REQUESTS = "max-requests", Some("COUNT"),
        "Reads in progress, and as many changes, before more get 503 \
         [default: 1024, or fewer below 1GB of memory]";
    MAX_CONNECTIONS = "max-connections", Some("COUNT"),
        "Open connections, before the one that has been idle longest is closed \
         [default: 4096, or fewer below 2GB of memory]";
    LOG_LEVEL = "log-level", Some("LEVEL"), "off, error, warn, info or debug [default: info]";
    LOG_FORMAT = "log-format", Some("FORMAT"), "text or json [default: text]";
    OTLP_ENDPOINT = "otlp-endpoint", Some("URL"),
        "Send traces to this OTLP/HTTP collector, such as http://collector:4318 [default: none]";
    NO_AUTH = "no-auth", None,
        "Let anyone do anything, without a token; only on a loopback address";
}

/// Each setting that can hold a secret, with the setting that names a file to read it from.
pub const FROM_FILES: [(Setting, Setting); 7] = [
    (DATABASE_URL, DATABASE_URL_FILE),
    (ROOT_CREDENTIAL, ROOT_CREDENTIAL_FILE),
    (SECRET_KEY, SECRET_KEY_FILE),
    (PREVIOUS_SECRET_KEY, PREVIOUS_SECRET_KEY_FILE),
    (OIDC_PROVIDERS, OIDC_PROVIDERS_FILE),
    (OUTBOUND_PROXY, OUTBOUND_PROXY_FILE),
    (SPARK_CONNECT, SPARK_CONNECT_FILE),
];
