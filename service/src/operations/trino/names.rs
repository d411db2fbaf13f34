//! Finds what Trino's names stand for here.

use nunatak_api_spec::management::{TRINO_CATALOG_PREFIX, TRINO_OPEN_CATALOGS};
use nunatak_api_spec::opa::TrinoName;
use nunatak_catalog::{Name, Namespace, TableName};
use nunatak_store::EngineSettings;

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

pub(super) fn place_of(catalog: &str, engine: &EngineSettings) -> Place {
    let properties = &engine.properties;
    let mapped = properties.get(&format!("{TRINO_CATALOG_PREFIX}{catalog}"));
    let mut open = properties
        .get(TRINO_OPEN_CATALOGS)
        .into_iter()
        .flat_map(|list| list.split(','));
    if catalog == "system" {
        Place::System
    } else if mapped.is_none() && open.any(|name| name.trim() == catalog) {
        Place::Open
    } else {
        Name::new(mapped.map_or(catalog, String::as_str)).map_or(Place::Nowhere, Place::Ours)
    }
}

/// Returns the readings of a schema's name. Its dots separate levels only if Trino has nested
/// namespaces switched on, and a question does not say so.
pub(super) fn namespaces(schema: &str) -> Vec<Namespace> {
    let mut readings = vec![vec![schema.to_owned()]];
    if schema.contains('.') {
        readings.push(schema.split('.').map(str::to_owned).collect());
    }
    let namespaces = readings.iter().map(Namespace::new);
    namespaces.filter_map(Result::ok).collect()
}

/// Returns the readings of a table's name. For a name such as `orders$files`, they are those of the
/// table that it describes.
pub(super) fn tables(name: &TrinoName) -> Vec<TableName> {
    let own = name.table_name.split(['$', '@']).next();
    let Ok(own) = Name::new(own.unwrap_or_default()) else {
        return Vec::new();
    };
    let namespaces = namespaces(&name.schema_name).into_iter();
    namespaces
        .map(|namespace| namespace.table(own.clone()))
        .collect()
}

/// Whether a name is that of a metadata table, whose bounds and partitions show unmasked values.
pub(super) fn is_metadata_table(name: &TrinoName) -> bool {
    name.table_name.contains(['$', '@'])
}
