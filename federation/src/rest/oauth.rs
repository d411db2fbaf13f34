//! Gets tokens with OAuth's client credentials grant, and renews them before they expire.

use std::time::Duration;

use nunatak_api_spec::Secret;
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_storage::GuardedHttp;
use oauth2::basic::BasicClient;
use oauth2::{
    AuthType, ClientId, ClientSecret, HttpRequest, HttpResponse, RequestTokenError, Scope,
    TokenResponse, TokenUrl,
};
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderValue};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Profile;
use super::login::bearer_header;
use crate::Settings;

const SERVICE: &str = "The upstream's token service";
const RENEW_BEFORE: Duration = Duration::from_secs(60);
/// The lifetime of a token that comes without one. If the token expires sooner, a 401 makes us get
/// a new one.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(3600);
const LONGEST_LIFETIME: Duration = Duration::from_secs(24 * 3600);

pub(super) struct OAuth {
    token_uri: Url,
    /// This is empty for a service that takes only a secret, as Snowflake's does.
    client_id: String,
    client_secret: Secret,
    scopes: Vec<String>,
    headers: HeaderMap,
    http: GuardedHttp,
    /// The `Authorization` header, and when to renew it. The lock is held during a login, so that
    /// concurrent requests share one.
    current: Mutex<Option<(HeaderValue, Instant)>>,
}

/// How long a token is used: until a minute before it expires, or for half of a short lifetime, and
/// never for more than a day.
fn usable_for(lifetime: Duration) -> Duration {
    lifetime
        .saturating_sub(RENEW_BEFORE)
        .max(lifetime / 2)
        .min(LONGEST_LIFETIME)
}

impl OAuth {
    pub fn new(settings: &Settings<'_>, profile: &Profile, headers: &HeaderMap) -> Result<Self> {
        let given = settings.login();
        let http = settings.environment.http.clone();
        let own_route = profile
            .roots
            .first()
            .map(|root| format!("{root}/v1/oauth/tokens"));
        let token_uri = given
            .token_uri
            .as_ref()
            .or(profile.token_uri.as_ref())
            .or(own_route.as_ref());
        let secret = settings.secrets.get("clientSecret").cloned();
        let scopes = given.scopes.clone().filter(|scopes| !scopes.is_empty());
        let token_uri = http.endpoint("tokenUri", settings.required("tokenUri", token_uri)?)?;
        // The service's own token route may need the connection's headers, such as a realm. A token
        // service at another address must not see them.
        let is_own = profile
            .roots
            .iter()
            .any(|root| Url::parse(root).is_ok_and(|root| root.origin() == token_uri.origin()));
        Ok(Self {
            headers: if is_own {
                headers.clone()
            } else {
                HeaderMap::new()
            },
            token_uri,
            client_id: given.client_id.clone().unwrap_or_default(),
            client_secret: secret
                .ok_or_else(|| ErrorKind::BadRequest.with("OAUTH needs clientSecret"))?,
            scopes: scopes.unwrap_or_else(|| vec![profile.scope.unwrap_or("catalog").into()]),
            http,
            current: Mutex::default(),
        })
    }

    /// Returns the current header. It logs in first if there is none, if it is due for renewal, or
    /// if it is the one that the service has just `rejected`.
    pub async fn header(&self, rejected: Option<&HeaderValue>) -> Result<HeaderValue> {
        let mut current = self.current.lock().await;
        if let Some((header, renew_at)) = current.as_ref()
            && Instant::now() < *renew_at
            && Some(header) != rejected
        {
            return Ok(header.clone());
        }
        let asked = Instant::now();
        let (header, lifetime) = self.log_in().await?;
        *current = Some((header.clone(), asked + usable_for(lifetime)));
        Ok(header)
    }

    async fn log_in(&self) -> Result<(HeaderValue, Duration)> {
        let client = BasicClient::new(ClientId::new(self.client_id.clone()))
            .set_client_secret(ClientSecret::new(self.client_secret.expose().to_owned()))
            .set_auth_type(AuthType::RequestBody)
            .set_token_uri(TokenUrl::from_url(self.token_uri.clone()));
        let grant = client
            .exchange_client_credentials()
            .add_scopes(self.scopes.iter().cloned().map(Scope::new));
        let http = self.http.clone();
        let uri = self.token_uri.clone();
        let headers = self.headers.clone();
        let send = move |mut request: HttpRequest| {
            request.headers_mut().extend(headers.clone());
            post(http.clone(), uri.clone(), request)
        };
        match grant.request_async(&send).await {
            Ok(token) => Ok((
                bearer_header(token.access_token().secret())?,
                token.expires_in().unwrap_or(ASSUMED_LIFETIME),
            )),
            Err(RequestTokenError::Request(error)) => Err(error),
            // The library's own message is not used, because it could quote the reply.
            Err(_) => Err(ErrorKind::BadGateway.with(format!("{SERVICE} gave no token"))),
        }
    }
}

/// Sends the library's request through the outbound guard. An empty `client_id` is left out.
async fn post(http: GuardedHttp, uri: Url, request: HttpRequest) -> Result<HttpResponse, Error> {
    let (parts, form) = request.into_parts();
    let fields: Vec<_> = form
        .split(|byte| *byte == b'&')
        .filter(|field| *field != b"client_id=")
        .collect();
    let request = http
        .request(parts.method, uri)?
        .headers(parts.headers)
        .body(fields.join(&b'&'));
    Ok(HttpResponse::new(
        GuardedHttp::call(SERVICE, request).await?.into(),
    ))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    #[test]
    fn a_token_is_renewed_a_minute_before_it_expires_unless_its_life_is_short() {
        let seconds = |lifetime| super::usable_for(Duration::from_secs(lifetime)).as_secs();
        assert_eq!(
            [3600, 180, 60, 0, u64::MAX].map(seconds),
            [3540, 120, 30, 0, 86_400]
        );
    }
}
