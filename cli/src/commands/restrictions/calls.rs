//! Reads restrictions from the server and puts them into words, for the command and for
//! declarations alike.

use nunatak_api_spec::management::RestrictedTables;
use nunatak_catalog::{Name, Namespace, url_segment};
use nunatak_text::condition::row_filter;
use serde_json::Value;

use crate::client::{Client, management_path};
use crate::error::Result;
use crate::full_name::FullName;
use crate::output::remark;
use crate::replies::{MaskSummary, RestrictionSummary};
use crate::reply::{Page, Reply};

/// A table, and its restrictions in the order of their names.
pub struct RestrictedTable {
    pub name: FullName,
    pub restrictions: Vec<Reply<RestrictionSummary>>,
}

fn listing_path(table: &FullName) -> String {
    format!("{}/restrictions", table.management_path("tables"))
}

pub fn path(table: &FullName, name: &str) -> String {
    format!("{}/{}", listing_path(table), url_segment(name))
}

pub async fn of_table(client: &Client, name: FullName) -> Result<RestrictedTable> {
    let restrictions = client.list(&listing_path(&name)).await?;
    Ok(RestrictedTable { name, restrictions })
}

/// Returns the names of a catalog's tables that have restrictions, in order.
pub async fn restricted_tables(client: &Client, catalog: &str) -> Result<Vec<FullName>> {
    let path = management_path(["catalogs", catalog, "restricted-tables"]);
    let listing: RestrictedTables = client.get(&path).await?;
    let mut names = Vec::new();
    for table in listing.tables {
        names.push(FullName {
            catalog: Name::new(catalog)?,
            name: Namespace::new(&table.namespace)?.table(Name::new(table.name)?),
        });
    }
    names.sort_by_cached_key(ToString::to_string);
    Ok(names)
}

/// Reads the restrictions of those tables that have not been dropped since they were listed.
pub async fn of_tables(client: &Client, names: Vec<FullName>) -> Result<Vec<RestrictedTable>> {
    let mut tables = Vec::new();
    for name in names {
        let listing = client.get_optional::<Page<_>>(&listing_path(&name)).await;
        match listing.map_err(|error| error.in_step(format!("table {name}")))? {
            Some(listing) => tables.push(RestrictedTable {
                name,
                restrictions: listing.items,
            }),
            None => remark(&format!(
                "Table {name} no longer exists, so its restrictions are left out"
            )),
        }
    }
    Ok(tables)
}

/// Writes a filter as SQL, or as Iceberg's expression where SQL cannot say it.
pub fn filter_text(filter: Option<&Value>) -> String {
    let text = |filter| row_filter::to_sql(filter).unwrap_or_else(|| filter.to_string());
    filter.map(text).unwrap_or_default()
}

/// Writes masks as `--mask` takes them, in the order of their columns.
pub fn masks_text(masks: &[MaskSummary]) -> String {
    let text = |mask: &MaskSummary| format!("{}={}", mask.column, mask.action);
    let mut masks: Vec<_> = masks.iter().map(text).collect();
    masks.sort();
    masks.join(", ")
}

/// The server's warnings about a restriction, each as a line for the user.
pub fn warning_lines(table: &FullName, restriction: &RestrictionSummary) -> Vec<String> {
    let name = &restriction.name;
    let line = |warning| format!("Warning about restriction {name} on {table}: {warning}");
    restriction.warnings.iter().map(line).collect()
}
