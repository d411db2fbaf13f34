//! Parses the names that commands take, and builds the API paths of the things that they name.
//!
//! A name is `CATALOG`, `CATALOG.NAMESPACE` or `CATALOG.NAMESPACE.TABLE`. A namespace can have
//! several levels, so only the server can tell whether `a.b.c` is a table or a namespace.

use std::fmt;

use nunatak_catalog::{Kind, Name, Namespace, TableName, url_segment};
use nunatak_text::dotted;
use reqwest::StatusCode;
use serde::de::IgnoredAny;

use crate::client::{Client, management_path};
use crate::error::{CommandError, Result};
use crate::output::full_name;

/// How help texts and messages write an argument that is a [`FullName`].
pub const TABLE_NAME: &str = "CATALOG.NAMESPACE.TABLE";
/// How help texts write an argument that is a [`Container`].
pub const CONTAINER_NAME: &str = "CATALOG[.NAMESPACE]";
/// How help texts write an argument that is [`Named`].
pub const ANY_NAME: &str = "CATALOG[.NAMESPACE[.TABLE]]";

/// A catalog, or a namespace in one.
#[derive(Clone)]
pub struct Container {
    pub catalog: Name,
    pub namespace: Option<Namespace>,
}

impl Container {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parts = dotted::split(text)?.into_iter();
        let catalog = parts
            .next()
            .ok_or_else(|| CommandError::usage("the name is empty"))?;
        let namespace = if parts.len() > 0 {
            Some(Namespace::new(parts)?)
        } else {
            None
        };
        Ok(Self { catalog, namespace })
    }

    /// The namespace, percent-encoded for a path or a query. It is empty for a catalog.
    pub fn encoded_namespace(&self) -> String {
        url_segment(self.namespace.as_ref().map_or("", Namespace::path))
    }

    /// The path from which an engine would load the namespace.
    pub fn namespace_path(&self) -> String {
        format!(
            "{}/{}",
            namespaces_path(self.catalog.as_str()),
            self.encoded_namespace()
        )
    }

    /// The path of the namespace's policies.
    pub fn policies_path(&self) -> String {
        let catalog = url_segment(self.catalog.as_str());
        format!(
            "catalog/polaris/v1/{catalog}/namespaces/{}/policies",
            self.encoded_namespace()
        )
    }

    /// The path that lists the namespace's tables, views or generic tables.
    pub fn listing_path(&self, kind: Kind) -> String {
        let api = match kind {
            Kind::Table | Kind::View => "v1",
            Kind::Generic => "polaris/v1",
        };
        let catalog = url_segment(self.catalog.as_str());
        let namespace = self.encoded_namespace();
        let kind = kind.as_str();
        format!("catalog/{api}/{catalog}/namespaces/{namespace}/{kind}s")
    }
}

/// The path under which the Iceberg API has a catalog's namespaces.
pub fn namespaces_path(catalog: &str) -> String {
    format!("catalog/v1/{}/namespaces", url_segment(catalog))
}

/// The name of a table or a view, with its catalog.
#[derive(Clone)]
pub struct FullName {
    pub catalog: Name,
    pub name: TableName,
}

impl FullName {
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_as(text, &format!("the table as {TABLE_NAME}"))
    }

    /// Parses the name of anything in a namespace. `form` completes the advice "name …".
    pub fn parse_as(text: &str, form: &str) -> Result<Self> {
        let too_short = || CommandError::usage(format!("name {form}"));
        let container = Container::parse(text)?;
        let levels = container.namespace.ok_or_else(too_short)?;
        let namespace = levels.parent().ok_or_else(too_short)?;
        Ok(Self {
            catalog: container.catalog,
            name: namespace.table(Name::new(levels.last_level())?),
        })
    }

    /// The namespace that holds the table or view.
    pub fn container(&self) -> Container {
        Container {
            catalog: self.catalog.clone(),
            namespace: Some(self.name.namespace.clone()),
        }
    }

    /// The path in the management API. `collection` is a segment such as `tables` or
    /// `dropped-views`.
    pub fn management_path(&self, collection: &str) -> String {
        management_path([
            "catalogs",
            self.catalog.as_str(),
            "namespaces",
            self.name.namespace.path(),
            collection,
            self.name.name.as_str(),
        ])
    }

    /// The path of the table's maintenance jobs.
    pub fn maintenance_path(&self) -> String {
        format!("{}/maintenance", self.management_path("tables"))
    }

    /// The path from which an engine would load the table or view.
    pub fn load_path(&self, kind: Kind) -> String {
        let listing = self.container().listing_path(kind);
        format!("{listing}/{}", url_segment(self.name.name.as_str()))
    }

    /// Succeeds if something of this kind has the name. It avoids a load, which for a restricted
    /// caller would start the making of a cleaned table, and fail until that is ready.
    async fn check_exists(&self, client: &Client, kind: Kind) -> Result<()> {
        let path = self.load_path(kind);
        // The API has no HEAD for generic tables.
        if kind != Kind::Generic {
            let answers = [StatusCode::FORBIDDEN, StatusCode::NOT_FOUND];
            match client.head(&path).await {
                // The reply to a HEAD cannot say what has gone wrong, but that to a load can.
                Err(CommandError::Refused { status, .. }) if !answers.contains(&status) => {}
                outcome => return outcome,
            }
        }
        let path = format!("{path}?snapshots=refs");
        client.get::<IgnoredAny>(&path).await?;
        Ok(())
    }

    /// Asks the server what has this name, trying each kind in turn. Returns `None` if nothing has
    /// the name.
    pub async fn kind(&self, client: &Client) -> Result<Option<Kind>> {
        for kind in Kind::ALL {
            match self.check_exists(client, kind).await {
                Ok(()) => return Ok(Some(kind)),
                // The server reports a missing name before a missing privilege, so the name exists.
                Err(error) if error.has_status(StatusCode::FORBIDDEN) => return Ok(Some(kind)),
                Err(error) if error.has_status(StatusCode::NOT_FOUND) => {}
                // The catalog's backend does not support this kind.
                Err(error) if error.has_status(StatusCode::NOT_ACCEPTABLE) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

impl fmt::Display for FullName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&full_name(self.catalog.as_str(), &(&self.name).into()))
    }
}

/// Rewords a 404 about a name that was taken for a namespace because no table has it. The server's
/// own message would mention only a namespace.
pub fn or_no_such_name<T>(outcome: Result<T>, container: &Container, name: &str) -> Result<T> {
    match outcome {
        Err(error) if error.has_status(StatusCode::NOT_FOUND) && container.namespace.is_some() => {
            Err(CommandError::no_such("table, view or namespace", name))
        }
        outcome => outcome,
    }
}

/// What a name turned out to stand for.
#[derive(Clone)]
pub enum Named {
    Container(Container),
    /// A table, a view or a generic table.
    Tabular(Kind, FullName),
}

impl Named {
    /// Takes `text` as a table or a view if the server has one of that name. Otherwise it takes it
    /// as a catalog or a namespace, without checking that this exists.
    pub async fn resolve(client: &Client, text: &str) -> Result<Self> {
        if let Ok(name) = FullName::parse(text)
            && let Some(kind) = name.kind(client).await?
        {
            return Ok(Self::Tabular(kind, name));
        }
        Container::parse(text).map(Self::Container)
    }
}
