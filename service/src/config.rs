//! What the service needs to be told when it starts.

use std::path::PathBuf;
use std::time::Duration;

use nunatak_catalog::Name;
use nunatak_storage::{AllowedHosts, Egress};
use nunatak_store::{DatabaseUrl, JobKind, PostgresOptions, data_dir};
use secrecy::SecretString;

use crate::MemoryLimit;
use crate::authn::OidcProvider;
use crate::jobs::spark::SparkAddress;

/// The settings that do not concern HTTP. `docs/settings.md` describes each.
#[derive(Debug)]
pub struct Config {
    pub data_dir: PathBuf,
    pub database: DatabaseUrl,
    pub postgres: PostgresOptions,
    /// The client id and secret of the first administrator.
    pub root_credential: Option<(String, SecretString)>,
    pub secret_key: Option<SecretString>,
    pub previous_secret_key: Option<SecretString>,
    pub oidc_providers: Vec<OidcProvider>,
    pub audit_retention: Duration,
    /// For how long reads are summed into one audit record, or `None` if they are not recorded.
    pub audit_reads: Option<Duration>,
    pub default_catalog: Name,
    pub allow_paths: Vec<PathBuf>,
    /// The caller's own secret files, such as a TLS key, which no table may reach.
    pub secret_files: Vec<PathBuf>,
    pub allow_hosts: AllowedHosts,
    pub egress: Egress,
    pub kerberos: nunatak_kerberos::Identity,
    pub credential_lifetime: Duration,
    pub token_lifetime: Duration,
    pub jobs: Vec<JobKind>,
    pub maintenance_interval: Duration,
    pub maintenance_jobs: usize,
    pub compaction_limit_bytes: u64,
    pub spark: Option<SparkAddress>,
    pub memory_limit: MemoryLimit,
    /// How many reads can be in progress, and how many changes.
    pub max_requests: usize,
    pub cache_bytes: u64,
    pub no_auth: bool,
}

impl Config {
    /// The files that no table's location may contain, whatever `allow_paths` says.
    pub(crate) fn private_files(&self) -> Vec<PathBuf> {
        let mut files = vec![self.data_dir.join(data_dir::SECRET_KEY_FILE)];
        files.extend(self.secret_files.iter().cloned());
        for provider in &self.oidc_providers {
            let token_file = provider.token_file.as_ref();
            files.extend(token_file.and_then(|file| std::path::absolute(file).ok()));
        }
        if let DatabaseUrl::Sqlite(file) = &self.database {
            files.push(file.clone());
        }
        files
    }
}
