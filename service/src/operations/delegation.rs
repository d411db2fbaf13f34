//! Gives clients access to a table's files, which Iceberg calls *access delegation*.
//!
//! There are two ways. The server can *vend* short-lived credentials that reach only the table's
//! folders, or it can *sign* each of the client's S3 requests. In an external catalog, credentials
//! that the upstream has vended are passed on instead.
//!
//! A *staged* table has been prepared by a create but not yet committed, so the catalog has no
//! entry for it. The client is therefore given a list of the table's folders, and sends that list
//! back whenever it asks for credentials or a signature.

use std::time::Duration;

use nunatak_api_spec::StringMap;
use nunatak_api_spec::delegation::{
    RemoteSignRequest, RemoteSignResult, RemoteSigningConfig, StorageCredential, TableAccess,
};
use nunatak_api_spec::management::ReadRestrictions;
use nunatak_api_spec::scan::PLANNING_MODE;
use nunatak_catalog::{ErrorKind, Loaded, Result, TableName, now_ms, url_segment};
use nunatak_storage::Location;
use xxhash_rust::xxh3::xxh3_64;

use super::CatalogSession;
use crate::gate::{Action, DataCheck, DataPermit, Permit};

/// The query parameter in which a client lists the folders of a staged table. The list needs no
/// signature, because the folders pass the same checks as when a create asks for them.
pub const STAGED: &str = "staged";
const FOLDER_SEPARATOR: &str = "\n";
const MAX_STAGED_FOLDERS: usize = 8;
const PAUSE_OF_RENEWAL_LOOP: Duration = Duration::from_secs(2);

/// The kinds of access that the client has asked for. It gets credentials if they can be given,
/// otherwise signing, and otherwise neither. If it asks for both, it also gets signing where the
/// store would not let a credential do all that the client may.
#[derive(Debug, Clone, Copy, Default)]
pub struct Wanted {
    pub credentials: bool,
    pub signing: bool,
    /// Whether the client may still need signatures after it has dropped the table. Spark purges a
    /// table by dropping it first, and then has the deletion of each file signed.
    pub signs_after_drop: bool,
    /// Whether the client puts a bucket's name straight after the S3 endpoint, as ClickHouse does.
    pub needs_slash_after_endpoint: bool,
}

impl Wanted {
    /// Asks for the metadata alone.
    pub const NOTHING: Self = Self {
        credentials: false,
        signing: false,
        signs_after_drop: false,
        needs_slash_after_endpoint: false,
    };

    pub(super) fn data_check(self) -> DataCheck {
        if self.credentials || self.signing {
            DataCheck::Make
        } else {
            DataCheck::Skip
        }
    }
}

/// A table's metadata, with one caller's access to its files.
pub struct Delegated {
    pub loaded: Loaded,
    pub access: TableAccess,
    /// What the caller, who is then a trusted engine, has to apply.
    pub read_restrictions: Option<ReadRestrictions>,
}

/// Makes the paths at which a client renews a table's credentials or has requests signed. They are
/// relative to the catalog's address.
struct AccessPaths {
    table: String,
    /// The list of folders that the client is to send back, if the catalog will not know the table.
    staged: Option<String>,
}

impl AccessPaths {
    fn new(session: &CatalogSession, name: &TableName, staged: Option<String>) -> Self {
        let catalog = url_segment(session.catalog.as_str());
        let namespace = url_segment(name.namespace.path());
        let table = url_segment(name.name.as_str());
        Self {
            table: format!("v1/{catalog}/namespaces/{namespace}/tables/{table}"),
            staged,
        }
    }

    fn to(&self, route: &str) -> String {
        let query = self
            .staged
            .as_deref()
            .map(|folders| format!("?{STAGED}={}", url_segment(folders)));
        format!("{}/{route}{}", self.table, query.unwrap_or_default())
    }
}

/// Returns the settings that every caller gets, and adds credentials or signing if the client wants
/// them and the permit allows them.
pub(super) async fn table_access(
    session: &CatalogSession,
    permit: &Permit,
    name: &TableName,
    loaded: &Loaded,
    wanted: Wanted,
) -> Result<TableAccess> {
    let mut access = delegate(session, permit, name, loaded, wanted).await?;
    if wanted.needs_slash_after_endpoint {
        let credentials = access.storage_credentials.iter_mut();
        let configs = credentials.map(|credential| &mut credential.config);
        for config in configs.chain([&mut access.config]) {
            if let Some(endpoint) = config.get_mut("s3.endpoint")
                && !endpoint.ends_with('/')
            {
                endpoint.push('/');
            }
        }
    }
    Ok(access)
}

async fn delegate(
    session: &CatalogSession,
    permit: &Permit,
    name: &TableName,
    loaded: &Loaded,
    wanted: Wanted,
) -> Result<TableAccess> {
    let mut access = plain_access(permit, loaded);
    let Some(data) = permit.data().filter(|data| !data.is_withheld()) else {
        return Ok(access);
    };
    let folder_list = || {
        loaded
            .folders
            .iter()
            .map(Location::as_str)
            .collect::<Vec<_>>()
            .join(FOLDER_SEPARATOR)
    };
    let is_staged = loaded.file.is_none();
    let staged = if is_staged { Some(folder_list()) } else { None };
    let mut paths = AccessPaths::new(session, name, staged);

    if wanted.credentials
        && let Some(upstream) = &loaded.upstream_access
        && !upstream.credentials.is_empty()
    {
        // The upstream cannot be asked again about a staged table, so there is no way to refresh.
        let refresh_path = if is_staged {
            None
        } else {
            Some(paths.to("credentials"))
        };
        access.config.extend(upstream.config.clone());
        let credentials = data.pass_on(upstream, refresh_path.as_deref());
        let file = loaded.file.as_deref().unwrap_or_default();
        return Ok(with_credentials(access, credentials, file));
    }
    if loaded.folders.is_empty() {
        return Ok(access);
    }
    let can_vend = wanted.credentials && data.can_vend();
    if can_vend && !(wanted.signing && data.prefers_signing(&loaded.folders).await) {
        let spelled = spelling_sample(permit, loaded.file.as_deref())?;
        match vend(data, &loaded.folders, &paths, spelled).await {
            Ok(credentials) => return Ok(with_credentials(access, credentials, spelled)),
            // The client should retry after an outage. Any other failure to vend must not keep the
            // client from the metadata.
            Err(error) if error.kind == ErrorKind::Unavailable => return Err(error),
            Err(error) => {
                tracing::warn!(
                    catalog = %session.catalog,
                    table = %name,
                    %error,
                    "cannot vend credentials"
                );
            }
        }
    }
    if wanted.signing && data.can_sign() {
        // A dropped table is like a staged one: it has files, but no entry in the catalog.
        if wanted.signs_after_drop && !is_staged {
            paths.staged = Some(folder_list());
        }
        access = with_signing(access, paths);
    }
    Ok(access)
}

/// A location that shows how the table spells its locations: its metadata file or, for a staged
/// table, the catalog's base location.
fn spelling_sample<'a>(permit: &'a Permit, file: Option<&'a str>) -> Result<&'a str> {
    match file {
        Some(file) => Ok(file),
        None => permit.catalog().definition.base_location(),
    }
}

fn with_credentials(
    mut access: TableAccess,
    credentials: Vec<StorageCredential>,
    file: &str,
) -> TableAccess {
    // Older clients read a single credential from `config`, so they get the one that reaches the
    // metadata file.
    let for_metadata = credentials
        .iter()
        .find(|credential| file.starts_with(&credential.prefix));
    if let Some(credential) = for_metadata.or(credentials.first()) {
        access.config.extend(credential.config.clone());
    }
    TableAccess {
        storage_credentials: credentials,
        ..access
    }
}

/// Adds the settings that make a client send its S3 requests to us for signing.
fn with_signing(mut access: TableAccess, paths: AccessPaths) -> TableAccess {
    let endpoint = paths.to("sign");
    // PyIceberg shares one signer among all tables whose other settings are equal, and would send
    // one table's requests to another table's route. So each table gets PyIceberg's usual timeout
    // plus a tiny fraction of its own.
    let timeout = format!("60.{:012}", xxh3_64(endpoint.as_bytes()) % 1_000_000_000);
    let settings = [
        ("s3.remote-signing-enabled", "true"),
        ("signer.endpoint", &endpoint),
        ("s3.signer.endpoint", &endpoint),
        // PyIceberg signs remotely only with this signer and this FileIO.
        ("s3.signer", "S3V4RestSigner"),
        ("py-io-impl", "pyiceberg.io.fsspec.FsspecFileIO"),
        ("s3.connect-timeout", &timeout),
    ];
    access
        .config
        .extend(settings.map(|(key, value)| (key.to_owned(), value.to_owned())));
    let mut properties = StringMap::new();
    if let Some(folders) = paths.staged {
        properties.insert(STAGED.to_owned(), folders);
    }
    TableAccess {
        remote_signing_config: Some(RemoteSigningConfig { properties }),
        ..access
    }
}

/// Like [`table_access`], for a table that has just been created. An error would tell the client
/// that the create had failed, so the reply goes without access instead, and the next load reports
/// the cause. A staged create has changed nothing, and does fail.
pub(super) async fn new_table_access(
    session: &CatalogSession,
    permit: &Permit,
    name: &TableName,
    loaded: Loaded,
    wanted: Wanted,
) -> Result<Delegated> {
    let access = match table_access(session, permit, name, &loaded, wanted).await {
        Err(error) if loaded.file.is_some() => {
            tracing::warn!(
                catalog = %session.catalog,
                table = %name,
                %error,
                "created a table but cannot vend for it"
            );
            plain_access(permit, &loaded)
        }
        outcome => outcome?,
    };
    Ok(Delegated {
        loaded,
        access,
        read_restrictions: None,
    })
}

/// The settings that tell a client where the object store is. The catalog's own storage settings
/// are included only if they reach the table's folders.
pub(super) fn store_config(permit: &Permit, loaded: &Loaded) -> StringMap {
    let mut config = loaded
        .upstream_access
        .as_ref()
        .map(|upstream| upstream.config.clone())
        .unwrap_or_default();
    if !loaded.folders.is_empty() {
        config.extend(permit.client_config());
    }
    config
}

/// The settings that every caller gets, even one who may not read the table's files.
fn plain_access(permit: &Permit, loaded: &Loaded) -> TableAccess {
    let mut config = store_config(permit, loaded);
    if let Some(mode) = permit.planning_mode(loaded) {
        config.insert(PLANNING_MODE.into(), mode.as_str().into());
    }
    TableAccess {
        config,
        ..TableAccess::default()
    }
}

/// Vends credentials for the folders. Clients match a credential's prefix as text, so each prefix
/// is written in the same way as the location `spelled`.
async fn vend(
    data: &DataPermit,
    folders: &[Location],
    paths: &AccessPaths,
    spelled: &str,
) -> Result<Vec<StorageCredential>> {
    let mut credentials = data.vend(folders, &paths.to("credentials")).await?;
    for credential in &mut credentials {
        credential.prefix = Location::respell(&credential.prefix, spelled);
    }
    Ok(credentials)
}

/// Returns fresh credentials for a table, or none if the catalog cannot vend any. `staged` is the
/// value of the [`STAGED`] parameter.
pub async fn credentials(
    session: &CatalogSession,
    name: &TableName,
    staged: Option<&str>,
) -> Result<Vec<StorageCredential>> {
    let issue = |permit: Permit, folders: Folders| async move {
        let data = permit.require_data()?;
        let paths = AccessPaths::new(session, name, folders.staged);
        if paths.staged.is_none()
            && let Some(upstream) = permit.upstream_access(name).await?
            && !upstream.credentials.is_empty()
        {
            return Ok(data.pass_on(&upstream, Some(&paths.to("credentials"))));
        }
        if !data.can_vend() || folders.locations.is_empty() {
            return Ok(Vec::new());
        }
        let spelled = spelling_sample(&permit, folders.file.as_deref())?;
        vend(data, &folders.locations, &paths, spelled).await
    };
    // Credentials may be used to write, so a staged table's folders are checked for that.
    let to_write = true;
    let credentials = use_data(session, name, staged, to_write, issue).await?;
    if credentials.iter().any(is_due_for_renewal_on_gcs) {
        tokio::time::sleep(PAUSE_OF_RENEWAL_LOOP).await;
    }
    Ok(credentials)
}

/// Java's `GCSFileIO` asks again at once if it gets a token with under five minutes left, and
/// Google's metadata service hands out the same token until about then. The client would fail
/// without the expiry or the address for renewals, so all that can be done is to slow it down.
fn is_due_for_renewal_on_gcs(credential: &StorageCredential) -> bool {
    const JAVA_RENEWS_BEFORE_MS: i64 = 5 * 60 * 1000;
    let expiry = credential.config.get("gcs.oauth2.token-expires-at");
    let expiry = expiry.and_then(|millis| millis.parse::<i64>().ok());
    expiry.is_some_and(|expiry| expiry <= now_ms() + JAVA_RENEWS_BEFORE_MS)
}

/// Signs an S3 request that stays within the table's folders. A staged table's folders are listed
/// either in `staged` or in the request's properties.
pub async fn sign(
    session: &CatalogSession,
    name: &TableName,
    staged: Option<&str>,
    request: &RemoteSignRequest,
) -> Result<RemoteSignResult> {
    let staged = staged.or_else(|| Some(request.properties.as_ref()?.get(STAGED)?.as_str()));
    let adds_a_file = request.method.eq_ignore_ascii_case("PUT");
    let sign = |permit: Permit, folders: Folders| async move {
        permit
            .require_data()?
            .sign(&folders.locations, request)
            .await
    };
    use_data(session, name, staged, adds_a_file, sign).await
}

/// The folders that a table's files may be in.
struct Folders {
    locations: Vec<Location>,
    /// The table's metadata file, unless it is staged.
    file: Option<String>,
    /// The client's list of the folders, if the table is still staged.
    staged: Option<String>,
}

/// Runs `operation` on the table's folders or, if there is no such table, on the folders that
/// `staged` lists. `to_write` says that the client may be about to write there.
async fn use_data<T, F>(
    session: &CatalogSession,
    name: &TableName,
    staged: Option<&str>,
    to_write: bool,
    operation: impl Fn(Permit, Folders) -> F,
) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let operation = &operation;
    let on_existing = |permit: Permit| async move {
        let (file, locations) = permit.table_folders(name).await?;
        let folders = Folders {
            locations,
            file: Some(file),
            staged: None,
        };
        operation(permit, folders).await
    };
    let outcome = session
        .admit_and_run(Action::UseData(name), DataCheck::Make, on_existing)
        .await;
    let list = match (outcome, staged) {
        (Err(error), Some(list)) if error.kind == ErrorKind::NoSuchTable => list,
        (outcome, _) => return outcome,
    };
    let permit = session
        .admit_checking(Action::UseStagedData(name), DataCheck::Make)
        .await?;
    let listed: Vec<&str> = list
        .split(FOLDER_SEPARATOR)
        .take(MAX_STAGED_FOLDERS)
        .collect();
    let locations = permit
        .backend()?
        .staged_folders(name, &listed, to_write)
        .await?;
    let folders = Folders {
        locations,
        file: None,
        staged: Some(list.to_owned()),
    };
    operation(permit, folders).await
}
