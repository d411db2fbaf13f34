//! The tables and views that storage holds and the database does not know. Metadata has no name in it, so each is
//! named after its folder.

use crate::audit::event;
use crate::jobs::job_catalog::JobChange;
use std::collections::HashSet;

use nunatak_api_spec::iceberg::RegisterRequest;
use nunatak_api_spec::management::{RecoveryItem, RecoveryOutcome as Outcome};
use nunatak_catalog::lineage::{Archive, Lineage};
use nunatak_catalog::{
    ErrorKind, LOCATION, Name, Namespace, Result, TableName, folder_name, name_in_fresh_folder,
};
use nunatak_storage::Location;

use super::Run;
use super::case::{self, Case, Finding};
use super::examine::{AMBIGUOUS, whole_history};
use crate::jobs::is_outage;
use nunatak_store::{Arrival, HeldTable};

/// For a table whose folder is in no namespace's.
const FALLBACK_NAMESPACE: &str = "recovered";

/// The folder in which each namespace's tables go. The catalog's base stands for no namespace.
struct Layout(Vec<(Location, Vec<String>)>);

impl Layout {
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
        let namespace = levels.and_then(|levels| Namespace::new(levels).ok());
        let namespace = namespace.map_or_else(|| Namespace::new([FALLBACK_NAMESPACE]), Ok)?;
        let name = name_in_fresh_folder(location.name()).and_then(|name| Name::new(name).ok());
        Ok(namespace.table(name.map_or_else(|| Name::new(location.name()), Ok)?))
    }
}

impl Run<'_> {
    /// Also returns an item for each dropped table that has been committed to since.
    pub(super) async fn find_unknown(
        &self,
        known: &HashSet<String>,
        held: &[HeldTable],
    ) -> Result<(Vec<Case>, Vec<RecoveryItem>)> {
        let storage = self.custodian.storage();
        let layout = self.layout().await?;
        let mut seen = known.clone();
        let mut cases = Vec::new();
        let mut restored = Vec::new();
        for folder in self.unclaimed_metadata_folders().await? {
            let archive = Archive::of_folder(storage, folder.clone()).await?;
            for lineage in Lineage::of_each(storage, &archive).await? {
                let head = lineage.pointer();
                let location =
                    Location::parse(head.document.location()).and_then(|own| storage.resolve(&own));
                // A table that has moved is found in both its folders, and a note leads from the old one to the new.
                if head
                    .document
                    .uuid()
                    .is_some_and(|uuid| !seen.insert(uuid.to_owned()))
                {
                    continue;
                }
                match held
                    .iter()
                    .rfind(|table| lineage.has_in_history(&table.metadata_file))
                {
                    Some(table) if lineage.is_at(&table.metadata_file) => {}
                    Some(table) => restored.push(self.catch_up_held(table, &lineage).await?),
                    None => {
                        let location = location.unwrap_or_else(|_| folder.clone());
                        let Ok(name) = layout.name_for(&location) else {
                            continue;
                        };
                        cases.push(self.case_for(&lineage, &name, &location).await?);
                    }
                }
            }
        }
        Ok((cases, restored))
    }

    /// The version that the backup holds may have lost its files to an expiry since, and could then not be restored.
    async fn catch_up_held(&self, table: &HeldTable, lineage: &Lineage) -> Result<RecoveryItem> {
        let head = lineage.pointer();
        let item = case::item(table.kind, &table.name, Outcome::Dropped);
        let rivals = lineage.rival_heads();
        let doubt = match rivals {
            Some(_) => Some(AMBIGUOUS.to_owned()),
            None if whole_history(lineage).last.is_some() => {
                Some("Its last commit is part of a transaction".into())
            }
            None => self.doubt_about(head, None).await?,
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
        if !self.request.dry_run {
            self.store
                .advance_held(table.id, self.custodian.storage(), head)
                .await?;
        }
        let reason =
            "It has been restored and committed to since the backup. Undrop it if it is wanted";
        Ok(RecoveryItem {
            metadata_location: Some(head.path.clone()),
            reason: Some(reason.into()),
            ..item
        })
    }

    async fn case_for(
        &self,
        lineage: &Lineage,
        name: &TableName,
        location: &Location,
    ) -> Result<Case> {
        let head = lineage.pointer();
        let mut case = Case::new(
            head.document.kind(),
            name,
            Finding::Unknown {
                head: head.path.clone(),
                obstacle: None,
            },
        );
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

    async fn layout(&self) -> Result<Layout> {
        let catalog = &self.side.open.record;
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
            folders.extend(folder.map(|folder| (folder, namespace.to_vec())));
        }
        Ok(Layout(folders))
    }

    /// Does nothing for a case that is no unknown table, or has an obstacle.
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
            let pins = self.side.look_up_table(&case.name).await?.pins(&case.name);
            let store = self
                .side
                .recording(JobChange::Recover, case.kind, &case.name);
            self.side
                .open
                .managed(store, pins, Arrival::ByRequest)?
                .register(case.kind, &case.name, &request)
                .await
        };
        match registration.await {
            Ok(_) => case.is_done = true,
            Err(error) if is_outage(&error) => return Err(error),
            Err(error) => case.give_up(&format!("It could not be registered: {error}")),
        }
        Ok(())
    }

    async fn create_namespaces(&self, innermost: &Namespace) -> Result<()> {
        let outward: Vec<_> =
            std::iter::successors(Some(innermost.clone()), Namespace::parent).collect();
        for namespace in outward.iter().rev() {
            if self.side.look_up_namespace(namespace).await?.is_none() {
                let backend = self
                    .side
                    .creating(event!("recover-namespace"), namespace)
                    .await?;
                match backend
                    .directory()
                    .create_namespace(namespace, Default::default())
                    .await
                {
                    Err(error) if error.kind != ErrorKind::AlreadyExists => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
