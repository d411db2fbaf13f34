//! Connections to a Hive Metastore, and the exceptions that its methods declare.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_storage::GuardedHttp;
use reqwest::Url;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::thrift::{self, Answer, Struct};
use crate::Settings;
use crate::fault::{Attempt, Fault};
use crate::settings::{boolean_property, invalid};
use crate::transport::MAX_REPLY_BYTES;

const DEFAULT_PORT: u16 = 9083;
const FRAMED: &str = "hive.metastore.thrift.framed.transport.enabled";
const USER: &str = "hive.metastore.user";
/// A connection that has been idle for longer is not reused, because firewalls forget a quiet
/// connection without telling either end.
const MAX_IDLE_TIME: Duration = Duration::from_secs(30);
const MAX_IDLE: usize = 8;

/// Hive's exceptions, grouped by what they mean to us.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Exception {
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

type Stream = BufReader<TcpStream>;

pub(super) struct Client {
    /// The hosts and ports of the metastore, which are tried in order.
    servers: Vec<(String, u16)>,
    /// The user that we claim to be with `set_ugi`. The metastore asks for no proof.
    pub user: Option<String>,
    is_framed: bool,
    pub timeout: Duration,
    /// Set once the server has shown that its database cannot check an expected parameter.
    pub cannot_compare_parameters: AtomicBool,
    http: GuardedHttp,
    idle: Mutex<Vec<(Stream, Instant)>>,
}

impl Client {
    pub fn new(settings: &Settings<'_>) -> Result<Self> {
        let properties = &settings.config.properties;
        let http = settings.environment.http.clone();
        let server = |uri: &str| {
            let malformed = || {
                invalid(
                    "uri must look like thrift://host:9083, or be several of \
                those with commas",
                )
            };
            let url = Url::parse(uri.trim()).map_err(|_| malformed())?;
            if url.scheme() != "thrift" || uri.contains('@') {
                return Err(malformed());
            }
            let host = url.host_str().ok_or_else(malformed)?.to_owned();
            let port = url.port().unwrap_or(DEFAULT_PORT);
            http.check_host(&host)?;
            Ok::<_, Error>((host, port))
        };
        Ok(Self {
            servers: settings
                .required("uri", settings.config.target.uri.as_ref())?
                .split(',')
                .map(server)
                .collect::<Result<_>>()?,
            user: properties.get(USER).cloned(),
            is_framed: boolean_property(properties, FRAMED)?.unwrap_or(false),
            timeout: settings.timeout()?,
            cannot_compare_parameters: AtomicBool::default(),
            http,
            idle: Mutex::default(),
        })
    }

    /// Makes a call, and never repeats it. The result has the method's return value in field 0.
    pub async fn call(&self, method: Method, arguments: Struct) -> Attempt<Result<Struct, Thrown>> {
        self.call_within(self.timeout, method, arguments).await
    }

    /// Makes a call with three times the usual time limit. Hive retries a failing SQL statement for
    /// 20 seconds before it says why it failed, and the caller needs that reason.
    pub async fn call_with_long_timeout(
        &self,
        method: Method,
        arguments: Struct,
    ) -> Attempt<Result<Struct, Thrown>> {
        self.call_within(self.timeout * 3, method, arguments).await
    }

    async fn call_within(
        &self,
        timeout: Duration,
        Method(method, exceptions): Method,
        arguments: Struct,
    ) -> Attempt<Result<Struct, Thrown>> {
        let mut stream = match self.idle_stream() {
            Some(stream) => stream,
            None => self.connect().await?,
        };
        let answer = self
            .exchange(&mut stream, method, &arguments, timeout)
            .await?;
        let result = answer.map_err(|message| Thrown {
            exception: Exception::Other,
            message,
        })?;
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        if idle.len() < MAX_IDLE {
            idle.push((stream, Instant::now()));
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

    /// Makes a call that reads. Returns `None` if the object does not exist.
    pub async fn get(&self, method: Method, arguments: Struct) -> Result<Option<Struct>> {
        match self
            .call(method, arguments)
            .await
            .map_err(Fault::into_read_error)?
        {
            Ok(result) => Ok(Some(result)),
            Err(thrown) if thrown.exception == Exception::NoSuchObject => Ok(None),
            Err(thrown) => Err(Fault::from(thrown).into_read_error()),
        }
    }

    fn idle_stream(&self) -> Option<Stream> {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        // A socket that the server has closed is readable at once, where an open one would block.
        let is_open = |stream: &Stream| {
            stream
                .get_ref()
                .try_read(&mut [0])
                .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        };
        idle.retain(|(stream, since)| since.elapsed() < MAX_IDLE_TIME && is_open(stream));
        idle.pop().map(|(stream, _)| stream)
    }

    async fn connect(&self) -> Result<Stream> {
        let mut failure = invalid("uri names no server");
        for (host, port) in &self.servers {
            match self.connect_to(host, *port).await {
                Ok(stream) => return Ok(stream),
                Err(fault) => failure = fault.into_read_error(),
            }
        }
        Err(failure)
    }

    async fn connect_to(&self, host: &str, port: u16) -> Attempt<Stream> {
        let socket = self.http.connect_tcp(host, port).await?;
        // If this fails, calls are only slower.
        let _ = socket.set_nodelay(true);
        let mut stream = BufReader::new(socket);
        if let Some(user) = &self.user {
            let identity = Struct::default()
                .with(1, user.as_str())
                .with(2, &[] as &[String]);
            // A server that refuses the claim can still be used, so only a failed exchange matters.
            let _ = self
                .exchange(&mut stream, "set_ugi", &identity, self.timeout)
                .await?;
        }
        Ok(stream)
    }

    /// Sends one call and reads its answer. In the framed transport, each message follows its
    /// length.
    async fn exchange(
        &self,
        stream: &mut Stream,
        method: &str,
        arguments: &Struct,
        timeout: Duration,
    ) -> Attempt<Answer> {
        let mut message = thrift::encode_call(method, arguments);
        let exchange = async {
            if self.is_framed {
                message.splice(..0, thrift::length(message.len()));
            }
            stream.write_all(&message).await?;
            if self.is_framed {
                stream.read_u32().await?;
            }
            thrift::read_answer(stream, MAX_REPLY_BYTES).await
        };
        match tokio::time::timeout(timeout, exchange).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => Err(Fault::garbled(
                format_args!("{error}. A metastore that wants Kerberos is not supported"),
            )),
            Ok(Err(error)) => Err(Fault::unanswered(error)),
            Err(_) => Err(Fault::unanswered(format_args!("{method} timed out"))),
        }
    }
}
