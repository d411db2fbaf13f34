//! `nunatak copy-database`: moves a stopped server from SQLite to PostgreSQL.

use clap::{ArgMatches, Command};

use super::call::option;
use super::output::Output;
use super::{Failure, documented};
use crate::data_dir;
use crate::settings::{DatabaseUrl, Settings};
use crate::store::Store;

const TO: &str = "to";

pub fn command() -> Command {
    let target = option(TO, "URL", "The empty PostgreSQL database, as postgres://…")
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
        .map(|url| DatabaseUrl::parse(url.trim()));
    let Some(Ok(target @ DatabaseUrl::Postgres(_))) = url else {
        return Err("--to must be a postgres://… URL".into());
    };
    let file = match &settings.database {
        DatabaseUrl::Sqlite(file) if file.exists() => file,
        _ => return Err("there is no SQLite database; give the same NUNATAK_DATA_DIR or NUNATAK_DATABASE_URL as for `nunatak serve`".into()),
    };
    let _alone = data_dir::exclude_servers(file)?.ok_or(
        "a server is using the SQLite database; stop it first, or its next commits would be lost",
    )?;
    let from = Store::open(&settings.database).await?;
    let to = Store::open(&target).await?;
    let rows = from.copy_to(&to).await?;
    tokio::join!(from.close(), to.close());

    let output = Output::of(arguments);
    output.json(&serde_json::json!({"copiedRows": rows}));
    output.text(format!(
        "Copied {rows} rows. Start the server with NUNATAK_DATABASE_URL set to the new database."
    ));
    output.text(format!(
        "Move {} away, so that no server goes on from the old copy.",
        file.display()
    ));
    if settings.secret_key.is_none() {
        let key_file = settings.data_dir.join(data_dir::SECRET_KEY_FILE);
        output.text(format!(
            "Set NUNATAK_SECRET_KEY to the content of {}, which its stored keys are sealed under.",
            key_file.display()
        ));
    }
    Ok(())
}
