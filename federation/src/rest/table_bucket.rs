//! Gives callers credentials for the tables of Amazon S3 Tables, which vends none itself.

use nunatak_api_spec::StringMap;
use nunatak_api_spec::delegation::StorageCredential;
use nunatak_api_spec::management::CheckReport;
use nunatak_catalog::{Loaded, Result};
use nunatak_storage::{Error, TableBucket};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::access::{self, Recipients};
use super::{Rest, Service};
use crate::fault::Fault;
use crate::transport::Reply;

const VENDING_HINT: &str = "Check that the server's keys may sts:AssumeRole on roleArn.";

/// The part of a load's reply that has the table's id.
#[derive(Deserialize)]
struct WithConfig {
    config: Option<Map<String, Value>>,
}

impl Service {
    /// Returns the table bucket, if this is S3 Tables and credentials can be vended for it.
    fn vending_bucket(&self) -> Option<&TableBucket> {
        let bucket = self.profile.table_bucket.as_ref()?;
        self.obstacle_to_vending(bucket).is_none().then_some(bucket)
    }

    fn obstacle_to_vending(&self, bucket: &TableBucket) -> Option<&'static str> {
        let is_withheld = self.recipients == Recipients::Nobody;
        let withheld = is_withheld.then_some("nunatak.pass-credentials-to is nobody");
        bucket.obstacle_to_vending().or(withheld)
    }

    /// Adds the step `vend` to the check of a connection to S3 Tables.
    pub(super) async fn check_table_bucket(&self, report: &mut CheckReport) {
        let Some(bucket) = &self.profile.table_bucket else {
            return;
        };
        match self.obstacle_to_vending(bucket) {
            Some(obstacle) => report.skip(&["vend"], obstacle),
            None => {
                report.record("vend", bucket.check_vending().await, VENDING_HINT);
            }
        }
    }
}

impl Rest {
    /// Whether the caller gets a credential that we have made. Such a credential allows no more
    /// than the caller's grants do, so a reader may have one too.
    pub(super) fn gets_table_bucket_credential(&self) -> bool {
        self.context.data_access.is_some() && self.service.vending_bucket().is_some()
    }

    /// Gives a table from S3 Tables the caller's credential. `reply` is the one that it was read
    /// from. As on any storage, only an outage of STS fails the load.
    pub(super) async fn add_table_bucket_credential(
        &self,
        loaded: &mut Loaded,
        reply: &Reply,
    ) -> Result<()> {
        let (Some(bucket), Some(access)) =
            (self.service.vending_bucket(), self.context.data_access)
        else {
            return Ok(());
        };
        let WithConfig { config } = reply.json().map_err(Fault::into_read_error)?;
        let config = access::texts(config.unwrap_or_default());
        let table_id = config.get("tableId").map_or("", String::as_str);
        let mut credentials = Vec::new();
        match bucket.vend(table_id, access).await {
            Ok(config) => credentials.push(credential_for(loaded, config)),
            Err(outage @ Error::Failed { .. }) => return Err(outage.into()),
            Err(error) => {
                let file = loaded.file.as_deref();
                tracing::warn!(file, %error, "cannot vend credentials for S3 Tables");
            }
        }
        let store_config = loaded.upstream_access.take().map(|access| access.config);
        let access = access::upstream_access(store_config.unwrap_or_default(), credentials);
        loaded.upstream_access = Some(access);
        Ok(())
    }
}

/// A table's first folder is its location, which is a whole bucket.
fn credential_for(loaded: &Loaded, config: StringMap) -> StorageCredential {
    let location = loaded.folders.first();
    StorageCredential {
        prefix: location.map(ToString::to_string).unwrap_or_default(),
        config,
    }
}
