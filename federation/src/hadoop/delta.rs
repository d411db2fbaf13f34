//! Serves a folder with a Delta log as a generic table. Nothing records such a table but its files,
//! so it can only be read.

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::generic::GenericRecord;
use nunatak_catalog::{
    DELTA, Error, GenericTables, Kind, LoadedGeneric, Operation, Result, TableName,
};

use super::Hadoop;
use super::directory::Content;

pub(super) const DELTA_LOG: &str = "_delta_log";

#[async_trait]
impl GenericTables for Hadoop {
    fn lacks(&self) -> &'static [Operation] {
        &[
            Operation::Create(Kind::Generic),
            Operation::Commit(Kind::Generic),
            Operation::Drop(Kind::Generic),
        ]
    }

    async fn load_generic(&self, name: &TableName) -> Result<LoadedGeneric> {
        let missing = || Error::no_such(Kind::Generic, name);
        let folder = self.table_folder(name).map_err(|_| missing())?;
        if self.in_time(self.content(&folder)).await? != Content::Delta {
            return Err(missing());
        }
        let base_location = Some(self.spell(&folder));
        let properties = StringMap::new();
        Ok(GenericRecord {
            format: DELTA.into(),
            base_location,
            doc: None,
            properties,
        }
        .into())
    }
}
