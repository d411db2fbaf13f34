//! The sessions of browsers that are signed in to the console.
//!
//! A browser's cookie is a random key and never a token, so it is of no use at the API. The session
//! itself is a row in the database, so signing out ends it on every replica.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use nunatak_api_spec::oauth::{CLIENT_CREDENTIALS, TokenForm, TokenRequest};
use nunatak_catalog::{ErrorKind, Result};

use super::grants::Origin;
use super::oidc::{Proofs, Provider};
use super::tokens::Expiry;
use super::{Authenticator, Caller, Identity, TokenError};
use crate::audit;
use nunatak_store::keys::random_hex;

/// How long a principal's session lasts, unless a reset of its secret ends the session sooner.
const PRINCIPAL_SESSION_LIFETIME: Duration = Duration::from_hours(12);
const KEY_BYTES: usize = 32;

/// A random secret that one browser holds in a cookie. The id of its session, the token in its
/// forms and the proofs of an OIDC sign-in are all derived from such a key.
#[derive(Clone)]
pub struct BrowserKey(String);

impl BrowserKey {
    pub fn generate() -> Result<Self> {
        random_hex::<KEY_BYTES>().map(Self)
    }

    /// Reads a cookie's value, and returns `None` unless it has the form of a generated key.
    pub fn parse(text: &str) -> Option<Self> {
        let is_hex = text.bytes().all(|byte| byte.is_ascii_hexdigit());
        if text.len() != 2 * KEY_BYTES || !is_hex {
            return None;
        }
        Some(Self(text.to_owned()))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Derives a value for one purpose. Only the key's holder can compute the value, and the value
    /// reveals nothing about the key.
    fn derive(&self, purpose: &str) -> String {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.0.as_bytes());
        URL_SAFE_NO_PAD.encode(hmac::sign(&key, purpose.as_bytes()))
    }

    fn has_derived(&self, purpose: &str, given: &str) -> bool {
        verify_slices_are_equal(self.derive(purpose).as_bytes(), given.as_bytes()).is_ok()
    }

    /// The token in every form on this browser's pages. Another site cannot know it, and so cannot
    /// forge a form.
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

/// A sign-in for which the browser has gone to an OIDC provider. The browser keeps the attempt's
/// key in a cookie meanwhile, and the server stores nothing.
pub struct SignInAttempt {
    /// The provider's position in the server's settings.
    pub provider: usize,
    pub key: BrowserKey,
    /// The URL below which each provider has its own callback address, named after its host, so
    /// that providers on different hosts cannot answer for each other.
    pub callbacks: String,
}

impl SignInAttempt {
    fn proofs(&self, provider: &Provider) -> Proofs {
        Proofs {
            state: self.key.derive("state"),
            nonce: self.key.derive("nonce"),
            verifier: self.key.derive("verifier"),
            redirect_uri: format!("{}/{}", self.callbacks, provider.host()),
        }
    }
}

impl Authenticator {
    /// Identifies the browser that holds `key`, or returns `None` if it is not signed in.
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
        Ok(identity.map(|identity| Caller::new(identity, request_id)))
    }

    /// Stores a session and returns its key. The key is always new, so that someone who planted the
    /// browser's previous key does not share the session.
    async fn open_session(&self, identity: &Identity, lifetime: Duration) -> Result<BrowserKey> {
        let key = BrowserKey::generate()?;
        self.store
            .create_session(&key.session_id(), &identity.owner(), identity, lifetime)
            .await?;
        Ok(key)
    }

    /// Signs a principal in with its credential, and returns the new session's key. It goes through
    /// the token endpoint's code, and so has the same throttle and audit records.
    pub async fn sign_in(
        &self,
        client_id: &str,
        secret: &str,
        source: IpAddr,
        request_id: &str,
    ) -> Result<BrowserKey> {
        let mut form = TokenForm::default();
        form.request = TokenRequest {
            grant_type: Some(CLIENT_CREDENTIALS.into()),
            client_id: Some(client_id.into()),
            client_secret: Some(secret.into()),
            ..TokenRequest::default()
        };
        let issued = match self.issue(&form, source, request_id).await {
            Ok(issued) => issued,
            Err(TokenError::Refused(refusal)) => {
                return Err(ErrorKind::Forbidden.with(refusal.error_description));
            }
            Err(TokenError::Failed(error)) => return Err(error),
        };
        let token = self.tokens.verify(&issued.access_token, Expiry::Enforce)?;
        self.open_session(&Identity::Principal(token), PRINCIPAL_SESSION_LIFETIME)
            .await
    }

    pub async fn sign_out(&self, key: &BrowserKey) -> Result<()> {
        self.store.delete_session(&key.session_id()).await
    }

    /// The position and the label of each provider that people can sign in at.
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

    /// Returns the address at the provider to which the browser is to be sent.
    pub async fn start_sign_in(&self, attempt: &SignInAttempt) -> Result<String> {
        let provider = self.provider_for(attempt)?;
        provider.authorization_url(&attempt.proofs(provider)).await
    }

    /// Completes a sign-in at a provider, and returns the new session's key.
    ///
    /// The provider has sent the browser back to the callback address for `host`, and `answer`
    /// looks up the query parameters of that request.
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
        let state = answer("state").unwrap_or_default();
        let belongs_to_attempt = host == provider.host()
            && attempt.key.has_derived("state", state)
            && answer("iss").is_none_or(|issuer| provider.has_issuer(issuer));
        let user = if !belongs_to_attempt {
            Err(ErrorKind::Forbidden
                .with("This sign-in did not start in this browser; start it again"))
        } else if let Some(code) = answer("code") {
            provider.redeem(code, &attempt.proofs(provider)).await
        } else {
            let reason = answer("error_description")
                .or(answer("error"))
                .unwrap_or("it gave no code");
            Err(ErrorKind::Forbidden.with(format!("The provider has refused: {reason}")))
        };
        let user = user.inspect_err(|error| {
            self.audit
                .note(audit::refused(origin.record(None, ""), error))
        })?;
        self.audit
            .note(origin.record(Some(&user.name), "the console"));
        // An external user's groups are known only as of the sign-in, so the session lasts no
        // longer than one of our tokens.
        self.open_session(&Identity::External(user), self.tokens.lifetime)
            .await
    }
}
