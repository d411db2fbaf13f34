//! How long a lifetime a cloud will grant to a catalog's vended credentials.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::cloud::OWN_SESSION;
use crate::{Error, Result};

/// The operator's lifetime, or else one hour.
///
/// One setting serves all catalogs, but a cloud may grant less. AWS allows an hour to a role that
/// is assumed from another role, as it is on EKS and ECS, and Google needs an organization policy
/// for more.
pub(crate) struct Lifetime {
    wanted: Duration,
    is_refused: AtomicBool,
}

impl Lifetime {
    pub fn new(wanted: Duration) -> Self {
        Self {
            wanted,
            is_refused: AtomicBool::default(),
        }
    }

    pub fn wanted(&self) -> Duration {
        self.wanted
    }

    /// Runs `issue` with the wanted lifetime. If the cloud refuses that and grants an hour, an hour
    /// is asked for from then on.
    pub async fn granting<T, F>(&self, issue: impl Fn(Duration) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        if self.is_refused.load(Ordering::Relaxed) {
            return issue(OWN_SESSION).await;
        }
        let refusal = match issue(self.wanted).await {
            Err(refusal @ Error::Rejected { .. }) if self.wanted > OWN_SESSION => refusal,
            outcome => return outcome,
        };
        let issued = issue(OWN_SESSION).await?;
        if !self.is_refused.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                %refusal,
                "a cloud does not grant NUNATAK_CREDENTIAL_LIFETIME, so credentials there last an \
                 hour"
            );
        }
        Ok(issued)
    }
}
