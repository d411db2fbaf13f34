//! `nunatak reset-root`, which gives the root principal a new credential. It is for an
//! administrator who can open the database but can no longer log in.

use clap::Args;
use nunatak_cli::output::Output;
use nunatak_cli::{Failure, examples};
use nunatak_service::offline;
use secrecy::ExposeSecret;
use serde_json::json;

use crate::settings::{Settings, SettingsArgs};

#[derive(Args)]
#[command(after_help = examples(&["reset-root --data-dir /srv/nunatak"]))]
pub struct ResetRootArgs {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub settings: SettingsArgs,
}

pub async fn run(args: &ResetRootArgs, settings: &Settings) -> Result<(), Failure> {
    let credential = offline::reset_root(&settings.service).await?;
    let client_id = &credential.client_id;
    // A secret is printed only if it was generated. One from the settings is known already.
    if settings.service.root_credential.is_some() {
        args.output.show(
            &json!({"clientId": client_id, "clientSecret": null}),
            "The root credential is now the one in the settings.",
        );
    } else {
        let secret = credential.secret.expose_secret();
        args.output.show(
            &json!({"clientId": client_id, "clientSecret": secret}),
            format!("Root credential, shown only this once: {client_id}:{secret}"),
        );
    }
    Ok(())
}
