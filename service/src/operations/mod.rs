//! What the server can do, apart from any protocol. Each operation asks the gate first, because it has no
//! other way to a backend or the store.

pub mod audit;
mod catalog_properties;
pub mod catalog_roles;
pub mod catalogs;
pub mod delegation;
pub mod events;
pub mod functions;
pub mod generic;
pub mod grants;
pub mod imports;
pub mod maintenance;
pub mod namespaces;
pub mod policies;
pub mod principal_roles;
pub mod principals;
pub mod recoveries;
pub mod reports;
mod routed;
pub mod scans;
pub mod search;
pub mod tabulars;
pub mod undo;

use std::sync::Arc;

use nunatak_catalog::{ErrorKind, Name, Result};

use crate::authn::Caller;
use crate::gate::{Action, AdminAction, AdminPermit, Admission, DataCheck, Gate, Permit};

/// One caller at the gate.
#[derive(Clone)]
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
    pub fn at(&self, catalog: &Name) -> CatalogSession {
        CatalogSession {
            session: self.clone(),
            catalog: catalog.clone(),
        }
    }

    async fn admit<'a, A: AdminAction<'a>>(&self, action: A) -> Result<AdminPermit<'_, A>> {
        self.gate.admit_admin(&self.caller, action).await
    }
}

impl CatalogSession {
    async fn admit(&self, action: Action<'_>) -> Result<Permit> {
        self.admit_checking(action, DataCheck::Skip).await
    }

    async fn admit_or_stop(&self, action: Action<'_>) -> Result<Admission> {
        self.session
            .gate
            .admit_or_stop(&self.session.caller, &self.catalog, action)
            .await
    }

    /// The same caller at another catalog.
    fn at(&self, catalog: &Name) -> Self {
        self.session.at(catalog)
    }

    async fn admit_checking(&self, action: Action<'_>, data_check: DataCheck) -> Result<Permit> {
        self.session
            .gate
            .admit(&self.session.caller, &self.catalog, action, data_check)
            .await
    }

    /// For an operation that asks the backend about an existing table or view. See [`Gate::admit_and_run`].
    async fn admit_and_run<T, F>(
        &self,
        action: Action<'_>,
        data_check: DataCheck,
        operation: impl Fn(Permit) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let Session { gate, caller } = &self.session;
        gate.admit_and_run(caller, &self.catalog, action, data_check, operation)
            .await
    }
}

/// The name of a new catalog, principal or role. Polaris reserves those that start with `system$`.
fn managed_name(text: String) -> Result<Name> {
    if text
        .trim_start()
        .to_ascii_lowercase()
        .starts_with("system$")
    {
        return Err(ErrorKind::BadRequest.with("Names that start with system$ are reserved"));
    }
    Name::new(text)
}
