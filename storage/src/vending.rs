//! Gives clients access to a table's files, through vended credentials or signed requests.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use nunatak_api_spec::StringMap;
use nunatak_api_spec::delegation::{RemoteSignRequest, RemoteSignResult, StorageCredential};

use crate::cloud::Cloud;
use crate::storage::count_operation;
use crate::{Error, Location, Result, Storage};

/// Iceberg's Java client renews a credential when it has five minutes left, and at once again if
/// the new one has no more. So one that is near that point is not handed out from the cache.
pub(crate) const RENEWAL_MARGIN: Duration = Duration::from_mins(6);
/// A store chooses its error codes, so only this many get a series of their own in the metrics.
const MAX_COUNTED_CODES: usize = 32;

/// What a client may do with the files in a [`Scope`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Access {
    Read,
    ReadWrite,
}

/// One principal's access to one table's folders. Only [`Storage::scope`] makes one, so every
/// folder in it is one that the catalog may use.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Scope {
    /// The folders, in sorted order. There is at least one, and none lies inside another.
    pub(crate) folders: Vec<Location>,
    pub(crate) access: Access,
    pub(crate) principal: String,
    /// The names that the cloud is told, if the catalog asks for that. They may be empty.
    pub(crate) catalog: String,
    pub(crate) table: String,
}

impl Scope {
    pub(crate) fn new(mut all: Vec<Location>, access: Access, principal: &str) -> Result<Self> {
        all.sort();
        let mut folders: Vec<Location> = Vec::new();
        for folder in all {
            if !folders.iter().any(|outer| outer.contains(&folder)) {
                folders.push(folder);
            }
        }
        if folders.is_empty() {
            return Err(Error::NotAllowed(
                "The table has no folder inside the catalog's allowed locations".into(),
            ));
        }
        Ok(Self {
            folders,
            access,
            principal: principal.to_owned(),
            catalog: String::new(),
            table: String::new(),
        })
    }

    /// Names the table whose folders these are, for the cloud's own access log.
    pub fn of_table(self, catalog: &str, table: &str) -> Self {
        Self {
            catalog: catalog.to_owned(),
            table: table.to_owned(),
            ..self
        }
    }

    /// Returns what the client may do in the folders.
    pub fn access(&self) -> Access {
        self.access
    }

    /// Returns the longest text that all the folders start with, as the prefix of one credential
    /// that covers them all. Iceberg's Java client renews only a single credential for each table.
    pub(crate) fn common_prefix(&self) -> String {
        // The folders are sorted, so whatever the first and the last share is shared by all.
        let first = self.folders.first().map_or("", Location::as_str);
        let last = self.folders.last().map_or("", Location::as_str);
        first
            .chars()
            .zip(last.chars())
            .take_while(|(a, b)| a == b)
            .map(|(shared, _)| shared)
            .collect()
    }
}

/// Giving clients access.
impl Storage {
    /// Returns the settings that any client needs in order to find the store. None of them is
    /// secret.
    pub fn client_config(&self) -> StringMap {
        self.cloud()
            .map(|cloud| cloud.client_config())
            .unwrap_or_default()
    }

    /// Returns the reason why no credentials can be vended, or `None` if they can be.
    pub fn obstacle_to_vending(&self) -> Option<&'static str> {
        self.vending_cloud().err()
    }

    /// Returns the cloud if it can vend credentials, and otherwise the reason why it cannot.
    pub(crate) fn vending_cloud(&self) -> std::result::Result<&Arc<dyn Cloud>, &'static str> {
        let cloud = self.cloud().ok_or("local files have no credentials")?;
        match cloud.obstacle_to_vending() {
            Some(obstacle) => Err(obstacle),
            None => Ok(cloud),
        }
    }

    /// Whether this storage supports remote signing.
    pub fn can_sign(&self) -> bool {
        self.cloud().is_some_and(|cloud| cloud.signer().is_some())
    }

    /// Whether a client can be given access to files, either by vending or by remote signing.
    pub fn delegates(&self) -> bool {
        self.can_sign() || self.obstacle_to_vending().is_none()
    }

    /// Whether a client that can use either should get signing for this scope, because the store
    /// would refuse some of its requests with a vended credential. Spark ignores such a refusal of
    /// its deletions, and leaves the files.
    pub async fn prefers_signing(&self, scope: &Scope) -> Result<bool> {
        match self.cloud() {
            Some(cloud) if self.can_sign() && scope.access == Access::ReadWrite => {
                Ok(!cloud.lets_credentials_delete_in_bulk(scope).await?)
            }
            _ => Ok(false),
        }
    }

    /// Makes the scope of a principal's access to a table's folders. It leaves out any folder that
    /// the catalog may no longer use, and fails if none is left.
    pub fn scope<'a>(
        &self,
        folders: impl IntoIterator<Item = &'a Location>,
        access: Access,
        principal: &str,
    ) -> Result<Scope> {
        let usable = folders
            .into_iter()
            .filter_map(|folder| self.resolve(folder).ok())
            .collect();
        Scope::new(usable, access, principal)
    }

    /// Returns credentials for the scope, from the cache if it has some that are fresh enough.
    ///
    /// If there is just one credential, it names `refresh_path` as the place to renew it.
    /// `on_issue` is called only when new credentials have been issued.
    pub async fn vend(
        &self,
        scope: &Scope,
        refresh_path: &str,
        on_issue: impl FnOnce(),
    ) -> Result<Vec<StorageCredential>> {
        let observe = |failure: Option<&Error>| {
            if failure.is_none() {
                on_issue();
            }
        };
        self.vend_observed(scope, refresh_path, observe).await
    }

    /// Works like [`Self::vend`], but calls `observe` when the cloud has issued new credentials, and
    /// with the error when it has been asked in vain and there are no older ones to hand out.
    pub async fn vend_observed(
        &self,
        scope: &Scope,
        refresh_path: &str,
        observe: impl FnOnce(Option<&Error>),
    ) -> Result<Vec<StorageCredential>> {
        let cloud = self.vending_cloud().map_err(|obstacle| {
            Error::InvalidSetting(format!("The catalog vends no credentials: {obstacle}"))
        })?;
        let was_issued = OnceLock::new();
        let issue = || async {
            let issued = observed_issue(cloud.vend(scope)).await;
            was_issued.get_or_init(|| issued.is_ok());
            issued
        };
        let vended = self.vended.get(scope, issue).await;
        match (was_issued.get(), &vended) {
            (Some(true), _) => observe(None),
            (Some(false), Err(error)) => observe(Some(error)),
            _ => {}
        }
        let mut credentials = vended?.value.clone();
        // Iceberg's Java client can renew only a single credential, and fails if a renewal returns
        // several.
        if let [only] = &mut credentials[..] {
            only.config
                .insert(cloud.refresh_property().into(), refresh_path.into());
        }
        Ok(credentials)
    }

    /// Signs a request that a client wants to send to the store, provided that it stays within the
    /// scope.
    pub async fn sign(
        &self,
        request: &RemoteSignRequest,
        scope: &Scope,
    ) -> Result<RemoteSignResult> {
        let Some(signer) = self.cloud().and_then(|cloud| cloud.signer()) else {
            return Err(Error::InvalidRequest(
                "Only catalogs on S3 sign requests".into(),
            ));
        };
        signer.sign(request, scope).await
    }
}

/// Awaits a new credential, and records the attempt in the metrics and the trace.
pub(crate) async fn observed_issue<T>(issue: impl Future<Output = Result<T>>) -> Result<T> {
    count_operation("vend");
    let _span = tracing::trace_span!("storage vend");
    issue.await.inspect_err(count_failure)
}

/// Counts a failure to vend under the cloud's own error code, or else under its kind.
fn count_failure(error: &Error) {
    static COUNTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let kind = match error {
        Error::Failed { .. } => "unavailable",
        Error::Rejected { .. } | Error::Denied { .. } => "refused",
        _ => "settings",
    };
    let mut counted = COUNTED.lock().unwrap_or_else(PoisonError::into_inner);
    let has_room = |code: &&str| counted.len() < MAX_COUNTED_CODES || counted.contains(*code);
    let cause = error.code().filter(has_room).unwrap_or(kind).to_owned();
    counted.insert(cause.clone());
    metrics::counter!("nunatak_vending_failures_total", "cause" => cause).increment(1);
}
