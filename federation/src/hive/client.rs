//! Makes calls to a Hive Metastore on whichever of its servers answers, and reads the exceptions
//! that its methods declare.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use nunatak_catalog::{ErrorKind, Result};
use nunatak_storage::GuardedHttp;

use super::connection::Connection;
use super::options::Options;
use super::thrift::Struct;
use crate::Settings;
use crate::fault::{Attempt, Fault};
use crate::settings::invalid;

/// A connection that has been idle for longer is not reused, because firewalls forget a quiet
/// connection without telling either end.
const MAX_IDLE_TIME: Duration = Duration::from_secs(30);
const MAX_IDLE: usize = 8;

/// Hive's exceptions, grouped by what they mean to us.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Exception {
    /// There is no such database, table or lock.
    NoSuchObject,
    AlreadyExists,
    /// The object or the operation is not valid, and nothing was changed.
    Invalid,
    /// `MetaException` and the rest, which do not say whether anything was changed.
    Other,
}

/// A method's name, and its exceptions in the order of their field numbers.
#[derive(Clone, Copy)]
pub(super) struct Method(pub &'static str, pub &'static [Exception]);

/// An exception that a method has answered with.
#[derive(Debug)]
pub(super) struct Thrown {
    pub exception: Exception,
    pub message: String,
}

impl From<Thrown> for Fault {
    fn from(Thrown { exception, message }: Thrown) -> Self {
        let message = format!("The Hive Metastore answered: {message}");
        match exception {
            Exception::Other => Self::InDoubt(ErrorKind::BadGateway.with(message)),
            _ => Self::Definite(invalid(message)),
        }
    }
}

/// A connection, and the place of its server in the list of servers.
struct Placed {
    connection: Connection,
    server: usize,
}

pub(super) struct Client {
    pub options: Options,
    /// Set once the server has shown that its database cannot check an expected parameter.
    pub cannot_compare_parameters: AtomicBool,
    http: GuardedHttp,
    /// The server that is tried first. It stays the same until it fails.
    preferred: AtomicUsize,
    idle: Mutex<Vec<(Placed, Instant)>>,
    /// This is known from the first login on.
    kerberos_user: OnceLock<String>,
}

impl Client {
    pub fn new(settings: &Settings<'_>) -> Result<Self> {
        Ok(Self {
            options: Options::new(settings)?,
            cannot_compare_parameters: AtomicBool::default(),
            http: settings.environment.http.clone(),
            preferred: AtomicUsize::default(),
            idle: Mutex::default(),
            kerberos_user: OnceLock::new(),
        })
    }

    /// The owner of new objects and of locks.
    pub fn user(&self) -> &str {
        let user = self.options.user.as_ref().or(self.kerberos_user.get());
        user.map_or("nunatak", String::as_str)
    }

    /// Makes a call, and never repeats it. The result has the method's return value in field 0.
    pub async fn call(&self, method: Method, arguments: Struct) -> Attempt<Result<Struct, Thrown>> {
        self.call_within(self.options.timeout, method, &arguments)
            .await
    }

    /// Makes a call with three times the usual time limit. Hive retries a failing SQL statement for
    /// 20 seconds before it says why it failed, and the caller needs that reason.
    pub async fn call_with_long_timeout(
        &self,
        method: Method,
        arguments: Struct,
    ) -> Attempt<Result<Struct, Thrown>> {
        self.call_within(self.options.timeout * 3, method, &arguments)
            .await
    }

    /// Makes a call that does no harm if it is made twice. If a server leaves it unanswered, the
    /// next server is asked. Returns `None` if the object does not exist.
    pub async fn get(&self, method: Method, arguments: Struct) -> Result<Option<Struct>> {
        let call = || self.call_within(self.options.timeout, method, &arguments);
        let answer = match call().await {
            Err(Fault::InDoubt(_)) if self.options.servers.len() > 1 => call().await,
            answer => answer,
        };
        found(answer)
    }

    async fn call_within(
        &self,
        timeout: Duration,
        Method(method, exceptions): Method,
        arguments: &Struct,
    ) -> Attempt<Result<Struct, Thrown>> {
        let mut placed = match self.idle_connection() {
            Some(placed) => placed,
            None => self.connect().await?,
        };
        let answer = placed.connection.call(method, arguments, timeout).await;
        let answer = answer.inspect_err(|_| self.move_on_from(placed.server))?;
        let result = answer.map_err(|message| Thrown {
            exception: Exception::Other,
            message,
        })?;
        let mut idle = self.idle();
        if idle.len() < MAX_IDLE {
            idle.push((placed, Instant::now()));
        }
        // A result has any exception in the field with that exception's number, from 1 on.
        let Some((field, details)) = result.0.iter().find(|(field, _)| **field > 0) else {
            return Ok(Ok(result));
        };
        let exception = exceptions.get(usize::from(field.unsigned_abs()) - 1);
        let message = details.as_struct().and_then(|details| details.text(1));
        Ok(Err(Thrown {
            exception: exception.copied().unwrap_or(Exception::Other),
            message: message.unwrap_or_default().to_owned(),
        }))
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Placed, Instant)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn idle_connection(&self) -> Option<Placed> {
        let preferred = self.preferred.load(Ordering::Relaxed);
        let mut idle = self.idle();
        idle.retain_mut(|(placed, since)| {
            placed.server == preferred
                && since.elapsed() < MAX_IDLE_TIME
                && placed.connection.is_open()
        });
        idle.pop().map(|(placed, _)| placed)
    }

    /// Prefers the next server, unless another call has already moved on from this one.
    fn move_on_from(&self, server: usize) {
        let next = (server + 1) % self.options.servers.len();
        let order = Ordering::Relaxed;
        let _ = self.preferred.compare_exchange(server, next, order, order);
    }

    /// Tries each server once, starting with the preferred one.
    async fn connect(&self) -> Result<Placed> {
        let servers = &self.options.servers;
        let in_turn = servers.iter().enumerate().cycle();
        let in_turn = in_turn.skip(self.preferred.load(Ordering::Relaxed));
        let mut failure = invalid("uri names no server");
        for (place, server) in in_turn.take(servers.len()) {
            match Connection::open(server, &self.options, &self.http).await {
                Ok(connection) => {
                    if let Some(user) = connection.kerberos_user() {
                        self.kerberos_user.get_or_init(|| user.to_owned());
                    }
                    return Ok(Placed {
                        connection,
                        server: place,
                    });
                }
                Err(error) => {
                    self.move_on_from(place);
                    failure = error;
                }
            }
        }
        Err(failure)
    }
}

/// Interprets the answer to a call whose failure changes no table. It is `None` if the object does
/// not exist.
pub(super) fn found(answer: Attempt<Result<Struct, Thrown>>) -> Result<Option<Struct>> {
    match answer.map_err(Fault::into_read_error)? {
        Ok(result) => Ok(Some(result)),
        Err(thrown) if thrown.exception == Exception::NoSuchObject => Ok(None),
        Err(thrown) => Err(Fault::from(thrown).into_read_error()),
    }
}
