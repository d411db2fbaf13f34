//! `nunatak reset-root`: the way back in, for someone who has the database but no credential.

use crate::settings::Settings;
use clap::Command;
use nunatak_cli::output::Output;
use nunatak_cli::{Failure, documented};
use nunatak_service::offline;
use secrecy::ExposeSecret;

pub fn command() -> Command {
    documented(
        "reset-root",
        "Give root a new credential, directly in the database",
        &["reset-root --data-dir /srv/nunatak"],
    )
}

pub async fn reset_root(settings: Settings, output: Output) -> Result<(), Failure> {
    let credential = offline::reset_root(&settings.service).await?;
    let generated = settings
        .service
        .root_credential
        .is_none()
        .then(|| credential.secret.expose_secret());
    output.json(&serde_json::json!({"clientId": credential.client_id, "clientSecret": generated}));
    match settings.service.root_credential {
        Some(_) => output.text("The root credential is now the one in the settings."),
        None => output.text(format!(
            "Root credential, shown only this once: {}:{}",
            credential.client_id,
            credential.secret.expose_secret()
        )),
    }
    Ok(())
}
