//! Implements a managed catalog's namespaces, its listings, and the renaming of tables and views.

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::iceberg::UpdateNamespacePropertiesResponse;
use nunatak_catalog::{
    Directory, Error, GenericTables, Kind, LOCATION, Name, Namespace, NamespaceInfo, Page,
    PageRequest, PropertyChanges, Result, TableName, check_location_property, folder_name,
};
use uuid::Uuid;

use crate::db::{DbResult, Transaction, params, to_json};
use crate::growth::check_growth;
use crate::listings::Names;
use crate::{Lookup, ManagedPointers, NamespaceRow, Store, access, protection};

/// Keeps the default locations in a deep namespace within the limit on a location's length.
const MAX_NAMESPACE_FOLDERS: usize = 8;

/// Where a namespace's tables go by default.
pub(crate) struct Folder {
    /// The location of the nearest namespace that has one set, or else the catalog's base location.
    pub base: String,
    /// `base`, followed by a folder for each level of the namespace below it.
    pub path: String,
}

impl ManagedPointers {
    /// Works out a namespace's default folder from its own properties and those of its ancestors.
    pub(crate) async fn folder_of(&self, namespace: &NamespaceRow) -> Result<Folder> {
        let enclosing: Vec<(Uuid, &str)> = namespace
            .lineage()
            .skip(1)
            .zip(namespace.path.split(Namespace::SEPARATOR))
            .collect();
        let mut base = self.catalog.definition.base_location()?.to_owned();
        let mut folders = Vec::new();
        for (id, level) in enclosing {
            let properties = self.store.namespace_properties(id).await?;
            match properties.and_then(|mut properties| properties.remove(LOCATION)) {
                Some(location) => {
                    base = location;
                    folders.clear();
                }
                None => folders.push(folder_name(level)),
            }
        }
        let base = base.trim_end_matches('/').to_owned();
        let path = folders
            .iter()
            .take(MAX_NAMESPACE_FOLDERS)
            .fold(base.clone(), |path, folder| format!("{path}/{folder}"));
        Ok(Folder { base, path })
    }
}

impl Store {
    /// Returns `None` if the namespace has no row.
    pub(crate) async fn namespace_properties(&self, id: Uuid) -> DbResult<Option<StringMap>> {
        let row = self
            .db()
            .fetch_optional(
                "SELECT properties FROM namespaces WHERE id = $1",
                params![id],
            )
            .await?;
        row.map(|row| row.json("properties")).transpose()
    }
}

pub(crate) async fn write_properties(
    tx: &mut Transaction,
    id: Uuid,
    properties: &StringMap,
) -> DbResult<()> {
    tx.execute(
        "UPDATE namespaces SET properties = $2 WHERE id = $1",
        params![id, &to_json(properties)?],
    )
    .await?;
    Ok(())
}

/// Applies changes to a namespace's properties. Returns `None` if there is no such namespace.
pub(crate) async fn change_properties(
    tx: &mut Transaction,
    id: Uuid,
    changes: &PropertyChanges,
) -> Result<Option<UpdateNamespacePropertiesResponse>> {
    // An update that changes nothing reads and locks a row in a way that works on both databases.
    let sql = "UPDATE namespaces SET properties = properties WHERE id = $1 RETURNING properties";
    let Some(row) = tx.fetch_optional(sql, params![id]).await? else {
        return Ok(None);
    };
    let mut properties = row.json("properties")?;
    let before = to_json(&properties)?;
    let outcome = changes.apply(&mut properties);
    check_growth("A namespace's properties", &before, &to_json(&properties)?)?;
    write_properties(tx, id, &properties).await?;
    Ok(Some(outcome))
}

#[async_trait]
impl Directory for ManagedPointers {
    async fn list_namespaces(
        &self,
        parent: Option<&Namespace>,
        page: &PageRequest,
    ) -> Result<Page<Namespace>> {
        let names = match parent {
            Some(parent) => Names::NamespacesIn(self.pins.namespace(parent)?.id),
            None => Names::NamespacesOf(self.catalog.id),
        };
        self.page_of(names, page, Namespace::from_path).await
    }

    async fn create_namespace(
        &self,
        namespace: &Namespace,
        properties: StringMap,
    ) -> Result<NamespaceInfo> {
        check_location_property(self.storage(), &properties)?;
        let parent_name = namespace.parent();
        let parent = parent_name
            .as_ref()
            .map(|parent| self.pins.namespace(parent))
            .transpose()?;
        self.check_namespace_location(namespace, parent, &properties)
            .await?;
        let (ancestors, path): (Vec<Uuid>, _) = match parent {
            Some(parent) => {
                let path = format!(
                    "{}{}{}",
                    parent.path,
                    Namespace::SEPARATOR,
                    namespace.last_level()
                );
                (parent.lineage().collect(), path)
            }
            None => (vec![self.catalog.id], namespace.path().to_owned()),
        };
        let name = Namespace::from_path(&path)?;
        let ancestors: Vec<u8> = ancestors.into_iter().flat_map(Uuid::into_bytes).collect();
        let key = self.catalog.key(&path);
        let json = to_json(&properties)?;

        let mut tx = self.store.begin().await?;
        let sql = "INSERT INTO namespaces
                     (id, catalog_id, parent_id, ancestors, path, path_key, properties)
                   VALUES ($1, $2, $3, $4, $5, $6, $7)
                   ON CONFLICT DO NOTHING";
        let parent_id = parent.map(|parent| parent.id);
        let values = params![
            Uuid::now_v7(),
            self.catalog.id,
            parent_id,
            &ancestors[..],
            &path,
            &key,
            &json
        ];
        let created = tx
            .execute(sql, values)
            .await
            .map_err(|error| match &parent_name {
                Some(parent) => error.reference_means(Error::no_such_namespace(parent)),
                None => error.into(),
            })?;
        if !created {
            return Err(Error::namespace_taken(namespace));
        }
        tx.commit().await?;
        Ok(NamespaceInfo { name, properties })
    }

    async fn load_namespace(&self, namespace: &Namespace) -> Result<NamespaceInfo> {
        let pinned = self.pins.namespace(namespace)?;
        let mut properties = self
            .store
            .namespace_properties(pinned.id)
            .await?
            .ok_or_else(|| Error::no_such_namespace(namespace))?;
        // Trino cannot create a table in a namespace that does not say where it is.
        if !properties.contains_key(LOCATION) {
            properties.insert(LOCATION.into(), self.folder_of(pinned).await?.path);
        }
        Ok(NamespaceInfo {
            name: Namespace::from_path(&pinned.path)?,
            properties,
        })
    }

    async fn update_namespace(
        &self,
        namespace: &Namespace,
        changes: &PropertyChanges,
    ) -> Result<UpdateNamespacePropertiesResponse> {
        check_location_property(self.storage(), changes.updates())?;
        let id = self.pins.namespace(namespace)?.id;
        self.check_namespace_move(namespace, changes.updates())
            .await?;
        let mut tx = self.store.begin().await?;
        let outcome = change_properties(&mut tx, id, changes)
            .await?
            .ok_or_else(|| Error::no_such_namespace(namespace))?;
        tx.commit().await?;
        Ok(outcome)
    }

    async fn drop_namespace(&self, namespace: &Namespace) -> Result<()> {
        let row = self.pins.namespace(namespace)?;
        let id = row.id;
        let mut tx = self.store.begin().await?;
        access::raise_epoch_if_granted(&mut tx, id).await?;
        protection::check(&mut tx, row, None, &format!("drop {namespace}")).await?;
        let deleted = tx
            .execute("DELETE FROM namespaces WHERE id = $1", params![id])
            .await
            .map_err(|error| {
                error.reference_means(Error::namespace_not_empty(
                    namespace,
                    "tables, views, policies or namespaces",
                ))
            })?;
        if !deleted {
            return Err(Error::no_such_namespace(namespace));
        }
        tx.commit().await
    }

    async fn list(
        &self,
        kind: Kind,
        namespace: &Namespace,
        page: &PageRequest,
    ) -> Result<Page<Name>> {
        let names = Names::TabularsIn(self.pins.namespace(namespace)?.id, kind);
        self.page_of(names, page, str::parse).await
    }

    fn generic_tables(&self) -> Option<&dyn GenericTables> {
        Some(self)
    }

    async fn rename(&self, kind: Kind, from: &TableName, to: &TableName) -> Result<()> {
        let id = self
            .pins
            .tabular(from)?
            .ok_or_else(|| Error::no_such(kind, from))?
            .id;
        if let Some(origin) = self.origin_of(from) {
            origin.check_name_is_free_to_go(from)?;
        }
        if from == to {
            return Err(Error::rename_target_taken(from, to, kind));
        }
        let source = self.pins.namespace(&from.namespace)?;
        let target = self.pins.namespace(&to.namespace)?;
        let old_key = self.catalog.key(from.name.as_str());
        let new_key = self.catalog.key(to.name.as_str());

        let mut tx = self.store.begin().await?;
        protection::check_move(&mut tx, source, target, from).await?;
        let sql = "UPDATE tabulars
                   SET namespace_id = $4, name_key = $5, name = $6
                   WHERE id = $1 AND namespace_id = $2 AND name_key = $3";
        let values = params![
            id,
            source.id,
            &old_key,
            target.id,
            &new_key,
            to.name.as_str()
        ];
        match tx.execute(sql, values).await {
            Ok(true) => tx.commit().await,
            Ok(false) => Err(Error::no_such(kind, from)),
            Err(error) if error.is_duplicate() => {
                // Roll back first, because the lookup may need the transaction's connection.
                drop(tx);
                let holder = self
                    .store
                    .look_up(Lookup::tabular(&self.catalog.name, to))
                    .await?
                    .tabular;
                Err(Error::rename_target_taken(
                    from,
                    to,
                    holder.map_or(kind, |holder| holder.entry.kind),
                ))
            }
            Err(error) => Err(error.reference_means(Error::no_such_namespace(&to.namespace))),
        }
    }
}
