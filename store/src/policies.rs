//! Policies, and what they are attached to.

use nunatak_api_spec::StringMap;
use nunatak_api_spec::policy::{Policy, UpdatePolicyRequest};
use nunatak_catalog::{Error, ErrorKind, Name, Namespace, Page, PageRequest, Result, TableName};
use uuid::Uuid;

use super::db::{DbResult, Row, params, to_json};
use super::{CatalogRecord, Securable, Store, access, shadows};

impl Securable {
    /// The policy of this name in a namespace. It cannot be renamed, so its id follows from the name, and the gate
    /// needs no row.
    pub fn policy_in(namespace: Self, catalog: &CatalogRecord, name: &Name) -> Self {
        // No table's name has a NUL.
        let key = format!("\0{}", catalog.key(name.as_str()));
        Self {
            policy: Some(shadows::derived_id(namespace.id(), &key)),
            ..namespace
        }
    }
}

#[derive(Clone)]
pub struct Attachment {
    pub object: Uuid,
    /// The namespace that it is attached to or in. `None` for the catalog.
    pub place: Option<Namespace>,
    pub policy_id: Uuid,
    /// The policy's.
    pub namespace: Namespace,
    pub policy: Policy,
    pub principal: String,
}

macro_rules! attachments_where {
    ($condition:literal) => {
        concat!(
            "SELECT p.*, a.object_id, a.principal, n.path, place.path AS place FROM policy_attachments AS a
             JOIN policies AS p ON p.id = a.policy_id JOIN namespaces AS n ON n.id = p.namespace_id
             LEFT JOIN tabulars AS t ON t.id = a.tabular_id
             LEFT JOIN namespaces AS place ON place.id = COALESCE(a.namespace_id, t.namespace_id) WHERE ",
            $condition
        )
    };
}

fn policy(row: &Row) -> DbResult<Policy> {
    Ok(Policy {
        name: row.get("name")?,
        policy_type: row.get("policy_type")?,
        inheritable: true,
        description: row.get("description")?,
        content: row.get("content")?,
        version: row.get("version")?,
    })
}

fn attachment(row: &Row) -> Result<Attachment> {
    Ok(Attachment {
        object: row.get("object_id")?,
        place: row
            .get::<Option<&str>>("place")?
            .map(Namespace::from_path)
            .transpose()?,
        policy_id: row.get("id")?,
        namespace: Namespace::from_path(row.get("path")?)?,
        policy: policy(row)?,
        principal: row.get("principal")?,
    })
}

impl Store {
    pub async fn attachments_in(&self, catalog: Uuid) -> Result<Vec<Attachment>> {
        self.db()
            .fetch(attachments_where!("n.catalog_id = $1"), params![catalog])
            .await?
            .iter()
            .map(attachment)
            .collect()
    }

    /// Of each type, the one that is attached nearest to the object.
    pub async fn applicable_policies(&self, object: &Securable) -> Result<Vec<Attachment>> {
        let mut nearest = std::collections::BTreeMap::new();
        for id in object.lineage() {
            for row in self
                .db()
                .fetch(attachments_where!("a.object_id = $1"), params![id])
                .await?
            {
                nearest.insert(row.get::<String>("policy_type")?, attachment(&row)?);
            }
        }
        Ok(nearest.into_values().collect())
    }
}

/// For what the gate has admitted an action on: a policy, or for a listing its namespace.
pub struct Policies<'a> {
    pub store: &'a Store,
    pub catalog: &'a CatalogRecord,
    pub object: &'a Securable,
}

impl Policies<'_> {
    pub async fn create(&self, name: &TableName, policy: &Policy) -> Result<()> {
        let key = self.catalog.key(&policy.name);
        let namespace = self.object.namespaces.last().copied();
        let id = Securable::policy_in(self.object.clone(), self.catalog, &name.name).id();
        let mut tx = self.store.begin().await?;
        shadows::ensure(&mut tx, self.object).await?;
        let sql =
            "INSERT INTO policies VALUES ($1, $2, $3, $4, $5, $6, $7, 0) ON CONFLICT DO NOTHING";
        let values = params![
            id,
            namespace,
            &policy.name,
            &key,
            &policy.policy_type,
            policy.description.as_deref(),
            &policy.content
        ];
        if tx
            .execute(sql, values)
            .await
            .map_err(|error| error.reference_means(Error::no_such_namespace(&name.namespace)))?
        {
            tx.commit().await
        } else {
            Err(ErrorKind::AlreadyExists.with(format!("Policy already exists: {name}")))
        }
    }

    pub async fn list(
        &self,
        policy_type: Option<&str>,
        page: &PageRequest,
    ) -> Result<Page<String>> {
        let sql = "SELECT name_key, name FROM policies WHERE namespace_id = $1 AND name_key > $2 AND ($3 = '' OR policy_type = $3)
                   ORDER BY name_key LIMIT $4";
        let values = params![
            self.object.id(),
            &page.after,
            policy_type.unwrap_or_default(),
            page.fetch_limit()
        ];
        let rows = self.store.db().fetch(sql, values).await?;
        Ok(page.page_of(
            rows.iter()
                .map(|row| Ok((row.get("name_key")?, row.get("name")?)))
                .collect::<DbResult<_>>()?,
        ))
    }

    pub async fn load(&self, name: &TableName) -> Result<Policy> {
        let row = self
            .store
            .db()
            .fetch_optional(
                "SELECT * FROM policies WHERE id = $1",
                params![self.object.id()],
            )
            .await?;
        Ok(policy(&row.ok_or_else(|| Error::no_such_policy(name))?)?)
    }

    /// `current` is the policy that the new content has been checked against.
    pub async fn update(
        &self,
        name: &TableName,
        current: &Policy,
        request: &UpdatePolicyRequest,
    ) -> Result<Policy> {
        let version = request.current_policy_version.unwrap_or(current.version);
        let sql = "UPDATE policies SET description = COALESCE($4, description), content = COALESCE($5, content), version = version + 1
                   WHERE id = $1 AND version = $2 AND policy_type = $3 RETURNING *";
        let values = params![
            self.object.id(),
            version,
            &current.policy_type,
            request.description.as_deref(),
            request.content.as_deref()
        ];
        let mut tx = self.store.begin().await?;
        let stale = || {
            ErrorKind::PolicyVersionMismatch
                .with(format!("Policy {name} is not at version {version}"))
        };
        let updated = policy(&tx.fetch_optional(sql, values).await?.ok_or_else(stale)?)?;
        tx.commit().await.map(|()| updated)
    }

    pub async fn remove(&self, name: &TableName, detach_all: bool) -> Result<()> {
        let id = self.object.id();
        let mut tx = self.store.begin().await?;
        access::raise_epoch_if_granted(&mut tx, id).await?;
        if detach_all {
            tx.execute(
                "DELETE FROM policy_attachments WHERE policy_id = $1",
                params![id],
            )
            .await?;
        }
        let in_use = ErrorKind::PolicyInUse.with(format!(
            "Policy {name} is still attached; detach it, or give detach-all=true"
        ));
        if tx
            .execute("DELETE FROM policies WHERE id = $1", params![id])
            .await
            .map_err(|error| error.reference_means(in_use))?
        {
            tx.commit().await
        } else {
            Err(Error::no_such_policy(name))
        }
    }

    pub async fn attach(
        &self,
        name: &TableName,
        target: &Securable,
        parameters: &StringMap,
        principal: &str,
    ) -> Result<()> {
        let policy_type = self.load(name).await?.policy_type;
        let mut tx = self.store.begin().await?;
        shadows::ensure(&mut tx, target).await?;
        let sql = "INSERT INTO policy_attachments VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (object_id, policy_type)
                   DO UPDATE SET principal = $6, parameters = $7 WHERE policy_attachments.policy_id = $4";
        let parameters = to_json(parameters)?;
        let values = params![
            target.id(),
            target.namespace(),
            target.tabular,
            self.object.id(),
            &policy_type,
            principal,
            &parameters
        ];
        let gone =
            ErrorKind::NoSuchPolicyTarget.with("The policy or its target has just been dropped");
        if tx
            .execute(sql, values)
            .await
            .map_err(|error| error.reference_means(gone))?
        {
            tx.commit().await
        } else {
            Err(ErrorKind::PolicyConflict.with(format!(
                "The target already has another policy of type {policy_type}"
            )))
        }
    }

    pub async fn detach(&self, name: &TableName, target: &Securable) -> Result<()> {
        self.load(name).await?;
        let mut tx = self.store.begin().await?;
        let sql = "DELETE FROM policy_attachments WHERE object_id = $1 AND policy_id = $2";
        if tx
            .execute(sql, params![target.id(), self.object.id()])
            .await?
        {
            tx.commit().await
        } else {
            Err(ErrorKind::NoSuchPolicyMapping
                .with(format!("Policy {name} is not attached to that target")))
        }
    }

    pub async fn applicable(&self) -> Result<Vec<Attachment>> {
        self.store.applicable_policies(self.object).await
    }
}
