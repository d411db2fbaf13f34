//! Lets a trusted engine act for its users.
//!
//! An engine such as Trino has logged its user in already, and says who that is in a JWT that it
//! does not sign. The claim is believed because the engine's own token comes with it. The token
//! that it gets in exchange names both, and works only for as long as the engine is trusted.
//!
//! Trino's questions on access come with no token, so their address holds an *OPA key*. Trino may
//! show that address to its users in an error, which is why the key is good for nothing else.

use std::sync::Arc;

use nunatak_api_spec::management::TRUSTED_ENGINE;
use nunatak_api_spec::oauth::{JWT_TOKEN_TYPE, OAuthErrorCode as Code, TokenRequest};
use nunatak_catalog::{ErrorKind, Name, Result};
use nunatak_store::EngineSettings;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::tokens::Expiry;
use super::{Authenticator, Caller, Identity, Scope, Token, TokenError};
use crate::audit;

/// The engine that holds a user's token.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Actor {
    #[serde(rename = "sub")]
    pub principal: Uuid,
    /// A reset of the engine's secret raises its generation, which ends all that it holds.
    pub generation: i64,
}

/// A trusted engine that has proved itself with its OPA key.
pub struct Questioner {
    actor: Actor,
    request_id: Arc<str>,
    pub settings: EngineSettings,
}

/// Returns the `sub` of a JWT, which need not be signed.
fn claimed_subject(jwt: &str) -> Option<String> {
    use base64::Engine;
    #[derive(Deserialize)]
    struct Claims {
        sub: String,
    }
    // The library for JWTs refuses the algorithm `none`, even to read the claims.
    let payload = jwt.split('.').nth(1)?;
    let json = base64::engine::general_purpose::URL_SAFE_NO_PAD.decode(payload);
    let Claims { sub } = serde_json::from_slice(&json.ok()?).ok()?;
    Some(sub)
}

impl Authenticator {
    /// Returns the engine's name and settings. Fails unless it is trusted and can still log in.
    pub(super) async fn trusted_engine(&self, actor: Actor) -> Result<(String, EngineSettings)> {
        let principal = self.store.principal_access(actor.principal).await?;
        let principal = principal.filter(|principal| {
            principal.token_generation == actor.generation && !principal.must_rotate
        });
        let principal = principal.ok_or_else(|| {
            ErrorKind::Unauthenticated
                .with("The engine has been deleted, or its secret was reset or has to be rotated")
        })?;
        let settings = principal.engine.ok_or_else(|| {
            ErrorKind::Unauthenticated.with(format!(
                "Principal {} cannot act for a user, since it lacks the property {TRUSTED_ENGINE}",
                principal.name
            ))
        })?;
        Ok((principal.name, settings))
    }

    async fn principal_named(&self, name: &str) -> Result<Option<(Uuid, i64)>> {
        match Name::new(name) {
            Ok(name) => self.store.principal_named(&name).await,
            Err(_) => Ok(None),
        }
    }

    /// Fails unless a principal has the name, and the engine cannot mistake another for it.
    async fn token_for(&self, actor: Actor, user: &str) -> Result<Token> {
        let (principal, generation) = self.principal_named(user).await?.ok_or_else(|| {
            ErrorKind::Unauthenticated.with(format!("No principal has the name of the user {user}"))
        })?;
        // Trino keeps each token under the key `USER-SOURCE`, and lets a client choose its source.
        for (hyphen, _) in user.match_indices('-') {
            let start = &user[..hyphen];
            if self.principal_named(start).await?.is_some() {
                return Err(ErrorKind::Unauthenticated.with(format!(
                    "No engine can act for {user}, because Trino could hand its token to the \
                     principal {start}; give one of the two another name"
                )));
            }
        }
        Ok(Token {
            principal,
            generation,
            scope: Scope::All,
            engine: Some(actor),
        })
    }

    /// Whether an exchange asks for a user's token. Trino lets its users send it a subject token of
    /// any other type, so only this one may go unsigned. A token of our own is only being refreshed.
    pub(super) fn names_a_user(&self, request: &TokenRequest) -> bool {
        let is_ours = |token: &SecretString| {
            let verified = self.tokens.verify(token.expose_secret(), Expiry::Ignore);
            verified.is_ok()
        };
        request.subject_token_type.as_deref() == Some(JWT_TOKEN_TYPE)
            && request
                .subject_token
                .as_ref()
                .is_some_and(|token| !is_ours(token))
    }

    /// Returns the token of the user whom a trusted engine names.
    pub(super) async fn user_of_engine(
        &self,
        request: &TokenRequest,
        actor_token: &SecretString,
    ) -> Result<Token, TokenError> {
        let refused = |description: String| TokenError::refused(Code::InvalidGrant, description);
        let own = self
            .tokens
            .verify(actor_token.expose_secret(), Expiry::Enforce);
        let own = own.map_err(|error| refused(format!("actor_token: {error}")))?;
        if own.engine.is_some() {
            return Err(refused("actor_token must be the engine's own token".into()));
        }
        let actor = Actor {
            principal: own.principal,
            generation: own.generation,
        };
        self.trusted_engine(actor)
            .await
            .map_err(TokenError::of_grant)?;
        let subject = request.subject_token.as_ref();
        let user = subject.and_then(|jwt| claimed_subject(jwt.expose_secret()));
        let user = user.ok_or_else(|| refused("subject_token is no JWT with a sub".into()))?;
        let token = self.token_for(actor, &user).await;
        token.map_err(TokenError::of_grant)
    }

    /// Returns the key with which an engine asks its questions on access.
    pub fn opa_key(&self, engine: Actor) -> Result<String> {
        self.tokens.sign_opa_key(engine)
    }

    /// Identifies the engine that has sent a question. A refusal goes into the audit trail.
    pub async fn questioner(&self, opa_key: &str, request_id: Arc<str>) -> Result<Questioner> {
        let verify = async {
            let actor = self.tokens.verify_opa_key(opa_key)?;
            let (_, settings) = self.trusted_engine(actor).await?;
            Ok((actor, settings))
        };
        let (actor, settings) = verify.await.inspect_err(|error: &nunatak_catalog::Error| {
            if error.kind == ErrorKind::Unauthenticated {
                let record =
                    audit::record(&request_id, None, "authenticate", "Trino's OPA address");
                self.audit.note(audit::refused(record, error));
            }
        })?;
        Ok(Questioner {
            actor,
            request_id,
            settings,
        })
    }

    /// Returns the user whom an engine asks about, or `None` if the engine cannot act for it.
    pub async fn user_of(&self, engine: &Questioner, name: &str) -> Result<Option<Caller>> {
        match self.token_for(engine.actor, name).await {
            Ok(token) => {
                let request_id = Arc::clone(&engine.request_id);
                Ok(Some(Caller::new(Identity::Principal(token), request_id)))
            }
            Err(error) if error.kind == ErrorKind::Unauthenticated => Ok(None),
            Err(error) => Err(error),
        }
    }
}
