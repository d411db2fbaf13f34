//! Stores policies, and their attachments to catalogs, namespaces and tables.

use std::collections::BTreeMap;

use nunatak_api_spec::StringMap;
use nunatak_api_spec::policy::{Policy, UpdatePolicyRequest};
use nunatak_catalog::{Error, ErrorKind, Name, Namespace, Page, PageRequest, Result, TableName};
use uuid::Uuid;

use crate::db::{DbResult, Row, Transaction, params, to_json};
use crate::entities::collect;
use crate::{CatalogRecord, Changes, Securable, Store, access, shadows};

/// Who a policy's jobs are credited to once the principal who attached it has been deleted. No
/// principal can have this name.
const NOBODY: &str = "system$policy";

/// Takes the name of a deleted principal off the attachments that it has made.
pub(crate) async fn disown_attachments(tx: &mut Transaction, principal: &Name) -> DbResult<()> {
    for sql in [
        "UPDATE policy_attachments SET principal = $2 WHERE principal = $1",
        "UPDATE dropped_attachments SET principal = $2 WHERE principal = $1",
    ] {
        tx.execute(sql, params![principal, NOBODY]).await?;
    }
    Ok(())
}

impl Securable {
    /// Returns the securable for the policy of this name in a namespace. A policy cannot be
    /// renamed, so its id is derived from its name, and the gate needs no row to know the id.
    pub fn policy_in(namespace: Self, catalog: &CatalogRecord, name: &Name) -> Self {
        // No table's name has a NUL, so this id cannot be that of a table's shadow row.
        let key = format!("\0{}", catalog.key(name.as_str()));
        Self {
            policy: Some(shadows::derived_id(namespace.id(), &key)),
            ..namespace
        }
    }
}

/// A policy together with one object that it is attached to.
#[derive(Clone)]
pub struct Attachment {
    /// The id of the catalog, namespace or table that the policy is attached to.
    pub object: Uuid,
    /// The namespace that the object is, or is in. It is `None` if the object is the catalog.
    pub place: Option<Namespace>,
    pub policy_id: Uuid,
    /// The namespace that holds the policy.
    pub namespace: Namespace,
    pub policy: Policy,
    /// The principal who attached the policy, or [`NOBODY`].
    pub principal: String,
}

/// Builds a query for the attachments that meet a condition, whose rows [`attachment`] reads.
macro_rules! attachments_where {
    ($condition:literal) => {
        concat!(
            "SELECT p.*, a.object_id, a.principal, n.path, place.path AS place
             FROM policy_attachments AS a
             JOIN policies AS p ON p.id = a.policy_id
             JOIN namespaces AS n ON n.id = p.namespace_id
             LEFT JOIN tabulars AS t ON t.id = a.tabular_id
             LEFT JOIN namespaces AS place ON place.id = COALESCE(a.namespace_id, t.namespace_id)
             WHERE ",
            $condition
        )
    };
}

pub(crate) fn policy(row: &Row) -> DbResult<Policy> {
    Ok(Policy {
        name: row.get("name")?,
        policy_type: row.get("policy_type")?,
        inheritable: true,
        description: row.get("description")?,
        content: row.get("content")?,
        version: row.get("version")?,
    })
}

fn changes_between(before: &Policy, after: &Policy) -> Changes {
    let content = |policy: &Policy| serde_json::from_str::<serde_json::Value>(&policy.content).ok();
    let mut changes = Changes::default();
    changes.settings("content", &content(before), &content(after));
    changes.replaced_if(before.description != after.description, "description");
    changes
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
    /// Returns the attachments of all the policies in a catalog.
    pub async fn attachments_in(&self, catalog: Uuid) -> Result<Vec<Attachment>> {
        self.db()
            .fetch(attachments_where!("n.catalog_id = $1"), params![catalog])
            .await?
            .iter()
            .map(attachment)
            .collect()
    }

    /// Returns, for each type of policy, the attachment that is nearest to the object.
    pub async fn applicable_policies(&self, object: &Securable) -> Result<Vec<Attachment>> {
        let sql = attachments_where!("a.object_id = $1");
        let mut nearest = BTreeMap::new();
        // The lineage starts at the catalog, so a nearer attachment replaces a farther one.
        for id in object.lineage() {
            for row in self.db().fetch(sql, params![id]).await? {
                nearest.insert(row.get::<String>("policy_type")?, attachment(&row)?);
            }
        }
        Ok(nearest.into_values().collect())
    }
}

/// The part of the store that manages policies.
pub struct Policies<'a> {
    store: &'a Store,
    catalog: &'a CatalogRecord,
    /// What the gate has authorized the action on, such as a policy, or the namespace of a listing.
    object: &'a Securable,
}

impl<'a> Policies<'a> {
    pub fn new(store: &'a Store, catalog: &'a CatalogRecord, object: &'a Securable) -> Self {
        Self {
            store,
            catalog,
            object,
        }
    }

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
        let inserted = tx
            .execute(sql, values)
            .await
            .map_err(|error| error.reference_means(Error::no_such_namespace(&name.namespace)))?;
        if !inserted {
            return Err(ErrorKind::AlreadyExists.with(format!("Policy already exists: {name}")));
        }
        tx.commit().await
    }

    /// Lists the names of the policies in the namespace, optionally of one type.
    pub async fn list(
        &self,
        policy_type: Option<&str>,
        page: &PageRequest,
    ) -> Result<Page<String>> {
        let sql = "SELECT name_key, name
                   FROM policies
                   WHERE namespace_id = $1 AND name_key > $2 AND ($3 = '' OR policy_type = $3)
                   ORDER BY name_key LIMIT $4";
        let values = params![
            self.object.id(),
            &page.after,
            policy_type.unwrap_or_default(),
            page.fetch_limit()
        ];
        let rows = self.store.db().fetch(sql, values).await?;
        let entries = collect(rows, |row| Ok((row.get("name_key")?, row.get("name")?)))?;
        Ok(page.page_of(entries))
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
        let row = row.ok_or_else(|| Error::no_such_policy(name))?;
        Ok(policy(&row)?)
    }

    /// Updates a policy, provided that it is at the expected version. `current` is the policy that
    /// the new content has been checked against.
    pub async fn update(
        &self,
        name: &TableName,
        current: &Policy,
        request: &UpdatePolicyRequest,
    ) -> Result<Policy> {
        let version = request.current_policy_version.unwrap_or(current.version);
        let sql = "UPDATE policies
                   SET description = COALESCE($4, description), content = COALESCE($5, content),
                     version = version + 1
                   WHERE id = $1 AND version = $2 AND policy_type = $3
                   RETURNING *";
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
        let row = tx.fetch_optional(sql, values).await?.ok_or_else(stale)?;
        let updated = policy(&row)?;
        tx.describe(&changes_between(current, &updated));
        tx.commit().await?;
        Ok(updated)
    }

    /// Deletes a policy. Without `detach_all`, this fails if the policy is still attached.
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
        let deleted = tx
            .execute("DELETE FROM policies WHERE id = $1", params![id])
            .await
            .map_err(|error| error.reference_means(in_use))?;
        if !deleted {
            return Err(Error::no_such_policy(name));
        }
        tx.commit().await
    }

    /// Attaches the policy to `target`, or updates that attachment. A target can have only one
    /// policy of each type.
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
        let sql = "INSERT INTO policy_attachments
                   VALUES ($1, $2, $3, $4, $5, $6, $7)
                   ON CONFLICT (object_id, policy_type)
                   DO UPDATE SET principal = $6, parameters = $7
                   WHERE policy_attachments.policy_id = $4";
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
        let attached = tx
            .execute(sql, values)
            .await
            .map_err(|error| error.reference_means(gone))?;
        if !attached {
            return Err(ErrorKind::PolicyConflict.with(format!(
                "The target already has another policy of type {policy_type}"
            )));
        }
        tx.commit().await
    }

    pub async fn detach(&self, name: &TableName, target: &Securable) -> Result<()> {
        self.load(name).await?;
        let mut tx = self.store.begin().await?;
        let sql = "DELETE FROM policy_attachments WHERE object_id = $1 AND policy_id = $2";
        let values = params![target.id(), self.object.id()];
        if !tx.execute(sql, values).await? {
            return Err(ErrorKind::NoSuchPolicyMapping
                .with(format!("Policy {name} is not attached to that target")));
        }
        tx.commit().await
    }

    /// Returns, for each type of policy, the attachment that is nearest to the object.
    pub async fn applicable(&self) -> Result<Vec<Attachment>> {
        self.store.applicable_policies(self.object).await
    }

    /// Returns the ids of all that the policy is attached to.
    pub async fn targets(&self) -> Result<Vec<Uuid>> {
        let sql = "SELECT object_id FROM policy_attachments WHERE policy_id = $1";
        let rows = self
            .store
            .db()
            .fetch(sql, params![self.object.id()])
            .await?;
        rows.iter().map(|row| Ok(row.get("object_id")?)).collect()
    }
}
