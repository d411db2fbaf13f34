//! Finds PostgreSQL's primary among the hosts of a URL.
//!
//! A standby is never used, not even to read: it would serve tables and grants as they were some
//! time ago.

use std::io;
use std::str::FromStr;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Executor, PgConnection};
use tokio::sync::OnceCell;

use crate::pooler;

/// How long each of several hosts has to answer, unless the URL sets `connect_timeout`.
const WAIT_FOR_HOST: Duration = Duration::from_secs(3);
/// A request waits ten seconds for a connection, and a silent host must not use up all of them.
const LONGEST_WAIT_FOR_HOST: Duration = Duration::from_secs(9);

/// Our transactions take a lock and then look at what others have committed. At a stricter
/// isolation level they would look at a snapshot from before the lock. This is a session's first
/// statement, since a standby answers no query at the strictest level.
const ISOLATION: &str = "SET default_transaction_isolation = 'read committed'";
/// Turns `synchronous_commit` on if it is off, because a commit that we acknowledge has to be on
/// disk.
const DURABILITY: &str = "SELECT set_config('synchronous_commit', 'on', FALSE) \
    WHERE current_setting('synchronous_commit') = 'off'";
const VERIFY_FULL: &str = "sslmode=verify-full";
const SCHEMA: &str = "SELECT set_config('search_path', quote_ident($1), FALSE)";

struct Host {
    options: PgConnectOptions,
    /// Set once the host has been seen to give each connection a session of its own.
    keeps_sessions: OnceCell<()>,
}

/// The hosts that may be the primary, and what is known about which one is. All the pools of a
/// database share one of these.
pub(super) struct Primary {
    hosts: Vec<Host>,
    schema: Option<String>,
    wait_for_host: Duration,
    /// The index of the host to try first.
    preferred: AtomicUsize,
    /// A counter that rises whenever the primary may have moved. A connection that was opened in an
    /// earlier era is not used again.
    era: AtomicU64,
}

impl Primary {
    /// Reads a URL, which may name several hosts as in libpq: `postgres://a:5432,b:5433/db`, or
    /// `?host=a,b&port=5432,5433`.
    pub fn of(url: &str, schema: Option<String>) -> sqlx::Result<Self> {
        let list =
            HostList::parse(url).map_err(|problem| sqlx::Error::Configuration(problem.into()))?;
        let mut hosts = Vec::new();
        for url in &list.urls {
            hosts.push(Host {
                options: options_of(url)?,
                keeps_sessions: OnceCell::new(),
            });
        }
        let usual_wait = if hosts.len() == 1 {
            LONGEST_WAIT_FOR_HOST
        } else {
            WAIT_FOR_HOST
        };
        Ok(Self {
            hosts,
            schema,
            wait_for_host: list
                .connect_timeout
                .unwrap_or(usual_wait)
                .min(LONGEST_WAIT_FOR_HOST),
            preferred: AtomicUsize::new(0),
            era: AtomicU64::new(0),
        })
    }

    pub fn era(&self) -> u64 {
        self.era.load(Ordering::Relaxed)
    }

    /// Retires every connection that is open now.
    pub fn look_again(&self) {
        self.era.fetch_add(1, Ordering::Relaxed);
    }

    /// Connects to the primary, trying each host once. If all fail, an error that a host answered
    /// with, such as a wrong password, is preferred to the news that hosts are down or are
    /// standbys.
    pub async fn connect(&self) -> sqlx::Result<PgConnection> {
        let first = self.preferred.load(Ordering::Relaxed);
        let mut unreachable = Vec::new();
        let mut refusal = None;
        for index in (first..self.hosts.len()).chain(0..first) {
            let host = &self.hosts[index];
            match self.connect_to(host).await {
                Ok(connection) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok(connection);
                }
                Err(sqlx::Error::Io(error)) if error.kind() != io::ErrorKind::InvalidData => {
                    let host = &host.options;
                    let hint = match error.kind() {
                        io::ErrorKind::TimedOut => " (if it is a pooler, its pool may be full)",
                        _ => "",
                    };
                    unreachable.push(format!(
                        "{}:{}: {error}{hint}",
                        host.get_host(),
                        host.get_port()
                    ));
                }
                Err(error) => refusal = Some(error),
            }
            // The caller may give up before the list ends. The next caller then goes on from here.
            self.preferred
                .store((index + 1) % self.hosts.len(), Ordering::Relaxed);
        }
        Err(refusal.unwrap_or_else(|| io::Error::other(unreachable.join("; ")).into()))
    }

    async fn connect_to(&self, host: &Host) -> sqlx::Result<PgConnection> {
        let check = || pooler::check_sessions_are_kept(&host.options);
        within(
            self.wait_for_host,
            host.keeps_sessions.get_or_try_init(check),
        )
        .await?;
        let connect = async {
            let mut connection = host.options.connect().await?;
            connection.execute(ISOLATION).await?;
            let is_read_only =
                sqlx::query_scalar("SELECT current_setting('transaction_read_only')::BOOLEAN");
            if is_read_only.fetch_one(&mut connection).await? {
                return Err(not_the_primary());
            }
            connection.execute(DURABILITY).await?;
            if let Some(schema) = &self.schema {
                connection.execute(sqlx::query(SCHEMA).bind(schema)).await?;
            }
            Ok(connection)
        };
        within(self.wait_for_host, connect).await
    }
}

/// Reads a URL that has one host.
pub(super) fn options_of(url: &str) -> sqlx::Result<PgConnectOptions> {
    Ok(PgConnectOptions::from_str(url)?
        .application_name("nunatak")
        // PgBouncer refuses a connection that sets this, and we store no floating-point numbers.
        .extra_float_digits(None)
        .disable_statement_logging())
}

/// The error for a host that is not the primary. It is an I/O error, and so counts as an outage,
/// because promoting a standby mends it.
pub(super) fn not_the_primary() -> sqlx::Error {
    io::Error::other("it is a standby or is read-only, and only the primary will do").into()
}

/// Runs a step, and fails with an I/O error if it takes longer than `limit`.
pub(super) async fn within<T>(
    limit: Duration,
    step: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    let timed_out = |_| {
        io::Error::new(
            io::ErrorKind::TimedOut,
            format!("no answer within {} s", limit.as_secs()),
        )
    };
    tokio::time::timeout(limit, step).await.map_err(timed_out)?
}

/// A URL in libpq's form, taken apart into URLs of one host each, which is all that sqlx can read.
#[derive(Debug, PartialEq)]
pub(super) struct HostList {
    pub urls: Vec<String>,
    connect_timeout: Option<Duration>,
    /// Whether the URL has `sslrootcert=system`, which the driver would take for a file's name.
    pub wants_system_roots: bool,
}

impl HostList {
    /// Takes a URL apart. No error quotes the URL, which may hold a password.
    pub fn parse(url: &str) -> Result<Self, &'static str> {
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let (scheme, rest) = address.split_once("://").ok_or("expected postgres://…")?;
        let (authority, database) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (user, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));

        let mut connect_timeout = None;
        let mut wants_system_roots = false;
        let mut lists = Vec::new();
        let mut others = Vec::new();
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=').unwrap_or((parameter, "")) {
                (key @ ("host" | "hostaddr" | "port"), list) => {
                    let list = list.replace("%2C", ",").replace("%2c", ",");
                    lists.push((key, list.split(',').map(str::to_owned).collect::<Vec<_>>()));
                }
                ("target_session_attrs", "any" | "read-write" | "primary") => {}
                ("target_session_attrs", _) => {
                    return Err(
                        "target_session_attrs can only be read-write, primary or any: \
                         no standby is used",
                    );
                }
                ("connect_timeout", seconds) => {
                    let seconds: i64 = seconds
                        .parse()
                        .map_err(|_| "connect_timeout must be a number of seconds")?;
                    connect_timeout = if seconds > 0 {
                        Some(Duration::from_secs(seconds.unsigned_abs()))
                    } else {
                        None
                    };
                }
                ("sslrootcert", "system") => wants_system_roots = true,
                _ => others.push(parameter.to_owned()),
            }
        }
        if wants_system_roots {
            let is_weaker = |other: &String| other.starts_with("sslmode=") && other != VERIFY_FULL;
            if others.iter().any(is_weaker) {
                return Err("sslrootcert=system needs sslmode=verify-full");
            }
            others.push(VERIFY_FULL.into());
        }

        let hosts: Vec<&str> = hosts.split(',').map(str::trim).collect();
        // The parameters `host` and `hostaddr` take precedence over the hosts before the path.
        let named = lists
            .iter()
            .filter(|(key, _)| *key != "port")
            .map(|(_, list)| list.len())
            .max();
        let count = named.unwrap_or(hosts.len());
        if lists
            .iter()
            .any(|(_, list)| list.len() > 1 && list.len() != count)
        {
            return Err("give one port or address for all hosts, or one for each");
        }
        let url_at = |index: usize| {
            let mut parameters = others.clone();
            for (key, list) in &lists {
                let value = list
                    .get(index)
                    .or(list.first())
                    .filter(|value| !value.is_empty());
                if let Some(value) = value {
                    parameters.push(format!("{key}={value}"));
                }
            }
            // A URL with a user has to name a host, which a parameter can then replace.
            let host = hosts
                .get(index)
                .or(hosts.first())
                .copied()
                .unwrap_or_default();
            let host = if host.is_empty() && !user.is_empty() {
                "localhost"
            } else {
                host
            };
            format!("{scheme}://{user}{host}{database}?{}", parameters.join("&"))
        };
        Ok(Self {
            urls: (0..count).map(url_at).collect(),
            connect_timeout,
            wants_system_roots,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(url: &str) -> Vec<String> {
        let primary = Primary::of(url, None).unwrap();
        primary
            .hosts
            .iter()
            .map(|host| &host.options)
            .map(|host| format!("{}:{}", host.get_host(), host.get_port()))
            .collect()
    }

    #[test]
    fn hosts_are_listed_in_either_of_libpqs_ways() {
        assert_eq!(
            hosts("postgres://u:p%2C%40@a:1,b:2/db?sslmode=require"),
            ["a:1", "b:2"]
        );
        assert_eq!(hosts("postgresql://u@a:1, [::1]:2"), ["a:1", "[::1]:2"]);
        assert_eq!(hosts("postgres:///db?host=a,b&port=1,2"), ["a:1", "b:2"]);
        assert_eq!(
            hosts("postgres://a,b/db?port=7&target_session_attrs=read-write"),
            ["a:7", "b:7"]
        );
        assert_eq!(
            hosts("postgres://u:p@/db?host=a%2Cb&port=1%2C2&connect_timeout=-1"),
            ["a:1", "b:2"]
        );
        assert_eq!(
            hosts("postgres://a:5,b:6/db?hostaddr=10.0.0.1,10.0.0.2&port=1,"),
            ["a:1", "b:6"]
        );
    }

    #[test]
    fn each_host_keeps_the_rest_of_the_url() {
        let list =
            HostList::parse("postgres://u:p,q@a:1,b/db?sslmode=require&connect_timeout=2").unwrap();
        let urls = [
            "postgres://u:p,q@a:1/db?sslmode=require",
            "postgres://u:p,q@b/db?sslmode=require",
        ];
        assert_eq!(list.urls, urls);
        assert_eq!(list.connect_timeout, Some(Duration::from_secs(2)));
    }

    #[test]
    fn a_url_that_asks_for_a_standby_or_miscounts_its_ports_is_refused() {
        for (query, cause) in [
            ("target_session_attrs=standby", "no standby"),
            ("port=1,2,3", "one for each"),
            ("sslrootcert=system&sslmode=require", "verify-full"),
        ] {
            let problem = HostList::parse(&format!("postgres://a,b/db?{query}")).unwrap_err();
            assert!(problem.contains(cause), "{problem}");
        }
    }
}
