//! Namespaces and listings in a Hadoop catalog. Every folder is a namespace, unless it is or was a
//! table.

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_api_spec::StringMap;
use nunatak_api_spec::iceberg::UpdateNamespacePropertiesResponse;
use nunatak_catalog::custody::is_cleaned_folder_name;
use nunatak_catalog::{
    Directory, Error, ErrorKind, GenericTables, Kind, LOCATION, Name, Namespace, NamespaceInfo,
    Page, PageRequest, PropertyChanges, Result, TableName, is_metadata_file,
};
use nunatak_storage::{Children, Location, is_scratch_folder};

use super::delta::DELTA_LOG;
use super::versions::{DROPPED, METADATA, Versions, number_of};
use super::{Hadoop, unusable_name};
use crate::settings::invalid;

const FOLDERS_AT_ONCE: usize = 16;

/// What a folder in the warehouse stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    Table,
    Delta,
    /// What a dropped table left, or a staged one has written so far.
    Remains,
    Namespace,
}

/// Refuses the name of a folder that would make its parent look like a table.
pub(super) fn check_not_marker(name: &str) -> Result<()> {
    match name {
        METADATA | DELTA_LOG => Err(invalid(format!(
            "Invalid name: a folder called {name} marks its parent as a table"
        ))),
        _ => Ok(()),
    }
}

/// Refuses a name like that of a storage check's scratch folder, since listings leave those out.
pub(super) fn check_not_scratch(name: &str) -> Result<()> {
    if is_scratch_folder(name) {
        return Err(invalid(format!(
            "Invalid name: a folder called {name} is taken for a storage check's"
        )));
    }
    Ok(())
}

impl Hadoop {
    /// Finds out what a folder stands for. It does not check that the folder exists.
    pub(super) async fn content(&self, folder: &Location) -> Result<Content> {
        let versions = Versions::of(self.storage(), folder)?;
        // A valid hint settles it, and spares listing the metadata of a table with a long history.
        if versions.hinted().await?.is_some() {
            return Ok(Content::Table);
        }
        let metadata = self.storage().children(&folder.join(METADATA)?).await?;
        // A folder can hold both formats. It counts as an Iceberg table if it has numbered
        // versions, since this catalog can then load it as one.
        let has_versions = metadata
            .iter()
            .flat_map(|found| &found.files)
            .any(|file| number_of(file).is_some());
        if !has_versions && self.has_delta_log(folder).await? {
            return Ok(Content::Delta);
        }
        Ok(match metadata {
            Some(found) if found.files.iter().any(|file| is_metadata_file(file)) => Content::Table,
            Some(found) if found.folders.iter().all(|name| name.starts_with(DROPPED)) => {
                Content::Remains
            }
            _ => Content::Namespace,
        })
    }

    pub(super) async fn has_delta_log(&self, folder: &Location) -> Result<bool> {
        let log = self.storage().children(&folder.join(DELTA_LOG)?).await?;
        Ok(log.is_some())
    }

    /// Returns a namespace's folder and what is directly in it. A folder inside a table is no
    /// namespace, so every level is checked.
    pub(super) async fn existing_namespace(
        &self,
        namespace: &Namespace,
    ) -> Result<(Location, Children)> {
        let missing = || Error::no_such_namespace(namespace);
        let folder = self.folder(namespace.levels()).ok_or_else(missing)?;
        let look = async {
            let children = self
                .storage()
                .children(&folder)
                .await?
                .ok_or_else(missing)?;
            let enclosing = std::iter::successors(Some(folder.clone()), Location::parent);
            for level in enclosing.take(namespace.levels().count()) {
                if self.content(&level).await? != Content::Namespace {
                    return Err(missing());
                }
            }
            Ok(children)
        };
        let children = self.in_time(look).await?;
        Ok((folder, children))
    }

    /// Lists the folders that stand for `wanted`, in a namespace or else in the warehouse. Only as
    /// many folders are opened as the page needs.
    async fn listing(
        &self,
        parent: Option<&Namespace>,
        wanted: Content,
        page: &PageRequest,
    ) -> Result<Page<Name>> {
        let (folder, children) = match parent {
            Some(parent) => self.existing_namespace(parent).await?,
            None => {
                let root = &self.warehouse.root;
                let list = async { Ok(self.storage().children(root).await?) };
                (root.clone(), self.in_time(list).await?.unwrap_or_default())
            }
        };
        let mut folders = children.folders;
        folders.retain(|name| {
            *name > page.after && !is_scratch_folder(name) && !is_cleaned_folder_name(name)
        });
        folders.sort();
        let folder = &folder;
        let classify = |name: String| async move {
            let Ok(child) = folder.join(&name) else {
                return Ok(None);
            };
            let Ok(valid) = Name::new(&name) else {
                return Ok(None);
            };
            match self.content(&child).await {
                Ok(content) if content == wanted => Ok(Some((name, valid))),
                Ok(_) => Ok(None),
                Err(error)
                    if error.kind == ErrorKind::Forbidden && self.warehouse.hides_forbidden =>
                {
                    Ok(None)
                }
                Err(error) => Err(error),
            }
        };
        let matching = stream::iter(folders)
            .map(classify)
            .buffered(FOLDERS_AT_ONCE)
            .try_filter_map(futures_util::future::ok);
        let limit = usize::try_from(page.fetch_limit()).unwrap_or(usize::MAX);
        Ok(page.page_of(matching.take(limit).try_collect().await?))
    }

    /// Refuses a `location` property that names anything but the namespace's own folder.
    fn check_location(&self, folder: &Location, properties: &StringMap) -> Result<()> {
        match properties.get(LOCATION) {
            Some(given) if Location::parse(given)? != *folder => Err(invalid(format!(
                "A namespace in a Hadoop catalog cannot choose its location; it is {}",
                self.spell(folder)
            ))),
            _ => Ok(()),
        }
    }

    fn info(
        &self,
        namespace: &Namespace,
        folder: &Location,
        mut properties: StringMap,
    ) -> NamespaceInfo {
        properties.insert(LOCATION.into(), self.spell(folder));
        NamespaceInfo {
            name: namespace.clone(),
            properties,
        }
    }
}

#[async_trait]
impl Directory for Hadoop {
    async fn list_namespaces(
        &self,
        parent: Option<&Namespace>,
        page: &PageRequest,
    ) -> Result<Page<Namespace>> {
        let Page { items, last_key } = self.listing(parent, Content::Namespace, page).await?;
        let child = |name: Name| Namespace::child_of(parent, name.as_str()).ok();
        Ok(Page {
            items: items.into_iter().filter_map(child).collect(),
            last_key,
        })
    }

    async fn create_namespace(
        &self,
        namespace: &Namespace,
        properties: StringMap,
    ) -> Result<NamespaceInfo> {
        let folder = self
            .folder(namespace.levels())
            .ok_or_else(|| unusable_name(namespace))?;
        self.check_location(&folder, &properties)?;
        check_not_scratch(namespace.last_level())?;
        if let Some(parent) = namespace.parent() {
            self.existing_namespace(&parent).await?;
            check_not_marker(namespace.last_level())?;
        }
        if self.storage().children(&folder).await?.is_some() {
            return Err(match self.content(&folder).await? {
                Content::Namespace => Error::namespace_taken(namespace),
                _ => ErrorKind::AlreadyExists.with(format!(
                    "The folder of {namespace} already exists, with a table's files"
                )),
            });
        }
        if !self.storage().create_folder(&folder).await? {
            return Err(Error::namespace_taken(namespace));
        }
        let stored = self
            .context
            .ledger
            .set_namespace_properties(namespace, &properties)
            .await;
        // The folder exists by now, so the client must not be told that nothing has changed.
        stored.map_err(Error::unknown_outcome)?;
        Ok(self.info(namespace, &folder, properties))
    }

    async fn load_namespace(&self, namespace: &Namespace) -> Result<NamespaceInfo> {
        let (folder, _) = self.existing_namespace(namespace).await?;
        let properties = self.context.ledger.namespace_properties(namespace).await?;
        Ok(self.info(namespace, &folder, properties))
    }

    async fn update_namespace(
        &self,
        namespace: &Namespace,
        changes: &PropertyChanges,
    ) -> Result<UpdateNamespacePropertiesResponse> {
        let (folder, _) = self.existing_namespace(namespace).await?;
        self.check_location(&folder, changes.updates())?;
        self.context
            .ledger
            .update_namespace_properties(namespace, changes)
            .await
    }

    async fn drop_namespace(&self, namespace: &Namespace) -> Result<()> {
        let (folder, children) = self.existing_namespace(namespace).await?;
        for name in &children.folders {
            let child = folder.join(name)?;
            if self.content(&child).await? != Content::Remains {
                return Err(Error::namespace_not_empty(
                    namespace,
                    "tables or namespaces",
                ));
            }
            // A staged table that was never committed may have left only empty folders.
            self.storage().prune(&child).await?;
            if self.storage().children(&child).await?.is_some() {
                let content = format!("the files of a dropped table, in {}", self.spell(&child));
                return Err(Error::namespace_not_empty(namespace, &content));
            }
        }
        if children.files.is_empty() {
            self.storage().remove_folder(&folder).await?;
        }
        match self.storage().children(&folder).await? {
            Some(_) => Err(Error::namespace_not_empty(
                namespace,
                "files, or a folder marker that another program made",
            )),
            None => Ok(()),
        }
    }

    async fn list(
        &self,
        kind: Kind,
        namespace: &Namespace,
        page: &PageRequest,
    ) -> Result<Page<Name>> {
        let wanted = if kind == Kind::Generic {
            Content::Delta
        } else {
            Content::Table
        };
        self.listing(Some(namespace), wanted, page).await
    }

    fn generic_tables(&self) -> Option<&dyn GenericTables> {
        Some(self)
    }

    async fn rename(&self, _: Kind, _: &TableName, _: &TableName) -> Result<()> {
        Err(ErrorKind::Unsupported.with("A table's name is its folder"))
    }
}
