//! Google's OAuth tokens: from a service account's key, by impersonation, and downscoped.

use std::time::Duration;

use chrono::{DateTime, Utc};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use reqwest::{Method, RequestBuilder, Url};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cloud::{IN_TOKENS, check_token};
use crate::expiring::Expires;
use crate::{Error, GuardedHttp, Result};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";
const ASSERTION_SECONDS: i64 = 3600;

pub(super) type Token = Expires<String>;

pub(super) struct ServiceAccount {
    email: String,
    key_id: Option<String>,
    key: EncodingKey,
    token_uri: Url,
}

impl ServiceAccount {
    /// Reads a key file. No error quotes it.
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
                file.token_uri
                    .as_deref()
                    .unwrap_or("https://oauth2.googleapis.com/token"),
            )?,
            email: file.client_email,
            key_id: file.private_key_id,
        })
    }

    pub async fn log_in(&self, http: &GuardedHttp) -> Result<Token> {
        const SERVICE: &str = "Google's login";
        let now = Utc::now().timestamp();
        let claims = json!({"iss": self.email, "scope": SCOPE, "aud": self.token_uri.as_str(), "iat": now, "exp": now + ASSERTION_SECONDS});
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
        token_from(
            SERVICE,
            http.request(Method::POST, self.token_uri.clone())?
                .form(&form),
            Utc::now(),
        )
        .await
    }
}

/// `url` is the account's `generateAccessToken` address.
pub(super) async fn impersonate(
    http: &GuardedHttp,
    url: &Url,
    source: &Token,
    lifetime: Duration,
) -> Result<Token> {
    let body = json!({"scope": [SCOPE], "lifetime": format!("{}s", lifetime.as_secs())});
    token_from(
        "Google's impersonation",
        http.request(Method::POST, url.clone())?
            .bearer_auth(&source.0)
            .json(&body),
        source.1,
    )
    .await
}

pub(super) async fn downscope(
    http: &GuardedHttp,
    url: &Url,
    source: &Token,
    boundary: &Value,
) -> Result<Token> {
    let form = [
        (
            "grant_type",
            "urn:ietf:params:oauth:grant-type:token-exchange",
        ),
        ("subject_token_type", ACCESS_TOKEN),
        ("requested_token_type", ACCESS_TOKEN),
        ("subject_token", &source.0),
        ("options", &boundary.to_string()),
    ];
    // A downscoped token expires with its source, and the reply need not say so.
    token_from(
        "Google's token exchange",
        http.request(Method::POST, url.clone())?.form(&form),
        source.1,
    )
    .await
}

async fn token_from(
    service: &str,
    request: RequestBuilder,
    default_expiry: DateTime<Utc>,
) -> Result<Token> {
    #[derive(Deserialize)]
    struct Reply {
        #[serde(alias = "accessToken")]
        access_token: String,
        expires_in: Option<u32>,
        #[serde(rename = "expireTime")]
        expire_time: Option<DateTime<Utc>>,
    }
    let reply = serde_json::from_str::<Reply>(&GuardedHttp::call(service, request).await?).ok();
    let reply = reply.filter(|reply| check_token("", Some(&reply.access_token), IN_TOKENS).is_ok());
    let reply = reply.ok_or_else(|| Error::failed(service, "its reply holds no token"))?;
    let after_seconds = reply
        .expires_in
        .map(|seconds| Utc::now() + Duration::from_secs(seconds.into()));
    Ok(Expires(
        reply.access_token,
        reply
            .expire_time
            .or(after_seconds)
            .unwrap_or(default_expiry),
    ))
}
