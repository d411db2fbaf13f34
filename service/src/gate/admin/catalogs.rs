//! The actions that manage catalogs.

use nunatak_api_spec::management::{CheckReport, Privilege};
use nunatak_catalog::{Name, Result};
use nunatak_storage::Location;
use nunatak_store::{CatalogDefinition, CatalogRecord, Catalogs, Securable};
use uuid::Uuid;

use super::AdminPermit;
use super::spec::{AdminAction, AdminSpec, Need, THE_CATALOG, THE_SERVER};
use crate::audit::{event, recent_vending_failure};
use crate::catalogs::{Definitions, OpenCatalog};
use crate::gate::Gate;
use crate::gate::access::Subject;

const VENDING_HINT: &str = "Mend the cause that the cloud names. This is shown for an hour, or until \
    that principal gets a credential for that table. `nunatak audit --action vending-failure` lists \
    every such failure.";

#[derive(Debug, Clone, Copy)]
pub enum CatalogAction<'a> {
    List,
    Create(&'a Name),
    Read(&'a Name),
    Update(&'a Name),
    CheckUpdate(&'a Name),
    Delete(&'a Name),
    CheckStorage(&'a Name),
    CheckConnection(&'a Name),
}

impl<'a> AdminAction<'a> for CatalogAction<'a> {
    fn spec(self) -> AdminSpec<'a> {
        let about = |name| format!("catalog {name}");
        let reader = Need::OnCatalog(Privilege::CatalogReadProperties);
        let writer = Need::OnCatalog(Privilege::CatalogWriteProperties);
        match self {
            Self::List => AdminSpec::read("list-catalogs", THE_SERVER, Need::GrantAnywhere),
            Self::Create(name) => {
                AdminSpec::change(event!("create-catalog"), about(name), Need::ServiceAdmin)
                    .in_new_catalog(name)
            }
            Self::Read(name) => {
                AdminSpec::read("read-catalog", about(name), reader).in_catalog(name)
            }
            Self::Update(name) => {
                AdminSpec::change(event!("update-catalog"), about(name), writer).in_catalog(name)
            }
            Self::CheckUpdate(name) => {
                AdminSpec::read("check-update", about(name), writer).in_catalog(name)
            }
            Self::Delete(name) => {
                AdminSpec::change(event!("delete-catalog"), about(name), Need::ServiceAdmin)
                    .in_catalog(name)
            }
            Self::CheckStorage(name) => {
                AdminSpec::read("check-storage", THE_CATALOG, writer).in_catalog(name)
            }
            Self::CheckConnection(name) => {
                AdminSpec::read("check-connection", THE_CATALOG, writer).in_catalog(name)
            }
        }
    }
}

/// A catalog in which the caller has a grant.
pub struct VisibleCatalog {
    pub record: CatalogRecord,
    /// Whether the caller may also read its storage and connection settings.
    pub shows_settings: bool,
}

impl AdminPermit<'_, CatalogAction<'_>> {
    pub fn catalogs(&self) -> Catalogs<'_> {
        Catalogs::new(&self.store)
    }

    pub fn definitions(&self) -> Definitions<'_> {
        self.gate.backends.definitions()
    }

    pub async fn visible_catalogs(&self) -> Result<Vec<VisibleCatalog>> {
        self.gate.visible_catalogs(&self.subject).await
    }

    /// Tries out the storage of the catalog that the action named.
    pub async fn check_storage(&self) -> Result<CheckReport> {
        let mut report = self.check_storage_of(&self.place()?.catalog).await?;
        if let Some(failure) = self.vending_failure().await? {
            report.record("recent-vending", Err(failure), VENDING_HINT);
        }
        Ok(report)
    }

    /// Describes the catalog's latest failure to vend, if it has not been mended. That names a table
    /// and a principal, so it is shown only to a caller who may check the storage.
    pub async fn vending_failure(&self) -> Result<Option<String>> {
        let record = &self.place()?.catalog.record;
        let needed = Privilege::CatalogWriteProperties.into();
        let catalog = Securable::catalog(record.id);
        if !self.subject.has_any_of(needed, &catalog).await? {
            return Ok(None);
        }
        self.gate.audit.flush().await;
        recent_vending_failure(&self.gate.store, record).await
    }

    /// Tries out the connection of the catalog that the action named.
    pub async fn check_connection(&self) -> Result<CheckReport> {
        self.place()?
            .catalog
            .check_connection(self.gate.store.read_only())
            .await
    }

    /// Tries out a definition without storing it, and returns each report with its title. A routed
    /// catalog has nothing to try.
    pub async fn try_out(
        &self,
        name: Name,
        definition: CatalogDefinition,
    ) -> Result<Vec<(&'static str, CheckReport)>> {
        if definition.is_routed() {
            return Ok(Vec::new());
        }
        let open = self.gate.backends.open(CatalogRecord {
            id: Uuid::now_v7(),
            name,
            case_sensitive: !definition.ignores_case()?,
            definition,
            revision: Default::default(),
        });
        let mut reports = vec![("Storage", self.check_storage_of(&open).await?)];
        if open.record.is_external() {
            reports.push((
                "Connection",
                open.check_connection(self.gate.store.read_only()).await?,
            ));
        }
        Ok(reports)
    }

    async fn check_storage_of(&self, open: &OpenCatalog) -> Result<CheckReport> {
        open.check_not_routed()?;
        let base = Location::parse(open.record.definition.base_location()?)?;
        if open.record.is_mirror() {
            return Ok(open.storage()?.check_listing(&base).await);
        }
        Ok(open.storage()?.check(&base, &self.subject.name).await?)
    }
}

impl Gate {
    pub(super) async fn visible_catalogs(
        &self,
        subject: &Subject<'_>,
    ) -> Result<Vec<VisibleCatalog>> {
        let mut visible = Vec::new();
        for record in self.store.catalogs().await? {
            let catalog = Securable::catalog(record.id);
            let shows_settings = subject
                .has_any_of(Privilege::CatalogReadProperties.into(), &catalog)
                .await?;
            if shows_settings || subject.has_any_grant(record.id).await? {
                visible.push(VisibleCatalog {
                    record,
                    shows_settings,
                });
            }
        }
        Ok(visible)
    }
}
