//! One connection to one server of a Hive Metastore: plain or over TLS, with or without Kerberos.

use std::io;
use std::time::Duration;

use futures_util::FutureExt;
use nunatak_catalog::{ErrorKind, Result};
use nunatak_kerberos::{Protection, Session};
use nunatak_storage::GuardedHttp;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::options::{Options, Server};
use super::sasl::{self, Login};
use super::thrift::{self, Answer, Struct};
use crate::fault::{Attempt, Fault};
use crate::transport::MAX_REPLY_BYTES;

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// How Thrift's messages are put on the wire.
enum Framing {
    None,
    /// Each message follows its length.
    Length,
    /// Each message is protected by the session, and then follows its length.
    Sasl(Session),
}

pub(super) struct Connection {
    stream: BufReader<Box<dyn Socket>>,
    framing: Framing,
}

impl Connection {
    /// Connects and logs in, within the time limit of one call.
    pub async fn open(server: &Server, options: &Options, http: &GuardedHttp) -> Result<Self> {
        let deadline = tokio::time::Instant::now() + options.timeout;
        let silent = |who: &str| {
            let seconds = options.timeout.as_secs();
            ErrorKind::Unavailable.with(format!("{who} did not answer within {seconds} s"))
        };
        let mut login = None;
        if let Some(kerberos) = &options.kerberos {
            let start = Login::start(kerberos.principal_of(server));
            let started = tokio::time::timeout_at(deadline, start).await;
            let started = started.map_err(|_| silent("Kerberos's KDC"))??;
            // Over TLS, Hive 4 offers no protection of its own, and none is needed.
            let accepted = if options.uses_tls {
                &Protection::ALL[..]
            } else {
                &kerberos.accepted
            };
            login = Some((started, accepted));
        }
        let opened = tokio::time::timeout_at(deadline, Self::connect(server, options, http, login));
        opened
            .await
            .map_err(|_| silent(&format!("The Hive Metastore at {server}")))?
    }

    async fn connect(
        server: &Server,
        options: &Options,
        http: &GuardedHttp,
        login: Option<(Login, &[Protection])>,
    ) -> Result<Self> {
        let tcp = http.connect_tcp(&server.host, server.port).await?;
        // If this fails, calls are only slower.
        let _ = tcp.set_nodelay(true);
        let socket: Box<dyn Socket> = if options.uses_tls {
            Box::new(http.egress().start_tls(&server.host, tcp).await?)
        } else {
            Box::new(tcp)
        };
        let mut stream = BufReader::new(socket);
        if let Some((login, accepted)) = login {
            let framing = Framing::Sasl(login.finish(&mut stream, accepted).await?);
            return Ok(Self { stream, framing });
        }
        let framing = if options.is_framed {
            Framing::Length
        } else {
            Framing::None
        };
        let mut connection = Self { stream, framing };
        if let Some(user) = &options.user {
            let identity = Struct::default()
                .with(1, user.as_str())
                .with(2, &[] as &[String]);
            // A server that refuses the claim can still be used, so only a failed exchange matters.
            let claimed = connection.call("set_ugi", &identity, options.timeout).await;
            let _ = claimed.map_err(Fault::into_read_error)?;
        }
        Ok(connection)
    }

    /// The user as whom Kerberos has logged this connection in.
    pub fn kerberos_user(&self) -> Option<&str> {
        match &self.framing {
            Framing::Sasl(session) => Some(session.user()),
            Framing::None | Framing::Length => None,
        }
    }

    /// A connection that the server has closed is readable at once, where an open one would wait.
    pub fn is_open(&mut self) -> bool {
        self.stream.fill_buf().now_or_never().is_none()
    }

    /// Sends one call and reads its answer. After a failure the connection cannot be used again.
    pub async fn call(
        &mut self,
        method: &str,
        arguments: &Struct,
        timeout: Duration,
    ) -> Attempt<Answer> {
        let exchange = async {
            self.send(thrift::encode_call(method, arguments)).await?;
            self.receive().await
        };
        match tokio::time::timeout(timeout, exchange).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => Err(Fault::garbled(
                format_args!("{error}. The metastore may want Kerberos or TLS"),
            )),
            Ok(Err(error)) => Err(Fault::unanswered(error)),
            Err(_) => Err(Fault::unanswered(format_args!("{method} timed out"))),
        }
    }

    async fn send(&mut self, mut message: Vec<u8>) -> io::Result<()> {
        if let Framing::Sasl(session) = &mut self.framing {
            message = session.protect(message).map_err(io::Error::other)?;
        }
        if !matches!(self.framing, Framing::None) {
            message.splice(..0, thrift::length(message.len()));
        }
        self.stream.write_all(&message).await?;
        self.stream.flush().await
    }

    async fn receive(&mut self) -> io::Result<Answer> {
        match &mut self.framing {
            Framing::None => {}
            Framing::Length => {
                self.stream.read_u32().await?;
            }
            Framing::Sasl(session) => {
                // Thrift puts each reply into one frame, however long it is.
                let frame = sasl::read_frame(&mut self.stream, MAX_REPLY_BYTES).await?;
                let reply = session.verify(frame).map_err(io::Error::other)?;
                return thrift::read_answer(&mut reply.as_slice(), MAX_REPLY_BYTES).await;
            }
        }
        thrift::read_answer(&mut self.stream, MAX_REPLY_BYTES).await
    }
}
