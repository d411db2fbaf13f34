//! Admits operations on a catalog's namespaces, tables and views.

use std::fmt;
use std::sync::Arc;

use futures_util::future::try_join_all;
use nunatak_catalog::{Catalog, Error, ErrorKind, Name, Result};
use uuid::Uuid;

use super::Gate;
use super::action::{Action, Object};
use crate::authn::Caller;
use crate::store::{CatalogRecord, Found, Lookup, Pins};

/// Proof that a caller may perform one [`Action`], and the means to do it.
pub struct Permit {
    catalog: Arc<CatalogRecord>,
    backend: Box<dyn Catalog>,
}

impl Permit {
    pub fn catalog(&self) -> &CatalogRecord {
        &self.catalog
    }

    pub fn backend(&self) -> &dyn Catalog {
        self.backend.as_ref()
    }
}

impl Gate {
    pub async fn admit(&self, caller: &Caller, catalog: &Name, action: Action<'_>) -> Result<Permit> {
        let demands = action.demands();
        let found =
            try_join_all(demands.iter().map(|demand| self.store.look_up(demand.object.lookup(catalog))))
                .await?;
        let first = found.first().ok_or_else(|| ErrorKind::BadRequest.with("The request names no table"))?;
        let subject = self.access.subject(&caller.identity, first.epoch).await?;

        let same_catalog = |other: &Found| other.catalog.map(|(id, _)| id) == first.catalog.map(|(id, _)| id);
        let open = self.open_catalog(first.catalog).await?.filter(|_| found.iter().all(same_catalog));
        let open =
            open.ok_or_else(|| ErrorKind::NoSuchCatalog.with(format!("Catalog does not exist: {catalog}")))?;
        // Checked before any name, so that an outsider cannot learn what exists.
        if !subject.has_any_grant(open.record.id).await? {
            let message = format!("Principal {} has no grant in catalog {catalog}", subject.name);
            return Err(ErrorKind::Forbidden.with(message));
        }

        let mut pins = Pins::default();
        for (demand, found) in demands.iter().zip(found) {
            let lineage = demand.object.pin(open.record.id, found, &mut pins)?;
            let lacking = subject.lacking(demand.privileges, &lineage).await?;
            if !lacking.is_empty() {
                return Err(subject.refusal(lacking, &demand.object));
            }
        }
        Ok(Permit { catalog: Arc::clone(&open.record), backend: open.backend(self.store.clone(), pins) })
    }
}

impl Object<'_> {
    pub(super) fn lookup(&self, catalog: &Name) -> Lookup {
        match self {
            Self::Catalog => Lookup::catalog(catalog),
            Self::Namespace(name) => Lookup::namespace(catalog, name),
            Self::Existing(_, name) | Self::Vacancy(name) | Self::Replaceable(_, name) => {
                Lookup::tabular(catalog, name)
            }
        }
    }

    /// Requires what must exist, pins it, and returns the ids of everything whose grants reach the object.
    pub(super) fn pin(&self, catalog: Uuid, found: Found, pins: &mut Pins) -> Result<Vec<Uuid>> {
        let id_if = |kind| found.tabular.as_ref().filter(|row| row.entry.kind == kind).map(|row| row.id);
        let (namespace, name, own_id) = match *self {
            Self::Catalog => return Ok(vec![catalog]),
            Self::Namespace(ref namespace) => (namespace, None, None),
            Self::Existing(kind, name) => {
                (&name.namespace, Some(name), Some(id_if(kind).ok_or_else(|| Error::no_such(kind, name))?))
            }
            Self::Vacancy(name) => (&name.namespace, Some(name), None),
            Self::Replaceable(kind, name) => (&name.namespace, Some(name), id_if(kind)),
        };
        let row = found.namespace.ok_or_else(|| Error::no_such_namespace(namespace))?;
        let lineage = row.lineage().chain(own_id).collect();
        pins.pin_namespace(namespace, row);
        if let Some(name) = name {
            pins.pin_tabular(name, found.tabular);
        }
        Ok(lineage)
    }
}

impl fmt::Display for Object<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Catalog => f.write_str("the catalog"),
            Self::Namespace(name) => write!(f, "namespace {name}"),
            Self::Vacancy(name) => write!(f, "namespace {}", name.namespace),
            Self::Existing(kind, name) | Self::Replaceable(kind, name) => {
                write!(f, "{} {name}", kind.as_str())
            }
        }
    }
}
