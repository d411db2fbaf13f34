//! Finds the server's own Google identity, as Google's libraries find their application default
//! credentials: in a file that the environment names, in `gcloud`'s file, or else at the instance's
//! metadata service.
//!
//! `object_store` has such a chain too. But it does not tell when a token expires, which a vended
//! credential has to say, and it signs a key's token itself, which Google will not downscope.

use std::path::{Path, PathBuf};

use chrono::Utc;
use reqwest::Method;
use serde::Deserialize;

use super::external_account::ExternalAccount;
use super::tokens::{GOOGLE_LOGIN, ServiceAccount, Token, token_from};
use crate::cloud::OWN_SESSION;
use crate::{Error, GuardedHttp, Result};

const STANDARD_FILE_VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
/// The variables that name a credential file. All but the last are `object_store`'s.
const FILE_VARIABLES: [&str; 4] = [
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT_PATH",
    "SERVICE_ACCOUNT",
    STANDARD_FILE_VARIABLE,
];
const METADATA_VARIABLES: [&str; 3] = ["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"];
/// This is `metadata.google.internal`, by an address that needs no DNS.
const METADATA_HOST: &str = "169.254.169.254";

/// Where the first token comes from, before any impersonation.
pub(super) enum Source {
    Key(Box<ServiceAccount>),
    User(User),
    External(Box<ExternalAccount>),
    /// The metadata service at this host.
    Instance(String),
    /// A token that the operator has given, and whose expiry is not known.
    Given(String),
}

/// The file that `gcloud auth application-default login` writes.
#[derive(Deserialize)]
pub(super) struct User {
    client_id: String,
    client_secret: String,
    refresh_token: String,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn gcloud_file() -> Option<PathBuf> {
    let home = variable("HOME")?;
    let file = Path::new(&home).join(".config/gcloud/application_default_credentials.json");
    file.exists().then_some(file)
}

/// Reads a text file of the operator's. An error does not show the path, because a key may have
/// been given in its place.
pub(super) fn read_file(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).map_err(|error| {
        Error::InvalidSetting(format!(
            "A file of the server's Google credentials cannot be read: {error}"
        ))
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

impl Source {
    /// Chooses the source. It contacts nothing.
    pub fn from_environment(http: &GuardedHttp) -> Result<Self> {
        // A key in the standard file wins over `object_store`'s variables, and any other login in
        // that file comes after them.
        if let Some(file) = variable(STANDARD_FILE_VARIABLE)
            && let Ok(json) = read_file(file.as_ref())
            && let Ok(key @ Self::Key(_)) = Self::from_file(&json, http)
        {
            return Ok(key);
        }
        if let Some(token) = variable("GOOGLE_BEARER_TOKEN") {
            return Ok(Self::Given(token));
        }
        if let Some(json) = variable("GOOGLE_SERVICE_ACCOUNT_KEY") {
            return Self::from_file(&json, http);
        }
        let named = FILE_VARIABLES.into_iter().find_map(variable);
        match named.map(PathBuf::from).or_else(gcloud_file) {
            Some(file) => Self::from_file(&read_file(&file)?, http),
            None => {
                let host = METADATA_VARIABLES.into_iter().find_map(variable);
                Ok(Self::Instance(host.unwrap_or_else(|| METADATA_HOST.into())))
            }
        }
    }

    /// Reads a credential file's text. No error quotes the text, since it holds secrets.
    fn from_file(json: &str, http: &GuardedHttp) -> Result<Self> {
        #[derive(Deserialize)]
        struct Kind {
            r#type: Option<String>,
        }
        let malformed = |error: serde_json::Error| {
            Error::InvalidSetting(format!(
                "The server's Google credential file is incomplete or not JSON, at line {}",
                error.line()
            ))
        };
        let kind: Kind = serde_json::from_str(json).map_err(malformed)?;
        match kind.r#type.as_deref() {
            None | Some("service_account") => {
                Ok(Self::Key(ServiceAccount::parse(json, http)?.into()))
            }
            Some("authorized_user") => serde_json::from_str(json)
                .map(Self::User)
                .map_err(malformed),
            Some("external_account") => {
                let account = serde_json::from_str(json).map_err(malformed)?;
                Ok(Self::External(account))
            }
            Some(other) => Err(Error::InvalidSetting(format!(
                "The server's Google credential file has the type {other}, and not \
                 service_account, authorized_user or external_account"
            ))),
        }
    }

    pub async fn token(&self, http: &GuardedHttp) -> Result<Token> {
        // The operator has chosen these addresses, so the guard does not apply to them.
        let egress = http.egress();
        match self {
            Self::Key(account) => account.log_in(http).await,
            Self::External(account) => account.log_in(http).await,
            Self::User(user) => {
                let form = [
                    ("grant_type", "refresh_token"),
                    ("client_id", &user.client_id),
                    ("client_secret", &user.client_secret),
                    ("refresh_token", &user.refresh_token),
                ];
                let request = egress.request(Method::POST, GOOGLE_LOGIN)?.form(&form);
                token_from("Google's login", request, Utc::now()).await
            }
            Self::Instance(host) => {
                let path = "computeMetadata/v1/instance/service-accounts/default/token";
                let request = egress.request(Method::GET, &format!("http://{host}/{path}"))?;
                let request = request.header("Metadata-Flavor", "Google");
                token_from("Google's metadata service", request, Utc::now()).await
            }
            Self::Given(token) => Ok(Token {
                value: token.clone(),
                expiry: Utc::now() + OWN_SESSION,
            }),
        }
    }
}
