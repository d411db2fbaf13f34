//! Runs SQL on the administrator's Spark, through Spark Connect.
//!
//! That takes two gRPC calls and no result, so their few fields are declared here, and no code is generated.

mod address;

use std::time::Duration;

pub use address::SparkAddress;
use http_body_util::BodyExt;
use nunatak_catalog::{Error, ErrorKind, Result};
use prost::Message;
use reqwest::header::{CONTENT_TYPE, HeaderMap, TE};
use uuid::Uuid;

use nunatak_text::display::root_cause;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A statement can be silent for hours. gRPC servers hang up on a client that pings more often.
const PING_EVERY: Duration = Duration::from_mins(6);
const MAX_MESSAGE_CHARACTERS: usize = 600;
const UNAVAILABLE: &str = "14";

#[derive(Clone, Message)]
struct User {
    #[prost(string, tag = "1")]
    id: String,
}

/// Both `ExecutePlanRequest` and, without a plan, `ReleaseSessionRequest`.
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

#[derive(Clone)]
pub struct Spark {
    http: reqwest::Client,
    address: SparkAddress,
}

/// Dropping it ends the session, and with it any statement that is still running.
pub struct Session {
    spark: Spark,
    request: Request,
}

impl Spark {
    pub fn new(address: SparkAddress) -> reqwest::Result<Self> {
        let mut http = reqwest::Client::builder()
            .http2_prior_knowledge()
            .http2_keep_alive_interval(PING_EVERY)
            .connect_timeout(CONNECT_TIMEOUT)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .default_headers(address.headers.clone());
        if address.origin.starts_with("http:") {
            http = http.tls_certs_only([]);
        }
        Ok(Self {
            http: http.build()?,
            address,
        })
    }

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

    async fn call(&self, method: &str, request: &Request) -> Result<()> {
        let origin = &self.address.origin;
        let message = request.encode_to_vec();
        let framed = [
            &[0][..],
            &u32::try_from(message.len())
                .unwrap_or(u32::MAX)
                .to_be_bytes(),
            &message,
        ]
        .concat();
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
        let mut ending = reply.headers().clone();
        let mut body = reqwest::Body::from(reply);
        while let Some(frame) = body.frame().await {
            ending.extend(
                frame
                    .map_err(unreachable)?
                    .into_trailers()
                    .unwrap_or_default(),
            );
        }
        match ending
            .get("grpc-status")
            .and_then(|code| code.to_str().ok())
        {
            Some("0") => Ok(()),
            Some(code) => Err(refusal(code, &ending)),
            None => Err(ErrorKind::BadGateway.with(format!(
                "NUNATAK_SPARK_CONNECT answered {status}, and not as Spark Connect does"
            ))),
        }
    }
}

fn refusal(code: &str, ending: &HeaderMap) -> Error {
    let message = ending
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
    pub async fn run(&self, statement: &str) -> Result<()> {
        let plan = Plan {
            root: Some(Relation {
                sql: Some(Query {
                    text: statement.into(),
                }),
            }),
        };
        self.spark
            .call(
                "ExecutePlan",
                &Request {
                    plan: Some(plan),
                    ..self.request.clone()
                },
            )
            .await
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let spark = self.spark.clone();
        let request = std::mem::take(&mut self.request);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                tokio::time::timeout(CONNECT_TIMEOUT, spark.call("ReleaseSession", &request)).await
            });
        }
    }
}
