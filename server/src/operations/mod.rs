//! What the server can do, apart from any protocol. Each operation asks the gate first, because it has no
//! other way to a backend or the store.

pub mod catalogs;
pub mod namespaces;
pub mod tabulars;

use std::sync::Arc;

use nunatak_catalog::{Name, Result};

use crate::authn::Caller;
use crate::gate::{Action, AdminAction, AdminPermit, Gate, Permit};

/// One caller at the gate.
pub struct Session {
    pub gate: Arc<Gate>,
    pub caller: Caller,
}

/// One caller at the gate of one catalog.
pub struct CatalogSession {
    pub session: Session,
    pub catalog: Name,
}

impl Session {
    async fn admit(&self, action: AdminAction<'_>) -> Result<AdminPermit<'_>> {
        self.gate.admit_admin(&self.caller, action).await
    }
}

impl CatalogSession {
    async fn admit(&self, action: Action<'_>) -> Result<Permit> {
        self.session.gate.admit(&self.session.caller, &self.catalog, action).await
    }
}
