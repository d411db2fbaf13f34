//! Finds what Trino's names stand for here.

use nunatak_api_spec::management::{TRINO_CATALOG_PREFIX, TRINO_OPEN_CATALOGS, TRINO_OPERATORS};
use nunatak_api_spec::opa::TrinoName;
use nunatak_catalog::{ErrorKind, Name, Namespace, Result, TableName};
use nunatak_store::EngineSettings;

use crate::gate::Action;
use crate::operations::Session;

/// The schema in which Trino describes each catalog. It asks again about each name that it lists there.
pub(super) const INFORMATION_SCHEMA: &str = "information_schema";

/// One of Trino's catalogs.
pub(super) enum Place {
    /// Trino's own catalog `system`.
    System,
    /// It has nothing to do with this server, as the engine's properties say.
    Open,
    /// Any other is taken to be one of ours, so that a catalog which is missing from the
    /// properties is closed.
    Ours(Name),
    /// No catalog can have its name.
    Nowhere,
}

/// A catalog of ours is never open, whatever the properties say.
pub(super) async fn place_of(
    catalog: &str,
    engine: &EngineSettings,
    user: &Session,
) -> Result<Place> {
    let place = declared_place(catalog, engine);
    let (Place::Open, Ok(name)) = (&place, Name::new(catalog)) else {
        return Ok(place);
    };
    let outcome = user
        .at(&name)
        .admit(Action::Quietly(&Action::GetConfig))
        .await;
    match outcome {
        Err(error) if error.kind == ErrorKind::NoSuchCatalog => Ok(place),
        Err(error) if error.kind.is_server_failure() => Err(error),
        _ => Ok(Place::Ours(name)),
    }
}

fn declared_place(catalog: &str, engine: &EngineSettings) -> Place {
    let properties = &engine.properties;
    let mapped = properties.get(&format!("{TRINO_CATALOG_PREFIX}{catalog}"));
    if catalog == "system" {
        Place::System
    } else if mapped.is_none() && is_listed(catalog, engine, TRINO_OPEN_CATALOGS) {
        Place::Open
    } else {
        Name::new(mapped.map_or(catalog, String::as_str)).map_or(Place::Nowhere, Place::Ours)
    }
}

/// Returns the namespace that Trino loads for a schema's name. It splits the name at its dots, and
/// passes over spaces and empty levels, so such a name must not be judged by another namespace.
pub(super) fn namespace(schema: &str) -> Option<Namespace> {
    let levels = schema.split('.').map(str::trim);
    Namespace::new(levels.filter(|level| !level.is_empty())).ok()
}

/// For a name such as `orders$files`, this returns the table that it describes.
pub(super) fn table(name: &TrinoName) -> Option<TableName> {
    let own = name.table_name.split(['$', '@']).next()?;
    Some(namespace(&name.schema_name)?.table(Name::new(own).ok()?))
}

/// Whether the engine's properties list a user as one who runs Trino itself.
pub(super) fn is_operator(user: &str, engine: &EngineSettings) -> bool {
    is_listed(user, engine, TRINO_OPERATORS)
}

fn is_listed(name: &str, engine: &EngineSettings, property: &str) -> bool {
    let list = engine.properties.get(property);
    list.is_some_and(|list| list.split(',').any(|each| each.trim() == name))
}

/// Whether a name is that of a metadata table, whose bounds and partitions show unmasked values.
pub(super) fn is_metadata_table(name: &TrinoName) -> bool {
    name.table_name.contains(['$', '@'])
}
