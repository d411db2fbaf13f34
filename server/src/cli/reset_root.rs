//! `nunatak reset-root`: the way back in, for someone who has the database but no credential.

use clap::Command;
use secrecy::ExposeSecret;

use super::bootstrap::root_credential;
use super::output::Output;
use super::{Failure, documented};
use crate::audit;
use crate::settings::{DatabaseUrl, Settings};
use crate::store::Store;

pub fn command() -> Command {
    documented(
        "reset-root",
        "Give root a new credential, directly in the database",
        &["reset-root --data-dir /srv/nunatak"],
    )
}

pub async fn reset_root(settings: Settings, output: Output) -> Result<(), Failure> {
    const NOTHING_THERE: &str = "no server has been started on this database; \
                                 give the same NUNATAK_DATA_DIR or NUNATAK_DATABASE_URL as for `nunatak serve`";
    if matches!(&settings.database, DatabaseUrl::Sqlite(file) if !file.exists()) {
        return Err(NOTHING_THERE.into());
    }
    let store = Store::open(&settings.database).await?;
    if !store.is_bootstrapped().await? {
        return Err(NOTHING_THERE.into());
    }
    let credential = root_credential(&settings)?;
    let recording = store.recording(vec![audit::record(
        "",
        None,
        "reset-root",
        "principal root",
    )]);
    recording.reset_root(&credential.to_stored().await?).await?;
    let generated = settings
        .root_credential
        .is_none()
        .then(|| credential.secret.expose_secret());
    output.json(&serde_json::json!({"clientId": credential.client_id, "clientSecret": generated}));
    match settings.root_credential {
        Some(_) => output.text("The root credential is now the one in the settings."),
        None => output.text(format!(
            "Root credential, shown only this once: {}:{}",
            credential.client_id,
            credential.secret.expose_secret()
        )),
    }
    store.close().await;
    Ok(())
}
