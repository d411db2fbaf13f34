//! Tests of the two requests of a sign-in, against a stand-in for a provider on loopback.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::*;

/// The example of a verifier and its challenge in RFC 7636, appendix B.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";
const CLIENT_ID: &str = "the console";
const SECRET: &str = "hunter2~ +:*";
const CODE: &str = "a code&more";
const REDIRECT_URI: &str = "http://localhost:8181/console/sign-in/callback/127.0.0.1";

#[derive(Clone)]
struct Request {
    /// The method and the path, as in `POST /token`.
    target: String,
    /// The names are in lower case.
    headers: BTreeMap<String, String>,
    body: String,
}

impl Request {
    async fn read(stream: &mut TcpStream) -> Self {
        let mut reader = BufReader::new(stream);
        let mut line = String::new();
        reader.read_line(&mut line).await.unwrap();
        let target = line.rsplit_once(' ').unwrap().0.to_owned();
        let mut headers = BTreeMap::new();
        loop {
            line.clear();
            reader.read_line(&mut line).await.unwrap();
            let Some((name, value)) = line.split_once(':') else {
                break;
            };
            headers.insert(name.to_lowercase(), value.trim().to_owned());
        }
        let length = headers.get("content-length");
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body).await.unwrap();
        Self {
            target,
            headers,
            body: String::from_utf8(body).unwrap(),
        }
    }

    fn form(&self) -> Value {
        query_of(&format!("form:?{}", self.body))
    }
}

/// A URL's query as a JSON object. No parameter may be there twice.
fn query_of(url: &str) -> Value {
    let url = Url::parse(url).unwrap();
    let query: Value = url.query_pairs().into_owned().collect();
    assert_eq!(query.as_object().unwrap().len(), url.query_pairs().count());
    query
}

/// An HTTP reply. `head` is the status, which header lines may follow.
fn reply(head: &str, body: &str) -> String {
    let length = body.len();
    format!("HTTP/1.1 {head}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}")
}

fn both_tokens() -> String {
    let body = r#"{"id_token": "id", "access_token": "access", "token_type": "Bearer"}"#;
    reply("200 OK\r\nContent-Type: application/json", body)
}

fn proofs() -> Proofs {
    Proofs {
        state: "the state".into(),
        nonce: "the nonce".into(),
        verifier: VERIFIER.into(),
        redirect_uri: REDIRECT_URI.into(),
    }
}

struct StandIn {
    issuer: String,
    /// Every request other than those for the discovery document and the keys.
    requests: Arc<Mutex<Vec<Request>>>,
}

impl StandIn {
    /// `methods` is the discovery document's list of ways for a client to authenticate.
    async fn start(methods: Value, token_reply: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let issuer = format!("http://{}", listener.local_addr().unwrap());
        let discovery = json!({
            "issuer": issuer,
            "jwks_uri": format!("{issuer}/keys"),
            "authorization_endpoint": format!("{issuer}/authorize?tenant=t"),
            "token_endpoint": format!("{issuer}/token"),
            "token_endpoint_auth_methods_supported": methods,
        });
        let requests = Arc::new(Mutex::new(Vec::new()));
        let received = Arc::clone(&requests);
        tokio::spawn(async move {
            loop {
                let (mut stream, _) = listener.accept().await.unwrap();
                let request = Request::read(&mut stream).await;
                let answer = match request.target.as_str() {
                    "GET /.well-known/openid-configuration" => {
                        reply("200 OK", &discovery.to_string())
                    }
                    "GET /keys" => reply("200 OK", r#"{"keys": []}"#),
                    _ => {
                        received.lock().unwrap().push(request);
                        token_reply.clone()
                    }
                };
                // The client hangs up early on a reply that is too large.
                let _ = stream.write_all(answer.as_bytes()).await;
            }
        });
        Self { issuer, requests }
    }

    fn provider(&self, secret: Option<&str>) -> Provider {
        let settings = json!({
            "issuer": self.issuer,
            "audience": "nunatak",
            "client_id": CLIENT_ID,
            "client_secret": secret,
        });
        Provider::new(
            serde_json::from_value(settings).unwrap(),
            &Default::default(),
        )
        .unwrap()
    }

    async fn request_tokens(&self, secret: Option<&str>) -> Result<Tokens, String> {
        self.provider(secret)
            .request_tokens(CLIENT_ID, CODE, &proofs())
            .await
    }

    #[track_caller]
    fn only_request(&self) -> Request {
        let requests = self.requests.lock().unwrap();
        assert_eq!(requests.len(), 1);

        requests[0].clone()
    }
}

/// The fields of every token request, without the client's credential.
fn grant_form() -> Value {
    json!({
        "grant_type": "authorization_code",
        "code": CODE,
        "redirect_uri": REDIRECT_URI,
        "code_verifier": VERIFIER,
    })
}

#[tokio::test]
async fn the_authorization_url_has_the_challenge_and_keeps_the_endpoints_own_query() {
    let stand_in = StandIn::start(Value::Null, both_tokens()).await;
    let provider = stand_in.provider(Some(SECRET));
    let url = provider.authorization_url(&proofs()).await.unwrap();
    assert!(url.starts_with(&format!("{}/authorize?", stand_in.issuer)));
    assert_eq!(
        query_of(&url),
        json!({
            "tenant": "t",
            "response_type": "code",
            "client_id": CLIENT_ID,
            "redirect_uri": REDIRECT_URI,
            "scope": "openid profile email",
            "state": "the state",
            "nonce": "the nonce",
            "code_challenge": CHALLENGE,
            "code_challenge_method": "S256",
        })
    );
}

#[tokio::test]
async fn a_verifier_of_the_wrong_length_is_an_error_and_not_a_panic() {
    let stand_in = StandIn::start(Value::Null, both_tokens()).await;
    let provider = stand_in.provider(None);
    for (length, is_allowed) in [
        (0, false),
        (42, false),
        (43, true),
        (128, true),
        (129, false),
    ] {
        let proofs = Proofs {
            verifier: "v".repeat(length),
            ..proofs()
        };
        let url = provider.authorization_url(&proofs).await;
        assert_eq!(url.is_ok(), is_allowed, "{length}");
    }
}

#[tokio::test]
async fn the_secret_goes_in_a_basic_header_unless_discovery_rules_that_out() {
    for methods in [
        Value::Null,
        json!(["client_secret_post", "client_secret_basic"]),
    ] {
        let stand_in = StandIn::start(methods, both_tokens()).await;
        let tokens = stand_in.request_tokens(Some(SECRET)).await.unwrap();
        assert_eq!(tokens.id_token, "id");
        assert_eq!(tokens.access_token().secret(), "access");

        let request = stand_in.only_request();
        assert_eq!(request.target, "POST /token");
        let credential = STANDARD.encode("the%20console:hunter2~%20%2B%3A%2A");
        assert_eq!(
            request.headers["authorization"],
            format!("Basic {credential}")
        );
        assert_eq!(
            request.headers["content-type"],
            "application/x-www-form-urlencoded"
        );
        assert_eq!(request.form(), grant_form());
    }
}

#[tokio::test]
async fn the_secret_goes_in_the_form_if_the_provider_takes_no_basic_header() {
    let stand_in = StandIn::start(json!(["client_secret_post"]), both_tokens()).await;
    stand_in.request_tokens(Some(SECRET)).await.unwrap();

    let request = stand_in.only_request();
    let mut expected = grant_form();
    expected["client_id"] = CLIENT_ID.into();
    expected["client_secret"] = SECRET.into();
    assert_eq!(request.form(), expected);
    assert!(!request.headers.contains_key("authorization"));
}

#[tokio::test]
async fn a_public_client_sends_only_its_id() {
    let stand_in = StandIn::start(Value::Null, both_tokens()).await;
    stand_in.request_tokens(None).await.unwrap();

    let request = stand_in.only_request();
    let mut expected = grant_form();
    expected["client_id"] = CLIENT_ID.into();
    assert_eq!(request.form(), expected);
    assert!(!request.headers.contains_key("authorization"));
}

#[tokio::test]
async fn any_successful_reply_with_an_id_token_is_accepted() {
    let bare = r#"{"id_token": "id"}"#;
    let odd = r#"{"id_token": "id", "access_token": null, "token_type": 1, "expires_in": "60"}"#;
    for token_reply in [
        reply("200 OK", bare),
        reply("201 Created", bare),
        reply("200 OK\r\nContent-Type: text/plain", bare),
        reply("200 OK", odd),
    ] {
        let stand_in = StandIn::start(Value::Null, token_reply).await;
        let tokens = stand_in.request_tokens(Some(SECRET)).await.unwrap();
        assert_eq!(tokens.id_token, "id");
        assert_eq!(tokens.access_token().secret(), "");
    }
}

#[tokio::test]
async fn a_bad_reply_fails_without_being_followed_or_quoted() {
    let token = r#"{"id_token": "hunter2"}"#;
    let padded = format!("{token}{}", " ".repeat(1 << 20));
    for (head, body, expected) in [
        ("400 Bad Request", r#"{"error": "hunter2"}"#, "answered 400"),
        ("307 Moved\r\nLocation: /elsewhere", token, "answered 307"),
        ("200 OK", &padded, "sent more than 1048576 bytes"),
        ("200 OK", r#"{"access_token": "hunter2"}"#, "no id_token"),
        ("200 OK", r#""hunter2""#, "no id_token"),
        ("200 OK", "", "no id_token"),
        ("200 OK", "id_token=hunter2", "expected value"),
    ] {
        let stand_in = StandIn::start(Value::Null, reply(head, body)).await;
        let cause = stand_in.request_tokens(Some(SECRET)).await.unwrap_err();
        assert!(cause.contains(expected), "{cause}");
        assert!(!cause.contains("hunter2"), "{cause}");
        assert_eq!(stand_in.only_request().target, "POST /token");
    }
}

#[tokio::test]
async fn the_browser_is_told_of_a_failure_but_not_of_its_cause() {
    let stand_in = StandIn::start(Value::Null, reply("401 Unauthorized", "")).await;
    let provider = stand_in.provider(Some(SECRET));
    let error = provider.redeem(CODE, &proofs()).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::BadGateway);
    assert_eq!(
        error.message,
        format!(
            "Signing in at {} has failed; see the server's log",
            stand_in.issuer
        )
    );
}
