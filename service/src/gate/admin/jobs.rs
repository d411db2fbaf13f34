//! The actions that start a catalog's imports and recoveries, and that report on its jobs.

use nunatak_api_spec::management::Privilege;
use nunatak_catalog::{Name, Result};
use nunatak_store::{CatalogJobs, Imports, Recoveries};

use super::spec::{AdminAction, AdminSpec, Need, THE_CATALOG};
use super::{AdminPermit, Container};
use crate::audit::event;
use crate::gate::Object;

const MANAGES_METADATA: Need<'static> = Need::OnCatalog(Privilege::CatalogManageMetadata);

#[derive(Debug, Clone, Copy)]
pub enum ImportAction<'a> {
    Start {
        catalog: &'a Name,
        source: &'a Name,
    },
    /// Checks that the caller may also use the source of an import that it is starting. This is
    /// declared as a read, because the change is recorded only at the target.
    UseAsSource(&'a Name),
    Read(&'a Name),
}

impl<'a> AdminAction<'a> for ImportAction<'a> {
    fn spec(self) -> AdminSpec<'a> {
        let start = event!("start-import");
        match self {
            Self::Start { catalog, source } => {
                AdminSpec::change(start, THE_CATALOG, MANAGES_METADATA)
                    .on_all_tables(catalog)
                    .detail(format!("from {source}"))
            }
            Self::UseAsSource(catalog) => {
                AdminSpec::read(start.as_str(), THE_CATALOG, MANAGES_METADATA)
                    .on_all_tables(catalog)
            }
            Self::Read(catalog) => AdminSpec::read("read-imports", THE_CATALOG, MANAGES_METADATA)
                .on_all_tables(catalog),
        }
    }
}

impl AdminPermit<'_, ImportAction<'_>> {
    pub fn imports(&self) -> Result<Imports<'_>> {
        Ok(Imports::new(&self.store, self.catalog()?.id))
    }
}

#[derive(Debug, Clone, Copy)]
pub enum RecoveryAction<'a> {
    Start { catalog: &'a Name, is_dry_run: bool },
    Read(&'a Name),
}

impl<'a> AdminAction<'a> for RecoveryAction<'a> {
    fn spec(self) -> AdminSpec<'a> {
        match self {
            Self::Start {
                catalog,
                is_dry_run,
            } => {
                let spec =
                    AdminSpec::change(event!("start-recovery"), THE_CATALOG, MANAGES_METADATA)
                        .on_all_tables(catalog);
                if is_dry_run {
                    spec.detail("a dry run")
                } else {
                    spec
                }
            }
            Self::Read(catalog) => {
                AdminSpec::read("read-recoveries", THE_CATALOG, MANAGES_METADATA)
                    .on_all_tables(catalog)
            }
        }
    }
}

impl AdminPermit<'_, RecoveryAction<'_>> {
    pub fn recoveries(&self) -> Result<Recoveries<'_>> {
        Ok(Recoveries::new(&self.store, self.catalog()?.id))
    }
}

/// Lists the maintenance jobs of all the tables in a catalog or a namespace.
#[derive(Debug, Clone, Copy)]
pub struct ListJobs<'a>(pub &'a Container<'a>);

impl<'a> AdminAction<'a> for ListJobs<'a> {
    fn spec(self) -> AdminSpec<'a> {
        let need = match self.0.object {
            Object::Catalog => Need::OnCatalog(Privilege::TableReadData),
            _ => Need::OnObject(Privilege::TableReadData),
        };
        self.0.read("read-maintenance", need)
    }
}

impl AdminPermit<'_, ListJobs<'_>> {
    pub async fn jobs(&self) -> Result<CatalogJobs<'_>> {
        let closed = self.closed_tables().await?;
        Ok(CatalogJobs::new(&self.store, self.scope()?, closed))
    }
}
