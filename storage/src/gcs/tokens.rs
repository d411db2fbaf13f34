//! The three calls that get an OAuth token from Google: logging in with a service account's key,
//! impersonating another account, and downscoping a token.

use std::time::Duration;

use chrono::{DateTime, Utc};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use reqwest::{Method, RequestBuilder, Url};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cloud::{TOKEN_PUNCTUATION, check_token};
use crate::expiring::Expires;
use crate::{Error, GuardedHttp, Result, token_service};

pub(super) const GOOGLE_LOGIN: &str = "https://oauth2.googleapis.com/token";
pub(super) const TOKEN_EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
pub(super) const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
pub(super) const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";
const ASSERTION_SECONDS: i64 = 3600;

pub(super) type Token = Expires<String>;

/// A service account's key, as read from its key file.
pub(super) struct ServiceAccount {
    email: String,
    key_id: Option<String>,
    key: EncodingKey,
    token_uri: Url,
}

impl ServiceAccount {
    /// Reads the JSON text of a key file. No error quotes the text, since it holds the private key.
    pub fn parse(json: &str, http: &GuardedHttp) -> Result<Self> {
        #[derive(Deserialize)]
        struct KeyFile {
            client_email: String,
            private_key: String,
            private_key_id: Option<String>,
            token_uri: Option<String>,
        }
        let invalid = || {
            Error::InvalidSetting(
                "serviceAccountKey must be the JSON text of a service account's key file".into(),
            )
        };
        let file: KeyFile =
            serde_json::from_str(json.trim_start_matches('\u{feff}')).map_err(|_| invalid())?;
        Ok(Self {
            key: EncodingKey::from_rsa_pem(file.private_key.as_bytes()).map_err(|_| invalid())?,
            token_uri: http.endpoint(
                "token_uri",
                file.token_uri.as_deref().unwrap_or(GOOGLE_LOGIN),
            )?,
            email: file.client_email,
            key_id: file.private_key_id,
        })
    }

    /// Exchanges an assertion that is signed with the account's key for an access token.
    pub async fn log_in(&self, http: &GuardedHttp) -> Result<Token> {
        const SERVICE: &str = "Google's login";
        let now = Utc::now().timestamp();
        let claims = json!({
            "iss": self.email,
            "scope": SCOPE,
            "aud": self.token_uri.as_str(),
            "iat": now,
            "exp": now + ASSERTION_SECONDS,
        });
        let header = Header {
            kid: self.key_id.clone(),
            ..Header::new(Algorithm::RS256)
        };
        let assertion = jsonwebtoken::encode(&header, &claims, &self.key)
            .map_err(|error| Error::failed(SERVICE, error))?;
        let form = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"),
            ("assertion", &assertion),
        ];
        let request = http
            .request(Method::POST, self.token_uri.clone())?
            .form(&form);
        token_from(SERVICE, request, Utc::now()).await
    }
}

/// Uses the `source` token to get a token of another service account. `request` is a post to that account's
/// `generateAccessToken` address.
pub(super) async fn impersonate(
    request: RequestBuilder,
    source: &Token,
    lifetime: Duration,
) -> Result<Token> {
    let body = json!({"scope": [SCOPE], "lifetime": format!("{}s", lifetime.as_secs())});
    let request = request.bearer_auth(&source.value).json(&body);
    token_from("Google's impersonation", request, source.expiry).await
}

/// Exchanges the `source` token for one that reaches only what `boundary` allows.
pub(super) async fn downscope(
    http: &GuardedHttp,
    url: &Url,
    source: &Token,
    boundary: &Value,
) -> Result<Token> {
    let form = [
        ("grant_type", TOKEN_EXCHANGE),
        ("subject_token_type", ACCESS_TOKEN),
        ("requested_token_type", ACCESS_TOKEN),
        ("subject_token", &source.value),
        ("options", &boundary.to_string()),
    ];
    let request = http.request(Method::POST, url.clone())?.form(&form);
    // A downscoped token expires with its source, and the reply need not say so.
    token_from("Google's token exchange", request, source.expiry).await
}

/// Sends a request and reads the token in its reply. The token expires at `default_expiry` if the
/// reply does not say when.
pub(super) async fn token_from(
    service: &str,
    request: RequestBuilder,
    default_expiry: DateTime<Utc>,
) -> Result<Token> {
    #[derive(Deserialize)]
    struct Reply {
        #[serde(alias = "accessToken")]
        access_token: String,
        /// Google's STS may give the number as text.
        expires_in: Option<Value>,
        #[serde(rename = "expireTime")]
        expire_time: Option<DateTime<Utc>>,
    }
    let no_token = || Error::failed(service, "its reply holds no token");
    let body = token_service::call(service, request).await?;
    let reply: Reply = serde_json::from_str(&body).map_err(|_| no_token())?;
    // The token will go into a header.
    check_token("", Some(&reply.access_token), TOKEN_PUNCTUATION).map_err(|_| no_token())?;
    let seconds = reply.expires_in.map(|given| given.to_string());
    let seconds = seconds.and_then(|given| given.trim_matches('"').parse::<u32>().ok());
    let expiry = if let Some(time) = reply.expire_time {
        time
    } else if let Some(seconds) = seconds {
        Utc::now() + Duration::from_secs(seconds.into())
    } else {
        default_expiry
    };
    Ok(Expires {
        value: reply.access_token,
        expiry,
    })
}
