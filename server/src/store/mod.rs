//! Everything that we keep in the database. No other module holds SQL.
//!
//! Each query is written once, in the dialect that PostgreSQL and SQLite share.

mod access;
mod bootstrap;
mod catalogs;
mod claims;
mod db;
mod jobs;
mod lookup;
mod managed;
mod namespaces;
mod open;
mod principals;
mod tabulars;

use std::sync::Arc;

pub use access::{PrincipalAccess, Role};
pub use bootstrap::{RootPrincipal, SERVICE_ADMIN};
pub use catalogs::{CatalogDefinition, CatalogRecord};
use db::{Database, DbResult, Row, Transaction};
pub use jobs::{Job, Task};
pub use lookup::{Found, Lookup, NamespaceRow, TabularRow};
pub use managed::{ManagedPointers, Pins};
use nunatak_api_spec::management::Revision;
use nunatak_catalog::Result;
pub use open::OpenError;
use tokio::sync::Notify;

use crate::settings::DatabaseUrl;

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    db: Database,
    lookups: lookup::Batcher,
    job_added: Notify,
}

impl Store {
    pub async fn open(url: &DatabaseUrl) -> Result<Self, OpenError> {
        let db = open::open(url).await?;
        Ok(Self(Arc::new(Shared {
            lookups: lookup::Batcher::start(db.clone()),
            db,
            job_added: Notify::new(),
        })))
    }

    pub async fn close(&self) {
        self.db().close().await;
    }

    fn db(&self) -> &Database {
        &self.0.db
    }

    /// Starts a change.
    async fn begin(&self) -> DbResult<Transaction> {
        self.db().begin().await
    }

    /// Starts a change to who may do what. Raising the epoch first also makes such changes take turns.
    async fn begin_access_change(&self) -> DbResult<Transaction> {
        let mut tx = self.begin().await?;
        access::raise_epoch(&mut tx).await?;
        Ok(tx)
    }
}

fn revision(row: &Row) -> DbResult<Revision> {
    Ok(Revision {
        create_timestamp: row.get("created_ms")?,
        last_update_timestamp: row.get("updated_ms")?,
        entity_version: row.get("version")?,
    })
}
