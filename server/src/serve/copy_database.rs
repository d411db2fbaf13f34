//! `nunatak copy-database`, which copies a stopped server's SQLite database to PostgreSQL.

use clap::Args;
use nunatak_cli::output::Output;
use nunatak_cli::{Failure, examples};
use nunatak_service::{DatabaseUrl, SECRET_KEY_FILE, offline};
use serde_json::json;

use crate::settings::{Settings, SettingsArgs, database_url};

#[derive(Args)]
#[command(after_help = examples(&["copy-database --to postgres://nunatak@db/nunatak"]))]
pub struct CopyDatabaseArgs {
    /// The empty PostgreSQL database, as postgres://…
    // clap takes any text here, because its errors quote the value, and this may hold a password.
    #[arg(
        long,
        value_name = "URL",
        env = "NUNATAK_COPY_TO",
        hide_env_values = true
    )]
    to: String,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub settings: SettingsArgs,
}

pub async fn run(args: &CopyDatabaseArgs, settings: &Settings) -> Result<(), Failure> {
    let Ok(target @ DatabaseUrl::Postgres(_)) = database_url(args.to.trim()) else {
        return Err("--to must be a postgres://… URL".into());
    };
    let copied = offline::copy_database(&settings.service, &target).await?;

    let output = args.output;
    output.json(&json!({"copiedRows": copied.rows}));
    output.text(format!(
        "Copied {} rows. Start the server with NUNATAK_DATABASE_URL set to the new database.",
        copied.rows
    ));
    output.text(format!(
        "Move {} away, so that no server goes on from the old copy.",
        copied.source.display()
    ));
    // On SQLite the server generates its key, but on PostgreSQL the key has to be in the settings.
    if settings.service.secret_key.is_none() {
        let key_file = settings.service.data_dir.join(SECRET_KEY_FILE);
        output.text(format!(
            "Set NUNATAK_SECRET_KEY to the content of {}, which its stored keys are sealed under.",
            key_file.display()
        ));
    }
    Ok(())
}
