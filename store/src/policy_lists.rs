//! Lists all the policies in a catalog or a namespace, and what each is attached to.

use nunatak_api_spec::policy::{Policy, PolicyLevel, PolicyTarget};
use nunatak_catalog::{Namespace, Page, PageRequest, Result};
use uuid::Uuid;

use crate::db::{params, to_json};
use crate::scope::{in_scope, key_before};
use crate::{Scope, Securable, Store, lookup, policies};

pub struct StoredPolicy {
    /// Its place in the listing.
    pub key: String,
    pub object: Securable,
    pub namespace: Namespace,
    pub policy: Policy,
    /// How many objects it is attached to.
    pub attachments: u64,
}

impl Store {
    /// Returns a page of the policies in a scope, by namespace and name.
    pub async fn policies_in(
        &self,
        scope: &Scope,
        page: &PageRequest,
    ) -> Result<Page<StoredPolicy>> {
        let sql = concat!(
            "SELECT p.*, n.path, n.path_key, n.ancestors,
               (SELECT count(*) FROM policy_attachments WHERE policy_id = p.id) AS attachments
             FROM namespaces AS n
             JOIN policies AS p ON p.namespace_id = n.id
             WHERE",
            in_scope!(),
            "AND (n.path_key, p.name_key) > ($3, $4)
             ORDER BY n.path_key, p.name_key LIMIT $5"
        );
        let (path_key, name_key): (String, String) = key_before(page)?.unwrap_or_default();
        let values = params![
            scope.catalog,
            &scope.prefix,
            &path_key,
            &name_key,
            page.fetch_limit()
        ];
        let mut entries = Vec::new();
        for row in self.db().fetch(sql, values).await? {
            let key: (&str, &str) = (row.get("path_key")?, row.get("name_key")?);
            entries.push(StoredPolicy {
                key: to_json(&key)?,
                object: Securable {
                    policy: Some(row.get("id")?),
                    ..lookup::namespace_object(&row, scope.catalog)?
                },
                namespace: Namespace::from_path(row.get("path")?)?,
                policy: policies::policy(&row)?,
                attachments: row.get::<i64>("attachments")?.unsigned_abs(),
            });
        }
        Ok(page.page_by(entries, |policy| policy.key.clone()))
    }

    /// Returns the first of the objects that a policy is attached to, the catalog before any other.
    pub async fn targets_of(
        &self,
        policy: &Securable,
        limit: u32,
    ) -> Result<Vec<(Securable, PolicyTarget)>> {
        let sql = "SELECT a.tabular_id, t.name, n.id AS namespace_id, n.path, n.ancestors
                   FROM policy_attachments AS a
                   LEFT JOIN tabulars AS t ON t.id = a.tabular_id
                   LEFT JOIN namespaces AS n ON n.id = COALESCE(a.namespace_id, t.namespace_id)
                   WHERE a.policy_id = $1
                   ORDER BY n.path_key NULLS FIRST, t.name_key NULLS FIRST LIMIT $2";
        let mut targets = Vec::new();
        let values = params![policy.id(), i64::from(limit)];
        for row in self.db().fetch(sql, values).await? {
            let Some(namespace) = row.get::<Option<&str>>("path")? else {
                let target = PolicyTarget::new(PolicyLevel::Catalog, Vec::new());
                targets.push((Securable::catalog(policy.catalog), target));
                continue;
            };
            let object = Securable {
                tabular: row.get::<Option<Uuid>>("tabular_id")?,
                ..lookup::namespace_object(&row, policy.catalog)?
            };
            let level = match object.tabular {
                Some(_) => PolicyLevel::TableLike,
                None => PolicyLevel::Namespace,
            };
            let mut path = Namespace::from_path(namespace)?.to_vec();
            path.extend(row.get::<Option<String>>("name")?);
            targets.push((object, PolicyTarget::new(level, path)));
        }
        Ok(targets)
    }
}
