//! Drops. Here it is the upstream that deletes files, so all we can do is not to ask for it.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use nunatak_catalog::custody::{Content, Deed, Denial, Subject};
use nunatak_catalog::lineage::MetadataFile;
use nunatak_catalog::{Document, ErrorKind, Kind, Purge, Result, Snapshots, TableName};
use nunatak_storage::Location;

use super::tabulars::meaning_for;
use super::{Call, Rest};

/// The server may have no way at all into the upstream's storage.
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
        // Always spelled out: to Lakekeeper, leaving it out means true.
        let query = match (kind, purge) {
            (Kind::View, _) => "",
            (_, Purge::KeepFiles) => {
                self.check_files_would_stay(name).await?;
                "?purgeRequested=false"
            }
            (_, Purge::DeleteFiles) => match self.reason_to_keep_files(name).await? {
                None => "?purgeRequested=true",
                // As in our own catalogs, the table goes and its files stay. Trino has no other way to drop one.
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
        self.service
            .change(
                &layout,
                Call::delete(layout.tabular(kind, name) + query, meaning_for(kind)),
            )
            .await?;
        Ok(())
    }

    async fn check_files_would_stay(&self, name: &TableName) -> Result<()> {
        let profile = &self.service.profile;
        if profile.only_drop == Some(Purge::DeleteFiles) {
            return Err(ErrorKind::Unsupported.with(
                "The upstream always deletes a dropped table's data, so drop it with purge",
            ));
        }
        match &profile.native {
            Some(native) if !native.is_external_table(&self.service, name).await? => Err(ErrorKind::Unsupported.with(
                format!("The upstream would delete the data of {name}, which is no external table, so drop it with purge"),
            )),
            _ => Ok(()),
        }
    }

    /// The check needs the table's metadata. It does without storage, which may be closed to us.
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
            // A second try may be able to check the table, so it is not dropped without the purge that was asked for.
            Err(error) if error.kind.is_dependency_failure() => return Err(error),
            Err(error) => return Ok(Some(unchecked(name, error))),
        };
        // Whatever else is in the folder of a service that looks after its own files is that service's too. Databricks,
        // for one, keeps a Delta log for its Iceberg tables.
        let parsed =
            (!self.service.profile.owns_files).then(|| Document::parse(Kind::Table, &loaded.json));
        let document = match parsed.transpose() {
            Ok(document) => document,
            Err(error) => return Ok(Some(unchecked(name, error))),
        };
        let path = loaded.file.clone().unwrap_or_default();
        let last = document.map(|document| MetadataFile {
            path,
            document: Arc::new(document),
        });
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
