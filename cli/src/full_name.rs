//! What commands are about: `CATALOG`, `CATALOG.NAMESPACE` or `CATALOG.NAMESPACE.TABLE`.

use nunatak_catalog::{Kind, Name, Namespace, TableName, url_segment};

use super::Failure;
use super::client::{Client, managed};
use super::exit::{status_of, usage};
use nunatak_text::dotted;

pub const TABLE_NAME: &str = "CATALOG.NAMESPACE.TABLE";
pub const CONTAINER_NAME: &str = "CATALOG[.NAMESPACE]";

/// A catalog, or a namespace in one.
pub struct Container {
    pub catalog: Name,
    pub namespace: Option<Namespace>,
}

pub struct FullName {
    pub catalog: Name,
    pub name: TableName,
}

impl Container {
    pub fn parse(text: &str) -> Result<Self, Failure> {
        let mut parts = dotted::split(text)?.into_iter();
        let catalog = parts.next().ok_or_else(|| usage("the name is empty"))?;
        Ok(Self {
            catalog,
            namespace: (parts.len() > 0)
                .then(|| Namespace::new(parts))
                .transpose()?,
        })
    }

    /// For a query. Empty for a catalog.
    pub fn encoded_namespace(&self) -> String {
        url_segment(self.namespace.as_ref().map_or("", Namespace::path))
    }

    /// Of the namespace's tables or views, in the catalog's own API.
    pub fn listing(&self, kind: Kind) -> String {
        let api = if kind == Kind::Generic {
            "polaris/v1"
        } else {
            "v1"
        };
        let catalog = url_segment(self.catalog.as_str());
        format!(
            "catalog/{api}/{catalog}/namespaces/{}/{}s",
            self.encoded_namespace(),
            kind.as_str()
        )
    }
}

impl FullName {
    pub fn parse(text: &str) -> Result<Self, Failure> {
        let Container { catalog, namespace } = Container::parse(text)?;
        let parts = namespace
            .as_ref()
            .and_then(|whole| Some((whole.parent()?, whole.last_level())));
        let (namespace, name) =
            parts.ok_or_else(|| usage(format!("name the table as {TABLE_NAME}")))?;
        Ok(Self {
            catalog,
            name: namespace.table(Name::new(name)?),
        })
    }

    /// In the management API. `collection` is such as `tables`.
    pub fn path(&self, collection: &str) -> String {
        managed([
            "catalogs",
            self.catalog.as_str(),
            "namespaces",
            self.name.namespace.path(),
            collection,
            self.name.name.as_str(),
        ])
    }

    /// Where it is loaded.
    pub fn address(&self, kind: Kind) -> String {
        let container = Container {
            catalog: self.catalog.clone(),
            namespace: Some(self.name.namespace.clone()),
        };
        format!(
            "{}/{}",
            container.listing(kind),
            url_segment(self.name.name.as_str())
        )
    }

    /// `None` if nothing has the name. A missing name is told before a missing privilege.
    pub async fn kind(&self, client: &Client) -> Result<Option<Kind>, Failure> {
        for kind in Kind::ALL {
            match client
                .require(&format!("{}?snapshots=refs", self.address(kind)))
                .await
            {
                Err(error) if matches!(status_of(error.as_ref()), Some(404 | 406)) => {}
                Err(error) if status_of(error.as_ref()) != Some(403) => return Err(error),
                _ => return Ok(Some(kind)),
            }
        }
        Ok(None)
    }
}

pub enum Named {
    Container(Container),
    Tabular(Kind, FullName),
}

impl Named {
    /// A table or view goes before a namespace of the same name.
    pub async fn find(client: &Client, text: &str) -> Result<Self, Failure> {
        if let Ok(name) = FullName::parse(text)
            && let Some(kind) = name.kind(client).await?
        {
            return Ok(Self::Tabular(kind, name));
        }
        Container::parse(text).map(Self::Container)
    }
}
