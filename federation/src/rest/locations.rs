//! The upstream decides where its tables may be, but it sees only the server's login. So wherever a table could
//! get credentials for its location, it is for us to keep it out of other tables' folders.

use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_api_spec::iceberg::CommitTableRequest;
use nunatak_catalog::{
    Catalog, Directory, Error, Kind, Namespace, PageRequest, Result, Snapshots, TableName,
};
use nunatak_metadata::Properties;
use nunatak_metadata::properties::LOCATION_KEYS;
use nunatak_metadata::table::TableUpdate;
use nunatak_storage::Location;

use super::Rest;
use super::access::Passing;
use super::directory::CALLS_AT_ONCE;
use crate::overlap::{check_clear_of_ours, looks_occupied, real_location, search_within};

pub(super) fn redirected(properties: &Properties) -> impl Iterator<Item = &str> {
    LOCATION_KEYS.iter().filter_map(|key| properties.get(*key)).map(String::as_str)
}

fn asked_for(request: &CommitTableRequest) -> Vec<&str> {
    let mut locations = Vec::new();
    for update in &request.updates {
        match update {
            TableUpdate::SetLocation { location } => locations.push(location.as_str()),
            TableUpdate::SetProperties { updates } => locations.extend(redirected(updates)),
            _ => {}
        }
    }
    locations
}

impl Rest {
    /// Those of the locations that the catalog's own storage settings reach.
    pub(super) fn ours(&self, locations: &[Location]) -> Vec<Location> {
        locations.iter().filter_map(|location| self.context.storage.resolve(location).ok()).collect()
    }

    pub(super) fn places<'a>(&self, locations: impl IntoIterator<Item = &'a str>) -> Vec<Location> {
        locations.into_iter().filter_map(|text| real_location(&self.context.storage, text)).collect()
    }

    pub(super) async fn check_unclaimed(&self, name: &TableName, locations: &[&str]) -> Result<()> {
        let (storage, service) = (&self.context.storage, &self.service);
        let upstream_may_vend = service.passing != Passing::Nobody && !service.profile.guards_locations;
        let mut doubtful = Vec::new();
        for location in self.places(locations.iter().copied()) {
            let is_doubtful = if storage.delegates() && storage.resolve(&location).is_ok() {
                check_clear_of_ours(&self.context, &service.base_location, &location).await?;
                looks_occupied(storage, &location, service.cleared.has(name, &location)).await
            } else {
                upstream_may_vend && location.local_path().is_none()
            };
            doubtful.extend(is_doubtful.then_some(location));
        }
        if doubtful.is_empty() {
            return Ok(());
        }
        search_within(service.transport.timeout, self.check_against_all(name, &doubtful)).await
    }

    pub(super) async fn check_commit(&self, name: &TableName, request: &CommitTableRequest) -> Result<()> {
        let mut locations = asked_for(request);
        let was_staged =
            |text: &str| self.places([text]).iter().any(|place| self.service.cleared.take(name, place));
        locations.retain(|text| !(request.creates() && was_staged(text)));
        self.check_unclaimed(name, &locations).await
    }

    async fn check_against_all(&self, name: &TableName, locations: &[Location]) -> Result<()> {
        let mut pending: Vec<Option<Namespace>> = vec![None];
        while let Some(namespace) = pending.pop() {
            pending.extend(
                self.list_namespaces(namespace.as_ref(), &PageRequest::default())
                    .await?
                    .items
                    .into_iter()
                    .map(Some),
            );
            let Some(namespace) = namespace else { continue };
            let taken = self.folders_in(&namespace, name).await?;
            if let Some(location) =
                locations.iter().find(|location| taken.iter().any(|other| other.overlaps(location)))
            {
                return Err(Error::location_taken(location));
            }
        }
        Ok(())
    }

    async fn folders_in(&self, namespace: &Namespace, except: &TableName) -> Result<Vec<Location>> {
        let names = self.list(Kind::Table, namespace, &PageRequest::default()).await?.items;
        let others: Vec<_> =
            names.into_iter().map(|name| namespace.table(name)).filter(|other| other != except).collect();
        let folders = |other: TableName| async move {
            match self.fetch(Kind::Table, &other, Snapshots::Referenced, false).await {
                Err(error) if error.kind.is_missing_name() => Ok(Vec::new()),
                outcome => outcome.map(|loaded| loaded.folders),
            }
        };
        stream::iter(others).map(folders).buffer_unordered(CALLS_AT_ONCE).try_concat().await
    }

    /// A file that is registered brings its own locations.
    pub(super) async fn check_registration(&self, name: &TableName, file: &str) -> Result<()> {
        self.check_unclaimed(name, &[file]).await?;
        if !self.context.storage.delegates() {
            return Ok(());
        }
        // What cannot be read here cannot be checked, and could name any folder.
        let document = nunatak_catalog::Document::read(&self.context.storage, Kind::Table, file).await?;
        self.check_unclaimed(name, &document.locations().collect::<Vec<_>>()).await
    }

    pub(super) async fn folders_for_staged(
        &self,
        name: &TableName,
        folders: &[&str],
    ) -> Result<Vec<Location>> {
        match self.check_exists(Kind::Table, name).await {
            Err(error) if error.kind.is_missing_name() => {}
            outcome => return outcome.and(Err(Error::name_taken(Kind::Table, Kind::Table, name))),
        }
        self.check_unclaimed(name, folders).await?;
        let ours = self.ours(&self.places(folders.iter().copied()));
        ours.iter().for_each(|folder| self.service.cleared.add(name, folder));
        Ok(ours)
    }
}
