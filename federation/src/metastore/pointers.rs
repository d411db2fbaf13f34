//! A metastore's records as the pointers of the commit loop.

use async_trait::async_trait;
use nunatak_catalog::{
    Document, Entry, Error, ErrorKind, Fingerprint, Freshness, Kind, Operation, Pointer, PointerStore,
    Result, Swap, SwapOutcome, TableName, fresh_folder_name, is_fresh_folder_name,
};
use nunatak_storage::Location;

use super::{Key, LOCATION, METADATA_LOCATION, Pointers, Record, check_new_name, key};
use crate::Remains;
use crate::overlap::{check_clear_of_ours, looks_occupied, real_location, search_within};

impl Pointers {
    /// The key for a name that is about to be given, in a database that exists.
    pub(super) async fn new_key(&self, name: &TableName) -> Result<Key> {
        let (database, _) = self.existing_database(&name.namespace).await?;
        check_new_name(name.name.as_str())?;
        Ok(Key { database, table: name.name.as_str().to_lowercase() })
    }

    /// Goes through every database and table, of any format.
    async fn check_against_all(&self, own: Option<Key>, locations: &[&Location]) -> Result<()> {
        let real = |text: &String| real_location(&self.context.storage, text);
        for database in self.metastore().databases().await? {
            let Some(properties) = self.metastore().database(&database).await? else { continue };
            let folder = properties.get(LOCATION).and_then(real);
            let mut records = self.metastore().records(&database).await?;
            let is_own = |record: &Record| {
                own.as_ref().is_some_and(|own| own.database == database && own.table == record.name)
            };
            records.retain(|record| !is_own(record) || record.iceberg().is_none());
            let named = records
                .iter()
                .flat_map(|record| record.location.iter().chain(record.parameters.get(METADATA_LOCATION)));
            let taken: Vec<_> = named.filter_map(real).collect();
            let clashes = |location: &&&Location| {
                folder.iter().any(|folder| location.contains(folder))
                    || taken.iter().any(|other| other.overlaps(location))
            };
            if let Some(location) = locations.iter().find(clashes) {
                return Err(Error::location_taken(location));
            }
        }
        Ok(())
    }

    async fn create(&self, swap: &Swap<'_>) -> Result<SwapOutcome> {
        let key = self.new_key(swap.name).await?;
        let outcome = self.metastore().create(&key, swap).await?;
        if outcome == SwapOutcome::Conflict
            && self.metastore().record(&key).await?.is_some_and(|holder| holder.iceberg().is_none())
        {
            return Err(ErrorKind::AlreadyExists
                .with(format!("Table already exists, in another format: {}", swap.name)));
        }
        Ok(outcome)
    }
}

#[async_trait]
impl PointerStore for Pointers {
    fn unsupported(&self) -> Vec<Operation> {
        let views = Operation::on(Kind::View).into_iter().filter(|_| !self.metastore().has_views());
        views.chain([Operation::CommitTransaction]).collect()
    }

    /// Writers never use a file's name twice.
    fn fingerprint(&self, _: &[u8]) -> Fingerprint {
        self.context.stamp("")
    }

    async fn entry(&self, name: &TableName, _: Freshness) -> Result<Option<Entry>> {
        let Some(key) = key(name) else { return Ok(None) };
        let Some(record) = self.metastore().record(&key).await? else { return Ok(None) };
        let known = record.iceberg().filter(|(kind, _)| *kind == Kind::Table || self.metastore().has_views());
        Ok(known.map(|(kind, file)| {
            let pointer = Pointer { file: file.to_owned(), fingerprint: self.fingerprint(&[]) };
            Entry { kind, pointer, folders: Vec::new() }
        }))
    }

    async fn default_location(&self, name: &TableName) -> Result<String> {
        let (database, mut properties) = self.existing_database(&name.namespace).await?;
        // Hive gives a database a folder on its own disk unless it is told otherwise.
        let is_usable = |folder: &String| {
            Location::parse(folder).is_ok_and(|folder| self.context.storage.resolve(&folder).is_ok())
        };
        let folder =
            properties.remove(LOCATION).filter(is_usable).unwrap_or_else(|| self.usual_folder(&database));
        Ok(format!(
            "{}/{}",
            folder.trim_end_matches('/'),
            fresh_folder_name(&name.name.as_str().to_lowercase())
        ))
    }

    async fn check_unclaimed(&self, name: &TableName, locations: &[Location]) -> Result<()> {
        if self.entry(name, Freshness::Latest).await?.is_none() {
            self.new_key(name).await?;
        }
        let mut doubtful = Vec::new();
        for location in locations {
            check_clear_of_ours(&self.context, &self.shared.warehouse, location).await?;
            let was_cleared = self.shared.cleared.has(name, location);
            // An empty folder can still be a database's or a table's, unless its name was made up just now.
            let is_new = was_cleared || is_fresh_folder_name(location.name());
            if !is_new || looks_occupied(&self.context.storage, location, was_cleared).await {
                doubtful.push(location);
            }
        }
        if !doubtful.is_empty() {
            search_within(self.shared.timeout, self.check_against_all(key(name), &doubtful)).await?;
        }
        locations.iter().for_each(|location| self.shared.cleared.add(name, location));
        Ok(())
    }

    async fn swap(&self, swaps: &[Swap<'_>]) -> Result<SwapOutcome> {
        let [swap] = swaps else { return Err(ErrorKind::Unsupported.with("It commits one table at a time")) };
        for location in &swap.claims.owned {
            self.shared.cleared.take(swap.name, location);
        }
        match swap.expected.zip(key(swap.name)) {
            Some((expected, key)) => self.metastore().update(&key, &expected.file, swap).await,
            None => self.create(swap).await,
        }
    }

    async fn remove(
        &self,
        name: &TableName,
        expected: &Pointer,
        purge: Option<&Document>,
    ) -> Result<SwapOutcome> {
        let Some(key) = key(name) else { return Ok(SwapOutcome::Conflict) };
        let outcome = self.metastore().remove(&key, &expected.file).await?;
        if let (SwapOutcome::Committed, Some(document)) = (&outcome, purge) {
            let remains = Remains {
                metadata_file: expected.file.clone(),
                earlier_metadata_files: document.previous_files().map(str::to_owned).collect(),
                folders: document.locations().map(str::to_owned).collect(),
                sweep: None,
            };
            if let Err(error) = self.context.ledger.purge_later(name, remains).await {
                tracing::warn!(table = %name, %error, "dropped a table, but its files will stay");
            }
        }
        Ok(outcome)
    }
}
