//! Operations on generic tables, which is Polaris's name for tables of other formats than Iceberg.
//!
//! The catalog keeps only a *record* of such a table: its format, location, comment and properties.
//! For a Delta table, a reply also holds what the table's log says.

use nunatak_api_spec::delegation::StorageCredential;
use nunatak_api_spec::generic::{
    CreateGenericTableRequest, GenericTable, LoadGenericTableResponse,
};
use nunatak_catalog::{
    Error, ErrorKind, GenericChanges, GenericTables, Kind, LoadedGeneric, Name, Namespace,
    Operation, Purge, Result, TableName, is_delta, url_segment,
};
use nunatak_storage::Location;

use super::CatalogSession;
use crate::delta::DeltaLog;
use crate::features;
use crate::gate::{Action, DataCheck, Permit};

/// Properties with this prefix live in a Delta table's log, and only an engine's commit changes
/// them.
const DELTA_PROPERTY_PREFIX: &str = "delta.";
/// Polaris's Spark client lets these properties override the table's format and location.
const OVERRIDING_KEYS: [&str; 3] = ["path", "location", "provider"];
/// Settings that have two names: first the one for Iceberg's clients, then the one for Polaris's.
const ALIASES: [(&str, &str); 2] = [
    ("client.region", "s3.client.region"),
    (
        "client.refresh-credentials-endpoint",
        "s3.client.refresh-credentials-endpoint",
    ),
];

fn is_overriding_key(key: &str) -> bool {
    OVERRIDING_KEYS
        .iter()
        .any(|overriding| overriding.eq_ignore_ascii_case(key))
}

/// Refuses a Delta table if the server was built without the `delta` feature.
fn check_format_is_served(format: &str) -> Result<()> {
    if is_delta(format) {
        features::DELTA.require()?;
    }
    Ok(())
}

/// The catalog's generic tables. If its backend has none at all, `name` is reported as missing.
fn generic_tables<'a>(permit: &'a Permit, name: &TableName) -> Result<&'a dyn GenericTables> {
    permit
        .backend()?
        .directory()
        .generic_tables()
        .ok_or_else(|| Error::no_such(Kind::Generic, name))
}

/// Records a generic table. With [`DataCheck::Make`], the client gets either credentials or an
/// error.
pub async fn create(
    session: &CatalogSession,
    namespace: &Namespace,
    request: &CreateGenericTableRequest,
    credentials: DataCheck,
) -> Result<LoadGenericTableResponse> {
    let name = namespace.table(Name::new(&request.name)?);
    let mut record = request.record.clone();
    let permit = session
        .admit_checking(Action::Create(Kind::Generic, &name), credentials)
        .await?;
    if record.format.trim().is_empty() {
        return Err(ErrorKind::BadRequest.with("format must not be empty"));
    }
    check_format_is_served(&record.format)?;
    record.base_location.take_if(|location| location.is_empty());
    let table = LoadedGeneric::from(record);
    // The credentials are vended first, so that a failure to vend leaves no table behind. The
    // client sees them only if the table is then created.
    let access = access_configs(session, &permit, &name, &table, credentials).await?;
    let Some(tables) = permit.backend()?.directory().generic_tables() else {
        return Err(Error::unsupported(Operation::Create(Kind::Generic)));
    };
    tables.create_generic(&name, &table.record).await?;
    Ok(describe(&permit, &name, table, access).await)
}

/// Loads a generic table. With [`DataCheck::Make`], the client gets either credentials or an error.
pub async fn load(
    session: &CatalogSession,
    name: &TableName,
    credentials: DataCheck,
) -> Result<LoadGenericTableResponse> {
    let LoadedRecord {
        permit,
        table,
        access,
    } = load_record(session, name, credentials).await?;
    check_format_is_served(&table.record.format)?;
    Ok(describe(&permit, name, table, access).await)
}

/// Vends fresh credentials for a generic table's folder.
pub async fn credentials(
    session: &CatalogSession,
    name: &TableName,
) -> Result<Vec<StorageCredential>> {
    let loaded = load_record(session, name, DataCheck::Make).await?;
    Ok(loaded.access)
}

/// Changes the comment and the properties in the catalog's record. The table's files are not
/// touched.
pub async fn update(
    session: &CatalogSession,
    name: &TableName,
    changes: &GenericChanges,
) -> Result<LoadGenericTableResponse> {
    let permit = session.admit(Action::UpdateGeneric(name, changes)).await?;
    let tables = generic_tables(&permit, name)?;
    let mut table = tables.load_generic(name).await?;
    check_format_is_served(&table.record.format)?;
    if is_delta(&table.record.format)
        && let Some(key) = changes
            .properties
            .keys()
            .find(|key| key.starts_with(DELTA_PROPERTY_PREFIX))
    {
        return Err(ErrorKind::BadRequest.with(format!(
            "{key} is in the table's log, which only an engine can change"
        )));
    }
    if let Some(key) = changes.properties.keys().find(|key| is_overriding_key(key)) {
        return Err(ErrorKind::BadRequest.with(format!(
            "{key} tells engines where and what the table is, and cannot change"
        )));
    }
    tables.update_generic(name, changes).await?;
    changes.apply(&mut table.record);
    Ok(describe(&permit, name, table, Vec::new()).await)
}

/// Drops a generic table's record, and leaves its files.
pub async fn remove(session: &CatalogSession, name: &TableName) -> Result<()> {
    let permit = session
        .admit(Action::Drop(Kind::Generic, name, Purge::KeepFiles))
        .await?;
    let tables = generic_tables(&permit, name)?;
    if tables.lacks().contains(&Operation::Drop(Kind::Generic)) {
        // This backend cannot drop generic tables. A table that is missing must still be reported
        // as missing, so that `DROP TABLE IF EXISTS` succeeds.
        tables.load_generic(name).await?;
    }
    tables.drop_generic(name).await
}

/// A generic table, with the permit under which it was loaded.
struct LoadedRecord {
    permit: Permit,
    table: LoadedGeneric,
    /// The credentials for the table's folder. It is empty unless the client asked for them.
    access: Vec<StorageCredential>,
}

async fn load_record(
    session: &CatalogSession,
    name: &TableName,
    credentials: DataCheck,
) -> Result<LoadedRecord> {
    let permit = session
        .admit_checking(Action::Load(Kind::Generic, name), credentials)
        .await?;
    let table = generic_tables(&permit, name)?.load_generic(name).await?;
    let access = access_configs(session, &permit, name, &table, credentials).await?;
    Ok(LoadedRecord {
        permit,
        table,
        access,
    })
}

/// Returns credentials for the table's folder if the client asked for them, and fails if there are
/// none to give. An upstream's credentials go before our own.
async fn access_configs(
    session: &CatalogSession,
    permit: &Permit,
    name: &TableName,
    table: &LoadedGeneric,
    credentials: DataCheck,
) -> Result<Vec<StorageCredential>> {
    if credentials == DataCheck::Skip {
        return Ok(Vec::new());
    }
    let data = permit.require_data()?;
    if data.is_withheld() {
        return Ok(Vec::new());
    }
    let catalog = url_segment(session.catalog.as_str());
    let namespace = url_segment(name.namespace.path());
    let own = url_segment(name.name.as_str());
    let refresh_path =
        format!("polaris/v1/{catalog}/namespaces/{namespace}/generic-tables/{own}/credentials");
    let refused = |obstacle| {
        ErrorKind::BadRequest.with(format!(
            "No credentials can be vended for {name}: {obstacle}"
        ))
    };
    let folder = table
        .record
        .base_location
        .as_deref()
        .ok_or_else(|| refused("it has no base-location"))?;
    let mut configs = match (&table.upstream_access, data.obstacle_to_vending()) {
        (Some(upstream), _) => data.pass_on(upstream, Some(&refresh_path)),
        (None, Some(obstacle)) => return Err(refused(obstacle)),
        (None, None) => {
            data.vend(&[Location::parse(folder)?], &refresh_path)
                .await?
        }
    };
    for StorageCredential { prefix, config } in &mut configs {
        *prefix = Location::respell(prefix, folder);
        config.extend(permit.client_config());
        for (usual, alias) in ALIASES {
            if let Some(value) = config.get(usual).cloned() {
                config.insert(alias.to_owned(), value);
            }
        }
    }
    Ok(configs)
}

/// Builds the reply, and merges a Delta table's log into its record. An engine needs only the
/// record, so a log that cannot be read is reported in `log_error` and does not fail the request.
async fn describe(
    permit: &Permit,
    name: &TableName,
    table: LoadedGeneric,
    storage_access_configs: Vec<StorageCredential>,
) -> LoadGenericTableResponse {
    let log = if is_delta(&table.record.format) {
        permit.describe_delta(&table).await
    } else {
        Ok(None)
    };
    let mut record = table.record;
    let mut delta = None;
    let log_error = log.as_ref().err().map(ToString::to_string);
    if let Ok(Some(DeltaLog {
        state,
        comment,
        properties,
    })) = log
    {
        for (key, value) in properties {
            // The log decides Delta's own properties. For any other, the record goes first.
            let log_wins =
                key.starts_with(DELTA_PROPERTY_PREFIX) || !record.properties.contains_key(&key);
            if log_wins && !is_overriding_key(&key) {
                record.properties.insert(key, value);
            }
        }
        record.doc = record.doc.filter(|doc| !doc.is_empty()).or(comment);
        delta = Some(state);
    }
    let table = GenericTable {
        name: name.name.to_string(),
        record,
        delta,
    };
    LoadGenericTableResponse {
        table,
        storage_access_configs,
        log_error,
    }
}
