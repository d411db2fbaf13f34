//! The things in a catalog that privileges are needed on, and how their names are resolved.

use super::spec::Named;
use std::fmt;

use nunatak_api_spec::management::GrantObject;
use nunatak_catalog::{Catalog, Error, Kind, Name, Namespace, Result, TableName};

use nunatak_store::{CatalogRecord, Found, Lookup, Pins, Securable};

/// Grants on anything that encloses it count too.
#[derive(Debug, Clone)]
pub enum Object {
    Catalog,
    Namespace(Namespace),
    /// A table or view that must exist.
    Existing(Kind, TableName),
    /// A table that must exist, Iceberg or generic. This is what a grant names.
    AnyTable(TableName),
    /// A name to be filled. The privileges are needed on its namespace.
    Vacancy(TableName),
    /// The table or view of that name if there is one, and otherwise the vacancy.
    Replaceable(Kind, TableName),
    /// A table or view that must exist.
    AnyTabular(TableName),
    /// Only its namespace must exist.
    Policy(TableName),
}

impl Object {
    /// The namespace, or the catalog if there is none.
    pub(super) fn container(namespace: Option<&Namespace>) -> Self {
        namespace.cloned().map_or(Self::Catalog, Self::Namespace)
    }

    pub(super) fn lookup(&self, catalog: &Name) -> Lookup {
        match self {
            Self::Catalog => Lookup::catalog(catalog),
            Self::Namespace(name)
            | Self::Policy(TableName {
                namespace: name, ..
            }) => Lookup::namespace(catalog, name),
            Self::Existing(_, name)
            | Self::AnyTable(name)
            | Self::AnyTabular(name)
            | Self::Vacancy(name)
            | Self::Replaceable(_, name) => Lookup::tabular(catalog, name),
        }
    }

    /// In an external catalog, it is known by its name alone.
    fn by_name(&self, catalog: &CatalogRecord) -> Securable {
        match self {
            Self::Catalog => Securable::catalog(catalog.id),
            Self::Namespace(namespace) | Self::Vacancy(TableName { namespace, .. }) => {
                Securable::external(catalog, namespace, None)
            }
            Self::Existing(kind, name) | Self::Replaceable(kind, name) => {
                Securable::external(catalog, &name.namespace, Some((*kind, &name.name)))
            }
            Self::Policy(name) => Securable::policy_in(
                Securable::external(catalog, &name.namespace, None),
                catalog,
                &name.name,
            ),
            Self::AnyTable(name) | Self::AnyTabular(name) => {
                Securable::external(catalog, &name.namespace, Some((Kind::Table, &name.name)))
            }
        }
    }

    /// Asks an external catalog what a lookup tells of our own.
    pub(super) async fn check_exists(&self, backend: &dyn Catalog) -> Result<()> {
        match self {
            Self::Catalog => Ok(()),
            Self::Existing(Kind::Generic, name) => match backend.directory().generic_tables() {
                Some(tables) => tables.load_generic(name).await.map(drop),
                None => Err(Error::no_such(Kind::Generic, name)),
            },
            Self::Existing(kind, name) => backend.check_exists(*kind, name).await,
            Self::AnyTable(name) => match backend.check_exists(Kind::Table, name).await {
                Err(error) => {
                    Box::pin(Self::Existing(Kind::Generic, name.clone()).check_exists(backend))
                        .await
                        .or(Err(error))
                }
                exists => exists,
            },
            Self::AnyTabular(name) => {
                match Box::pin(Self::AnyTable(name.clone()).check_exists(backend)).await {
                    Err(error) => backend.check_exists(Kind::View, name).await.or(Err(error)),
                    exists => exists,
                }
            }
            Self::Namespace(namespace)
            | Self::Policy(TableName { namespace, .. })
            | Self::Vacancy(TableName { namespace, .. })
            | Self::Replaceable(_, TableName { namespace, .. }) => backend
                .directory()
                .load_namespace(namespace)
                .await
                .map(drop),
        }
    }

    /// In our own catalogs, requires what must exist, and pins it.
    pub(super) fn pin(
        &self,
        record: &CatalogRecord,
        found: Found,
        pins: &mut Pins,
    ) -> Result<Securable> {
        if record.is_external() {
            return Ok(self.by_name(record));
        }
        let catalog = record.id;
        let id_if = |kind| {
            found
                .tabular
                .as_ref()
                .filter(|row| row.entry.kind == kind)
                .map(|row| row.id)
        };
        let (namespace, name, tabular) = match self {
            Self::Catalog => return Ok(Securable::catalog(catalog)),
            Self::Namespace(namespace) | Self::Policy(TableName { namespace, .. }) => {
                (namespace, None, None)
            }
            Self::AnyTabular(name) => {
                let id = found.tabular.as_ref().map(|row| row.id);
                (
                    &name.namespace,
                    Some(name),
                    Some(id.ok_or_else(|| Error::no_such(Kind::Table, name))?),
                )
            }
            Self::Existing(kind, name) => (
                &name.namespace,
                Some(name),
                Some(id_if(*kind).ok_or_else(|| Error::no_such(*kind, name))?),
            ),
            Self::AnyTable(name) => {
                let id = id_if(Kind::Table).or(id_if(Kind::Generic));
                (
                    &name.namespace,
                    Some(name),
                    Some(id.ok_or_else(|| Error::no_such(Kind::Table, name))?),
                )
            }
            Self::Vacancy(name) => (&name.namespace, Some(name), None),
            Self::Replaceable(kind, name) => (&name.namespace, Some(name), id_if(*kind)),
        };
        let row = found
            .namespace
            .ok_or_else(|| Error::no_such_namespace(namespace))?;
        let namespaces = row.lineage().skip(1).collect();
        pins.pin_namespace(namespace, row);
        if let Some(name) = name {
            pins.pin_tabular(name, found.tabular);
        }
        let securable = Securable {
            catalog,
            namespaces,
            tabular,
            policy: None,
            shadow: None,
        };
        Ok(if let Self::Policy(name) = self {
            Securable::policy_in(securable, record, &name.name)
        } else {
            securable
        })
    }
}

impl TryFrom<&GrantObject> for Object {
    type Error = Error;

    fn try_from(object: &GrantObject) -> Result<Self> {
        let named =
            |namespace, name| Ok::<_, Error>(Namespace::new(namespace)?.table(Name::new(name)?));
        match object {
            GrantObject::Catalog => Ok(Self::Catalog),
            GrantObject::Namespace { namespace } => Namespace::new(namespace).map(Self::Namespace),
            GrantObject::Table {
                namespace,
                table_name,
            } => named(namespace, table_name).map(Self::AnyTable),
            GrantObject::View {
                namespace,
                view_name,
            } => Ok(Self::Existing(Kind::View, named(namespace, view_name)?)),
            GrantObject::Policy {
                namespace,
                policy_name,
            } => named(namespace, policy_name).map(Self::Policy),
        }
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Named::from(self).fmt(f)
    }
}
