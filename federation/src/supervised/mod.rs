//! The wrapper that stands between the server and every external backend.
//!
//! Each operation is either a read or a change. Both wait for a permit, run within a time limit,
//! and are refused if the backend cannot do them. A change is also announced to the [`Ledger`]
//! before it is sent, and recorded or withdrawn afterwards. The submodules sort each method of the
//! catalog's traits into one of the two, and say what each change means for grants.

mod catalog;
mod directory;

use std::sync::Arc;

use nunatak_catalog::{
    Catalog, Error, ErrorKind, GenericTables, Kind, Operation, Result, generic_lacks,
};

use crate::upstream::Limits;
use crate::{Change, Ledger};

/// A backend for one request, with the limits, refusals and records around it.
pub(crate) struct Supervised {
    pub backend: Box<dyn Catalog>,
    pub ledger: Arc<dyn Ledger>,
    pub limits: Arc<Limits>,
}

/// The error for a read that has run out of time.
fn too_slow(cause: String) -> Error {
    ErrorKind::Unavailable.with(cause)
}

impl Supervised {
    async fn if_supported<T>(
        &self,
        operation: Operation,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let lacking = if operation.is_on_generic_tables() {
            generic_lacks(self.backend.directory())
        } else {
            self.backend.unsupported().await?
        };
        if !lacking.contains(&operation) {
            return work.await;
        }
        Err(match operation {
            // Engines look for a view whenever they find no table.
            Operation::Load(Kind::View) => {
                ErrorKind::NoSuchView.with("View does not exist: this catalog has no views")
            }
            _ => Error::unsupported(operation),
        })
    }

    fn generic(&self) -> Result<&dyn GenericTables> {
        self.backend
            .directory()
            .generic_tables()
            .ok_or_else(|| Error::unsupported(Operation::List(Kind::Generic)))
    }

    async fn read<T>(
        &self,
        operation: Operation,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.limits
            .run(self.if_supported(operation, work), too_slow)
            .await
    }

    /// Runs a change. `change` says what it means for grants if it succeeds.
    async fn change<T>(
        &self,
        operation: Operation,
        change: Change<'_>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let announcement = self.ledger.announce().await?;
        let outcome = self
            .limits
            .run(self.if_supported(operation, work), Error::unknown_outcome)
            .await;
        let change = match &outcome {
            Ok(_) => change,
            Err(error) if error.kind == ErrorKind::CommitStateUnknown => match operation {
                // A drop that is in doubt ends the grants too. If they outlived their table, they
                // would pass to the next table of its name.
                Operation::Drop(_) | Operation::Unregister => change,
                _ => Change::Content,
            },
            Err(_) => {
                // The client needs the change's own error. If this fails too, the announcement
                // stays, and the change is later counted as in doubt.
                let _ = self.ledger.withdraw(announcement).await;
                return outcome;
            }
        };
        // The change has happened upstream, or may have. A failure to record it is only logged,
        // because an error would tell the client that nothing has changed.
        let is_certain = outcome.is_ok();
        if let Err(error) = self.ledger.record(announcement, change, is_certain).await {
            tracing::error!(
                %error,
                ?change,
                %operation,
                "cannot record a change that was made upstream"
            );
        }
        outcome
    }
}
