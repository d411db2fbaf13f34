//! Namespaces, listings and renames in a metastore. Each database is a namespace of one level.

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::iceberg::UpdateNamespacePropertiesResponse;
use nunatak_catalog::{
    Directory, Error, ErrorKind, GenericTables, Kind, LOCATION, Name, Namespace, NamespaceInfo,
    Page, PageRequest, PropertyChanges, Result, TableName, check_location_property,
};

use super::{Backend, Record, check_new_name, database_name, key};
use crate::settings::invalid;

const RENAME_ATTEMPTS: usize = 5;

impl Backend {
    /// Returns the name and the properties of a namespace's database, which has to exist.
    pub(super) async fn existing_database(
        &self,
        namespace: &Namespace,
    ) -> Result<(String, StringMap)> {
        let missing = || Error::no_such_namespace(namespace);
        let name = database_name(namespace).ok_or_else(missing)?;
        let properties = self
            .metastore()
            .database(&name)
            .await?
            .ok_or_else(missing)?;
        Ok((name, properties))
    }

    /// Lists the records of one kind. With `None`, it lists the tables of formats that we do not
    /// serve.
    async fn names_of(&self, kind: Option<Kind>, namespace: &Namespace) -> Result<Vec<Name>> {
        let (database, _) = self.existing_database(namespace).await?;
        let records = self.metastore().records(&database).await?.into_iter();
        Ok(records
            .filter(|record| record.kind() == kind)
            .filter_map(|record| Name::new(record.name).ok())
            .collect())
    }
}

#[async_trait]
impl Directory for Backend {
    async fn list_namespaces(
        &self,
        parent: Option<&Namespace>,
        page: &PageRequest,
    ) -> Result<Page<Namespace>> {
        let names = match parent {
            Some(parent) => {
                self.existing_database(parent).await?;
                Vec::new()
            }
            None => self.metastore().databases().await?,
        };
        Ok(page.cut(
            names
                .into_iter()
                .filter_map(|name| Some((name.clone(), Namespace::new([name]).ok()?))),
        ))
    }

    async fn create_namespace(
        &self,
        namespace: &Namespace,
        mut properties: StringMap,
    ) -> Result<NamespaceInfo> {
        if namespace.parent().is_some() {
            return Err(invalid(format!(
                "Cannot create {namespace}: this catalog's namespaces have one level"
            )));
        }
        check_new_name(namespace.path())?;
        check_location_property(&self.context.storage, &properties)?;
        let name = namespace.path().to_lowercase();
        properties
            .entry(LOCATION.into())
            .or_insert_with(|| self.usual_folder(&name));
        let is_created = self
            .metastore()
            .create_database(&name, properties.clone())
            .await?;
        if is_created {
            Ok(NamespaceInfo {
                name: Namespace::new([name])?,
                properties,
            })
        } else {
            Err(Error::namespace_taken(namespace))
        }
    }

    async fn load_namespace(&self, namespace: &Namespace) -> Result<NamespaceInfo> {
        let (name, mut properties) = self.existing_database(namespace).await?;
        // Trino cannot create a table in a namespace that does not say where it is.
        properties
            .entry(LOCATION.into())
            .or_insert_with(|| self.usual_folder(&name));
        Ok(NamespaceInfo {
            name: Namespace::new([name])?,
            properties,
        })
    }

    async fn update_namespace(
        &self,
        namespace: &Namespace,
        changes: &PropertyChanges,
    ) -> Result<UpdateNamespacePropertiesResponse> {
        check_location_property(&self.context.storage, changes.updates())?;
        let _turn = self.shared.altering_database.lock().await;
        let (name, mut properties) = self.existing_database(namespace).await?;
        let outcome = changes.apply(&mut properties);
        self.metastore().alter_database(&name, properties).await?;
        Ok(outcome)
    }

    async fn drop_namespace(&self, namespace: &Namespace) -> Result<()> {
        let (name, _) = self.existing_database(namespace).await?;
        // We have to check that the database is empty, because Glue would drop its tables with it.
        let records = self.metastore().records(&name).await?;
        if let Some(record) = records.first() {
            let content = if record.iceberg().is_some() {
                "tables or views"
            } else {
                "tables of other formats"
            };
            return Err(Error::namespace_not_empty(namespace, content));
        }
        self.metastore().drop_database(&name).await
    }

    async fn list(
        &self,
        kind: Kind,
        namespace: &Namespace,
        page: &PageRequest,
    ) -> Result<Page<Name>> {
        let names = self.names_of(Some(kind), namespace).await?;
        Ok(page.cut(names.into_iter().map(|name| (name.to_string(), name))))
    }

    async fn list_unrecognized(&self, namespace: &Namespace) -> Result<Vec<Name>> {
        self.names_of(None, namespace).await
    }

    fn generic_tables(&self) -> Option<&dyn GenericTables> {
        Some(self)
    }

    async fn rename(&self, kind: Kind, from: &TableName, to: &TableName) -> Result<()> {
        let missing = || Error::no_such(kind, from);
        let source = key(from).ok_or_else(missing)?;
        for _ in 0..RENAME_ATTEMPTS {
            let record = self.metastore().record(&source).await?;
            let (_, file) = record
                .as_ref()
                .and_then(Record::iceberg)
                .filter(|(own, _)| *own == kind)
                .ok_or_else(missing)?;
            let target = self.new_key(to).await?;
            if let Some(holder) = self.metastore().record(&target).await? {
                let holder = holder.iceberg().map_or(Kind::Table, |(kind, _)| kind);
                return Err(Error::rename_target_taken(from, to, holder));
            }
            let outcome = self.metastore().rename(&source, file, &target).await?;
            if outcome.committed()? {
                return Ok(());
            }
        }
        Err(ErrorKind::CommitFailed.with(format!(
            "Cannot rename {from}: others keep changing it; try again"
        )))
    }
}
