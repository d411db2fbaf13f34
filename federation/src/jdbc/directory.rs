//! Namespaces, listings and renames in a JDBC catalog. A namespace exists if either SQL table names
//! it, or names a namespace below it.

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::iceberg::UpdateNamespacePropertiesResponse;
use nunatak_catalog::{
    Directory, Error, Freshness, Kind, Name, Namespace, NamespaceInfo, Page, PageRequest,
    PointerStore, PropertyChanges, Result, TableName, check_location_property,
};

use super::connection::Row;
use super::dialect::Statement;
use super::{Jdbc, MAX_KEY_CHARACTERS, MAX_VALUE_CHARACTERS, check_fits, dotted, too_alike};
use crate::settings::invalid;

/// The property whose row keeps an otherwise empty namespace in existence. Clients do not see it.
const EXISTS: &str = "exists";

const LOOKALIKES: &str = "SELECT catalog_name FROM iceberg_namespace_properties \
    WHERE (catalog_name, namespace) = ($1, $2)
    UNION ALL SELECT NULL FROM iceberg_tables \
    WHERE (catalog_name, table_namespace) = ($1, $2) LIMIT 1";
const ANY_TABLE: &str = "SELECT table_name FROM iceberg_tables \
    WHERE catalog_name = $1 AND table_namespace = $2 LIMIT 1";
const PROPERTIES: &str = "SELECT property_key, property_value FROM iceberg_namespace_properties \
    WHERE catalog_name = $1 AND namespace = $2";
const MARK: &str = "INSERT INTO iceberg_namespace_properties \
    (catalog_name, namespace, property_key, property_value)
    VALUES ($1, $2, 'exists', 'true') ON CONFLICT DO NOTHING";
const ADD_PROPERTY: &str = "INSERT INTO iceberg_namespace_properties \
    (catalog_name, namespace, property_key, property_value)
    VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
const SET_PROPERTY: &str = "UPDATE iceberg_namespace_properties SET property_value = $4
    WHERE catalog_name = $1 AND namespace = $2 AND property_key = $3";
const REMOVE_PROPERTY: &str = "DELETE FROM iceberg_namespace_properties \
    WHERE catalog_name = $1 AND namespace = $2 AND property_key = $3";
const DROP: &str =
    "DELETE FROM iceberg_namespace_properties WHERE catalog_name = $1 AND namespace = $2
    AND NOT EXISTS (SELECT 1 FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2)";
const RENAME: &str = "UPDATE iceberg_tables SET table_namespace = $4, table_name = $5
    WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3";

impl Jdbc {
    /// Returns a namespace's name in the database and its properties, if it exists.
    async fn namespace(&self, namespace: &Namespace) -> Result<Option<(String, StringMap)>> {
        let Some(name) = dotted(namespace) else {
            return Ok(None);
        };
        let rows = self.fetch(PROPERTIES, &[&name]).await?;
        if rows.is_empty() && !self.has_content(&name).await? {
            return Ok(None);
        }
        let properties = rows
            .iter()
            .filter(|row| row.text(0) != EXISTS)
            .map(|row| (row.text(0).into(), row.text(1).into()))
            .collect();
        Ok(Some((name, properties)))
    }

    pub(super) async fn existing_namespace(
        &self,
        namespace: &Namespace,
    ) -> Result<(String, StringMap)> {
        self.namespace(namespace)
            .await?
            .ok_or_else(|| Error::no_such_namespace(namespace))
    }

    /// Selects the namespaces whose names start with `prefix`. It avoids `LIKE`, which has
    /// wildcards, and in SQLite ignores case.
    pub(super) async fn namespaces_below(&self, prefix: &str) -> Result<Vec<Row>> {
        let select = |column: &str, table: &str| {
            let name = self.dialect().exact(column);
            format!(
                "SELECT {name} FROM {table} \
                 WHERE catalog_name = $1 AND substr({name}, 1, length($2)) = $2"
            )
        };
        let with_properties = select("namespace", "iceberg_namespace_properties");
        let with_tables = select("table_namespace", "iceberg_tables");
        self.fetch(&format!("{with_properties} UNION {with_tables}"), &[prefix])
            .await
    }

    /// Whether a namespace holds a table, a view or another namespace.
    async fn has_content(&self, name: &str) -> Result<bool> {
        if !self.fetch(ANY_TABLE, &[name]).await?.is_empty() {
            return Ok(true);
        }
        let children = self.namespaces_below(&format!("{name}.")).await?;
        Ok(!children.is_empty())
    }

    /// Checks a namespace's new properties, and makes the statements that store them.
    fn statements_to_set(&self, name: &str, properties: &StringMap) -> Result<Vec<Statement>> {
        check_location_property(&self.context.storage, properties)?;
        let mut statements = Vec::new();
        for (key, value) in properties {
            let key = check_fits("a property's name", key, MAX_KEY_CHARACTERS)?;
            let value = check_fits("a property's value", value, MAX_VALUE_CHARACTERS)?;
            // MySQL's upsert would overwrite the row of any key that its collation takes for this
            // one. The update finds only the very same key, and otherwise is a conflict.
            let row = [name, key, value];
            statements.push(self.statement(ADD_PROPERTY, &row));
            statements.push(self.statement(SET_PROPERTY, &row).or_conflict());
        }
        Ok(statements)
    }

    /// The error for a change of properties that met a conflict.
    fn properties_contended(&self, namespace: &Namespace) -> Error {
        let error = Error::contended(namespace);
        if !self.dialect().may_confuse_names() {
            return error;
        }
        error.kind.with(format!(
            "{error}. If that does not help, the database's collation cannot tell a property's \
             name from one that exists"
        ))
    }

    /// Runs the statements as one transaction. `conflict` makes the error for a lost race.
    async fn change(
        &self,
        statements: &[Statement],
        conflict: impl FnOnce() -> Error,
    ) -> Result<()> {
        self.shared
            .database
            .change(statements)
            .await?
            .or_conflict(conflict)
    }
}

#[async_trait]
impl Directory for Jdbc {
    async fn list_namespaces(
        &self,
        parent: Option<&Namespace>,
        page: &PageRequest,
    ) -> Result<Page<Namespace>> {
        let prefix = match parent {
            Some(parent) => self.existing_namespace(parent).await?.0 + ".",
            None => String::new(),
        };
        let rows = self.namespaces_below(&prefix).await?;
        let levels = rows
            .iter()
            .filter_map(|row| row.text(0).strip_prefix(&prefix)?.split('.').next());
        Ok(page.cut(levels.filter_map(|level| {
            Some((level.to_owned(), Namespace::child_of(parent, level).ok()?))
        })))
    }

    async fn create_namespace(
        &self,
        namespace: &Namespace,
        properties: StringMap,
    ) -> Result<NamespaceInfo> {
        let name = dotted(namespace).ok_or_else(|| {
            invalid(format!(
                "Cannot create {namespace}: here a level cannot hold a dot"
            ))
        })?;
        check_fits("a namespace", &name, MAX_KEY_CHARACTERS)?;
        if let Some(parent) = namespace.parent() {
            self.existing_namespace(&parent).await?;
        }
        if self.namespace(namespace).await?.is_some() {
            return Err(Error::namespace_taken(namespace));
        }
        if !self.lookalikes(LOOKALIKES, &[&name]).await?.is_empty() {
            return Err(too_alike(namespace));
        }
        let mut statements = vec![self.statement(MARK, &[&name]).or_conflict()];
        statements.extend(self.statements_to_set(&name, &properties)?);
        self.change(&statements, || Error::namespace_taken(namespace))
            .await?;
        Ok(NamespaceInfo {
            name: namespace.clone(),
            properties,
        })
    }

    async fn load_namespace(&self, namespace: &Namespace) -> Result<NamespaceInfo> {
        let (_, properties) = self.existing_namespace(namespace).await?;
        Ok(NamespaceInfo {
            name: namespace.clone(),
            properties: self.shared.placement.with_location(namespace, properties),
        })
    }

    async fn update_namespace(
        &self,
        namespace: &Namespace,
        changes: &PropertyChanges,
    ) -> Result<UpdateNamespacePropertiesResponse> {
        if changes.keys().any(|key| key == EXISTS) {
            return Err(invalid(
                "In a JDBC catalog, the property exists is reserved",
            ));
        }
        let (name, mut properties) = self.existing_namespace(namespace).await?;
        let outcome = changes.apply(&mut properties);
        let mut statements = vec![self.statement(MARK, &[&name])];
        statements.extend(
            outcome
                .removed
                .iter()
                .map(|key| self.statement(REMOVE_PROPERTY, &[&name, key])),
        );
        statements.extend(self.statements_to_set(&name, changes.updates())?);
        self.change(&statements, || self.properties_contended(namespace))
            .await?;
        Ok(outcome)
    }

    async fn drop_namespace(&self, namespace: &Namespace) -> Result<()> {
        let (name, _) = self.existing_namespace(namespace).await?;
        if self.has_content(&name).await? {
            return Err(Error::namespace_not_empty(
                namespace,
                "tables, views or namespaces",
            ));
        }
        let delete = self.statement(DROP, &[&name]).or_conflict();
        self.change(&[delete], || Error::contended(namespace)).await
    }

    async fn list(
        &self,
        kind: Kind,
        namespace: &Namespace,
        page: &PageRequest,
    ) -> Result<Page<Name>> {
        let (name, _) = self.existing_namespace(namespace).await?;
        let names = self.names_in(&name, kind).await?.into_iter();
        Ok(page.cut(names.filter_map(|name| Some((name.clone(), Name::new(name).ok()?)))))
    }

    async fn rename(&self, kind: Kind, from: &TableName, to: &TableName) -> Result<()> {
        let missing = || Error::no_such(kind, from);
        let entry = self.entry(from, Freshness::Latest).await?;
        if entry.is_none_or(|entry| entry.kind != kind) {
            return Err(missing());
        }
        let source = dotted(&from.namespace).ok_or_else(missing)?;
        let target = self.namespace_for_new(to).await?;
        if let Some(holder) = self.entry(to, Freshness::Latest).await? {
            return Err(Error::rename_target_taken(from, to, holder.kind));
        }
        self.check_distinct(to, Some(from)).await?;
        let rename = self.statement(
            RENAME,
            &[&source, from.name.as_str(), &target, to.name.as_str()],
        );
        self.change(&[rename.or_conflict()], || Error::contended(from))
            .await
    }
}
