//! The authorization code flow with PKCE, by which people sign in to the console.
//!
//! The browser is sent to the provider, and comes back with a code. The server exchanges that code
//! for an ID token, which says who the person is. The `oauth2` crate builds both requests.

#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use nunatak_catalog::{Error, ErrorKind, Result};
use oauth2::basic::BasicClient;
use oauth2::{AuthUrl, ClientId, CsrfToken, PkceCodeChallenge, PkceCodeVerifier, TokenResponse};
use reqwest::Url;

use super::token_endpoint::{TokenEndpoint, Tokens};
use super::{ExternalUser, Provider, refusal};

/// The lengths that RFC 7636 allows for a PKCE verifier. `oauth2` panics on any other length.
const VERIFIER_LENGTHS: RangeInclusive<usize> = 43..=128;

/// The values that tie the provider's answer to one sign-in attempt in one browser.
pub struct Proofs {
    /// The provider returns this beside the code, which shows that this browser asked for the code.
    pub state: String,
    /// The provider puts this into the ID token, which shows that the token is for this attempt.
    pub nonce: String,
    /// The PKCE verifier, without which the provider does not redeem the code.
    pub verifier: String,
    /// The address to which the provider sends the browser back. It can hold the request's `Host`
    /// header and is for the provider to judge, so it is sent as a plain parameter and not parsed
    /// into `oauth2`'s `RedirectUrl`.
    pub redirect_uri: String,
}

impl Proofs {
    fn pkce_challenge(&self) -> Result<PkceCodeChallenge> {
        if !VERIFIER_LENGTHS.contains(&self.verifier.len()) {
            return Err(ErrorKind::Internal.with("The PKCE verifier has the wrong length"));
        }
        let verifier = PkceCodeVerifier::new(self.verifier.clone());
        Ok(PkceCodeChallenge::from_code_verifier_sha256(&verifier))
    }
}

impl Provider {
    /// The issuer's host name, which identifies the provider in its callback address.
    pub fn host(&self) -> String {
        Url::parse(&self.settings.issuer)
            .ok()
            .and_then(|url| url.host_str().map(str::to_owned))
            .unwrap_or_default()
    }

    /// The provider's name on the sign-in page, or `None` if people cannot sign in with it because
    /// it has no `client_id`.
    pub fn label(&self) -> Option<String> {
        match (&self.settings.client_id, &self.settings.label) {
            (None, _) => None,
            (Some(_), Some(label)) => Some(label.clone()),
            (Some(_), None) => Some(self.host()),
        }
    }

    fn client_id(&self) -> Result<&String> {
        self.settings.client_id.as_ref().ok_or_else(|| {
            ErrorKind::NotFound.with("The provider has no client_id to sign in with")
        })
    }

    /// Logs the cause for the operator, and returns an error that does not show it to the browser.
    fn failure(&self, cause: String) -> Error {
        tracing::warn!(
            issuer = self.settings.issuer,
            cause,
            "cannot sign in at an OIDC provider"
        );
        ErrorKind::BadGateway.with(format!(
            "Signing in at {} has failed; see the server's log",
            self.settings.issuer
        ))
    }

    /// The address of the provider's sign-in page for one attempt.
    pub async fn authorization_url(&self, proofs: &Proofs) -> Result<String> {
        let client_id = self.client_id()?;
        let discovery = self.keys.discovery().await?;
        let endpoint = discovery
            .authorization_endpoint
            .clone()
            .and_then(|endpoint| AuthUrl::new(endpoint).ok())
            .ok_or_else(|| self.failure("it has no authorization_endpoint".into()))?;
        let (url, _state) = BasicClient::new(ClientId::new(client_id.clone()))
            .set_auth_uri(endpoint)
            .authorize_url(|| CsrfToken::new(proofs.state.clone()))
            .set_pkce_challenge(proofs.pkce_challenge()?)
            .add_extra_param("redirect_uri", &proofs.redirect_uri)
            // The setting is already a space-separated list, and is sent as it was written.
            .add_extra_param("scope", &self.settings.scope)
            .add_extra_param("nonce", &proofs.nonce)
            .url();
        Ok(url.into())
    }

    /// Exchanges the code that the browser has brought back, and returns the user who signed in.
    pub async fn redeem(&self, code: &str, proofs: &Proofs) -> Result<ExternalUser> {
        let client_id = self.client_id()?;
        let tokens = self
            .request_tokens(client_id, code, proofs)
            .await
            .map_err(|cause| self.failure(cause))?;
        let claims = self
            .verified_claims(
                &tokens.id_token,
                super::AUDIENCE_CLAIM,
                std::slice::from_ref(client_id),
            )
            .await?;
        let is_for_another_client = claims
            .get("azp")
            .is_some_and(|party| party != client_id.as_str());
        if claims["nonce"] != proofs.nonce || is_for_another_client {
            return Err(refusal("it is from another sign-in"));
        }
        // The access token is preferred if the API would accept it, so that a person has the same
        // name and roles in the console as at the API. Keycloak puts roles only in that token.
        self.verify(tokens.access_token().secret())
            .await
            .or_else(|_| self.user(&claims))
    }

    /// An error is a cause for the log, and holds no secret or token.
    async fn request_tokens(
        &self,
        client_id: &str,
        code: &str,
        proofs: &Proofs,
    ) -> Result<Tokens, String> {
        let discovery = self.keys.discovery().await.map_err(|error| error.message)?;
        let url = discovery
            .token_endpoint
            .as_ref()
            .ok_or("it has no token_endpoint")?;
        let endpoint = TokenEndpoint {
            http: self.keys.http.clone(),
            url: Url::parse(url)
                .map_err(|error| format!("its token_endpoint is not a URL: {error}"))?,
            client_id: client_id.to_owned(),
            client_secret: self.settings.client_secret.clone(),
            accepts_basic: discovery.accepts_basic_authentication(),
        };
        endpoint.exchange_code(code, proofs).await
    }
}
