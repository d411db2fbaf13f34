//! The bodies of the token route, which supports client credentials (RFC 6749) and token exchange
//! (RFC 8693).

use secrecy::SecretString;
use serde::Serialize;
use utoipa::ToSchema;

/// The `grant_type` that exchanges a client id and secret for a token.
pub const CLIENT_CREDENTIALS: &str = "client_credentials";
/// The `grant_type` that exchanges a token for a new one.
pub const TOKEN_EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
/// The name that RFC 8693 gives to the type of an OAuth access token.
pub const ACCESS_TOKEN_TYPE: &str = "urn:ietf:params:oauth:token-type:access_token";
/// The name that RFC 8693 gives to the type of a JSON Web Token.
pub const JWT_TOKEN_TYPE: &str = "urn:ietf:params:oauth:token-type:jwt";

#[derive(Debug, Default, ToSchema)]
pub struct TokenRequest {
    /// `client_credentials`, or `urn:ietf:params:oauth:grant-type:token-exchange` to refresh a token.
    #[schema(required, value_type = String)]
    pub grant_type: Option<String>,
    pub scope: Option<String>,
    /// May be sent as HTTP Basic instead, with the secret.
    pub client_id: Option<String>,
    #[schema(value_type = Option<String>, format = Password)]
    pub client_secret: Option<SecretString>,
    /// The token to refresh.
    #[schema(value_type = Option<String>, format = Password)]
    pub subject_token: Option<SecretString>,
    pub subject_token_type: Option<String>,
    pub requested_token_type: Option<String>,
}

/// Everything that a request for a token can hold.
#[derive(Debug, Default, ToSchema)]
#[non_exhaustive]
pub struct TokenForm {
    #[serde(flatten)]
    pub request: TokenRequest,
    /// A trusted engine's own token. The `subject_token` is then a JWT whose `sub` names its user.
    #[schema(value_type = Option<String>, format = Password)]
    pub actor_token: Option<SecretString>,
}

#[derive(Serialize, ToSchema)]
pub struct TokenResponse {
    pub access_token: String,
    pub token_type: &'static str,
    /// Seconds.
    pub expires_in: u64,
    pub issued_token_type: &'static str,
    pub scope: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OAuthErrorCode {
    InvalidRequest,
    InvalidClient,
    InvalidGrant,
    UnsupportedGrantType,
    InvalidScope,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct OAuthError {
    pub error: OAuthErrorCode,
    pub error_description: String,
}
