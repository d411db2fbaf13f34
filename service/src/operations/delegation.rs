//! Gives clients access to a table's files, by vending credentials or by signing their requests.

use nunatak_api_spec::StringMap;
use nunatak_api_spec::delegation::{
    RemoteSignRequest, RemoteSignResult, RemoteSigningConfig, StorageCredential, TableAccess,
};
use nunatak_api_spec::scan::PLANNING_MODE;
use nunatak_catalog::{ErrorKind, Loaded, Result, TableName, url_segment};
use nunatak_storage::Location;
use xxhash_rust::xxh3::xxh3_64;

use super::CatalogSession;
use crate::gate::{Action, DataCheck, DataPermit, Permit};

/// The parameter by which a client names the folders of a table that is staged, and so unknown to us. It
/// needs no signature: the folders pass the same checks as when a create asks for them.
pub const STAGED: &str = "staged";
const FOLDER_SEPARATOR: &str = "\n";
const MAX_STAGED_FOLDERS: usize = 8;

/// What the client has asked for. It gets the first that can be given, or else nothing.
#[derive(Debug, Clone, Copy, Default)]
pub struct Wanted {
    pub credentials: bool,
    pub signing: bool,
    /// Spark purges by dropping a table first, and then having the deletion of each file signed.
    pub signs_after_drop: bool,
}

impl Wanted {
    pub const NOTHING: Self = Self {
        credentials: false,
        signing: false,
        signs_after_drop: false,
    };

    pub(super) fn data_check(self) -> DataCheck {
        if self.credentials || self.signing {
            DataCheck::Make
        } else {
            DataCheck::Skip
        }
    }
}

/// A table as one caller gets it.
pub struct Delegated {
    pub loaded: Loaded,
    pub access: TableAccess,
}

/// The routes at which a client comes back about a table, relative to the catalog's address.
struct Routes {
    table: String,
    staged: Option<String>,
}

impl Routes {
    fn new(session: &CatalogSession, name: &TableName, staged: Option<String>) -> Self {
        let [catalog, namespace, table] = [
            session.catalog.as_str(),
            name.namespace.path(),
            name.name.as_str(),
        ]
        .map(url_segment);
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

pub(super) async fn table_access(
    session: &CatalogSession,
    permit: &Permit,
    name: &TableName,
    loaded: &Loaded,
    wanted: Wanted,
) -> Result<TableAccess> {
    let mut access = plain_access(permit, loaded);
    let Some(data) = permit.data() else {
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
    let routes = Routes::new(session, name, loaded.file.is_none().then(folder_list));

    if let Some(upstream) = loaded
        .upstream_access
        .as_ref()
        .filter(|upstream| wanted.credentials && !upstream.credentials.is_empty())
    {
        // The upstream cannot be asked again about a table that is only staged.
        let refresh_path = loaded.file.is_some().then(|| routes.to("credentials"));
        access.config.extend(upstream.config.clone());
        return Ok(with_credentials(
            access,
            data.pass_on(upstream, refresh_path.as_deref()),
            loaded.file.as_deref().unwrap_or_default(),
        ));
    }
    if loaded.folders.is_empty() {
        return Ok(access);
    }
    if wanted.credentials && data.can_vend() {
        let spelled = loaded
            .file
            .as_deref()
            .map_or_else(|| permit.catalog().definition.base_location(), Ok)?;
        match vend(data, &loaded.folders, &routes, spelled).await {
            Ok(credentials) => return Ok(with_credentials(access, credentials, spelled)),
            // An outage is worth the client's retry. Anything else must not keep it from the metadata.
            Err(error) if error.kind == ErrorKind::Unavailable => return Err(error),
            Err(error) => {
                tracing::warn!(catalog = %session.catalog, table = %name, %error, "cannot vend credentials")
            }
        }
    }
    if wanted.signing && data.can_sign() {
        // A dropped table is like a staged one: it has files, and we know nothing of it.
        let staged = routes
            .staged
            .or_else(|| wanted.signs_after_drop.then(folder_list));
        access = with_signing(access, Routes { staged, ..routes });
    }
    Ok(access)
}

fn with_credentials(
    mut access: TableAccess,
    credentials: Vec<StorageCredential>,
    file: &str,
) -> TableAccess {
    // Older clients take one credential, so it is the one that reaches the metadata.
    let own = credentials
        .iter()
        .find(|credential| file.starts_with(&credential.prefix));
    access.config.extend(
        own.or(credentials.first())
            .into_iter()
            .flat_map(|own| own.config.clone()),
    );
    TableAccess {
        storage_credentials: credentials,
        ..access
    }
}

fn with_signing(mut access: TableAccess, routes: Routes) -> TableAccess {
    let endpoint = routes.to("sign");
    // PyIceberg keeps one signer for all tables whose other settings are equal, and would send one table's
    // requests to another's route. A sliver added to its usual time-out set the tables apart.
    let timeout = format!("60.{:012}", xxh3_64(endpoint.as_bytes()) % 1_000_000_000);
    let settings = [
        ("s3.remote-signing-enabled", "true"),
        ("signer.endpoint", &endpoint),
        ("s3.signer.endpoint", &endpoint),
        // PyIceberg signs remotely only through these.
        ("s3.signer", "S3V4RestSigner"),
        ("py-io-impl", "pyiceberg.io.fsspec.FsspecFileIO"),
        ("s3.connect-timeout", &timeout),
    ];
    access
        .config
        .extend(settings.map(|(key, value)| (key.to_owned(), value.to_owned())));
    let properties = routes
        .staged
        .map(|folders| (STAGED.to_owned(), folders))
        .into_iter()
        .collect();
    TableAccess {
        remote_signing_config: Some(RemoteSigningConfig { properties }),
        ..access
    }
}

/// For a table that has just been created. An error now would tell the client that it was not; the next
/// load reports the cause.
pub(super) async fn new_table_access(
    session: &CatalogSession,
    permit: &Permit,
    name: &TableName,
    loaded: Loaded,
    wanted: Wanted,
) -> Result<Delegated> {
    let access = match table_access(session, permit, name, &loaded, wanted).await {
        Err(error) if loaded.file.is_some() => {
            tracing::warn!(catalog = %session.catalog, table = %name, %error, "created a table but cannot vend for it");
            plain_access(permit, &loaded)
        }
        outcome => outcome?,
    };
    Ok(Delegated { loaded, access })
}

/// Where the store is. Our own settings say that only for a table that they reach.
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

/// What every caller gets.
fn plain_access(permit: &Permit, loaded: &Loaded) -> TableAccess {
    let mut config = store_config(permit, loaded);
    config.extend(
        permit
            .planning_mode(loaded)
            .map(|mode| (PLANNING_MODE.into(), mode.as_str().into())),
    );
    TableAccess {
        config,
        ..TableAccess::default()
    }
}

/// Clients match prefixes as text, so those are spelled as the table spells its location.
async fn vend(
    data: &DataPermit,
    folders: &[Location],
    routes: &Routes,
    spelled: &str,
) -> Result<Vec<StorageCredential>> {
    let mut credentials = data.vend(folders, &routes.to("credentials")).await?;
    for credential in &mut credentials {
        credential.prefix = Location::respell(&credential.prefix, spelled);
    }
    Ok(credentials)
}

pub async fn credentials(
    session: &CatalogSession,
    name: &TableName,
    staged: Option<&str>,
) -> Result<Vec<StorageCredential>> {
    let issue = |permit: Permit, folders: Folders| async move {
        let data = permit.require_data()?;
        let routes = Routes::new(session, name, folders.staged);
        if routes.staged.is_none()
            && let Some(upstream) = permit
                .backend()?
                .upstream_access(name)
                .await?
                .filter(|upstream| !upstream.credentials.is_empty())
        {
            return Ok(data.pass_on(&upstream, Some(&routes.to("credentials"))));
        }
        if !data.can_vend() || folders.locations.is_empty() {
            return Ok(Vec::new());
        }
        let spelled = folders
            .file
            .as_deref()
            .map_or_else(|| permit.catalog().definition.base_location(), Ok)?;
        vend(data, &folders.locations, &routes, spelled).await
    };
    use_data(session, name, staged, true, issue).await
}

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

struct Folders {
    locations: Vec<Location>,
    /// The table's metadata file, unless it is staged.
    file: Option<String>,
    /// The client's list of the folders, if the table is still staged.
    staged: Option<String>,
}

/// Runs `operation` on the table's folders or, if there is no such table yet, on those that `staged` lists.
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
        let (file, locations) = permit.backend()?.folders(name).await?;
        operation(
            permit,
            Folders {
                locations,
                file: Some(file),
                staged: None,
            },
        )
        .await
    };
    let list = match (
        session
            .admit_and_run(Action::UseData(name), DataCheck::Make, on_existing)
            .await,
        staged,
    ) {
        (Err(error), Some(list)) if error.kind == ErrorKind::NoSuchTable => list,
        (outcome, _) => return outcome,
    };
    let permit = session
        .admit_checking(Action::UseStagedData(name), DataCheck::Make)
        .await?;
    let folders: Vec<&str> = list
        .split(FOLDER_SEPARATOR)
        .take(MAX_STAGED_FOLDERS)
        .collect();
    let locations = permit
        .backend()?
        .staged_folders(name, &folders, to_write)
        .await?;
    operation(
        permit,
        Folders {
            locations,
            file: None,
            staged: Some(list.to_owned()),
        },
    )
    .await
}
