//! The ways in which the server proves its identity to a REST service.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use nunatak_api_spec::Secret;
use nunatak_api_spec::management::AuthenticationType as Type;
use nunatak_catalog::{ErrorKind, Result};
use nunatak_storage::{AwsIdentity, GoogleIdentity, LocalFolders, Location};
use reqwest::Request;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use tokio::io::AsyncReadExt;

use super::oauth::OAuth;
use super::{Profile, presets};
use crate::Settings;
use crate::settings::invalid;

const MAX_TOKEN_BYTES: u64 = 32 << 10;

pub(super) enum Login {
    Anonymous,
    Bearer(Secret),
    Basic(HeaderValue),
    /// A bearer token in a file. The file is read for each request, so that a rotation takes effect
    /// at once.
    TokenFile(Location, LocalFolders),
    OAuth(Box<OAuth>),
    SigV4 {
        service: String,
        identity: Box<AwsIdentity>,
    },
    Google(Box<GoogleIdentity>),
}

impl Login {
    pub fn new(settings: &Settings<'_>, profile: &Profile, headers: &HeaderMap) -> Result<Self> {
        let accepted = [
            Type::Implicit,
            Type::OAuth,
            Type::Bearer,
            Type::SigV4,
            Type::Gcp,
            Type::Basic,
        ];
        settings
            .require_authentication(&accepted, "IMPLICIT, OAUTH, BEARER, SIGV4, GCP or BASIC")?;
        match settings.authentication_type() {
            Type::OAuth => Ok(Self::OAuth(Box::new(OAuth::new(
                settings, profile, headers,
            )?))),
            Type::Bearer => Self::bearer(settings),
            Type::Basic => Self::basic(settings),
            Type::SigV4 => Self::sigv4(settings, profile),
            Type::Gcp => Self::google(settings, profile),
            _ if profile.signing.is_some() => Self::sigv4(settings, profile),
            _ if profile.is_google => Self::google(settings, profile),
            _ => Ok(Self::Anonymous),
        }
    }

    fn bearer(settings: &Settings<'_>) -> Result<Self> {
        let token = settings.secrets.get("bearerToken");
        match (token, &settings.login().bearer_token_file) {
            (Some(token), None) => {
                // A token that does not fit in a header is refused now, and not on each request.
                bearer_header(token.expose())?;
                Ok(Self::Bearer(token.clone()))
            }
            (None, Some(file)) => {
                let file = Location::parse(file)?;
                let folders = settings.environment.local_folders.clone();
                token_path(&file, &folders)
                    .map_err(|error| invalid(format!("bearerTokenFile: {error}")))?;
                Ok(Self::TokenFile(file, folders))
            }
            _ => Err(invalid(
                "BEARER needs either bearerToken or bearerTokenFile",
            )),
        }
    }

    fn basic(settings: &Settings<'_>) -> Result<Self> {
        let user = settings.required("username", settings.login().username.as_ref())?;
        let password = settings.secrets.get("password").map_or("", Secret::expose);
        let header = HeaderValue::try_from(format!(
            "Basic {}",
            STANDARD.encode(format!("{user}:{password}"))
        ));
        let mut header =
            header.map_err(|_| invalid("username and password do not fit in a header"))?;
        header.set_sensitive(true);
        Ok(Self::Basic(header))
    }

    fn sigv4(settings: &Settings<'_>, profile: &Profile) -> Result<Self> {
        let (usual_name, region) = match &profile.signing {
            Some((name, region)) => (*name, region.clone()),
            None => ("execute-api", settings.aws_region(None)?),
        };
        let service = settings
            .login()
            .signing_name
            .as_deref()
            .unwrap_or(usual_name)
            .to_owned();
        // A request that is signed for one of these services could reach the storage or the
        // accounts of the server's own identity.
        if ["s3", "sts", "iam"].contains(&service.as_str()) {
            return Err(invalid(format!("signingName cannot be {service}")));
        }
        Ok(Self::SigV4 {
            service,
            identity: Box::new(settings.aws_identity(&region)?),
        })
    }

    fn google(settings: &Settings<'_>, profile: &Profile) -> Result<Self> {
        let keys = settings.secrets_named(&["serviceAccountKey"]);
        let http = &settings.environment.http;
        // Without a key, the token is the server's own, and goes only to Google or to a listed
        // host.
        if keys.is_empty() {
            for root in &profile.roots {
                if !presets::is_googles(root) {
                    http.require_listed(&http.endpoint("uri", root)?)?;
                }
            }
        }
        Ok(Self::Google(Box::new(GoogleIdentity::new(
            &keys,
            None,
            http.clone(),
        )?)))
    }

    /// Adds the login to a request. Call this last, because a signature covers the headers and the
    /// body. `rejected` is the `Authorization` header that the service has just answered with 401.
    pub async fn authorize(
        &self,
        request: &mut Request,
        rejected: Option<&HeaderValue>,
    ) -> Result<()> {
        let header = match self {
            Self::Anonymous => return Ok(()),
            Self::SigV4 { service, identity } => {
                return Ok(identity.sign(service, request).await?);
            }
            Self::Bearer(token) => bearer_header(token.expose())?,
            Self::Basic(header) => header.clone(),
            Self::TokenFile(file, folders) => bearer_header(&read_token(file, folders).await?)?,
            Self::OAuth(oauth) => oauth.header(rejected).await?,
            Self::Google(identity) => bearer_header(&identity.token().await?)?,
        };
        request.headers_mut().insert(AUTHORIZATION, header);
        Ok(())
    }

    /// Whether a second try after a 401 might go differently.
    pub fn can_renew(&self) -> bool {
        matches!(self, Self::OAuth(_) | Self::TokenFile(..))
    }
}

/// Makes an `Authorization` header from a token, without any byte order mark or space around it.
pub(super) fn bearer_header(token: &str) -> Result<HeaderValue> {
    let token = token.trim_start_matches('\u{feff}').trim();
    let is_plain = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    let unusable =
        || ErrorKind::BadGateway.with("The token for the upstream is not one word of ASCII");
    if !is_plain {
        return Err(unusable());
    }
    let mut header = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| unusable())?;
    header.set_sensitive(true);
    Ok(header)
}

/// Resolves the path of a token file. Whoever edits a catalog chooses where the file's content is
/// sent, so the file has to be in a folder that catalogs may use.
fn token_path(file: &Location, folders: &LocalFolders) -> Result<PathBuf> {
    let real = folders.resolve_shareable(file)?;
    real.local_path()
        .map(PathBuf::from)
        .ok_or_else(|| invalid("it must be a local file"))
}

async fn read_token(file: &Location, folders: &LocalFolders) -> Result<String> {
    let path = token_path(file, folders)?;
    let mut token = String::new();
    let read = async {
        tokio::fs::File::open(path)
            .await?
            .take(MAX_TOKEN_BYTES)
            .read_to_string(&mut token)
            .await
    };
    read.await.map_err(|error| {
        ErrorKind::Unavailable.with(format!("Cannot read bearerTokenFile: {error}"))
    })?;
    Ok(token)
}
