//! Keeps a table at a REST upstream out of other tables' folders.
//!
//! The upstream decides where its tables may be, but it sees only the server's login, which may use
//! them all. So wherever a caller could get credentials for a location that it has chosen, from us
//! or from the upstream, it is for us to check that location.

use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_api_spec::iceberg::CommitTableRequest;
use nunatak_catalog::custody::Inquiry;
use nunatak_catalog::{
    Catalog, Directory, Document, Error, ErrorKind, Kind, Namespace, Operation, PageRequest,
    Result, Snapshots, TableName, folder_name,
};
use nunatak_metadata::Properties;
use nunatak_metadata::properties::LOCATION_KEYS;
use nunatak_metadata::table::TableUpdate;
use nunatak_storage::Location;

use super::Rest;
use super::access::Recipients;
use super::directory::CALLS_AT_ONCE;
use crate::overlap::{check_clear_of_managed, looks_occupied, real_location, search_within};
use crate::placement::new_table_folder;

/// The folders to which a table's properties send its data or its metadata.
pub(super) fn write_paths_in(properties: &Properties) -> impl Iterator<Item = &str> {
    LOCATION_KEYS
        .iter()
        .filter_map(|key| properties.get(*key))
        .map(String::as_str)
}

/// The locations that a commit would give its table.
fn asked_for(request: &CommitTableRequest) -> Vec<&str> {
    let mut locations = Vec::new();
    for update in &request.updates {
        match update {
            TableUpdate::SetLocation { location } => locations.push(location.as_str()),
            TableUpdate::SetProperties { updates } => locations.extend(write_paths_in(updates)),
            _ => {}
        }
    }
    locations
}

/// Whether a failed load means that the upstream has no such table, or will not show it to us.
fn is_missing_or_refused(kind: ErrorKind) -> bool {
    use ErrorKind::{BadRequest, Forbidden, InvalidMetadata, NotFound, Unsupported};
    kind.is_missing_name()
        || matches!(
            kind,
            BadRequest | InvalidMetadata | Forbidden | NotFound | Unsupported
        )
}

impl Rest {
    /// Returns those of the locations that the catalog's own storage settings reach.
    pub(super) fn reachable(&self, locations: &[Location]) -> Vec<Location> {
        locations
            .iter()
            .filter_map(|location| self.context.storage.resolve(location).ok())
            .collect()
    }

    /// Parses and resolves locations, and leaves out any that cannot be parsed.
    pub(super) fn resolved<'a>(
        &self,
        locations: impl IntoIterator<Item = &'a str>,
    ) -> Vec<Location> {
        locations
            .into_iter()
            .filter_map(|text| real_location(&self.context.storage, text))
            .collect()
    }

    /// Returns the location to send with a new table: the one that the client has `asked` for, or
    /// one of our choosing if the upstream needs one.
    pub(super) async fn location_for_new(
        &self,
        name: &TableName,
        asked: Option<&str>,
    ) -> Result<Option<String>> {
        if !self.service.profile.needs_location {
            return Ok(asked.map(str::to_owned));
        }
        let location = match asked {
            Some(location) => location.to_owned(),
            None => {
                let properties = self.load_namespace(&name.namespace).await?.properties;
                let base = self.service.base_location.trim_end_matches('/');
                let database = folder_name(&name.namespace.path().to_lowercase());
                let usual = format!("{base}/{database}.db");
                new_table_folder(&self.context, &properties, &usual, name.name.as_str())
            }
        };
        Ok(Some(match location.split_once("://") {
            Some(("s3a" | "s3n", path)) => format!("s3://{path}"),
            _ => location,
        }))
    }

    /// Fails if one of the locations could get credentials and overlaps a table other than `name`.
    pub(super) async fn check_unclaimed(&self, name: &TableName, locations: &[&str]) -> Result<()> {
        let storage = &self.context.storage;
        let service = &self.service;
        let upstream_may_vend =
            service.recipients != Recipients::Nobody && !service.profile.guards_locations;
        let mut doubtful = Vec::new();
        for location in self.resolved(locations.iter().copied()) {
            let is_doubtful = if storage.delegates() && storage.resolve(&location).is_ok() {
                check_clear_of_managed(&self.context, &service.base_location, &location).await?;
                looks_occupied(storage, &location, service.cleared.has(name, &location)).await
            } else {
                upstream_may_vend && location.local_path().is_none()
            };
            if is_doubtful {
                doubtful.push(location);
            }
        }
        if doubtful.is_empty() {
            return Ok(());
        }
        search_within(
            service.transport.timeout,
            self.check_against_all(name, &doubtful),
        )
        .await
    }

    /// Checks the locations that a commit asks for, apart from those that were checked when its
    /// table was staged.
    pub(super) async fn check_commit(
        &self,
        name: &TableName,
        request: &CommitTableRequest,
    ) -> Result<()> {
        let mut locations = asked_for(request);
        let was_staged = |text: &str| {
            self.resolved([text])
                .iter()
                .any(|place| self.service.cleared.take(name, place))
        };
        if request.creates() {
            locations.retain(|text| !was_staged(text));
        }
        self.check_unclaimed(name, &locations).await
    }

    /// Loads every other table of the upstream, and fails if one overlaps one of the locations.
    async fn check_against_all(&self, name: &TableName, locations: &[Location]) -> Result<()> {
        let folders_of = |other: TableName| async move {
            if other == *name {
                return Ok(Vec::new());
            }
            Ok(self
                .fetch(Kind::Table, &other, Snapshots::Referenced, false)
                .await?
                .folders)
        };
        let clash = self.find_clash(locations, |namespace| {
            self.folders_in(Kind::Table, namespace, folders_of)
        });
        match clash.await? {
            Some(location) => Err(Error::location_taken(location)),
            None => Ok(()),
        }
    }

    /// Whether one of the locations overlaps a view, or a table of any format.
    pub(super) async fn has_anything_in(
        &self,
        locations: &[Location],
        inquiry: Inquiry,
    ) -> Result<bool> {
        let has_views = !self
            .unsupported()
            .await?
            .contains(&Operation::List(Kind::View));
        let folders_in = |namespace: Namespace| async move {
            let of_kind = |kind| {
                self.folders_in(kind, namespace.clone(), move |name| {
                    self.all_folders_of(kind, name, inquiry)
                })
            };
            let mut folders = of_kind(Kind::Table).await?;
            if let Some(native) = &self.service.profile.native {
                let named = native.locations(&self.service, &namespace).await?;
                folders.extend(self.resolved(named.iter().map(String::as_str)));
            } else if has_views {
                folders.extend(of_kind(Kind::View).await?);
            }
            Ok(folders)
        };
        Ok(self.find_clash(locations, folders_in).await?.is_some())
    }

    /// Returns the folders of a table or view. One that our login may not load counts as having
    /// none: it is as unknown to us as one that our login may not list.
    async fn all_folders_of(
        &self,
        kind: Kind,
        name: TableName,
        inquiry: Inquiry,
    ) -> Result<Vec<Location>> {
        let mut loaded = match self.fetch(kind, &name, Snapshots::Referenced, false).await {
            Err(error) if is_missing_or_refused(error.kind) => return Ok(Vec::new()),
            loaded => loaded?,
        };
        if inquiry == Inquiry::Taking
            && let Ok(document) = Document::parse_within_budget(kind, &loaded.json).await?
        {
            let former = document.former_locations();
            let former = self.resolved(former.iter().map(String::as_str));
            loaded.folders.extend(former);
        }
        Ok(loaded.folders)
    }

    /// Goes through the namespaces, and returns the first of the locations that overlaps a folder
    /// in one of them.
    async fn find_clash<'a, F>(
        &self,
        locations: &'a [Location],
        folders_in: impl Fn(Namespace) -> F,
    ) -> Result<Option<&'a Location>>
    where
        F: Future<Output = Result<Vec<Location>>>,
    {
        let everything = PageRequest::default();
        let mut pending = self.list_namespaces(None, &everything).await?.items;
        while let Some(namespace) = pending.pop() {
            let content = async {
                let children = self
                    .list_namespaces(Some(&namespace), &everything)
                    .await?
                    .items;
                Ok::<_, Error>((children, folders_in(namespace.clone()).await?))
            };
            let (children, taken) = match content.await {
                Err(error) if error.kind.is_missing_name() => continue,
                content => content?,
            };
            pending.extend(children);
            let clash = locations
                .iter()
                .find(|location| taken.iter().any(|other| other.overlaps(location)));
            if clash.is_some() {
                return Ok(clash);
            }
        }
        Ok(None)
    }

    /// Collects the folders of a namespace's tables or views, and skips any that is dropped
    /// meanwhile.
    async fn folders_in<F>(
        &self,
        kind: Kind,
        namespace: Namespace,
        folders_of: impl Fn(TableName) -> F,
    ) -> Result<Vec<Location>>
    where
        F: Future<Output = Result<Vec<Location>>>,
    {
        let names = self
            .list(kind, &namespace, &PageRequest::default())
            .await?
            .items;
        let loads: Vec<_> = names
            .into_iter()
            .map(|name| folders_of(namespace.table(name)))
            .collect();
        let unless_dropped = |outcome: Result<_>| match outcome {
            Err(error) if error.kind.is_missing_name() => Ok(Vec::new()),
            outcome => outcome,
        };
        stream::iter(loads)
            .buffer_unordered(CALLS_AT_ONCE)
            .map(unless_dropped)
            .try_concat()
            .await
    }

    /// Checks a metadata file that is to be registered: first its own path, and then the locations
    /// that it names.
    pub(super) async fn check_registration(&self, name: &TableName, file: &str) -> Result<()> {
        self.check_unclaimed(name, &[file]).await?;
        if !self.context.storage.delegates() {
            return Ok(());
        }
        // A file that we cannot read is refused, because it could name any folder.
        let document = Document::read(&self.context.storage, Kind::Table, file).await?;
        self.check_unclaimed(name, &document.locations().collect::<Vec<_>>())
            .await
    }

    /// Checks the folders of a table that does not exist yet, and returns those that our storage
    /// settings reach.
    pub(super) async fn folders_for_staged(
        &self,
        name: &TableName,
        folders: &[&str],
    ) -> Result<Vec<Location>> {
        match self.check_exists(Kind::Table, name).await {
            Err(error) if error.kind.is_missing_name() => {}
            Err(error) => return Err(error),
            Ok(()) => return Err(Error::name_taken(Kind::Table, Kind::Table, name)),
        }
        self.check_unclaimed(name, folders).await?;
        let ours = self.reachable(&self.resolved(folders.iter().copied()));
        for folder in &ours {
            self.service.cleared.add(name, folder);
        }
        Ok(ours)
    }
}
