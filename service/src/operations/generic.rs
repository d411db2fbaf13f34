//! Operations on generic tables.

use crate::delta::DeltaLog;
use crate::features;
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
use crate::gate::{Action, DataCheck, Permit};

/// Only an engine changes these, by a commit to the log.
const DELTAS_OWN: &str = "delta.";
/// Polaris's Spark client lets these override the table's format and location.
const STEERING: [&str; 3] = ["path", "location", "provider"];
/// Settings that Iceberg's clients know by one name, and Polaris's by another.
const ALIASES: [(&str, &str); 2] = [
    ("client.region", "s3.client.region"),
    (
        "client.refresh-credentials-endpoint",
        "s3.client.refresh-credentials-endpoint",
    ),
];

fn steers_engines(key: &str) -> bool {
    STEERING
        .iter()
        .any(|steering| steering.eq_ignore_ascii_case(key))
}

fn check_format_is_served(format: &str) -> Result<()> {
    if is_delta(format) {
        features::DELTA.require()?;
    }
    Ok(())
}

fn holder_of<'a>(permit: &'a Permit, name: &TableName) -> Result<&'a dyn GenericTables> {
    permit
        .backend()?
        .directory()
        .generic_tables()
        .ok_or_else(|| Error::no_such(Kind::Generic, name))
}

/// With `DataCheck::Make`, the client is promised credentials or an error.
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
    // First, so that the error which that promise demands never comes with a table. Nobody sees them unless it is made.
    let access = access_configs(session, &permit, &name, &table, credentials).await?;
    let tables = permit.backend()?.directory().generic_tables();
    tables
        .ok_or_else(|| Error::unsupported(Operation::Create(Kind::Generic)))?
        .create_generic(&name, &table.record)
        .await?;
    Ok(described(&permit, &name, table, access).await)
}

pub async fn load(
    session: &CatalogSession,
    name: &TableName,
    credentials: DataCheck,
) -> Result<LoadGenericTableResponse> {
    let (permit, table, access) = load_record(session, name, credentials).await?;
    check_format_is_served(&table.record.format)?;
    Ok(described(&permit, name, table, access).await)
}

pub async fn credentials(
    session: &CatalogSession,
    name: &TableName,
) -> Result<Vec<StorageCredential>> {
    Ok(load_record(session, name, DataCheck::Make).await?.2)
}

pub async fn update(
    session: &CatalogSession,
    name: &TableName,
    changes: &GenericChanges,
) -> Result<LoadGenericTableResponse> {
    let permit = session.admit(Action::UpdateGeneric(name)).await?;
    let tables = holder_of(&permit, name)?;
    let mut table = tables.load_generic(name).await?;
    check_format_is_served(&table.record.format)?;
    if let Some(key) = changes
        .properties
        .keys()
        .find(|key| key.starts_with(DELTAS_OWN) && is_delta(&table.record.format))
    {
        return Err(ErrorKind::BadRequest.with(format!(
            "{key} is in the table's log, which only an engine can change"
        )));
    }
    if let Some(key) = changes.properties.keys().find(|key| steers_engines(key)) {
        return Err(ErrorKind::BadRequest.with(format!(
            "{key} tells engines where and what the table is, and cannot change"
        )));
    }
    tables.update_generic(name, changes).await?;
    changes.apply(&mut table.record);
    Ok(described(&permit, name, table, Vec::new()).await)
}

pub async fn remove(session: &CatalogSession, name: &TableName) -> Result<()> {
    let permit = session
        .admit(Action::Drop(Kind::Generic, name, Purge::KeepFiles))
        .await?;
    let tables = holder_of(&permit, name)?;
    if tables.lacks().contains(&Operation::Drop(Kind::Generic)) {
        // To DROP TABLE IF EXISTS, a missing table is no error.
        tables.load_generic(name).await?;
    }
    tables.drop_generic(name).await
}

async fn load_record(
    session: &CatalogSession,
    name: &TableName,
    credentials: DataCheck,
) -> Result<(Permit, LoadedGeneric, Vec<StorageCredential>)> {
    let permit = session
        .admit_checking(Action::Load(Kind::Generic, name), credentials)
        .await?;
    let table = holder_of(&permit, name)?.load_generic(name).await?;
    let access = access_configs(session, &permit, name, &table, credentials).await?;
    Ok((permit, table, access))
}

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
    let [catalog, namespace, own] = [
        session.catalog.as_str(),
        name.namespace.path(),
        name.name.as_str(),
    ]
    .map(url_segment);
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
            config.extend(
                config
                    .get(usual)
                    .map(|value| (alias.to_owned(), value.clone())),
            );
        }
    }
    Ok(configs)
}

/// An engine needs only the record, so a log that cannot be read is reported beside it.
async fn described(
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
        for (key, value) in properties
            .into_iter()
            .filter(|(key, _)| !steers_engines(key))
        {
            if key.starts_with(DELTAS_OWN) || !record.properties.contains_key(&key) {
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
