//! The permit for a table's files, which is the only way to a storage credential or a signature.

use std::sync::Arc;

use nunatak_api_spec::delegation::{RemoteSignRequest, RemoteSignResult, StorageCredential};
use nunatak_api_spec::management::AuditEntry;
use nunatak_catalog::{Error, ErrorKind, Result, UpstreamAccess};
use nunatak_storage::{Access, Location, Scope, Storage};

use crate::audit::{self, AuditLog, VEND_CREDENTIALS, VENDING_FAILURE};

/// Proof that a caller may read, or also write, one table's files.
pub struct DataPermit {
    pub(super) access: Access,
    /// The catalog's property that forbids credentials and signatures, if one does. The server may
    /// still read the files for the caller, as it does to plan a scan.
    pub(super) withheld_by: Option<&'static str>,
    pub(super) storage: Arc<Storage>,
    pub(super) audit: AuditLog,
    /// The template of this permit's audit records. It names the caller and the table.
    pub(super) record: AuditEntry,
}

impl DataPermit {
    /// Returns credentials that reach only `folders`, which the client can renew at `refresh_path`.
    /// Credentials that are newly issued are noted in the audit trail, and so is a failure.
    pub async fn vend(
        &self,
        folders: &[Location],
        refresh_path: &str,
    ) -> Result<Vec<StorageCredential>> {
        let access = if self.access == Access::Read {
            "read"
        } else {
            "read and write"
        };
        let scope = self.scope(folders)?;
        let note = |failure: Option<&nunatak_storage::Error>| match failure {
            None => self.note_issued(access),
            Some(error) => self.note_failure(&error.clone().into()),
        };
        let vended = self.storage.vend_observed(&scope, refresh_path, note);
        Ok(vended.await?)
    }

    /// Returns the credentials that an upstream has vended for this caller, changed so that the
    /// client renews them at our `refresh_path`.
    pub fn pass_on(
        &self,
        upstream: &UpstreamAccess,
        refresh_path: Option<&str>,
    ) -> Vec<StorageCredential> {
        if self.is_withheld() {
            return Vec::new();
        }
        let mut credentials = upstream.credentials.clone();
        if let Some(first) = credentials.first_mut() {
            if let Some(key) = upstream.refresh_property
                && let Some(path) = refresh_path
            {
                first.config.insert(key.into(), path.into());
            }
            self.note_issued("from the upstream");
        }
        credentials
    }

    fn note_issued(&self, detail: &str) {
        self.audit.note(AuditEntry {
            action: VEND_CREDENTIALS.into(),
            detail: Some(detail.into()),
            ..self.record.clone()
        });
    }

    fn note_failure(&self, error: &Error) {
        let record = AuditEntry {
            action: VENDING_FAILURE.into(),
            ..self.record.clone()
        };
        self.audit.note(audit::refused(record, error));
    }

    /// Signs a request if it stays within `folders` and within the caller's access. A refusal is
    /// noted in the audit trail.
    pub async fn sign(
        &self,
        folders: &[Location],
        request: &RemoteSignRequest,
    ) -> Result<RemoteSignResult> {
        let scope = self.scope(folders)?;
        let signed = self
            .storage
            .sign(request, &scope)
            .await
            .map_err(Error::from);
        if let Err(error) = &signed
            && error.kind == ErrorKind::Forbidden
        {
            let record = AuditEntry {
                action: "sign".into(),
                ..self.record.clone()
            };
            self.audit.note(audit::refused(record, error));
        }
        signed
    }

    /// Whether the catalog gives its clients no access to files, so that they need keys of their own.
    pub fn is_withheld(&self) -> bool {
        self.withheld_by.is_some()
    }

    pub fn can_vend(&self) -> bool {
        !self.is_withheld() && self.storage.obstacle_to_vending().is_none()
    }

    /// The reason why this storage cannot vend credentials, or `None` if it can.
    pub fn obstacle_to_vending(&self) -> Option<&'static str> {
        self.storage.obstacle_to_vending()
    }

    pub fn can_sign(&self) -> bool {
        self.storage.can_sign()
    }

    /// Whether signing would serve the caller better than a vended credential. If the store cannot
    /// be asked, the attempt to vend reports that.
    pub async fn prefers_signing(&self, folders: &[Location]) -> bool {
        let Ok(scope) = self.scope(folders) else {
            return false;
        };
        self.storage.prefers_signing(&scope).await.unwrap_or(false)
    }

    fn scope(&self, folders: &[Location]) -> Result<Scope> {
        if let Some(property) = self.withheld_by {
            return Err(ErrorKind::Forbidden.with(format!(
                "The catalog gives no access to files, because its property {property} is false"
            )));
        }
        let principal = self.record.principal.as_deref().unwrap_or_default();
        let catalog = self.record.catalog.as_deref().unwrap_or_default();
        let object = &self.record.object;
        let table = object.strip_prefix("table ").unwrap_or(object);
        let scope = self.storage.scope(folders, self.access, principal)?;
        Ok(scope.of_table(catalog, table))
    }
}
