//! Gives the commit loop the contents of a Nessie branch as its pointers.

use std::sync::Arc;

use async_trait::async_trait;
use nunatak_catalog::custody::{Custodian, Inquiry};
use nunatak_catalog::{
    Condemned, Document, Entry, ErrorKind, Fingerprint, Freshness, LOCATION, Namespace, Operation,
    Pointer, PointerStore, Referee, Result, Swap, SwapOutcome, TableName, Ticket,
};
use nunatak_storage::{Location, Storage};
use serde_json::json;

use super::Nessie;
use super::client::{Content, Key, Reading, Step, content_type};
use super::directory::properties_of;
use crate::occupants::Occupants;
use crate::placement::new_table_folder;

/// Makes the content that points to a swap's new file. Its ids have to match that file, because
/// Java's client lets them override the file's own.
fn content_for(swap: &Swap<'_>, earlier: Option<&Content>) -> Result<Content> {
    let kind = content_type(swap.kind);
    let id = earlier.map(|earlier| &earlier.0["id"]);
    let file = &swap.new.file;
    let schema = swap.document.current_schema()?.schema_id;
    Ok(Content(match swap.document {
        Document::Table(table) => json!({
            "type": kind, "id": id, "metadataLocation": file, "schemaId": schema,
            "snapshotId": table.current_snapshot_id().unwrap_or(-1),
            "specId": table.default_spec()?.spec_id,
            "sortOrderId": table.default_sort_order()?.order_id,
        }),
        Document::View(view) => json!({
            "type": kind, "id": id, "metadataLocation": file, "schemaId": schema,
            "versionId": view.current_version()?.version_id,
        }),
    }))
}

fn file_of<'a>(reading: &'a Reading, name: &TableName) -> Option<&'a str> {
    Some(reading.get(name)?.iceberg()?.1)
}

impl Nessie {
    /// Collects the locations of every namespace, and of every table and view but `own`.
    async fn occupants(&self, own: Option<&TableName>) -> Result<Occupants> {
        let mut occupants = Occupants::default();
        let own_key = own.map(Key::from);
        for entry in self.client().everything().await? {
            if Some(&entry.key) == own_key.as_ref() {
                continue;
            }
            match entry.content.iceberg() {
                Some((_, file)) => occupants.metadata_files.push(file.to_owned()),
                None => {
                    let usual = Namespace::new(&entry.key.elements)
                        .map(|name| self.shared.placement.usual_folder(&name));
                    let chosen = properties_of(&entry.content).remove(LOCATION);
                    if let Some(folder) = chosen.or(usual.ok()) {
                        occupants.namespaces.push(folder);
                    }
                }
            }
        }

        Ok(occupants)
    }
}

#[async_trait]
impl PointerStore for Nessie {
    async fn unsupported(&self) -> Result<Vec<Operation>> {
        use Operation::{List, ListNamespaces, Load, LoadNamespace};
        let is_branch = self.client().is_branch().await?;
        let is_read = |operation: &Operation| {
            matches!(
                operation,
                List(_) | Load(_) | ListNamespaces | LoadNamespace
            )
        };
        let is_lacking = |operation: &Operation| {
            *operation == Operation::Unregister || !(is_branch || is_read(operation))
        };
        Ok(Operation::all().filter(is_lacking).collect())
    }

    fn fingerprint(&self, _: &[u8]) -> Fingerprint {
        self.context.stamp("")
    }

    /// Other branches, tags and earlier commits name the same files.
    fn shares_files(&self, _: &TableName) -> bool {
        true
    }

    async fn entry(&self, name: &TableName, _: Freshness) -> Result<Option<Entry>> {
        let reading = self.client().read(vec![name.into()]).await?;
        Ok(reading
            .get(name)
            .and_then(Content::iceberg)
            .map(|(kind, file)| self.context.entry(kind, file)))
    }

    async fn default_location(&self, name: &TableName) -> Result<String> {
        let properties = self.namespace_properties(&name.namespace).await?;
        let usual = self.shared.placement.usual_folder(&name.namespace);
        Ok(new_table_folder(
            &self.context,
            &properties,
            &usual,
            name.name.as_str(),
        ))
    }

    async fn check_unclaimed(&self, name: &TableName, locations: &[Location]) -> Result<()> {
        self.namespace_properties(&name.namespace).await?;
        self.shared
            .placement
            .check_unclaimed(&self.context, name, locations, self.occupants(Some(name)))
            .await
    }

    async fn has_table_in(&self, folders: &[Location], inquiry: Inquiry) -> Result<bool> {
        self.occupants(None)
            .await?
            .overlap(&self.context, folders, inquiry)
            .await
    }

    fn referee(&self) -> Option<&dyn Referee> {
        self.context.ledger.referee()
    }

    fn ticket(&self, _: &TableName) -> Option<Ticket> {
        Some(Ticket::default())
    }

    async fn swap(&self, swaps: &[Swap<'_>]) -> Result<SwapOutcome> {
        self.shared.placement.note_taken(swaps);
        let keys = swaps
            .iter()
            .flat_map(|swap| [swap.name.into(), (&swap.name.namespace).into()]);
        let reading = self.client().read(keys.collect()).await?;
        let mut steps = Vec::new();
        for swap @ Swap { name, expected, .. } in swaps {
            let key = Key::from(*name);
            let earlier = reading.get(*name);
            if earlier.is_some_and(|earlier| earlier.iceberg().is_none()) {
                return Err(ErrorKind::AlreadyExists.with(format!(
                    "A namespace or other content already exists: {name}"
                )));
            }
            if file_of(&reading, name) != expected.map(|expected| expected.file.as_str()) {
                return Ok(SwapOutcome::Conflict);
            }
            if earlier.is_none() {
                reading.namespace(&name.namespace)?;
            }
            steps.push(if *expected == Some(swap.new) {
                Step::Unchanged { key }
            } else {
                Step::Put {
                    key,
                    content: content_for(swap, earlier)?,
                }
            });
        }
        // Nessie refuses a commit that changes nothing. None is needed either: all the keys were
        // read as of one commit, so the requirements held together.
        if steps
            .iter()
            .all(|step| matches!(step, Step::Unchanged { .. }))
        {
            return Ok(SwapOutcome::Committed);
        }
        let names: Vec<_> = swaps.iter().map(|swap| swap.name.to_string()).collect();
        self.client()
            .commit(&reading, &format!("Commit to {}", names.join(", ")), &steps)
            .await
    }

    fn custodian(&self, _: &Arc<Storage>) -> Custodian {
        self.context.custodian()
    }

    async fn remove_entry(
        &self,
        name: &TableName,
        expected: &Pointer,
        _: Option<Condemned<'_>>,
    ) -> Result<SwapOutcome> {
        let reading = self.client().read(vec![name.into()]).await?;
        if file_of(&reading, name) != Some(&expected.file) {
            return Ok(SwapOutcome::Conflict);
        }
        let steps = [Step::Delete { key: name.into() }];
        self.client()
            .commit(&reading, &format!("Drop {name}"), &steps)
            .await
    }

    async fn release(&self, _: &TableName, _: &Pointer) -> Result<SwapOutcome> {
        Err(ErrorKind::Unsupported
            .with("Nessie's other references and its history would still name the files"))
    }
}
