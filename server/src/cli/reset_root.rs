//! `nunatak reset-root`: the way back in, for someone who has the database but no credential.

use secrecy::ExposeSecret;

use super::Failure;
use super::bootstrap::root_credential;
use crate::audit;
use crate::settings::{DatabaseUrl, Settings};
use crate::store::Store;

pub async fn reset_root(settings: Settings) -> Result<(), Failure> {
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
    let recording = store.recording(vec![audit::record("", None, "reset-root", "principal root")]);
    recording.reset_root(&credential.to_stored().await?).await?;
    match settings.root_credential {
        Some(_) => println!("The root credential is now the one in the settings."),
        None => println!(
            "Root credential, shown only this once: {}:{}",
            credential.client_id,
            credential.secret.expose_secret()
        ),
    }
    store.close().await;
    Ok(())
}
