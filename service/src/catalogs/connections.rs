//! Turns the connection settings in a request into what is stored.

use nunatak_api_spec::Secret;
use nunatak_api_spec::management::{AuthenticationType, ConnectionConfigInfo};
use nunatak_catalog::{ErrorKind, Result};
use nunatak_store::StoredConnection;
use nunatak_store::sealing::Sealer;
use nunatak_text::credential_names::looks_like_credential;

/// A header also counts as a secret if its name contains one of these words.
const SECRET_HEADER_WORDS: [&str; 4] = ["auth", "key", "token", "signature"];

/// Moves the secrets out of the settings and seals them. The API never returns secrets, so an
/// update keeps the `earlier` ones that it leaves out, unless they would then be sent somewhere
/// else.
pub fn seal(
    sealer: &Sealer,
    mut config: ConnectionConfigInfo,
    earlier: Option<&StoredConnection>,
) -> Result<StoredConnection> {
    let mut secrets = config.authentication_parameters.secrets.take();
    let gives_login = !secrets.is_empty();
    for (key, value) in std::mem::take(&mut config.properties) {
        let header = key.strip_prefix("header.").map(str::to_ascii_lowercase);
        let is_secret = looks_like_credential(&key, &value);
        match header {
            Some(name)
                if is_secret || SECRET_HEADER_WORDS.iter().any(|word| name.contains(word)) =>
            {
                secrets.insert(key, Secret(value.into()));
            }
            None if is_secret => {
                return Err(ErrorKind::BadRequest.with(format!(
                    "The connection property {key} looks like a credential. Give it in \
                     authenticationParameters, or in storageConfigInfo.credentials, which are \
                     never returned"
                )));
            }
            _ => {
                config.properties.insert(key, value);
            }
        }
    }
    if let Some(uri) = &config.target.uri
        && looks_like_credential("uri", uri)
    {
        return Err(ErrorKind::BadRequest
            .with("uri must hold no password; give that in authenticationParameters"));
    }

    let mut stored = StoredConnection {
        config,
        secrets: None,
    };
    let earlier_secrets = earlier.and_then(|earlier| earlier.secrets.as_ref());
    if let Some(earlier) = earlier
        && let Some(sealed) = earlier_secrets
    {
        let login = &stored.config.authentication_parameters;
        let earlier_login = &earlier.config.authentication_parameters;
        let needs_earlier_login = !gives_login
            && login.authentication_type != AuthenticationType::Implicit
            && login.authentication_type == earlier_login.authentication_type
            && login.settings.bearer_token_file.is_none();
        if earlier.is_same_destination(&stored) {
            // New secrets must be able to replace those that were sealed under a key which is lost.
            let kept = if gives_login {
                sealer.unseal(sealed).unwrap_or_default()
            } else {
                sealer.unseal(sealed)?
            };
            for (name, secret) in kept {
                // A new login replaces the whole earlier login, but not the secret headers.
                if !gives_login || name.starts_with("header.") {
                    secrets.entry(name).or_insert(secret);
                }
            }
        } else if needs_earlier_login {
            return Err(ErrorKind::BadRequest.with(
                "A change to where a connection leads, or to its login, needs its secrets again",
            ));
        }
    }
    // A client removes a sealed header by giving it an empty value.
    secrets.retain(|_, secret| !secret.expose().is_empty());
    if !secrets.is_empty() {
        stored.secrets = Some(sealer.seal_anew(&secrets, earlier_secrets)?);
    }
    Ok(stored)
}
