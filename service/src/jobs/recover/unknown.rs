//! Handles the tables and views that storage holds and the database does not know. Metadata does
//! not contain a table's name, so each is named after its folder.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::try_join_all;
use nunatak_api_spec::iceberg::RegisterRequest;
use nunatak_api_spec::management::{RecoveryItem, RecoveryOutcome as Outcome};
use nunatak_catalog::lineage::{Archive, Lineage, MetadataFile};
use nunatak_catalog::{
    Document, ErrorKind, LOCATION, Name, Namespace, Result, TableName, folder_name,
    name_in_fresh_folder,
};
use nunatak_storage::Location;
use nunatak_store::{Arrival, HeldTable};

use super::Run;
use super::case::{self, Case, Finding};
use super::examine::{AMBIGUOUS, whole_history};
use crate::audit::event;
use crate::jobs::is_outage;
use crate::jobs::job_catalog::JobChange;
use crate::jobs::list_memory::ListMemory;

/// Each folder that is being read holds the latest metadata of its tables in memory.
const FOLDERS_AT_ONCE: usize = 8;
/// The namespace for a table whose folder is not inside any namespace's folder.
const FALLBACK_NAMESPACE: &str = "recovered";

/// What a table in an unclaimed folder has turned out to be.
enum Find<'h> {
    /// It is a dropped table that has not changed, or its folder gives it no usable name.
    NothingToReport,
    Unknown(Box<Case>),
    /// It is a dropped table that has been committed to since the backup. The item has a metadata
    /// location if the head is certain.
    Restored(&'h HeldTable, Box<RecoveryItem>),
}

/// The folder in which each namespace's tables go, with the levels of that namespace. The catalog's
/// base location is listed with no levels.
struct Layout(Vec<(Location, Vec<String>)>);

impl Layout {
    /// Names the table at `location`. Its namespace is the one with the nearest enclosing folder,
    /// with a further level for each folder in between.
    fn name_for(&self, location: &Location) -> Result<TableName> {
        let parent = location.parent().unwrap_or_else(|| location.clone());
        let nearest = self
            .0
            .iter()
            .filter(|(folder, _)| folder.contains(&parent))
            .max_by_key(|(folder, _)| folder.as_str().len());
        let levels = nearest.map(|(folder, levels)| {
            let below = parent.as_str()[folder.as_str().len()..]
                .split('/')
                .filter(|level| !level.is_empty());
            levels
                .iter()
                .map(String::as_str)
                .chain(below)
                .collect::<Vec<_>>()
        });
        let namespace = match levels.map(Namespace::new) {
            Some(Ok(namespace)) => namespace,
            _ => Namespace::new([FALLBACK_NAMESPACE])?,
        };
        // A folder name that the server made up has the table's name in it.
        let name = match name_in_fresh_folder(location.name()).map(Name::new) {
            Some(Ok(name)) => name,
            _ => Name::new(location.name())?,
        };
        Ok(namespace.table(name))
    }
}

impl Run<'_> {
    /// Makes a case for each table and view in storage whose UUID is not among the `known` ones.
    ///
    /// `held` are the dropped tables that the database still has. These get no case, but each one
    /// that has been committed to since the backup gets an item in the second list.
    pub(super) async fn find_unknown(
        &self,
        known: &HashSet<String>,
        held: &[HeldTable],
        list_memory: &mut ListMemory<'_>,
    ) -> Result<(Vec<Case>, Vec<RecoveryItem>)> {
        let layout = &self.layout().await?;
        let mut seen = HashSet::new();
        let mut cases = Vec::new();
        let mut restored = Vec::new();
        let folders = self.unclaimed_metadata_folders().await?;
        list_memory.grow_to(known.len() + folders.len()).await?;
        for batch in folders.chunks(FOLDERS_AT_ONCE) {
            let searches: Vec<_> = batch
                .iter()
                .map(|folder| {
                    self.crowd
                        .run(move || self.finds_in(folder, known, held, layout))
                })
                .collect();
            for (uuid, find) in try_join_all(searches).await?.into_iter().flatten() {
                // A table that has moved is found in both its folders, because a note leads from
                // the old one to the new. It must count only once.
                if uuid.is_some_and(|uuid| !seen.insert(uuid)) {
                    continue;
                }
                match find {
                    Find::NothingToReport => {}
                    Find::Unknown(case) => cases.push(*case),
                    Find::Restored(table, item) => {
                        if let Some(head) = &item.metadata_location {
                            self.catch_up_held(table, head).await?;
                        }
                        restored.push(*item);
                    }
                }
            }
        }
        Ok((cases, restored))
    }

    /// Examines each table that has metadata files in a folder and is not among the `known` ones.
    /// Returns each one's UUID too.
    async fn finds_in<'h>(
        &self,
        folder: &Location,
        known: &HashSet<String>,
        held: &'h [HeldTable],
        layout: &Layout,
    ) -> Result<Vec<(Option<String>, Find<'h>)>> {
        let storage = self.custodian.storage();
        let archive = Archive::of_folder(storage, folder.clone()).await?;
        let mut finds = Vec::new();
        for lineage in Lineage::of_each(storage, &archive).await? {
            let head = &lineage.pointer().document;
            let uuid = head.uuid().map(str::to_owned);
            if uuid.as_ref().is_some_and(|uuid| known.contains(uuid)) {
                continue;
            }
            let dropped = held
                .iter()
                .rfind(|table| lineage.has_in_history(&table.metadata_file));
            let find = match dropped {
                Some(table) if lineage.is_at(&table.metadata_file) => Find::NothingToReport,
                Some(table) => {
                    Find::Restored(table, Box::new(self.item_for_held(table, &lineage).await?))
                }
                None => {
                    let location = Location::parse(head.location())
                        .and_then(|own| storage.resolve(&own))
                        .unwrap_or_else(|_| folder.clone());
                    match layout.name_for(&location) {
                        Ok(name) => {
                            let case = self.case_for(&lineage, &name, &location).await?;
                            Find::Unknown(Box::new(case))
                        }
                        Err(_) => Find::NothingToReport,
                    }
                }
            };
            finds.push((uuid, find));
        }
        Ok(finds)
    }

    /// Moves a dropped table's pointer to its head, so that an undrop brings back the latest
    /// version. The version that the backup holds may have lost its files to an expiry since, and
    /// could then not be restored.
    async fn catch_up_held(&self, table: &HeldTable, head: &str) -> Result<()> {
        if self.request.dry_run {
            return Ok(());
        }
        // The head is read again, because those of a whole batch might not have fitted in memory.
        let storage = self.custodian.storage();
        let head = MetadataFile {
            path: head.to_owned(),
            document: Arc::new(Document::read(storage, table.kind, head).await?),
        };
        self.store.advance_held(table.id, storage, &head).await
    }

    /// Makes the item for a dropped table that has been committed to since the backup.
    async fn item_for_held(&self, table: &HeldTable, lineage: &Lineage) -> Result<RecoveryItem> {
        let head = lineage.pointer();
        let item = case::item(table.kind, &table.name, Outcome::Dropped);
        let rivals = lineage.rival_heads();
        let doubt = if rivals.is_some() {
            Some(AMBIGUOUS.to_owned())
        } else if whole_history(lineage).last.is_some() {
            Some("Its last commit is part of a transaction".into())
        } else {
            self.doubt_about(head, None).await?
        };
        if let Some(doubt) = doubt {
            let candidates = rivals.unwrap_or_else(|| vec![head.path.clone()]);
            let reason = format!(
                "It has been committed to since the backup. {doubt}. Undrop it, and recover again"
            );
            return Ok(RecoveryItem {
                candidates,
                reason: Some(reason),
                ..item
            });
        }
        let reason =
            "It has been restored and committed to since the backup. Undrop it if it is wanted";
        Ok(RecoveryItem {
            metadata_location: Some(head.path.clone()),
            reason: Some(reason.into()),
            ..item
        })
    }

    /// Makes the case for an unknown table, with any obstacle to registering it.
    async fn case_for(
        &self,
        lineage: &Lineage,
        name: &TableName,
        location: &Location,
    ) -> Result<Case> {
        let head = lineage.pointer();
        let finding = Finding::Unknown {
            head: head.path.clone(),
            obstacle: None,
        };
        let mut case = Case::new(head.document.kind(), name, finding);
        case.uuid = head.document.uuid().map(str::to_owned);
        case.transactions = whole_history(lineage);
        case.transactions.missed.clear();
        if let Some(rivals) = lineage.rival_heads() {
            case.give_up(&format!("{AMBIGUOUS}: {}", rivals.join(", ")));
        } else if !self.custodian.purge_markers(location).await?.is_empty() {
            case.give_up("It was dropped with a purge");
        } else if lineage.newer_strangers().next().is_some() {
            case.give_up("A later table has taken its folder");
        } else if let Some(doubt) = self.doubt_about(head, None).await? {
            case.give_up(&doubt);
        }
        Ok(case)
    }

    /// Works out each namespace's folder: its `location` property, or else a subfolder of its
    /// parent's folder.
    async fn layout(&self) -> Result<Layout> {
        let catalog = &self.catalog.open.record;
        let real = |text: &str| self.custodian.storage().resolve(&Location::parse(text)?);
        let mut folders = vec![(real(catalog.definition.base_location()?)?, Vec::new())];
        for (namespace, properties) in self.store.namespaces_of(catalog.id).await? {
            let parent = namespace
                .parent()
                .map(|parent| parent.to_vec())
                .unwrap_or_default();
            let folder = match properties.get(LOCATION) {
                Some(location) => real(location).ok(),
                None => {
                    let enclosing = folders.iter().find(|(_, levels)| *levels == parent);
                    enclosing.and_then(|(folder, _)| {
                        folder.join(&folder_name(namespace.last_level())).ok()
                    })
                }
            };
            if let Some(folder) = folder {
                folders.push((folder, namespace.to_vec()));
            }
        }
        Ok(Layout(folders))
    }

    /// Registers an unknown table that has no obstacle, and creates its namespaces if need be. It
    /// does nothing for any other case.
    pub(super) async fn register(&self, case: &mut Case) -> Result<()> {
        let Finding::Unknown {
            head,
            obstacle: None,
        } = &case.finding
        else {
            return Ok(());
        };
        let request = RegisterRequest {
            name: case.name.name.to_string(),
            metadata_location: head.clone(),
            overwrite: None,
        };
        let registration = async {
            self.create_namespaces(&case.name.namespace).await?;
            let resolved = self.catalog.look_up_table(&case.name).await?;
            let pins = resolved.pins(&case.name);
            let store = self
                .catalog
                .recording(JobChange::Recover, case.kind, &case.name);
            let backend = self.catalog.open.managed(store, pins, Arrival::ByRequest)?;
            backend.register(case.kind, &case.name, &request).await
        };
        match registration.await {
            Ok(_) => case.is_done = true,
            Err(error) if is_outage(&error) => return Err(error),
            Err(error) => case.give_up(&format!("It could not be registered: {error}")),
        }
        Ok(())
    }

    /// Creates whichever of a namespace and its ancestors do not exist, from the outermost inwards.
    async fn create_namespaces(&self, innermost: &Namespace) -> Result<()> {
        let outward: Vec<_> =
            std::iter::successors(Some(innermost.clone()), Namespace::parent).collect();
        for namespace in outward.iter().rev() {
            if self.catalog.look_up_namespace(namespace).await?.is_none() {
                let backend = self
                    .catalog
                    .backend_to_create(event!("recover-namespace"), namespace)
                    .await?;
                let created = backend
                    .directory()
                    .create_namespace(namespace, Default::default())
                    .await;
                if let Err(error) = created
                    && error.kind != ErrorKind::AlreadyExists
                {
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}
