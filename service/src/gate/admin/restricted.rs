//! What restrictions mean for the actions on a whole catalog, which name no table.

use std::collections::HashSet;

use nunatak_api_spec::management::{AuditEntry, Privilege};
use nunatak_catalog::{ErrorKind, Name, Result, TableName};
use nunatak_store::{CatalogRecord, Securable};
use uuid::Uuid;

use super::AdminPermit;
use super::spec::{AdminAction, AdminSpec, Need, THE_CATALOG};
use crate::gate::access::Subject;

/// The actions on tables whose detail holds no filter, file or value. It is a name, a count, a kind
/// of update or a missing privilege.
const WITH_HARMLESS_DETAIL: [&str; 9] = [
    "load-table",
    "query-table",
    "access-data",
    "commit-table",
    "rename-table",
    "drop-table",
    "undrop-table",
    "delete-restriction",
    "read-restrictions",
];

/// Lists the tables of a catalog that have restrictions.
#[derive(Debug, Clone, Copy)]
pub struct ListRestricted<'a>(pub &'a Name);

impl<'a> AdminAction<'a> for ListRestricted<'a> {
    fn spec(self) -> AdminSpec<'a> {
        let need = Need::OnCatalog(Privilege::CatalogManageAccess);
        AdminSpec::read("read-restrictions", THE_CATALOG, need).in_catalog(self.0)
    }
}

impl AdminPermit<'_, ListRestricted<'_>> {
    pub async fn tables(&self) -> Result<Vec<TableName>> {
        let catalog = self.unrouted_catalog()?.id;
        let tables = self.store.restricted_tables(Some(catalog)).await?;
        let live = tables.into_iter().filter(|table| !table.is_dropped);
        let mut names: Vec<_> = live.map(|table| table.name).collect();
        names.sort_by_cached_key(ToString::to_string);
        Ok(names)
    }
}

/// Takes out of a reader's records what they tell of the files and values of restricted tables.
///
/// A record has only the name that its table had at the time. So this goes by catalog, and concerns
/// every table of a catalog in which any table restricts the reader.
pub struct Redaction(HashSet<String>);

impl Redaction {
    pub fn apply(&self, record: &mut AuditEntry) {
        if !record
            .catalog
            .as_ref()
            .is_some_and(|name| self.0.contains(name))
        {
            return;
        }
        if let Some(target) = &mut record.target {
            target.metadata_location = None;
        }
        let is_on_table = record.object.starts_with("table ");
        if is_on_table && !WITH_HARMLESS_DETAIL.contains(&record.action.as_str()) {
            record.detail = None;
        }
    }
}

impl<A> AdminPermit<'_, A> {
    /// The ids of the tables in the action's catalog that restrict the caller.
    pub(super) async fn closed_tables(&self) -> Result<Vec<Uuid>> {
        let tables = self.subject.restricting_tables(Some(self.catalog()?.id));
        Ok(tables.await?.iter().map(|table| table.id).collect())
    }

    pub async fn redaction(&self) -> Result<Redaction> {
        let catalog = self.place.as_ref().map(|place| place.catalog.record.id);
        let tables = self.subject.restricting_tables(catalog).await?.into_iter();
        Ok(Redaction(tables.map(|table| table.catalog_name).collect()))
    }
}

impl Subject<'_> {
    /// Fails if any table of the catalog restricts the caller, unless the caller could lift that.
    pub(super) async fn check_no_table_is_closed(&self, catalog: &CatalogRecord) -> Result<()> {
        if self.may_lift(&Securable::catalog(catalog.id)).await? {
            return Ok(());
        }
        match self.restricting_tables(Some(catalog.id)).await?.first() {
            None => Ok(()),
            Some(table) => Err(ErrorKind::Forbidden.with(format!(
                "Principal {} may only read a part of table {}, and this concerns all the tables \
                 of catalog {}",
                self.name, table.name, catalog.name
            ))),
        }
    }
}
