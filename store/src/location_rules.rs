//! The limits that a catalog's properties put on where its tables and namespaces may lie. They apply
//! to locations that are new, so what was placed before a property was set keeps working.

use nunatak_api_spec::StringMap;
use nunatak_catalog::{
    Directory, Document, ErrorKind, LOCATION, Namespace, Result, TableName, folder_name,
};
use nunatak_metadata::properties::METADATA_PATH;
use nunatak_storage::Location;

use crate::{Arrival, Liberty, Lookup, ManagedPointers, NamespaceRow};

impl ManagedPointers {
    /// An import is not limited, since its tables were placed by another catalog.
    fn forbidding(&self, liberty: Liberty) -> Option<&'static str> {
        if matches!(self.arrival, Arrival::ByImport(_)) {
            return None;
        }
        self.catalog.definition.forbidding(liberty)
    }

    /// Parses a location, and resolves it as the storage would.
    pub(crate) fn real(&self, location: &str) -> Result<Location> {
        Ok(self.storage().resolve(&Location::parse(location)?)?)
    }

    /// Fails if tables have to lie below their namespace's folder, and `location` does not.
    pub(crate) async fn check_structured(
        &self,
        name: &TableName,
        location: &Location,
    ) -> Result<()> {
        let Some(property) = self.forbidding(Liberty::UnstructuredLocation) else {
            return Ok(());
        };
        let namespace = self.pins.namespace(&name.namespace)?;
        let folder = self.real(&self.folder_of(namespace).await?.path)?;
        if folder.contains(location) && folder != *location {
            return Ok(());
        }
        Err(ErrorKind::Forbidden.with(format!(
            "Location {location} is not below {folder}, the folder of namespace {}, and the \
             catalog's property {property} is false",
            name.namespace
        )))
    }

    /// Checks where a new version would have its metadata files written.
    pub(crate) fn check_metadata_folder(
        &self,
        previous: Option<&Document>,
        next: &Document,
    ) -> Result<()> {
        fn placement(document: &Document) -> (&str, Option<&String>) {
            (
                document.location(),
                document.properties().get(METADATA_PATH),
            )
        }
        match placement(next) {
            unchanged if previous.map(placement) == Some(unchanged) => Ok(()),
            (_, Some(folder)) => self.check_metadata_inside(next, folder),
            (_, None) => Ok(()),
        }
    }

    /// Fails if metadata has to lie in its table's location, and this file or folder does not.
    pub(crate) fn check_metadata_inside(&self, document: &Document, metadata: &str) -> Result<()> {
        let Some(property) = self.forbidding(Liberty::OutsideMetadata) else {
            return Ok(());
        };
        let location = document.location();
        if self.real(location)?.contains(&self.real(metadata)?) {
            return Ok(());
        }
        Err(ErrorKind::BadRequest.with(format!(
            "Metadata at {metadata} would be outside the location {location}, and the catalog's \
             property {property} is false"
        )))
    }

    /// As [`Self::check_namespace_location`], for an update. A namespace may repeat its present
    /// location.
    pub(crate) async fn check_namespace_move(
        &self,
        namespace: &Namespace,
        updates: &StringMap,
    ) -> Result<()> {
        if self.forbidding(Liberty::NamespaceLocation).is_none() || !updates.contains_key(LOCATION)
        {
            return Ok(());
        }
        let present = self.load_namespace(namespace).await?.properties;
        if present.get(LOCATION) == updates.get(LOCATION) {
            return Ok(());
        }
        let mut parent = None;
        if let Some(name) = namespace.parent() {
            let lookup = Lookup::namespace(&self.catalog.name, &name);
            parent = self.store.look_up(lookup).await?.namespace;
        }
        self.check_namespace_location(namespace, parent.as_ref(), updates)
            .await
    }

    /// Fails if namespaces may not choose a location, and the properties set an unusual one. The
    /// usual one has the namespace's name, and lies in its parent's folder. At the top level, it may
    /// lie in any of the catalog's allowed locations.
    pub(crate) async fn check_namespace_location(
        &self,
        namespace: &Namespace,
        parent: Option<&NamespaceRow>,
        properties: &StringMap,
    ) -> Result<()> {
        let Some(property) = self.forbidding(Liberty::NamespaceLocation) else {
            return Ok(());
        };
        let Some(location) = properties.get(LOCATION) else {
            return Ok(());
        };
        let definition = &self.catalog.definition;
        let parents = match parent {
            Some(parent) => vec![self.folder_of(parent).await?.path],
            None => {
                let allowed = definition.storage.config.allowed_locations.clone();
                [
                    vec![definition.base_location()?.to_owned()],
                    allowed.unwrap_or_default(),
                ]
                .concat()
            }
        };
        let location = self.real(location)?;
        let level = namespace.last_level();
        let has_own_name = location.name() == level || location.name() == folder_name(level);
        let is_parent = |folder: &String| self.real(folder).ok() == location.parent();
        if has_own_name && parents.iter().any(is_parent) {
            return Ok(());
        }
        Err(ErrorKind::BadRequest.with(format!(
            "Namespace {namespace} may not choose the location {location}, because the catalog's \
             property {property} is false"
        )))
    }
}
