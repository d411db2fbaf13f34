//! The operations: everything that the server can do for a caller, apart from any protocol.
//!
//! An operation is a plain async function, such as [`tabulars::load_table`]. The REST handlers and
//! the console call the same functions, so both apply the same rules. An operation knows nothing of
//! headers or status codes: it takes parsed names and bodies, and returns a value or an `Error`.
//!
//! # Sessions and permits
//!
//! An operation's first argument is a *session*, which is an authenticated caller together with the
//! [gate](crate::gate). A [`CatalogSession`] also names a catalog, and is for operations on that
//! catalog's content. A [`Session`] is for the management of catalogs, principals, roles and
//! grants.
//!
//! A session holds no backend and no database handle. So every operation has the same three steps:
//!
//! 1. It describes what it is about to do as an *action*.
//! 2. It asks the session to *admit* the action. The gate checks the caller's grants and returns a
//!    *permit*.
//! 3. It does the work through the handles that the permit gives.
//!
//! An operation cannot forget authorization, because without a permit it has nothing to work with.
//! Nor does it write audit records or idempotency keys: the permit's handles add those to the
//! transaction of the change.
//!
//! # Ways to be admitted
//!
//! | Method | When to use it |
//! |---|---|
//! | `admit` | In the usual case. It follows a routed catalog's routes to the catalog behind. |
//! | `admit_checking` | If the operation may also give the caller access to a table's files. |
//! | `admit_and_run` | For an existing table or view, which an import may move meanwhile. |
//! | `admit_or_stop` | If several catalogs behind a routed one must be asked. See `routed`. |
//!
//! Work that outlasts a request, such as an import or a compaction, is only authorized and stored
//! here. The `jobs` module runs it.

pub mod audit;
mod catalog_properties;
pub mod catalog_roles;
pub mod catalogs;
mod client_locations;
mod compaction;
pub mod delegation;
pub mod events;
pub mod functions;
pub mod generic;
pub mod grants;
pub mod health;
pub mod imports;
pub mod maintenance;
pub mod namespaces;
pub mod notifications;
pub mod own_roles;
pub mod policies;
pub mod principal_roles;
pub mod principals;
pub mod recoveries;
pub mod reports;
pub mod restrictions;
pub mod rollback;
mod routed;
pub mod scans;
pub mod search;
pub mod tabulars;
pub mod trino;
pub mod undo;
mod view_owners;

use std::sync::Arc;

use nunatak_catalog::{ErrorKind, Name, Result};
use nunatak_storage::Location;

use crate::authn::Caller;
use crate::gate::{Action, AdminAction, AdminPermit, Admission, DataCheck, Gate, Permit};

/// An authenticated caller, and the gate that decides what the caller may do.
#[derive(Clone)]
pub struct Session {
    pub gate: Arc<Gate>,
    pub caller: Caller,
}

/// A [`Session`] whose operations are on the content of one catalog.
pub struct CatalogSession {
    pub session: Session,
    /// The catalog that the request named. It may be routed, or may not exist.
    pub catalog: Name,
}

impl Session {
    /// Returns a session for the same caller in `catalog`.
    pub fn at(&self, catalog: &Name) -> CatalogSession {
        CatalogSession {
            session: self.clone(),
            catalog: catalog.clone(),
        }
    }

    /// Admits an action of the management API.
    async fn admit<'a, A: AdminAction<'a>>(&self, action: A) -> Result<AdminPermit<'_, A>> {
        self.gate.admit_admin(&self.caller, action).await
    }
}

impl CatalogSession {
    /// Admits an action that gives no access to a table's files. It follows any routes.
    async fn admit(&self, action: Action<'_>) -> Result<Permit> {
        self.admit_checking(action, DataCheck::Skip).await
    }

    /// Admits an action, but stops at a routed catalog instead of following its routes.
    async fn admit_or_stop(&self, action: Action<'_>) -> Result<Admission> {
        self.session
            .gate
            .admit_or_stop(&self.session.caller, &self.catalog, action)
            .await
    }

    /// Returns a session for the same caller in another catalog.
    fn at(&self, catalog: &Name) -> Self {
        self.session.at(catalog)
    }

    /// Admits an action. With [`DataCheck::Make`], the permit also says what the caller may do with
    /// the table's files.
    async fn admit_checking(&self, action: Action<'_>, data_check: DataCheck) -> Result<Permit> {
        self.session
            .gate
            .admit(&self.session.caller, &self.catalog, action, data_check)
            .await
    }

    /// Admits an action on an existing table or view, and runs `operation` with the permit.
    /// [`Gate::admit_and_run`] explains why `operation` may run twice.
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

/// Validates the folders in a job's request. They are stored with the job, and every list of jobs
/// repeats them.
fn check_folders(field: &str, folders: Option<&[String]>) -> Result<()> {
    const MAX_FOLDERS: usize = 100;
    let folders = folders.unwrap_or_default();
    if folders.len() > MAX_FOLDERS {
        return Err(ErrorKind::BadRequest.with(format!("{field} may name {MAX_FOLDERS} folders")));
    }
    for folder in folders {
        Location::parse(folder)?;
    }
    Ok(())
}

/// Validates the name of a new catalog, principal, role or webhook. Polaris reserves the names that
/// start with `system$`.
fn managed_name(text: String) -> Result<Name> {
    let folded = text.trim_start().to_ascii_lowercase();
    if folded.starts_with("system$") {
        return Err(ErrorKind::BadRequest.with("Names that start with system$ are reserved"));
    }
    Name::new(text)
}
