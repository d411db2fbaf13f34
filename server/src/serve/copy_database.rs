//! `nunatak copy-database`: moves a stopped server from SQLite to PostgreSQL.

use crate::settings::{Settings, database_url};
use clap::{ArgMatches, Command};
use nunatak_cli::output::Output;
use nunatak_cli::{Failure, documented};
use nunatak_service::offline::{self, Copied};
use nunatak_service::{DatabaseUrl, SECRET_KEY_FILE};

const TO: &str = "to";

pub fn command() -> Command {
    let target = clap::Arg::new(TO)
        .long(TO)
        .value_name("URL")
        .help("The empty PostgreSQL database, as postgres://…")
        .env("NUNATAK_COPY_TO")
        .hide_env_values(true);
    documented(
        "copy-database",
        "Copy a stopped server's SQLite database to PostgreSQL",
        &["copy-database --to postgres://nunatak@db/nunatak"],
    )
    .arg(target.required(true))
}

pub async fn copy_database(settings: Settings, arguments: &ArgMatches) -> Result<(), Failure> {
    let url = arguments
        .get_one::<String>(TO)
        .map(|url| database_url(url.trim()));
    let Some(Ok(target @ DatabaseUrl::Postgres(_))) = url else {
        return Err("--to must be a postgres://… URL".into());
    };
    let Copied { rows, source: file } = offline::copy_database(&settings.service, &target).await?;
    let output = Output::of(arguments);
    output.json(&serde_json::json!({"copiedRows": rows}));
    output.text(format!(
        "Copied {rows} rows. Start the server with NUNATAK_DATABASE_URL set to the new database."
    ));
    output.text(format!(
        "Move {} away, so that no server goes on from the old copy.",
        file.display()
    ));
    if settings.service.secret_key.is_none() {
        let key_file = settings.service.data_dir.join(SECRET_KEY_FILE);
        output.text(format!(
            "Set NUNATAK_SECRET_KEY to the content of {}, which its stored keys are sealed under.",
            key_file.display()
        ));
    }
    Ok(())
}
