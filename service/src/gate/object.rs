//! The things in a catalog that privileges are needed on, and how their names are resolved.

use std::fmt;

use nunatak_api_spec::management::GrantObject;
use nunatak_catalog::{Catalog, Error, Kind, Name, Namespace, Result, TableName};
use nunatak_store::{CatalogRecord, Found, Lookup, Pins, Securable};

use super::spec::Named;

/// Something that privileges are needed on. A grant on anything that encloses it counts too.
#[derive(Debug, Clone)]
pub enum Object {
    Catalog,
    /// A namespace that must exist.
    Namespace(Namespace),
    /// A table, view or generic table that must exist and be of this kind.
    Existing(Kind, TableName),
    /// A table that must exist, Iceberg or generic. This is what a grant names.
    AnyTable(TableName),
    /// The name of something that is about to be created. The privileges are needed on its
    /// namespace.
    Vacancy(TableName),
    /// The table or view of this name if there is one, and otherwise the same as [`Self::Vacancy`].
    Replaceable(Kind, TableName),
    /// A table, view or generic table that must exist, of whichever kind.
    AnyTabular(TableName),
    /// A policy. The gate requires only that its namespace exists.
    Policy(TableName),
}

impl Object {
    /// The namespace, or the catalog if there is none.
    pub(super) fn container(namespace: Option<&Namespace>) -> Self {
        namespace.cloned().map_or(Self::Catalog, Self::Namespace)
    }

    /// The lookup in our database that resolves this object's name.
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

    /// Identifies an object of an external catalog. Its ids derive from its name, so the upstream
    /// need not be asked.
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

    /// Asks an external catalog whether the object exists. For a managed catalog, the lookup tells.
    pub(super) async fn check_exists(&self, backend: &dyn Catalog) -> Result<()> {
        match self {
            Self::Catalog => Ok(()),
            Self::Existing(Kind::Generic, name) => match backend.directory().generic_tables() {
                Some(tables) => {
                    tables.load_generic(name).await?;
                    Ok(())
                }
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
            | Self::Replaceable(_, TableName { namespace, .. }) => {
                backend.directory().load_namespace(namespace).await?;
                Ok(())
            }
        }
    }

    /// Resolves the object to the ids that grants refer to. In a managed catalog, it also fails if
    /// something that must exist is missing, and adds the rows that were found to `pins`.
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
        let (namespace, name) = match self {
            Self::Catalog => return Ok(Securable::catalog(catalog)),
            Self::Namespace(namespace) | Self::Policy(TableName { namespace, .. }) => {
                (namespace, None)
            }
            Self::Existing(_, name)
            | Self::AnyTable(name)
            | Self::AnyTabular(name)
            | Self::Vacancy(name)
            | Self::Replaceable(_, name) => (&name.namespace, Some(name)),
        };
        let tabular = match self {
            Self::Existing(kind, name) => {
                Some(id_if(*kind).ok_or_else(|| Error::no_such(*kind, name))?)
            }
            Self::AnyTable(name) => {
                let id = id_if(Kind::Table).or(id_if(Kind::Generic));
                Some(id.ok_or_else(|| Error::no_such(Kind::Table, name))?)
            }
            Self::AnyTabular(name) => {
                let id = found.tabular.as_ref().map(|row| row.id);
                Some(id.ok_or_else(|| Error::no_such(Kind::Table, name))?)
            }
            Self::Replaceable(kind, _) => id_if(*kind),
            Self::Catalog | Self::Namespace(_) | Self::Policy(_) | Self::Vacancy(_) => None,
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
        match self {
            Self::Policy(name) => Ok(Securable::policy_in(securable, record, &name.name)),
            _ => Ok(securable),
        }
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
