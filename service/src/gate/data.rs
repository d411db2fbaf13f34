//! The only way to a storage credential or a signature.

use std::sync::Arc;

use nunatak_api_spec::delegation::{RemoteSignRequest, RemoteSignResult, StorageCredential};
use nunatak_api_spec::management::AuditRecord;
use nunatak_catalog::{Error, ErrorKind, Result, UpstreamAccess};
use nunatak_storage::{Access, Location, Scope, Storage};

use crate::audit::{self, AuditLog};

/// Proof that a caller may read, or also write, one table's files.
pub struct DataPermit {
    pub(super) access: Access,
    pub(super) storage: Arc<Storage>,
    pub(super) audit: AuditLog,
    /// Names the caller and the table.
    pub(super) record: AuditRecord,
}

impl DataPermit {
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
        Ok(self
            .storage
            .vend(&self.scope(folders)?, refresh_path, || {
                self.note_issued(access)
            })
            .await?)
    }

    /// The credentials that an upstream has given for this caller, to be renewed at `refresh_path`.
    pub fn pass_on(
        &self,
        upstream: &UpstreamAccess,
        refresh_path: Option<&str>,
    ) -> Vec<StorageCredential> {
        let mut credentials = upstream.credentials.clone();
        if let Some(first) = credentials.first_mut() {
            first.config.extend(
                upstream
                    .refresh_property
                    .zip(refresh_path)
                    .map(|(key, path)| (key.into(), path.into())),
            );
            self.note_issued("from the upstream");
        }
        credentials
    }

    fn note_issued(&self, detail: &str) {
        self.audit.note(AuditRecord {
            action: "vend-credentials".into(),
            detail: Some(detail.into()),
            ..self.record.clone()
        });
    }

    pub async fn sign(
        &self,
        folders: &[Location],
        request: &RemoteSignRequest,
    ) -> Result<RemoteSignResult> {
        let signed = self
            .storage
            .sign(request, &self.scope(folders)?)
            .await
            .map_err(Error::from);
        signed.inspect_err(|error| {
            if error.kind == ErrorKind::Forbidden {
                self.audit.note(audit::refused(
                    AuditRecord {
                        action: "sign".into(),
                        ..self.record.clone()
                    },
                    error,
                ));
            }
        })
    }

    pub fn can_vend(&self) -> bool {
        self.storage.obstacle_to_vending().is_none()
    }

    pub fn obstacle_to_vending(&self) -> Option<&'static str> {
        self.storage.obstacle_to_vending()
    }

    pub fn can_sign(&self) -> bool {
        self.storage.can_sign()
    }

    fn scope(&self, folders: &[Location]) -> Result<Scope> {
        Ok(self.storage.scope(
            folders,
            self.access,
            self.record.principal.as_deref().unwrap_or_default(),
        )?)
    }
}
