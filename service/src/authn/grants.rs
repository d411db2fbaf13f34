//! The two OAuth2 grants by which a client gets a token: client credentials and token exchange.
//! They have nothing to do with the grants of privileges that the gate checks.

use std::net::IpAddr;

use nunatak_api_spec::management::AuditEntry;
use nunatak_api_spec::oauth::{
    ACCESS_TOKEN_TYPE, CLIENT_CREDENTIALS, JWT_TOKEN_TYPE, OAuthError, OAuthErrorCode as Code,
    TOKEN_EXCHANGE, TokenForm, TokenRequest, TokenResponse,
};
use nunatak_catalog::ErrorKind;
use secrecy::{ExposeSecret, SecretString};

use super::tokens::Expiry;
use super::{Authenticator, Scope, Token, secrets};
use crate::audit;
use nunatak_store::Login;

/// The reason why no token was issued.
#[derive(Debug)]
pub enum TokenError {
    /// The request was refused, and is answered in OAuth's error format.
    Refused(OAuthError),
    /// The request could not be decided, for example because the database is down or too many
    /// logins are waiting.
    Failed(nunatak_catalog::Error),
}

impl TokenError {
    pub fn refused(error: Code, description: impl Into<String>) -> Self {
        Self::Refused(OAuthError {
            error,
            error_description: description.into(),
        })
    }

    /// Turns a failure to authenticate into the refusal of a grant.
    pub(super) fn of_grant(error: nunatak_catalog::Error) -> Self {
        match error.kind {
            ErrorKind::Unauthenticated => Self::refused(Code::InvalidGrant, error.message),
            _ => Self::Failed(error),
        }
    }
}

impl From<nunatak_catalog::Error> for TokenError {
    fn from(error: nunatak_catalog::Error) -> Self {
        Self::Failed(error)
    }
}

type Result<T> = std::result::Result<T, TokenError>;

/// Where a login came from, for the audit trail and the throttle.
#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    pub source: IpAddr,
    pub request_id: &'a str,
}

impl Origin<'_> {
    /// The audit record of a login from this origin.
    pub fn record(self, principal: Option<&str>, scope: &str) -> AuditEntry {
        let record = audit::record(
            self.request_id,
            principal,
            audit::LOG_IN,
            &format!("a token, from {}", self.source),
        );
        AuditEntry {
            detail: Some(audit::storable(scope)),
            ..record
        }
    }
}

impl Authenticator {
    /// Answers a request to the token endpoint. `source` is the client's address.
    pub async fn issue(
        &self,
        form: &TokenForm,
        source: IpAddr,
        request_id: &str,
    ) -> Result<TokenResponse> {
        let origin = Origin { source, request_id };
        self.grant(form, origin).await.inspect_err(|error| {
            // A wrong secret is left out here, because `log_in` has recorded it with the name of
            // its principal.
            if let TokenError::Refused(OAuthError {
                error: Code::InvalidGrant | Code::InvalidScope,
                error_description,
            }) = error
            {
                let refusal = ErrorKind::Unauthenticated.with(error_description);
                self.audit
                    .note(audit::refused(origin.record(None, ""), &refusal));
            }
        })
    }

    async fn grant(&self, form: &TokenForm, origin: Origin<'_>) -> Result<TokenResponse> {
        let request = &form.request;
        let entitlement = match request.grant_type.as_deref() {
            Some(CLIENT_CREDENTIALS) => self.log_in(request, origin).await?,
            Some(TOKEN_EXCHANGE) => match &form.actor_token {
                Some(actor) if self.names_a_user(request) => {
                    self.user_of_engine(request, actor).await?
                }
                _ => self.subject_of_exchange(request, origin).await?,
            },
            Some(_) => {
                let description =
                    format!("grant_type must be {CLIENT_CREDENTIALS} or {TOKEN_EXCHANGE}");
                return Err(TokenError::refused(Code::UnsupportedGrantType, description));
            }
            None => {
                return Err(TokenError::refused(
                    Code::InvalidRequest,
                    "The form has no grant_type",
                ));
            }
        };
        let mut scope = request.scope.as_deref().unwrap_or_default();
        let mut engine = None;
        if let Some(actor) = entitlement.engine {
            let (name, _) = self
                .trusted_engine(actor)
                .await
                .map_err(TokenError::of_grant)?;
            engine = Some(name);
            // An engine repeats its own scope, whose roles are not its user's.
            scope = "";
        }
        let (name, token) = self.narrow(entitlement, scope).await?;
        self.audit.note(AuditEntry {
            engine,
            ..origin.record(Some(&name), &token.scope.to_string())
        });
        Ok(TokenResponse {
            access_token: self.tokens.sign(&token)?,
            token_type: "bearer",
            expires_in: self.tokens.lifetime.as_secs(),
            issued_token_type: ACCESS_TOKEN_TYPE,
            scope: token.scope.to_string(),
        })
    }

    /// Checks the client's id and secret, and returns the widest token that they entitle it to.
    async fn log_in(&self, request: &TokenRequest, origin: Origin<'_>) -> Result<Token> {
        let missing = || {
            let description = "Send client_id and client_secret, in the form or as HTTP Basic";
            TokenError::refused(Code::InvalidClient, description)
        };
        let client_id = request.client_id.as_ref().ok_or_else(missing)?;
        let secret = request.client_secret.as_ref().ok_or_else(missing)?;
        let wrong = ErrorKind::Unauthenticated.with("The client id or secret is wrong");
        // No principal has a malformed id, and the database may refuse to look one up. All such ids
        // become the empty id, so they also share one entry in the throttle for each address.
        let client_id = if secrets::check_client_id(client_id).is_ok() {
            client_id
        } else {
            ""
        };
        let login = self.store.login(client_id).await?;
        let name = login.as_ref().map(|login| login.name.clone());
        let accepted = self
            .check_secret(login, client_id, secret, origin.source)
            .await?;
        if let Some(login) = accepted {
            return Ok(Token {
                principal: login.principal,
                generation: login.token_generation,
                scope: Scope::All,
                engine: None,
            });
        }
        // The record names the principal and never the client id that was sent, because people do
        // type their secret into the wrong field.
        self.audit
            .note(audit::refused(origin.record(name.as_deref(), ""), &wrong));
        Err(TokenError::refused(Code::InvalidClient, wrong.message))
    }

    /// Returns `login` if the secret matches one of its hashes.
    async fn check_secret(
        &self,
        login: Option<Login>,
        client_id: &str,
        secret: &SecretString,
        source: IpAddr,
    ) -> Result<Option<Login>> {
        let hashes = login.iter().flat_map(|login| &login.secret_hashes);
        let (generated, chosen): (Vec<_>, Vec<_>) =
            hashes.partition(|hash| secrets::is_generated(hash));
        // A generated secret cannot be guessed at any speed, so it is checked before the throttle,
        // and its owner never waits behind someone who is guessing.
        if secrets::matches_any(secret, &generated).await? {
            return Ok(login);
        }
        let attempt = self.throttle.begin(client_id, source).await?;
        if secrets::matches_any(secret, &chosen).await? {
            return Ok(login);
        }
        attempt.failed();
        Ok(None)
    }

    /// Verifies the token that a client offers in exchange for a new one.
    ///
    /// Iceberg's Java client refreshes a token by exchanging it. Once the token has expired, that
    /// client also sends its id and secret. Those then prove who is asking, and the token's expiry
    /// is ignored.
    async fn subject_of_exchange(
        &self,
        request: &TokenRequest,
        origin: Origin<'_>,
    ) -> Result<Token> {
        let supported = |token_type: &Option<String>| {
            token_type
                .as_deref()
                .is_none_or(|token_type| [ACCESS_TOKEN_TYPE, JWT_TOKEN_TYPE].contains(&token_type))
        };
        let has_supported_types =
            supported(&request.subject_token_type) && supported(&request.requested_token_type);
        let subject = match &request.subject_token {
            Some(subject) if has_supported_types => subject,
            _ => {
                let description = format!(
                    "Token exchange takes a subject_token of type {ACCESS_TOKEN_TYPE}, \
                     and gives one"
                );
                return Err(TokenError::refused(Code::InvalidRequest, description));
            }
        };
        let verify = |expiry| {
            let verified = self.tokens.verify(subject.expose_secret(), expiry);
            verified.map_err(|error| TokenError::refused(Code::InvalidGrant, error.message))
        };
        if request.client_secret.is_none() {
            return verify(Expiry::Enforce);
        }
        let client = self.log_in(request, origin).await?;
        let token = verify(Expiry::Ignore)?;
        let holder = token
            .engine
            .map_or(token.principal, |engine| engine.principal);
        if client.principal != holder {
            return Err(TokenError::refused(
                Code::InvalidGrant,
                "The token belongs to another principal",
            ));
        }
        Ok(token)
    }

    /// Checks that `entitlement` has not been revoked, and applies the requested scope, which can
    /// only narrow it. Returns the principal's name and the token to issue.
    async fn narrow(&self, entitlement: Token, requested: &str) -> Result<(String, Token)> {
        let principal = self.store.principal_access(entitlement.principal).await?;
        let principal =
            principal.filter(|principal| entitlement.survives(principal.token_generation));
        let principal = principal.ok_or_else(|| {
            TokenError::refused(
                Code::InvalidGrant,
                "The token was revoked: its principal was deleted or its secret reset",
            )
        })?;
        let requested = Scope::parse(requested).map_err(|word| {
            let description =
                format!("Unknown scope {word}: use PRINCIPAL_ROLE:ALL or PRINCIPAL_ROLE:<role>");
            TokenError::refused(Code::InvalidScope, description)
        })?;
        let Scope::Roles(roles) = &requested else {
            return Ok((principal.name, entitlement));
        };
        for role in roles {
            let is_held = principal.roles.iter().any(|held| held.name == *role);
            if !entitlement.scope.allows(role) || !is_held {
                return Err(TokenError::refused(
                    Code::InvalidScope,
                    format!("The caller does not have the role {role}"),
                ));
            }
        }
        let token = Token {
            scope: requested,
            ..entitlement
        };
        Ok((principal.name, token))
    }
}
