//! The connection to one HDFS cluster.
//!
//! The client library waits for ever for a NameNode's answer, and keeps using a connection that has
//! gone silent. So every call here has a deadline, and after a call that hangs, the client is
//! dropped and the next call connects anew.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hdfs_native::{Client, ClientBuilder, HdfsError};
use nunatak_kerberos::Identity;

use crate::{Error, GuardedHttp, Result};

const DEFAULT_PORT: u16 = 8020;
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// A call that is abandoned sooner than this does not cause the client to be dropped. Calls are
/// also abandoned when a caller disconnects, and dropping a client has a cost: the library leaks a
/// task for each client that has written a file.
const SUSPICIOUS_WAIT: Duration = Duration::from_millis(500);
/// Hadoop settings that report an outage after seconds and not minutes, since a request is waiting.
const FAIL_FAST_SETTINGS: [(&str, &str); 3] = [
    ("dfs.client.failover.max.attempts", "4"),
    ("dfs.client.failover.sleep.base.millis", "200"),
    ("dfs.client.socket-timeout", "15000"),
];

/// One cluster, as one user. Its clones share a client, which is built when it is first needed.
#[derive(Debug, Clone)]
pub(super) struct Cluster {
    authority: String,
    user: Option<String>,
    client: Arc<Mutex<Option<Client>>>,
}

/// Watches one call, and drops the cluster's client if the call is abandoned after a long wait.
struct CallGuard<'a> {
    cluster: &'a Cluster,
    started: Instant,
    finished: bool,
}

impl CallGuard<'_> {
    fn finish(mut self) {
        self.finished = true;
    }
}

impl Drop for CallGuard<'_> {
    fn drop(&mut self) {
        if !self.finished && self.started.elapsed() > SUSPICIOUS_WAIT {
            *self.cluster.lock_client() = None;
        }
    }
}

impl Cluster {
    /// Refuses a cluster unless the operator has named it, either as a nameservice in Hadoop's
    /// settings or as a NameNode in the allowed hosts.
    ///
    /// The outbound guard cannot check each connection, because the library itself connects to the
    /// NameNode, and then to any DataNode that the NameNode names.
    pub fn new(authority: &str, user: Option<String>, http: &GuardedHttp) -> Result<Self> {
        let mut cluster = Self {
            authority: authority.to_owned(),
            user,
            client: Arc::default(),
        };
        let host = match authority.split_once(':') {
            Some((host, _)) => host,
            // Without a port, the library builds a client only for a nameservice that it knows. Any
            // other name is taken as a NameNode on the default port.
            None => match cluster.client() {
                Ok(_nameservice) => return Ok(cluster),
                Err(HdfsError::InvalidArgument(_)) => {
                    cluster.authority = format!("{authority}:{DEFAULT_PORT}");
                    authority
                }
                Err(error) => {
                    return Err(Error::InvalidSetting(format!(
                        "Hadoop's settings cannot be used: {error}"
                    )));
                }
            },
        };
        if http.is_listed(host) {
            Ok(cluster)
        } else {
            Err(Error::NotAllowed(format!(
                "{host} is neither a nameservice in HADOOP_CONF_DIR \
                 nor a NameNode in NUNATAK_ALLOW_HOSTS"
            )))
        }
    }

    fn lock_client(&self) -> MutexGuard<'_, Option<Client>> {
        self.client.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the current client, or builds a new one. Building a client contacts nothing.
    pub fn client(&self) -> hdfs_native::Result<Client> {
        let mut current = self.lock_client();
        if let Some(client) = current.as_ref() {
            return Ok(client.clone());
        }
        let mut builder = ClientBuilder::new()
            .with_url(self.to_string())
            .with_config(FAIL_FAST_SETTINGS);
        if let Some(user) = &self.user {
            builder = builder.with_user(user);
        }
        // These count only if Hadoop's settings ask for Kerberos.
        let identity = Identity::current();
        if let Some(principal) = identity.principal() {
            builder = builder.with_kerberos_principal(principal);
        }
        if let Some((keytab, cache)) = identity.keytab_and_cache() {
            builder = builder
                .with_kerberos_keytab(keytab)
                .with_kerberos_cache(cache);
        }
        let client = builder.build()?;
        *current = Some(client.clone());
        Ok(client)
    }

    /// Runs `work` with the deadline that every call to the cluster has.
    pub async fn with_timeout<T>(&self, work: impl Future<Output = T>) -> hdfs_native::Result<T> {
        let guard = CallGuard {
            cluster: self,
            started: Instant::now(),
            finished: false,
        };
        let outcome = tokio::time::timeout(CALL_TIMEOUT, work)
            .await
            .map_err(std::io::Error::from)?;
        guard.finish();
        Ok(outcome)
    }

    /// Makes a call with the current client, within the deadline.
    pub async fn call<T>(
        &self,
        work: impl AsyncFnOnce(Client) -> hdfs_native::Result<T>,
    ) -> hdfs_native::Result<T> {
        self.with_timeout(work(self.client()?)).await?
    }
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "hdfs://{}", self.authority)
    }
}
