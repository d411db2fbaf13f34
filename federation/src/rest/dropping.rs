//! Drops a table or a view from a REST upstream. Here it is the upstream that deletes files, so the
//! only way in which we can protect them is not to ask for a purge.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use nunatak_catalog::custody::{Content, Deed, Denial, Subject};
use nunatak_catalog::lineage::MetadataFile;
use nunatak_catalog::{Document, ErrorKind, Kind, Purge, Result, Snapshots, TableName};
use nunatak_storage::Location;

use super::tabulars::meaning_for;
use super::{Call, Rest};

/// How long to try the upstream's storage. It is short, because the server may have no way into
/// that storage at all.
const WAIT_FOR_STORAGE: Duration = Duration::from_secs(5);

fn unchecked(name: &TableName, cause: impl Display) -> String {
    format!("The files of {name} are left alone: its metadata cannot be read: {cause}")
}

impl Rest {
    pub(super) async fn drop_tabular(
        &self,
        kind: Kind,
        name: &TableName,
        purge: Purge,
    ) -> Result<()> {
        let layout = self.layout_for_existing(kind, name).await?;
        // A table's drop always says whether to purge, because Lakekeeper's default is to purge.
        let query = match (kind, purge) {
            (Kind::View, _) => "",
            (_, Purge::KeepFiles) => {
                self.check_files_would_stay(name).await?;
                "?purgeRequested=false"
            }
            (_, Purge::DeleteFiles) => match self.reason_to_keep_files(name).await? {
                None => "?purgeRequested=true",
                // As in a managed catalog, the table is dropped and its files stay. A refusal would
                // leave Trino, which always asks for a purge, no way to drop the table.
                Some(reason) => {
                    self.check_files_would_stay(name)
                        .await
                        .map_err(|error| match error.kind {
                            ErrorKind::Unsupported => ErrorKind::Forbidden
                                .with(format!("{reason}. Any drop there would delete them")),
                            _ => error,
                        })?;
                    tracing::warn!(table = %name, reason, "dropping a table without its purge");
                    "?purgeRequested=false"
                }
            },
        };
        let call = Call::delete(layout.tabular(kind, name) + query, meaning_for(kind));
        self.service.change(&layout, call).await?;
        Ok(())
    }

    /// Fails if the upstream would delete the table's files even in a drop without purge.
    async fn check_files_would_stay(&self, name: &TableName) -> Result<()> {
        let profile = &self.service.profile;
        if profile.only_drop == Some(Purge::DeleteFiles) {
            return Err(ErrorKind::Unsupported.with(
                "The upstream always deletes a dropped table's data, so drop it with purge",
            ));
        }
        if let Some(native) = &profile.native
            && !native.is_external_table(&self.service, name).await?
        {
            return Err(ErrorKind::Unsupported.with(format!(
                "The upstream would delete the data of {name}, \
    which is no external table, so drop it with purge"
            )));
        }
        Ok(())
    }

    /// Runs the custody check for a purge, and returns why the files must stay, if they must. The
    /// check needs the table's metadata. If the storage is closed to us, it does without that.
    async fn reason_to_keep_files(&self, name: &TableName) -> Result<Option<String>> {
        if self.service.profile.only_drop == Some(Purge::KeepFiles) {
            return Err(ErrorKind::Unsupported
                .with("The upstream cannot delete a table's data, so drop it without purge"));
        }
        let loaded = match self
            .fetch(Kind::Table, name, Snapshots::Referenced, false)
            .await
        {
            Ok(loaded) => loaded,
            Err(error) if error.kind.is_missing_name() => return Err(error),
            // A second try may be able to check the table. So this one fails, and does not drop the
            // table without the purge that was asked for.
            Err(error) if error.kind.is_dependency_failure() => return Err(error),
            Err(error) => return Ok(Some(unchecked(name, error))),
        };
        // If a service looks after its own files, whatever else is in a table's folder is that
        // service's too, so the metadata is not compared with it. Databricks, for one, keeps a
        // Delta log for its Iceberg tables.
        let last = if self.service.profile.owns_files {
            None
        } else {
            match Document::parse_within_budget(Kind::Table, &loaded.json).await? {
                Ok(document) => Some(MetadataFile {
                    path: loaded.file.clone().unwrap_or_default(),
                    document: Arc::new(document),
                }),
                Err(error) => return Ok(Some(unchecked(name, error))),
            }
        };
        let content = last.as_ref().map_or(Content::Unread, Content::Iceberg);
        let subject = Subject::in_request(name, &loaded.folders, content);

        let custodian = self.context.custodian();
        let verdict = match &last {
            Some(last) if self.can_reach(&last.path).await => {
                custodian.check(Deed::UpstreamPurge, &subject).await.err()
            }
            _ => custodian.screen(Deed::UpstreamPurge, &subject).await.err(),
        };
        match verdict {
            Some(Denial::Kept(reason)) => Ok(Some(reason)),
            Some(Denial::Failed(error)) if error.kind != ErrorKind::Forbidden => Err(error),
            _ => Ok(None),
        }
    }

    async fn can_reach(&self, file: &str) -> bool {
        let look = async { self.context.storage.stamp(&Location::parse(file)?).await };
        matches!(
            tokio::time::timeout(WAIT_FOR_STORAGE, look).await,
            Ok(Ok(Some(_)))
        )
    }
}
