//! The backend for Hadoop's directory layout, in which the files are the only record.
//!
//! A namespace is a folder in the warehouse, and a table is the folder
//! `<warehouse>/<levels…>/<name>`. The table's current metadata is the highest `vN.metadata.json`
//! in its folder `metadata`. A commit creates the next of those files on the condition that it does
//! not exist, so it is safe only on a store that honours that condition. A drop moves the numbered
//! files aside.
//!
//! Since a name decides a location, a table can neither be renamed nor choose where it lies.
//! Folders cannot hold properties, so those of namespaces are kept in the ledger.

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

use crate::overlap::ClearedLocations;
use crate::settings::{boolean_property, invalid};
use crate::{CatalogFactory, Connection, Context, Settings};

const EXCLUSIVE_HINT: &str = "Commits are safe only if the store honours If-None-Match on PUT. \
    Upgrade it, and check that the server may write to the warehouse.";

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
        config: &ConnectionConfigInfo,
        storage: &mut StorageKind,
    ) -> Result<()> {
        let properties = &config.properties;
        if let StorageKind::S3(s3) = storage {
            if let Some(endpoint) = properties.get("s3.endpoint") {
                s3.endpoint = Some(endpoint.clone());
            }
            if let Some(region) = properties.get("client.region") {
                s3.region = Some(region.clone());
            }
            if let Some(path_style) = boolean_property(properties, "s3.path-style-access")? {
                s3.path_style_access = Some(path_style);
            }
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
            hides_forbidden: boolean_property(
                &settings.config.properties,
                "suppress-permission-error",
            )?
            .unwrap_or(false),
            timeout: settings.timeout()?,
            cleared: ClearedLocations::default(),
        }))
    }
}

/// What all requests to one Hadoop catalog share.
struct Warehouse {
    root: Location,
    /// The root as the administrator wrote it. Clients get locations in this spelling, because
    /// Hadoop knows `s3a://` but not `s3://`.
    spelled: String,
    /// Whether listings leave out the folders that the server may not read, and do not fail on
    /// them.
    hides_forbidden: bool,
    timeout: std::time::Duration,
    cleared: ClearedLocations,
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
        "Check warehouse, and run the catalog's storage check. To skip folders that the server \
         may not read, set the connection property suppress-permission-error."
    }

    /// Creates one file twice, to prove that the store refuses the second writer.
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

    /// The folder that these names lead to from the warehouse, or `None` if one of them cannot be a
    /// folder's name.
    fn folder<'a>(&self, levels: impl IntoIterator<Item = &'a str>) -> Option<Location> {
        let mut folder = self.warehouse.root.clone();
        for level in levels {
            if level.contains('/') {
                return None;
            }
            folder = folder.join(level).ok()?;
        }
        Some(folder)
    }

    /// Writes a location for clients, in the same spelling as the warehouse.
    fn spell(&self, location: &Location) -> String {
        Location::respell(location.as_str(), &self.warehouse.spelled)
    }

    /// Puts the connection's time limit on a read. A store's own limits are made for large
    /// transfers, and are too long for this.
    async fn in_time<T>(&self, read: impl Future<Output = Result<T>>) -> Result<T> {
        let timed_out = |_| ErrorKind::Unavailable.with("The storage did not answer in time");
        tokio::time::timeout(self.warehouse.timeout, read)
            .await
            .map_err(timed_out)?
    }
}

fn unusable_name(name: impl std::fmt::Display) -> nunatak_catalog::Error {
    invalid(format!(
        "Invalid name {name}: here each level is a folder, so it cannot hold '/' or be very long"
    ))
}
