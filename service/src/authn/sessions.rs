//! Browsers that are signed in to the console. Their cookie is a random key and never a token, so it is of no use
//! at the API, and signing out ends it on every replica.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use nunatak_api_spec::oauth::{CLIENT_CREDENTIALS, TokenRequest};
use nunatak_catalog::{ErrorKind, Result};

use super::grants::Origin;
use super::oidc::{Proofs, Provider};
use super::tokens::Expiry;
use super::{Authenticator, Caller, Identity, TokenError};
use crate::audit;
use nunatak_store::keys::random_hex;

/// A reset of the principal's secret ends it sooner. An OIDC user's groups are known only as of the sign-in, so
/// that session lasts only as long as a token.
const PRINCIPALS_SESSION: Duration = Duration::from_hours(12);
const KEY_BYTES: usize = 32;

/// A secret that one browser holds in a cookie.
#[derive(Clone)]
pub struct BrowserKey(String);

impl BrowserKey {
    pub fn generate() -> Result<Self> {
        random_hex::<KEY_BYTES>().map(Self)
    }

    pub fn parse(text: &str) -> Option<Self> {
        (text.len() == 2 * KEY_BYTES && text.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .then(|| Self(text.to_owned()))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Only the key's holder can know this, and it says nothing of the key.
    fn derive(&self, purpose: &str) -> String {
        URL_SAFE_NO_PAD.encode(hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, self.0.as_bytes()),
            purpose.as_bytes(),
        ))
    }

    fn has_derived(&self, purpose: &str, given: &str) -> bool {
        verify_slices_are_equal(self.derive(purpose).as_bytes(), given.as_bytes()).is_ok()
    }

    /// For the forms on this browser's pages.
    pub fn form_token(&self) -> String {
        self.derive("form")
    }

    pub fn has_form_token(&self, given: &str) -> bool {
        self.has_derived("form", given)
    }

    fn session_id(&self) -> Vec<u8> {
        self.derive("session").into_bytes()
    }
}

/// A sign-in that has gone to an OIDC provider. The browser keeps its key meanwhile, and the server nothing.
pub struct SignInAttempt {
    pub provider: usize,
    pub key: BrowserKey,
    /// Each provider sends the browser back to an address of its own below this, so one cannot answer for another.
    pub callbacks: String,
}

impl SignInAttempt {
    fn proofs(&self, provider: &Provider) -> Proofs {
        let [state, nonce, verifier] =
            ["state", "nonce", "verifier"].map(|purpose| self.key.derive(purpose));
        Proofs {
            state,
            nonce,
            verifier,
            redirect_uri: format!("{}/{}", self.callbacks, provider.host()),
        }
    }
}

impl Authenticator {
    /// `None` if it is not signed in.
    pub async fn authenticate_browser(
        &self,
        key: &BrowserKey,
        request_id: Arc<str>,
    ) -> Result<Option<Caller>> {
        let identity = if self.no_auth {
            Some(Identity::Anyone)
        } else {
            self.store.session(&key.session_id()).await?
        };
        Ok(identity.map(|identity| Caller {
            identity,
            request_id,
            attempt: None,
            _authenticated: (),
        }))
    }

    /// Always under a new key, so that whoever planted the browser's last one gains nothing.
    async fn open_session(&self, identity: &Identity, lifetime: Duration) -> Result<BrowserKey> {
        let key = BrowserKey::generate()?;
        self.store
            .create_session(&key.session_id(), identity, lifetime)
            .await
            .map(|()| key)
    }

    pub async fn sign_in(
        &self,
        client_id: &str,
        secret: &str,
        source: IpAddr,
        request_id: &str,
    ) -> Result<BrowserKey> {
        let request = TokenRequest {
            grant_type: Some(CLIENT_CREDENTIALS.into()),
            client_id: Some(client_id.into()),
            client_secret: Some(secret.into()),
            ..TokenRequest::default()
        };
        let token =
            self.issue(&request, source, request_id)
                .await
                .map_err(|error| match error {
                    TokenError::Refused(refusal) => {
                        ErrorKind::Forbidden.with(refusal.error_description)
                    }
                    TokenError::Failed(error) => error,
                })?;
        self.open_session(
            &Identity::Principal(self.tokens.verify(&token.access_token, Expiry::Enforce)?),
            PRINCIPALS_SESSION,
        )
        .await
    }

    pub async fn sign_out(&self, key: &BrowserKey) -> Result<()> {
        self.store.delete_session(&key.session_id()).await
    }

    /// The providers that people can sign in at, each with its number.
    pub fn sign_in_providers(&self) -> Vec<(usize, String)> {
        self.providers
            .iter()
            .enumerate()
            .filter_map(|(number, provider)| Some((number, provider.label()?)))
            .collect()
    }

    fn provider_for(&self, attempt: &SignInAttempt) -> Result<&Provider> {
        self.providers
            .get(attempt.provider)
            .ok_or_else(|| ErrorKind::NotFound.with("There is no such provider"))
    }

    /// Where to send the browser.
    pub async fn start_sign_in(&self, attempt: &SignInAttempt) -> Result<String> {
        let provider = self.provider_for(attempt)?;
        provider.authorization_url(&attempt.proofs(provider)).await
    }

    /// `answer` gives the parameters that the provider has sent the browser back with, to the callback of `host`.
    pub async fn finish_sign_in<'a>(
        &self,
        attempt: &SignInAttempt,
        host: &str,
        answer: impl Fn(&str) -> Option<&'a str>,
        source: IpAddr,
        request_id: &str,
    ) -> Result<BrowserKey> {
        let provider = self.provider_for(attempt)?;
        let origin = Origin { source, request_id };
        let is_ours = host == provider.host()
            && attempt
                .key
                .has_derived("state", answer("state").unwrap_or_default())
            && answer("iss").is_none_or(|issuer| provider.is(issuer));
        let refusal = |reason: String| Err(ErrorKind::Forbidden.with(reason));
        let user = match answer("code") {
            _ if !is_ours => {
                refusal("This sign-in did not start in this browser; start it again".into())
            }
            Some(code) => provider.redeem(code, &attempt.proofs(provider)).await,
            None => refusal(format!(
                "The provider has refused: {}",
                answer("error_description")
                    .or(answer("error"))
                    .unwrap_or("it gave no code")
            )),
        };
        let user = user.inspect_err(|error| {
            self.audit
                .note(audit::refused(origin.record(None, ""), error))
        })?;
        self.audit
            .note(origin.record(Some(&user.name), "the console"));
        self.open_session(&Identity::External(user), self.tokens.lifetime)
            .await
    }
}
