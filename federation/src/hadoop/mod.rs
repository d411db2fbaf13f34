//! Hadoop's directory layout: a table is the folder `<warehouse>/<levels…>/<name>`, and its current metadata
//! is the highest `vN.metadata.json` in that. There is no record but the files.

mod delta;
mod directory;
mod tables;
mod versions;

use std::sync::Arc;

use async_trait::async_trait;
use nunatak_api_spec::management::{
    AuthenticationType, CheckReport, ConnectionConfigInfo, StorageKind,
};
use nunatak_catalog::{Catalog, ErrorKind, Result};
use nunatak_storage::{Draft, DraftId, Exclusive, Location, Storage};

use crate::overlap::Cleared;
use crate::settings::{invalid, switch};
use crate::{CatalogFactory, Connection, Context, Settings};

const EXCLUSIVE_HINT: &str = "Commits are safe only if the store honours If-None-Match on PUT. Upgrade it, and check \
                              that the server may write to the warehouse.";

pub(crate) struct Factory;

impl CatalogFactory for Factory {
    fn connection_type(&self) -> &'static str {
        "HADOOP"
    }

    fn warehouse<'a>(&self, config: &'a ConnectionConfigInfo) -> Option<&'a str> {
        config
            .target
            .warehouse
            .as_deref()
            .or(config.target.uri.as_deref())
            .map(str::trim)
    }

    fn adjust_storage(
        &self,
        ConnectionConfigInfo { properties, .. }: &ConnectionConfigInfo,
        storage: &mut StorageKind,
    ) -> Result<()> {
        if let StorageKind::S3(s3) = storage {
            s3.endpoint = properties
                .get("s3.endpoint")
                .cloned()
                .or(s3.endpoint.take());
            s3.region = properties
                .get("client.region")
                .cloned()
                .or(s3.region.take());
            s3.path_style_access =
                switch(properties, "s3.path-style-access")?.or(s3.path_style_access);
        }
        Ok(())
    }

    fn connect(&self, settings: &Settings<'_>) -> Result<Arc<dyn Connection>> {
        settings.require_authentication(&[AuthenticationType::Implicit], "IMPLICIT")?;
        let spelled = self
            .warehouse(settings.config)
            .unwrap_or(settings.base_location);
        Ok(Arc::new(Warehouse {
            root: Location::parse(spelled)
                .map_err(|error| invalid(format!("warehouse: {error}")))?,
            spelled: spelled.to_owned(),
            hides_forbidden: switch(&settings.config.properties, "suppress-permission-error")?
                .unwrap_or(false),
            timeout: settings.timeout()?,
            cleared: Cleared::default(),
        }))
    }
}

struct Warehouse {
    root: Location,
    /// As the administrator wrote it, which is how clients are to see it: Hadoop knows `s3a://` but not `s3://`.
    spelled: String,
    /// Listings leave out the folders that the server may not read.
    hides_forbidden: bool,
    timeout: std::time::Duration,
    cleared: Cleared,
}

/// The backend for one request.
struct Hadoop {
    warehouse: Arc<Warehouse>,
    context: Context,
}

#[async_trait]
impl Connection for Warehouse {
    fn catalog(self: Arc<Self>, context: Context) -> Box<dyn Catalog> {
        context.clone().pointer_catalog(Hadoop {
            warehouse: self,
            context,
        })
    }

    fn hint(&self) -> &'static str {
        "Check warehouse, and run the catalog's storage check. To skip folders that the server may not read, set the \
         connection property suppress-permission-error."
    }

    async fn check(&self, storage: &Storage, report: &mut CheckReport) {
        let race = async {
            let draft = Draft::new(
                &format!("{}/_nunatak-check-", self.root.as_str()),
                DraftId::random(),
                "",
            )?;
            let first = storage
                .create_exclusively(draft.file(), "first".into())
                .await?;
            let second = storage
                .create_exclusively(draft.file(), "other".into())
                .await;
            storage.discard(&[draft]).await?;
            match (first, second?) {
                (Exclusive::Created, Exclusive::Taken) => Ok(()),
                (Exclusive::Unknown(cause), _) | (_, Exclusive::Unknown(cause)) => {
                    Err(ErrorKind::Unavailable.with(cause))
                }
                _ => {
                    Err(ErrorKind::BadGateway.with("The store let a second writer replace a file"))
                }
            }
        };
        report.record("exclusive-create", race.await, EXCLUSIVE_HINT);
    }
}

impl Hadoop {
    fn storage(&self) -> &Storage {
        &self.context.storage
    }

    /// `None` if the names cannot be those of folders.
    fn folder<'a>(&self, levels: impl IntoIterator<Item = &'a str>) -> Option<Location> {
        let join = |folder: Location, level: &str| {
            folder.join(level).ok().filter(|_| !level.contains('/'))
        };
        levels
            .into_iter()
            .try_fold(self.warehouse.root.clone(), join)
    }

    fn spell(&self, location: &Location) -> String {
        Location::respell(location.as_str(), &self.warehouse.spelled)
    }

    /// A store's own time-outs are made for large transfers.
    async fn in_time<T>(&self, read: impl Future<Output = Result<T>>) -> Result<T> {
        let late = |_| ErrorKind::Unavailable.with("The storage did not answer in time");
        tokio::time::timeout(self.warehouse.timeout, read)
            .await
            .map_err(late)?
    }
}

fn unusable_name(name: impl std::fmt::Display) -> nunatak_catalog::Error {
    invalid(format!(
        "Invalid name {name}: here each level is a folder, so it cannot hold '/' or be very long"
    ))
}
