//! Decides what a table's restrictions mean for an action, and what a restricted caller is shown.
//!
//! An action is refused on a table that restricts its caller, unless its spec says otherwise. The
//! few reads that are allowed get a permit with no backend. Such a permit loads the cleaned table
//! or, for an engine that applies restrictions itself, the source's latest state.

use std::sync::Arc;

use nunatak_api_spec::management::{Privilege, ReadRestrictions};
use nunatak_catalog::{
    Document, Error, ErrorKind, Kind, Loaded, Result, Snapshots, TableName, UpstreamAccess, cpu,
};
use nunatak_manifests::Policy;
use nunatak_storage::Location;
use nunatak_store::{
    CatalogRecord, CleanedTables, ClosedTables, Found, RuleSet, Securable, StoredRestriction,
};
use uuid::Uuid;

use super::access::Subject;
use super::spec::IfRestricted;
use super::{Object, Permit};
use crate::cleaned::{self, Source};

/// A table as one caller may see it.
pub struct Visible {
    pub loaded: Loaded,
    /// What the caller, who is then a trusted engine, has yet to apply.
    pub read_restrictions: Option<ReadRestrictions>,
}

/// The restrictions that guard the object of a demand, given what its name was found to stand for.
pub(super) fn restrictions_on(
    object: &Object,
    found: &Found,
    is_external: bool,
) -> Vec<StoredRestriction> {
    let is_guarded = match object {
        // Engines ask whether a table's name is a view's, and go on only after a 404.
        Object::Existing(Kind::View, _) => false,
        // An external catalog's restrictions go by name, and a create under that name removes them.
        Object::Vacancy(_) => is_external,
        _ => true,
    };
    let row = found.tabular.as_ref().filter(|_| is_guarded);
    row.map(|row| row.restrictions.clone()).unwrap_or_default()
}

impl Subject<'_> {
    /// Whether the caller could lift the restrictions on a table, or on all tables of a catalog.
    pub(super) async fn may_lift(&self, object: &Securable) -> Result<bool> {
        self.has_any_of(Privilege::CatalogManageAccess.into(), object)
            .await
    }

    pub(super) async fn closed_tables(&self, catalog: Uuid) -> Result<ClosedTables> {
        Ok(ClosedTables {
            tables: self.restricting_tables(Some(catalog)).await?,
            may_lift: self.may_lift(&Securable::catalog(catalog)).await?,
        })
    }

    /// Fails if the name is another spelling of a table that restricts the caller. An upstream may
    /// ignore case without our knowing, and would answer with that table.
    pub(super) async fn check_spelling(
        &self,
        catalog: &CatalogRecord,
        object: &Object,
        if_restricted: IfRestricted,
    ) -> Result<()> {
        let name = match object {
            Object::Existing(Kind::View, _) => return Ok(()),
            Object::Existing(_, name)
            | Object::AnyTable(name)
            | Object::AnyTabular(name)
            | Object::Vacancy(name)
            | Object::Replaceable(_, name) => name,
            Object::Catalog | Object::Namespace(_) | Object::Policy(_) => return Ok(()),
        };
        if if_restricted == IfRestricted::Ignore {
            return Ok(());
        }
        // The restrictions would stay behind under the other spelling, whoever asks.
        let moves_the_table = if_restricted == IfRestricted::RefuseUnlessAccessAdmin
            && !matches!(object, Object::Vacancy(_));
        for namesake in self.restricted_namesakes(catalog, name).await? {
            let applying = self.applying(&namesake.restrictions, catalog.id).await?;
            if moves_the_table || !applying.is_empty() {
                return Err(ErrorKind::Forbidden.with(format!(
                    "{name} may stand for the restricted table {}; use that spelling",
                    namesake.name
                )));
            }
        }
        Ok(())
    }

    /// Fails if the table's restrictions rule out the action. Returns those that the permit has to
    /// apply.
    pub(super) async fn check_restrictions(
        &self,
        restrictions: &[StoredRestriction],
        if_restricted: IfRestricted,
        (object, table): (&Object, &Securable),
    ) -> Result<Option<Vec<StoredRestriction>>> {
        let applying = self.applying(restrictions, table.catalog).await?;
        let Some(first) = applying.first() else {
            return Ok(None);
        };
        let is_allowed = match if_restricted {
            IfRestricted::Refuse => false,
            IfRestricted::Ignore => true,
            IfRestricted::RefuseUnlessAccessAdmin => self.may_lift(table).await?,
            IfRestricted::Apply => return Ok(Some(applying.into_iter().cloned().collect())),
        };
        if is_allowed {
            return Ok(None);
        }
        let table = match object {
            Object::Vacancy(name) => format!("table {name}"),
            other => other.to_string(),
        };
        Err(ErrorKind::Forbidden.with(format!(
            "Principal {} may only read a part of {table}, because of its restriction {}",
            self.name, first.name
        )))
    }
}

/// Binds the restrictions that apply to someone. The error names the first that no longer fits.
pub(crate) fn bind<'a>(
    restrictions: impl Iterator<Item = &'a StoredRestriction> + Clone,
    table: &Document,
) -> Result<Policy> {
    let table = table.table()?;
    let rules = restrictions.clone().map(|restriction| &restriction.rule);
    Policy::bind(rules, table).map_err(|cause| {
        let is_misfit = |each: &&StoredRestriction| Policy::bind([&each.rule], table).is_err();
        let name = restrictions.clone().find(is_misfit).map(|each| &each.name);
        ErrorKind::Forbidden.with(format!(
            "Restriction {} no longer fits the table, which is closed to those whom it applies \
             to: {cause}",
            name.map_or("", String::as_str)
        ))
    })
}

/// The error about a source's metadata would name its file, so the log gets that.
fn without_files(error: Error, name: &TableName) -> Error {
    if error.kind.is_missing_name() {
        return error;
    }
    let message = format!("Cannot load table {name}; the server's log says why");
    error.kind.because(message, &error)
}

impl Permit {
    async fn load_source(&self, name: &TableName) -> Result<(Loaded, Arc<Document>)> {
        let load = async {
            let loaded = self.backend.load(Kind::Table, name, Snapshots::All).await?;
            let document = self.parse_table(&loaded).await?;
            Ok((loaded, document))
        };
        load.await.map_err(|error| without_files(error, name))
    }

    /// Loads a table, as far as the caller may see it.
    pub async fn load_table(&self, name: &TableName, snapshots: Snapshots) -> Result<Visible> {
        let Some(restricted) = &self.restricted else {
            return Ok(Visible {
                loaded: self.backend()?.load(Kind::Table, name, snapshots).await?,
                read_restrictions: None,
            });
        };
        // The future is boxed, so that it adds nothing to the size of every other load's.
        Box::pin(self.load_restricted(restricted, name, cleaned::Wait::ForRefresh)).await
    }

    async fn load_restricted(
        &self,
        restricted: &[StoredRestriction],
        name: &TableName,
        wait: cleaned::Wait,
    ) -> Result<Visible> {
        let (source, document) = self.load_source(name).await?;
        let policy = bind(restricted.iter(), &document)?;
        let table = document.table()?;
        if self.applies_restrictions() {
            // An engine applies masks by name, and an older snapshot may have other names.
            let json = cpu::run(source.json.len(), || table.without_history()?.to_json())?;
            return Ok(Visible {
                loaded: Loaded {
                    json: json.into(),
                    version: None,
                    ..source
                },
                read_restrictions: Some(policy.read_restrictions()),
            });
        }
        let source = Source {
            name,
            file: source.file.as_deref().unwrap_or_default(),
            updated_ms: table.last_updated_ms(),
            catalog: &self.catalog,
            storage: self.custodian.storage(),
            cache: &self.cache,
            copies: self.cleaned_tables(),
        };
        let rules = RuleSet::of(restricted)?;
        Ok(Visible {
            loaded: source.load_cleaned(&rules, wait).await?,
            read_restrictions: None,
        })
    }

    /// Returns the version of a loaded table in which to look for a snapshot. That is the same one,
    /// unless it is a cleaned table, each of whose versions has only one snapshot.
    pub async fn version_with(&self, table: &Loaded, snapshot_id: Option<i64>) -> Result<Loaded> {
        let restricted = self
            .restricted
            .as_ref()
            .filter(|_| !self.applies_restrictions());
        if let (Some(restricted), Some(id)) = (restricted, snapshot_id)
            && self
                .parse_table(table)
                .await?
                .table()?
                .current_snapshot_id()
                != Some(id)
        {
            let rules = RuleSet::of(restricted)?;
            let storage = self.custodian.storage();
            if let Some(copy) = self.cleaned_tables().find(&rules).await?
                && let Some(replaced) =
                    cleaned::load_replaced(&copy, id, storage, &self.cache).await?
            {
                return Ok(replaced);
            }
        }
        Ok(table.clone())
    }

    /// Returns the metadata file and the folders of the table that the caller may see.
    pub async fn table_folders(&self, name: &TableName) -> Result<(String, Vec<Location>)> {
        let Some(restricted) = &self.restricted else {
            return self.backend()?.folders(name).await;
        };
        let load = self.load_restricted(restricted, name, cleaned::Wait::ForFirstVersion);
        let loaded = Box::pin(load).await?.loaded;
        Ok((loaded.file.unwrap_or_default(), loaded.folders))
    }

    /// Returns what an upstream vends for the table, unless the caller gets a cleaned one.
    pub async fn upstream_access(&self, name: &TableName) -> Result<Option<UpstreamAccess>> {
        match &self.restricted {
            None => self.backend()?.upstream_access(name).await,
            Some(_) if self.applies_restrictions() => self.backend.upstream_access(name).await,
            Some(_) => Ok(None),
        }
    }

    /// Fails unless the table or view exists, which any permit for it may learn.
    pub async fn check_tabular_exists(&self, kind: Kind, name: &TableName) -> Result<()> {
        self.backend.check_exists(kind, name).await
    }

    /// Returns what the caller's engine has to apply, with the table that it is bound to. That is
    /// nothing if the engine is given the cleaned table.
    pub async fn policy(&self, name: &TableName) -> Result<Option<(Policy, Arc<Document>)>> {
        let Some(restricted) = self
            .restricted
            .as_ref()
            .filter(|_| self.applies_restrictions())
        else {
            self.check_tabular_exists(Kind::Table, name).await?;
            return Ok(None);
        };
        let (_, document) = self.load_source(name).await?;
        Ok(Some((bind(restricted.iter(), &document)?, document)))
    }

    /// The tables of the catalog that restrict the caller.
    pub fn closed_tables(&self) -> Result<&ClosedTables> {
        self.closed_tables.as_ref().ok_or_else(|| {
            ErrorKind::Internal.with("The operation did not tell the gate of its other tables")
        })
    }

    pub fn cleaned_tables(&self) -> CleanedTables<'_> {
        CleanedTables::new(&self.store, &self.object)
    }
}
