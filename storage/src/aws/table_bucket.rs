//! Vends credentials for the tables of Amazon S3 Tables.
//!
//! Such a table's files are read and written through S3's API, in a bucket that AWS has made for
//! it. But AWS authorizes those requests as actions of `s3tables` on the table's own ARN, so a
//! policy of S3's actions on the table's folder allows nothing.

use std::time::Duration;

use nunatak_api_spec::StringMap;
use serde_json::json;

use super::{AwsIdentity, RoleSession, vended_config};
use crate::cloud::check_token;
use crate::expiring::{CredentialCache, Expires};
use crate::lifetime::Lifetime;
use crate::vending::{RENEWAL_MARGIN, observed_issue};
use crate::{Access, Result};

const CACHED_CREDENTIALS: usize = 10_000;

/// One table bucket, and the role in which its tables are reached.
pub struct TableBucket {
    arn: String,
    identity: AwsIdentity,
    lifetime: Lifetime,
    vended: CredentialCache<(String, Access), StringMap>,
}

impl TableBucket {
    pub fn new(arn: &str, identity: AwsIdentity, credential_lifetime: Duration) -> Result<Self> {
        // A policy would read other characters as wildcards or variables.
        check_token("The table bucket's ARN", Some(arn), ":/-_.")?;
        Ok(Self {
            arn: arn.to_owned(),
            identity,
            lifetime: Lifetime::new(credential_lifetime),
            vended: CredentialCache::with_margin(CACHED_CREDENTIALS, RENEWAL_MARGIN),
        })
    }

    /// Returns the reason why no credentials can be vended, or `None` if they can be.
    pub fn obstacle_to_vending(&self) -> Option<&'static str> {
        let role = &self.identity.role;
        if role.arn.is_none() {
            Some("authenticationParameters has no roleArn")
        } else if role.session_policy.is_some() {
            // A session has only one inline policy, so ours would replace the administrator's.
            Some("authenticationParameters has a sessionPolicy, which a credential could exceed")
        } else {
            None
        }
    }

    /// Returns the client settings of a credential that reaches only the table with this id.
    pub async fn vend(&self, table_id: &str, access: Access) -> Result<StringMap> {
        let key = (table_id.to_owned(), access);
        let issue = || observed_issue(self.issue(table_id, access));
        Ok(self.vended.get(&key, issue).await?.value.clone())
    }

    /// Asks STS for a credential, to learn whether it gives any.
    pub async fn check_vending(&self) -> Result<()> {
        let no_table = uuid::Uuid::nil().to_string();
        self.issue(&no_table, Access::ReadWrite).await?;
        Ok(())
    }

    async fn issue(&self, table_id: &str, access: Access) -> Result<Expires<StringMap>> {
        check_token("The upstream's tableId", Some(table_id), "-")?;
        // A commit goes through the server, so even a writer may not move the table's pointer.
        let mut actions = vec!["s3tables:GetTableData", "s3tables:GetTableMetadataLocation"];
        if access == Access::ReadWrite {
            actions.push("s3tables:PutTableData");
        }
        let table = format!("{}/table/{table_id}", self.arn);
        let statement = json!({"Effect": "Allow", "Action": actions, "Resource": table});
        let policy = json!({"Version": "2012-10-17", "Statement": [statement]}).to_string();
        let assume = async |lifetime| {
            let session = RoleSession {
                name: "nunatak-client",
                tags: &[],
                policy: Some(&policy),
                lifetime,
            };
            self.identity.assume_role(&session).await
        };
        let keys = self.lifetime.granting(assume).await?;
        let mut value = vended_config(&keys.value, keys.expiry);
        for name in ["client.region", "s3.region"] {
            value.insert(name.into(), self.identity.region.clone());
        }
        Ok(Expires {
            value,
            expiry: keys.expiry,
        })
    }
}
