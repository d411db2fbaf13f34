//! The authorization code flow with PKCE, by which people sign in to the console.

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use nunatak_catalog::{Error, ErrorKind, Result, url_segment};
use reqwest::Url;
use serde::Deserialize;

use super::keys::read;
use super::{ExternalUser, Provider, refusal};

/// What ties the provider's answer to one attempt in one browser.
pub struct Proofs {
    pub state: String,
    pub nonce: String,
    pub verifier: String,
    pub redirect_uri: String,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    access_token: Option<String>,
}

impl Provider {
    pub fn host(&self) -> String {
        Url::parse(&self.settings.issuer)
            .ok()
            .and_then(|url| url.host_str().map(str::to_owned))
            .unwrap_or_default()
    }

    /// `None` unless people can sign in with it.
    pub fn label(&self) -> Option<String> {
        self.settings
            .client_id
            .as_ref()
            .map(|_| self.settings.label.clone().unwrap_or_else(|| self.host()))
    }

    fn client_id(&self) -> Result<&String> {
        self.settings.client_id.as_ref().ok_or_else(|| {
            ErrorKind::NotFound.with("The provider has no client_id to sign in with")
        })
    }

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

    pub async fn authorization_url(&self, proofs: &Proofs) -> Result<String> {
        let client_id = self.client_id()?;
        let discovery = self.keys.discovery().await?;
        let url = discovery
            .authorization_endpoint
            .as_ref()
            .and_then(|endpoint| Url::parse(endpoint).ok());
        let mut url = url.ok_or_else(|| self.failure("it has no authorization_endpoint".into()))?;
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", client_id),
            ("redirect_uri", &proofs.redirect_uri),
            ("scope", &self.settings.scope),
            ("state", &proofs.state),
            ("nonce", &proofs.nonce),
            (
                "code_challenge",
                &URL_SAFE_NO_PAD.encode(digest(&SHA256, proofs.verifier.as_bytes())),
            ),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url.into())
    }

    pub async fn redeem(&self, code: &str, proofs: &Proofs) -> Result<ExternalUser> {
        let client_id = self.client_id()?;
        let tokens = self
            .ask_for_tokens(client_id, code, proofs)
            .await
            .map_err(|cause| self.failure(cause))?;
        let claims = self
            .verified_claims(&tokens.id_token, std::slice::from_ref(client_id))
            .await?;
        if claims["nonce"] != proofs.nonce
            || claims
                .get("azp")
                .is_some_and(|party| party != client_id.as_str())
        {
            return Err(refusal("it is from another sign-in"));
        }
        // If the API would take the access token, the user is the same in both. Keycloak puts roles only there.
        self.verify(&tokens.access_token.unwrap_or_default())
            .await
            .or_else(|_| self.user(&claims))
    }

    async fn ask_for_tokens(
        &self,
        client_id: &str,
        code: &str,
        proofs: &Proofs,
    ) -> Result<Tokens, String> {
        let discovery = self.keys.discovery().await.map_err(|error| error.message)?;
        let mut request = self.keys.http.post(
            discovery
                .token_endpoint
                .as_ref()
                .ok_or("it has no token_endpoint")?,
        );
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &proofs.redirect_uri),
            ("code_verifier", &proofs.verifier),
        ];
        let methods = discovery.token_endpoint_auth_methods_supported.as_ref();
        let takes_basic = methods
            .is_none_or(|methods| methods.iter().any(|method| method == "client_secret_basic"));
        match self
            .settings
            .client_secret
            .as_ref()
            .map(|secret| secret.expose())
        {
            Some(secret) if takes_basic => {
                request = request.basic_auth(url_segment(client_id), Some(url_segment(secret)))
            }
            secret => form.extend(
                [("client_id", client_id)]
                    .into_iter()
                    .chain(secret.map(|secret| ("client_secret", secret))),
            ),
        }
        read(request.form(&form)).await
    }
}
