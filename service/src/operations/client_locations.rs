//! Refuses the locations that a client has chosen, in a catalog whose properties forbid that.
//!
//! The rule is about what a request says, and not about where a table lies. So a table that is
//! registered keeps its location, as it does in Polaris.

use nunatak_api_spec::iceberg::{CommitTableRequest, CommitViewRequest};
use nunatak_catalog::{
    ErrorKind, LOCATION, Result, TableName, folder_name, is_managed_folder_name,
    name_in_fresh_folder,
};
use nunatak_metadata::properties::{LOCATION_KEYS, Properties};
use nunatak_metadata::table::TableUpdate;
use nunatak_metadata::view::ViewUpdate;
use nunatak_store::Liberty;

use super::tabulars::TABLE_DEFAULT_PREFIX;
use crate::gate::Permit;

pub(super) fn check_create(
    permit: &Permit,
    location: Option<&String>,
    properties: Option<&Properties>,
) -> Result<()> {
    if location.is_some_and(|location| !location.is_empty()) {
        refuse_if_forbidden(permit, LOCATION)?;
    }
    properties.map_or(Ok(()), |properties| check_properties(permit, properties))
}

pub(super) async fn check_commit(
    permit: &Permit,
    name: &TableName,
    request: &CommitTableRequest,
) -> Result<()> {
    if forbidding(permit).is_none() {
        return Ok(());
    }
    for update in &request.updates {
        match update {
            // The commit of a staged create repeats the location that the server gave the table.
            TableUpdate::SetLocation { location }
                if !(request.creates() && is_generated(permit, name, location).await?) =>
            {
                refuse_if_forbidden(permit, LOCATION)?;
            }
            TableUpdate::SetProperties { updates } => check_properties(permit, updates)?,
            _ => {}
        }
    }
    Ok(())
}

pub(super) fn check_view_commit(permit: &Permit, request: &CommitViewRequest) -> Result<()> {
    for update in &request.updates {
        match update {
            ViewUpdate::SetLocation { .. } => refuse_if_forbidden(permit, LOCATION)?,
            ViewUpdate::SetProperties { updates } => check_properties(permit, updates)?,
            _ => {}
        }
    }
    Ok(())
}

/// Whether the server could have chosen this location for a new table.
async fn is_generated(permit: &Permit, name: &TableName, location: &str) -> Result<bool> {
    let Some((parent, folder)) = location.trim_end_matches('/').rsplit_once('/') else {
        return Ok(false);
    };
    let namespace = permit.load_namespace(&name.namespace).await?;
    let of_namespace = namespace.properties.get(LOCATION).map(String::as_str);
    let definition = &permit.catalog().definition;
    let base = definition.base_location()?;
    let is_parent = |folder: &str| folder.trim_end_matches('/') == parent;
    let name = name.name.as_str();
    let has_suffix =
        is_managed_folder_name(folder) && name_in_fresh_folder(folder) == Some(&folder_name(name));
    Ok(if has_suffix {
        of_namespace.is_some_and(is_parent) || is_parent(base)
    } else {
        of_namespace.is_some_and(is_parent) && folder == name && !definition.has_folder_suffixes()
    })
}

/// A folder that is the catalog's own default for new tables is no choice of the client's.
fn check_properties(permit: &Permit, properties: &Properties) -> Result<()> {
    let of_catalog = &permit.catalog().definition.properties;
    for key in LOCATION_KEYS {
        if let Some(folder) = properties.get(key)
            && of_catalog.get(&format!("{TABLE_DEFAULT_PREFIX}{key}")) != Some(folder)
        {
            refuse_if_forbidden(permit, key)?;
        }
    }
    Ok(())
}

fn forbidding(permit: &Permit) -> Option<&'static str> {
    let definition = &permit.catalog().definition;
    definition.forbidding(Liberty::ClientLocation)
}

fn refuse_if_forbidden(permit: &Permit, what: &str) -> Result<()> {
    match forbidding(permit) {
        Some(property) => Err(ErrorKind::BadRequest.with(format!(
            "A client may not set {what}, because the catalog's property {property} is false"
        ))),
        None => Ok(()),
    }
}
