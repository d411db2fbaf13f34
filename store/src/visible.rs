//! Builds listings for a caller who may not list a whole catalog or namespace. They hold only the
//! entries that the caller's grants lead to.
//!
//! The entries are read from the grants, so the cost does not grow with what the caller cannot see.

use std::collections::BTreeMap;

use nunatak_catalog::{Kind, Name, Namespace, Page, PageRequest, Result};
use uuid::Uuid;

use crate::db::{Row, params};
use crate::{Role, Securable, Store, lookup};

impl Store {
    /// Lists the namespaces directly in `container` on which, or anywhere below which, one of the
    /// roles has a grant.
    pub async fn visible_namespaces(
        &self,
        roles: &[Role],
        container: &Securable,
        page: &PageRequest,
    ) -> Result<Page<Namespace>> {
        let depth = container.namespaces.len() + 1;
        let shortened = |path: &str| Namespace::new(path.split(Namespace::SEPARATOR).take(depth));
        let mut entries = BTreeMap::new();
        for row in &self.granted_namespaces(roles, container.catalog).await? {
            if lookup::ancestors(row)?.contains(&container.id()) {
                let key = shortened(row.get("path_key")?)?.path().to_owned();
                entries.insert(key, shortened(row.get("path")?)?);
            }
        }
        entries.retain(|key, _| *key > page.after);
        Ok(page.page_of(entries.into_iter().collect()))
    }

    /// Whether one of the roles has a grant on a namespace, or anywhere below it.
    pub async fn has_grant_in(&self, roles: &[Role], namespace: &Securable) -> Result<bool> {
        let id = namespace.id();
        for row in &self.granted_namespaces(roles, namespace.catalog).await? {
            if row.get::<Uuid>("id")? == id || lookup::ancestors(row)?.contains(&id) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The namespaces on which, or on whose tables or views, one of the roles has a grant.
    async fn granted_namespaces(&self, roles: &[Role], catalog: Uuid) -> Result<Vec<Row>> {
        let sql = "SELECT DISTINCT n.id, n.path, n.path_key, n.ancestors
                   FROM catalog_role_holders AS h
                   JOIN grants AS g ON g.catalog_role_id = h.catalog_role_id
                   LEFT JOIN tabulars AS t ON t.id = g.tabular_id
                   JOIN namespaces AS n ON n.id = COALESCE(g.namespace_id, t.namespace_id)
                   WHERE h.principal_role_id = $1 AND n.catalog_id = $2";
        let mut rows = Vec::new();
        for role in roles {
            rows.extend(self.db().fetch(sql, params![role.id, catalog]).await?);
        }
        Ok(rows)
    }

    /// Lists the tables or views in a namespace on which one of the roles has a grant.
    pub async fn visible_tabulars(
        &self,
        roles: &[Role],
        kind: Kind,
        namespace: &Securable,
        page: &PageRequest,
    ) -> Result<Page<Name>> {
        let sql = "SELECT DISTINCT t.name_key, t.name
                   FROM catalog_role_holders AS h
                   JOIN grants AS g ON g.catalog_role_id = h.catalog_role_id
                   JOIN tabulars AS t ON t.id = g.tabular_id
                   WHERE h.principal_role_id = $1 AND t.namespace_id = $2 AND t.kind = $3
                     AND t.name_key > $4
                   ORDER BY t.name_key LIMIT $5";
        let mut entries = BTreeMap::new();
        for role in roles {
            let values = params![
                role.id,
                namespace.id(),
                kind.as_str(),
                &page.after,
                page.fetch_limit()
            ];
            for row in self.db().fetch(sql, values).await? {
                entries.insert(row.get("name_key")?, Name::new(row.get::<&str>("name")?)?);
            }
        }
        Ok(page.page_of(entries.into_iter().collect()))
    }
}
