//! A minimal Spark Connect client, which runs SQL statements on the administrator's Spark.
//!
//! Maintenance uses it for the work that the server cannot do itself. A [`Spark`] is the client for
//! one [`SparkAddress`]. A job opens a [`Session`] on it, and runs statements one after another.
//! Dropping the session releases it, which is how a cancelled job stops its statement.
//!
//! Spark Connect is gRPC: protobuf messages over HTTP/2. This client needs only two calls,
//! `ExecutePlan` and `ReleaseSession`, and reads nothing from a reply but its status. So the few
//! fields that it sends are declared here, under the tags that Spark's protocol gives them, and no
//! code is generated.
//!
//! The address is a setting of the server, which no catalog can change. So these calls do not go
//! through `GuardedHttp`.

mod address;

use std::time::Duration;

use http_body_util::BodyExt;
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_text::display::root_cause;
use prost::Message;
use reqwest::header::{CONTENT_TYPE, HeaderMap, TE};
use uuid::Uuid;

pub use address::SparkAddress;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How often to ping Spark, since a statement can be silent for hours. gRPC servers hang up on a
/// client that pings much more often.
const PING_EVERY: Duration = Duration::from_mins(6);
/// How much of Spark's error message is passed on.
const MAX_MESSAGE_CHARACTERS: usize = 600;
/// The gRPC status of a server that is down for the moment.
const UNAVAILABLE: &str = "14";

#[derive(Clone, Message)]
struct User {
    #[prost(string, tag = "1")]
    id: String,
}

/// Spark's `ExecutePlanRequest`. Without a plan, it is also a valid `ReleaseSessionRequest`.
#[derive(Clone, Message)]
struct Request {
    #[prost(string, tag = "1")]
    session_id: String,
    #[prost(message, tag = "2")]
    user: Option<User>,
    #[prost(message, tag = "3")]
    plan: Option<Plan>,
}

#[derive(Clone, Message)]
struct Plan {
    #[prost(message, tag = "1")]
    root: Option<Relation>,
}

#[derive(Clone, Message)]
struct Relation {
    #[prost(message, tag = "10")]
    sql: Option<Query>,
}

#[derive(Clone, Message)]
struct Query {
    #[prost(string, tag = "1")]
    text: String,
}

/// A client for one Spark Connect server.
#[derive(Clone)]
pub struct Spark {
    http: reqwest::Client,
    address: SparkAddress,
}

/// A session in Spark. Dropping it ends the session, and with it any statement that is still
/// running.
pub struct Session {
    spark: Spark,
    /// The session's id and user, which every call repeats. It has no plan.
    request: Request,
}

impl Spark {
    /// Makes a client, which does not connect until its first call.
    pub fn new(
        address: SparkAddress,
        authorities: &nunatak_storage::Authorities,
    ) -> reqwest::Result<Self> {
        let mut http = reqwest::Client::builder()
            .http2_prior_knowledge()
            .http2_keep_alive_interval(PING_EVERY)
            .connect_timeout(CONNECT_TIMEOUT)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .default_headers(address.headers.clone());
        // Without TLS, there is no need to load the system's root certificates.
        if address.origin.starts_with("http:") {
            http = http.tls_certs_only([]);
        } else {
            http = authorities.add_to(http);
        }
        Ok(Self {
            http: http.build()?,
            address,
        })
    }

    /// Makes up a new session. Spark creates it when the first statement arrives.
    pub fn session(&self) -> Session {
        let user = Some(User {
            id: self.address.user.clone(),
        });
        Session {
            spark: self.clone(),
            request: Request {
                session_id: Uuid::new_v4().to_string(),
                user,
                plan: None,
            },
        }
    }

    /// Makes one gRPC call, waits for its end, and discards the messages of the reply.
    async fn call(&self, method: &str, request: &Request) -> Result<()> {
        let origin = &self.address.origin;
        let message = request.encode_to_vec();
        // A gRPC frame is a flag for compression, the length of the message, and the message.
        let length = u32::try_from(message.len()).unwrap_or(u32::MAX);
        let mut framed = vec![0];
        framed.extend(length.to_be_bytes());
        framed.extend(message);
        let unreachable = |error: reqwest::Error| {
            ErrorKind::Unavailable.with(format!(
                "Cannot reach Spark (NUNATAK_SPARK_CONNECT): {}",
                root_cause(&error)
            ))
        };
        let post = self.http.post(format!(
            "{origin}/spark.connect.SparkConnectService/{method}"
        ));
        let reply = post
            .header(CONTENT_TYPE, "application/grpc")
            .header(TE, "trailers")
            .body(framed)
            .send()
            .await
            .map_err(unreachable)?;
        let status = reply.status();
        // The gRPC status is in the trailers, or in the headers if the reply has no body.
        let mut metadata = reply.headers().clone();
        let mut body = reqwest::Body::from(reply);
        while let Some(frame) = body.frame().await {
            if let Ok(trailers) = frame.map_err(unreachable)?.into_trailers() {
                metadata.extend(trailers);
            }
        }
        let code = metadata
            .get("grpc-status")
            .and_then(|code| code.to_str().ok());
        match code {
            Some("0") => Ok(()),
            Some(code) => Err(grpc_error(code, &metadata)),
            None => Err(ErrorKind::BadGateway.with(format!(
                "NUNATAK_SPARK_CONNECT answered {status}, and not as Spark Connect does"
            ))),
        }
    }
}

/// Makes the error for a call that ended with a gRPC status other than OK. It keeps only the first
/// line of Spark's message.
fn grpc_error(code: &str, metadata: &HeaderMap) -> Error {
    let message = metadata
        .get("grpc-message")
        .map_or(&[][..], |message| message.as_bytes());
    let message = percent_encoding::percent_decode(message).decode_utf8_lossy();
    let first_line: String = message
        .trim()
        .lines()
        .next()
        .unwrap_or_default()
        .chars()
        .take(MAX_MESSAGE_CHARACTERS)
        .collect();
    let kind = if code == UNAVAILABLE {
        ErrorKind::Unavailable
    } else {
        ErrorKind::BadGateway
    };
    kind.with(format!("Spark failed (gRPC status {code}): {first_line}"))
}

impl Session {
    /// Runs one SQL statement, and waits until it has ended.
    pub async fn run(&self, statement: &str) -> Result<()> {
        let plan = Plan {
            root: Some(Relation {
                sql: Some(Query {
                    text: statement.into(),
                }),
            }),
        };
        let request = Request {
            plan: Some(plan),
            ..self.request.clone()
        };
        self.spark.call("ExecutePlan", &request).await
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let spark = self.spark.clone();
        let request = std::mem::take(&mut self.request);
        // `drop` cannot wait, so the session is released in a task of its own.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                tokio::time::timeout(CONNECT_TIMEOUT, spark.call("ReleaseSession", &request)).await
            });
        }
    }
}
