//! Exchanges an authorization code for tokens, with the `oauth2` crate over our own HTTP client.
//!
//! `oauth2` is stricter than a sign-in needs. It wants the status 200, a JSON content type, an
//! `access_token` and a `token_type`, whereas any successful reply with an `id_token` is enough
//! here. [`Tokens`] and [`TokenEndpoint::send`] make up the difference.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use nunatak_api_spec::Secret;
use nunatak_catalog::url_segment;
use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse,
    BasicTokenType,
};
use oauth2::{
    AccessToken, AuthType, AuthorizationCode, ClientId, ClientSecret, HttpRequest, HttpResponse,
    PkceCodeVerifier, RefreshToken, RequestTokenError, Scope, StandardRevocableToken,
    TokenResponse, TokenUrl,
};
use reqwest::Url;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE};
use serde::{Deserialize, Serialize};

use super::Proofs;
use super::keys::read_body;

/// `oauth2`'s `BasicClient`, with [`Tokens`] as the token endpoint's reply.
type Client = oauth2::Client<
    BasicErrorResponse,
    Tokens,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
>;

/// The two fields of the token endpoint's reply that a sign-in uses. The others are not read.
#[derive(Serialize, Deserialize)]
pub(super) struct Tokens {
    pub id_token: String,
    access_token: Option<AccessToken>,
}

/// `oauth2` requires `Debug`, which must not show the tokens.
impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokens").finish_non_exhaustive()
    }
}

impl TokenResponse for Tokens {
    type TokenType = BasicTokenType;

    /// The token is empty if the provider sent none.
    fn access_token(&self) -> &AccessToken {
        static EMPTY: LazyLock<AccessToken> = LazyLock::new(|| AccessToken::new(String::new()));
        self.access_token.as_ref().unwrap_or(&EMPTY)
    }

    fn token_type(&self) -> &BasicTokenType {
        &BasicTokenType::Bearer
    }

    fn expires_in(&self) -> Option<Duration> {
        None
    }

    fn refresh_token(&self) -> Option<&RefreshToken> {
        None
    }

    fn scopes(&self) -> Option<&Vec<Scope>> {
        None
    }
}

/// The reason why a request got no successful reply, as the error type that `oauth2` requires.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct SendError(String);

/// A provider's token endpoint, with the console's credential there.
#[derive(Clone)]
pub(super) struct TokenEndpoint {
    pub http: reqwest::Client,
    pub url: Url,
    pub client_id: String,
    /// A public client has no secret, and names itself in the form.
    pub client_secret: Option<Secret>,
    /// Whether a secret goes in an HTTP Basic header. Otherwise it goes in the form.
    pub accepts_basic: bool,
}

impl TokenEndpoint {
    /// An error is a cause for the log. It never quotes the reply, which may hold a token.
    pub async fn exchange_code(&self, code: &str, proofs: &Proofs) -> Result<Tokens, String> {
        let auth_type = if self.accepts_basic {
            AuthType::BasicAuth
        } else {
            AuthType::RequestBody
        };
        let mut client = Client::new(ClientId::new(self.client_id.clone()))
            .set_token_uri(TokenUrl::from_url(self.url.clone()))
            .set_auth_type(auth_type);
        if let Some(secret) = &self.client_secret {
            client = client.set_client_secret(ClientSecret::new(secret.expose().to_owned()));
        }
        let exchange = client
            .exchange_code(AuthorizationCode::new(code.to_owned()))
            .set_pkce_verifier(PkceCodeVerifier::new(proofs.verifier.clone()))
            .add_extra_param("redirect_uri", proofs.redirect_uri.clone());

        let endpoint = self.clone();
        let send = move |request: HttpRequest| endpoint.clone().send(request);
        let url = &self.url;
        match exchange.request_async(&send).await {
            Ok(tokens) => Ok(tokens),
            Err(RequestTokenError::Request(SendError(cause))) => Err(cause),
            // serde's message for a syntax error gives only a position. Its message for a value of
            // the wrong type quotes the value.
            Err(RequestTokenError::Parse(error, _)) if !error.inner().is_data() => {
                Err(format!("{url}: {}", error.inner()))
            }
            Err(_) => Err(format!(
                "{url} sent no id_token, or a token that is not a string"
            )),
        }
    }

    /// Posts the form that `oauth2` has built. `oauth2` gets only the body of a successful reply,
    /// so it cannot object to the reply's status or content type.
    async fn send(self, request: HttpRequest) -> Result<HttpResponse, SendError> {
        let (head, form) = request.into_parts();
        let mut post = self
            .http
            .post(self.url)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form);
        // The Basic header is encoded here, because `oauth2` writes `~` as `%7E` and a space as
        // `+`. The first fails at a provider that does not decode the credential, and the second at
        // one that only percent-decodes it.
        if head.headers.contains_key(AUTHORIZATION) {
            let secret = self.client_secret.as_ref().map(Secret::expose);
            post = post.basic_auth(url_segment(&self.client_id), secret.map(url_segment));
        }
        let (_, body) = read_body(post).await.map_err(SendError)?;
        Ok(HttpResponse::new(body))
    }
}
