//! A table or view as commands take it: `CATALOG.NAMESPACE.TABLE`.

use nunatak_catalog::{Name, Namespace, TableName, url_segment};

use super::Failure;

pub struct FullName {
    pub catalog: String,
    pub name: TableName,
}

impl FullName {
    pub fn parse(dotted: &str) -> Result<Self, Failure> {
        let parts: Vec<_> = dotted.split('.').collect();
        match &parts[..] {
            [catalog, levels @ .., table] if !catalog.is_empty() && !levels.is_empty() => Ok(Self {
                catalog: (*catalog).into(),
                name: Namespace::new(levels.iter().copied())?.table(Name::new(*table)?),
            }),
            _ => Err("name the table as CATALOG.NAMESPACE.TABLE".into()),
        }
    }

    /// In the management API. `collection` is such as `tables`.
    pub fn path(&self, collection: &str) -> String {
        let [catalog, namespace, table] =
            [&self.catalog, self.name.namespace.path(), self.name.name.as_str()].map(url_segment);
        format!("management/v1/catalogs/{catalog}/namespaces/{namespace}/{collection}/{table}")
    }
}
