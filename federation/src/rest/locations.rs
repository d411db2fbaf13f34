//! The upstream decides where its tables may be. But inside the catalog's allowed locations it is our own
//! credentials that a table gets, so there it must not take another's folder.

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
use super::directory::CALLS_AT_ONCE;
use crate::overlap::{check_clear_of_ours, looks_occupied};

pub(super) fn redirected(properties: &Properties) -> impl Iterator<Item = &str> {
    LOCATION_KEYS.iter().filter_map(|key| properties.get(*key)).map(String::as_str)
}

pub(super) fn asked_for(request: &CommitTableRequest) -> Vec<&str> {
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
    pub(super) fn ours<'a>(&self, locations: impl IntoIterator<Item = &'a str>) -> Vec<Location> {
        let resolve = |text| self.context.storage.resolve(&Location::parse(text).ok()?).ok();
        locations.into_iter().filter_map(resolve).collect()
    }

    pub(super) async fn check_unclaimed(&self, name: &TableName, locations: &[&str]) -> Result<()> {
        if !self.context.storage.delegates() {
            return Ok(());
        }
        let mut doubtful = Vec::new();
        for location in self.ours(locations.iter().copied()) {
            check_clear_of_ours(&self.context, &self.service.base_location, &location).await?;
            if looks_occupied(&self.context.storage, &location).await {
                doubtful.push(location);
            }
        }
        let mut pending: Vec<Option<Namespace>> = if doubtful.is_empty() { Vec::new() } else { vec![None] };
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
                doubtful.iter().find(|location| taken.iter().any(|other| other.overlaps(location)))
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
        if !self.context.storage.delegates() {
            return Ok(());
        }
        self.check_unclaimed(name, &[file]).await?;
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
        Ok(self.ours(folders.iter().copied()))
    }
}
