//! The connection to one cluster. The library waits for a NameNode's answer for ever, and keeps a connection that
//! has gone silent, so every call here has a deadline, and one that does not end costs the connection its place.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use hdfs_native::{Client, ClientBuilder, HdfsError};

use crate::{Error, GuardedHttp, Result};

const DEFAULT_PORT: u16 = 8020;
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Calls are also given up when a caller disconnects, and the library leaks a task with each client that has written.
const SUSPICIOUS_WAIT: Duration = Duration::from_millis(500);
/// A client is waiting, so an outage is reported after seconds and not minutes.
const IMPATIENCE: [(&str, &str); 3] = [
    ("dfs.client.failover.max.attempts", "4"),
    ("dfs.client.failover.sleep.base.millis", "200"),
    ("dfs.client.socket-timeout", "15000"),
];

#[derive(Debug, Clone)]
pub(super) struct Cluster {
    authority: String,
    user: Option<String>,
    client: Arc<Mutex<Option<Client>>>,
}

/// Drops the cluster's client if a call is given up after a long wait.
struct Fuse<'a> {
    cluster: Option<&'a Cluster>,
    lit: Instant,
}

impl Drop for Fuse<'_> {
    fn drop(&mut self) {
        if let Some(cluster) = self
            .cluster
            .filter(|_| self.lit.elapsed() > SUSPICIOUS_WAIT)
        {
            cluster
                .client
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .take();
        }
    }
}

impl Cluster {
    /// The library dials the NameNode, and then any DataNode that this names. So a cluster has to be one that
    /// the operator has named, in Hadoop's settings or in the list of hosts.
    pub fn new(authority: &str, user: Option<String>, http: &GuardedHttp) -> Result<Self> {
        let mut cluster = Self {
            authority: authority.to_owned(),
            user,
            client: Arc::default(),
        };
        let host = match authority.split_once(':') {
            Some((host, _)) => host,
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
                "{host} is neither a nameservice in HADOOP_CONF_DIR nor a NameNode in NUNATAK_ALLOW_HOSTS"
            )))
        }
    }

    /// Contacts nothing.
    pub fn client(&self) -> hdfs_native::Result<Client> {
        let mut current = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = current.as_ref() {
            return Ok(client.clone());
        }
        let builder = ClientBuilder::new()
            .with_url(self.to_string())
            .with_config(IMPATIENCE);
        let client = self
            .user
            .iter()
            .fold(builder, |builder, user| builder.with_user(user))
            .build()?;
        Ok(current.insert(client).clone())
    }

    pub async fn in_time<T>(&self, work: impl Future<Output = T>) -> hdfs_native::Result<T> {
        let mut fuse = Fuse {
            cluster: Some(self),
            lit: Instant::now(),
        };
        let outcome = tokio::time::timeout(CALL_TIMEOUT, work)
            .await
            .map_err(std::io::Error::from)?;
        fuse.cluster.take();
        Ok(outcome)
    }

    pub async fn call<T>(
        &self,
        work: impl AsyncFnOnce(Client) -> hdfs_native::Result<T>,
    ) -> hdfs_native::Result<T> {
        self.in_time(work(self.client()?)).await?
    }
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "hdfs://{}", self.authority)
    }
}
