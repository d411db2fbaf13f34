//! Gets temporary keys that reach only one table: from STS, or on R2 by deriving them.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use nunatak_api_spec::delegation::StorageCredential;
use nunatak_api_spec::management::SessionTag;
use object_store::aws::AwsCredential;

use super::policy::{Extent, Target, session_policy};
use super::{Provider, S3, r2};
use crate::aws::{RoleSession, vended_config};
use crate::expiring::Expires;
use crate::{Result, Scope};

/// STS packs a session's policy and tags into its token, and has this code for when they do not fit.
const TOKEN_TOO_LARGE: &str = "PackedPolicyTooLarge";

impl S3 {
    pub(super) async fn issue(&self, scope: &Scope) -> Result<Expires<Vec<StorageCredential>>> {
        if self.provider == Provider::R2 {
            return self.derive_on_r2(scope).await;
        }
        let keys = self.narrowed_keys(scope).await?;
        Ok(Expires {
            value: vec![self.client_credential(scope, &keys.value, keys.expiry)],
            expiry: keys.expiry,
        })
    }

    async fn derive_on_r2(&self, scope: &Scope) -> Result<Expires<Vec<StorageCredential>>> {
        let parent = self.identity.base_keys().await?;
        let host = self.endpoint.host_str().unwrap_or_default();
        let expiry = Utc::now() + self.lifetime.wanted();
        let mut value = Vec::new();
        for part in r2::by_bucket(scope) {
            let keys = r2::temporary_keys(host, &parent, &part, expiry)?;
            value.push(self.client_credential(&part, &keys, expiry));
        }
        Ok(Expires { value, expiry })
    }

    fn client_credential(
        &self,
        scope: &Scope,
        keys: &AwsCredential,
        expiry: DateTime<Utc>,
    ) -> StorageCredential {
        let mut config = vended_config(keys, expiry);
        config.extend(self.encryption_config());
        StorageCredential {
            prefix: scope.common_prefix(),
            config,
        }
    }

    /// Asks STS for temporary keys that reach only the scope.
    pub(super) async fn narrowed_keys(&self, scope: &Scope) -> Result<Expires<Arc<AwsCredential>>> {
        let target = Target {
            config: &self.config,
            region: &self.region,
            is_aws: self.provider == Provider::Aws,
            is_seaweedfs: self.is_seaweedfs(scope).await?,
        };
        let assume = |lifetime| self.assume_fitting(&target, scope, lifetime);
        self.lifetime.granting(assume).await
    }

    /// How much room the token has is known only to STS. Tags that the server's own session passes
    /// on, as those of EKS Pod Identity do, can take most of it.
    async fn assume_fitting(
        &self,
        target: &Target<'_>,
        scope: &Scope,
        lifetime: Duration,
    ) -> Result<Expires<Arc<AwsCredential>>> {
        let name = format!("nunatak-{}", scope.principal);
        let tags = self.session_tags(scope);
        let assume = async |extent| {
            let session = RoleSession {
                name: &name,
                policy: Some(&session_policy(target, scope, extent)?),
                tags: &tags,
                lifetime,
            };
            self.identity.assume_role(&session).await
        };
        match assume(Extent::Whole).await {
            Err(refusal) if refusal.code() == Some(TOKEN_TOO_LARGE) => {
                let keys = assume(Extent::Essential).await?;
                self.warning_of_short_policy.call_once(|| {
                    tracing::warn!(
                        %refusal,
                        "vending with a shorter policy, which allows only the KMS keys that the \
                         catalog names"
                    );
                });
                Ok(keys)
            }
            outcome => outcome,
        }
    }

    fn session_tags<'a>(&self, scope: &'a Scope) -> Vec<(&'static str, &'a str)> {
        let all = [
            (SessionTag::Principal, "nunatak:principal", &scope.principal),
            (SessionTag::Catalog, "nunatak:catalog", &scope.catalog),
            (SessionTag::Table, "nunatak:table", &scope.table),
        ];
        let wanted = self.config.session_tags.as_deref().unwrap_or_default();
        all.into_iter()
            .filter(|(tag, _, _)| wanted.contains(tag))
            .map(|(_, key, value)| (key, value.as_str()))
            .collect()
    }
}
