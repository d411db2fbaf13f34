//! Grants and revokes the privileges that catalog roles have on objects, and lists them.

use std::collections::{BTreeMap, BTreeSet};

use nunatak_api_spec::management::{Grant, GrantObject, GrantPath, HeldGrant, Privilege};
use nunatak_catalog::{ErrorKind, Kind, Name, Namespace, Result};
use uuid::Uuid;

use crate::access::privilege;
use crate::db::{DbResult, Row, Transaction, params};
use crate::entities::{Entity, collect, commit_unless_locked_out};
use crate::shadows::{self, Shadow};
use crate::{Role, Store, dropped, lookup};

/// An object that privileges can be granted on, as the gate found it.
#[derive(Debug, Clone)]
pub struct Securable {
    pub catalog: Uuid,
    /// The enclosing namespaces, outermost first, ending in the object itself if it is one.
    pub namespaces: Vec<Uuid>,
    pub tabular: Option<Uuid>,
    pub policy: Option<Uuid>,
    /// The names behind these ids, if the object is in an external catalog.
    pub shadow: Option<Shadow>,
}

impl Securable {
    /// Returns the securable for a catalog itself.
    pub fn catalog(catalog: Uuid) -> Self {
        Self {
            catalog,
            namespaces: Vec::new(),
            tabular: None,
            policy: None,
            shadow: None,
        }
    }

    /// Returns the id of everything whose grants apply to the object, from the catalog down to the
    /// object itself.
    pub fn lineage(&self) -> impl Iterator<Item = Uuid> + Send {
        [self.catalog]
            .into_iter()
            .chain(self.namespaces.iter().copied())
            .chain(self.tabular)
            .chain(self.policy)
    }

    /// Returns the id of the object itself.
    pub fn id(&self) -> Uuid {
        self.lineage().last().unwrap_or(self.catalog)
    }

    /// Returns the object's id if it is a namespace.
    pub(crate) fn namespace(&self) -> Option<Uuid> {
        if self.tabular.is_some() || self.policy.is_some() {
            return None;
        }
        self.namespaces.last().copied()
    }
}

/// Builds a query for grants with the current names of their objects, whose rows [`grant`] reads.
macro_rules! named_grants {
    ($rest:literal) => {
        concat!(
            "SELECT g.privilege, r.name AS catalog_role, n.path, t.kind, t.name, p.name AS policy
             FROM grants AS g
             JOIN catalog_roles AS r ON r.id = g.catalog_role_id
             LEFT JOIN tabulars AS t ON t.id = g.tabular_id
             LEFT JOIN policies AS p ON p.id = g.policy_id
             LEFT JOIN namespaces AS n
               ON n.id = COALESCE(g.namespace_id, t.namespace_id, p.namespace_id) ",
            $rest
        )
    };
}

fn grant(row: &Row) -> DbResult<Grant> {
    let levels = |path: &str| {
        path.split(Namespace::SEPARATOR)
            .map(str::to_owned)
            .collect()
    };
    let namespace = row.get::<Option<&str>>("path")?.map(levels);
    let tabular_name = row.get("name")?;
    let object = match (namespace, tabular_name) {
        (None, _) => GrantObject::Catalog,
        (Some(namespace), None) => match row.get("policy")? {
            Some(policy_name) => GrantObject::Policy {
                namespace,
                policy_name,
            },
            None => GrantObject::Namespace { namespace },
        },
        (Some(namespace), Some(name)) => match lookup::kind(row)? {
            Kind::Table | Kind::Generic => GrantObject::Table {
                namespace,
                table_name: name,
            },
            Kind::View => GrantObject::View {
                namespace,
                view_name: name,
            },
        },
    };
    Ok(Grant {
        object,
        privilege: privilege(row)?,
    })
}

/// Grants a privilege to a catalog role. It is no error if the role already has the grant.
pub(crate) async fn insert(
    tx: &mut Transaction,
    role: &Name,
    object: &Securable,
    privilege: Privilege,
) -> Result<()> {
    let role = Entity::CatalogRole(object.catalog, role).id(tx).await?;
    shadows::ensure(tx, object).await?;
    let sql = "INSERT INTO grants
                 (catalog_role_id, object_id, namespace_id, tabular_id, policy_id, privilege)
               VALUES ($1, $2, $3, $4, $5, $6)
               ON CONFLICT DO NOTHING";
    let privilege = privilege.to_string();
    let values = params![
        role,
        object.id(),
        object.namespace(),
        object.tabular,
        object.policy,
        &privilege
    ];
    let missing = if object.policy.is_some() {
        "The policy does not exist"
    } else {
        "The object has just been dropped"
    };
    tx.execute(sql, values)
        .await
        .map_err(|error| error.reference_means(ErrorKind::NotFound.with(missing)))?;
    Ok(())
}

/// The names of those who hold one catalog role.
#[derive(Clone, Default)]
struct Holders {
    principal_roles: BTreeSet<String>,
    principals: BTreeSet<String>,
}

/// The part of the store that manages the grants on one object, in its catalog's roles.
pub struct Grants<'a> {
    store: &'a Store,
    object: &'a Securable,
}

impl<'a> Grants<'a> {
    pub fn new(store: &'a Store, object: &'a Securable) -> Self {
        Self { store, object }
    }

    /// Returns all the grants of a catalog role, on any object.
    pub async fn of_role(&self, role: &Name) -> Result<Vec<Grant>> {
        let sql = named_grants!(
            "WHERE r.id = $1
             ORDER BY n.path_key NULLS FIRST, t.name_key NULLS FIRST, p.name_key NULLS FIRST,
               g.privilege"
        );
        let role = Entity::CatalogRole(self.object.catalog, role);
        collect(self.store.related(role, sql).await?, grant)
    }

    /// Returns every grant that gives one of the principal roles a privilege on the object,
    /// directly or by inheritance.
    pub async fn reaching(&self, roles: &[Role]) -> Result<Vec<GrantPath>> {
        let sql = named_grants!(
            "JOIN catalog_role_holders AS h ON h.catalog_role_id = r.id
             WHERE h.principal_role_id = $1 AND g.object_id = $2
             ORDER BY r.name, g.privilege"
        );
        let mut paths = Vec::new();
        for id in self.object.lineage() {
            for role in roles {
                for row in self.store.db().fetch(sql, params![role.id, id]).await? {
                    let catalog_role = row.get("catalog_role")?;
                    paths.push(GrantPath {
                        principal_role: role.name.clone(),
                        catalog_role,
                        grant: grant(&row)?,
                    });
                }
            }
        }
        Ok(paths)
    }

    /// Returns every grant that applies to the object, from the catalog downward, with who holds
    /// it.
    pub async fn on_object(&self) -> Result<Vec<HeldGrant>> {
        let holders = "SELECT r.name AS catalog_role, pr.name AS principal_role,
                         p.name AS principal
                       FROM catalog_roles AS r
                       JOIN catalog_role_holders AS h ON h.catalog_role_id = r.id
                       JOIN principal_roles AS pr ON pr.id = h.principal_role_id
                       LEFT JOIN principal_role_members AS m ON m.principal_role_id = pr.id
                       LEFT JOIN principals AS p ON p.id = m.principal_id
                       WHERE r.catalog_id = $1";
        let catalog = self.object.catalog;
        let mut held_by = BTreeMap::<String, Holders>::new();
        for row in self.store.db().fetch(holders, params![catalog]).await? {
            let holders = held_by.entry(row.get("catalog_role")?).or_default();
            holders.principal_roles.insert(row.get("principal_role")?);
            if let Some(principal) = row.get("principal")? {
                holders.principals.insert(principal);
            }
        }
        let sql = named_grants!(
            "WHERE r.catalog_id = $1 AND g.object_id = $2 ORDER BY r.name, g.privilege"
        );
        let mut grants = Vec::new();
        for id in self.object.lineage() {
            for row in self.store.db().fetch(sql, params![catalog, id]).await? {
                let catalog_role: String = row.get("catalog_role")?;
                let holders = held_by.get(&catalog_role).cloned().unwrap_or_default();
                grants.push(HeldGrant {
                    grant: grant(&row)?,
                    catalog_role,
                    principal_roles: Vec::from_iter(holders.principal_roles),
                    principals: Some(Vec::from_iter(holders.principals)),
                });
            }
        }
        Ok(grants)
    }

    /// Grants a privilege on the object to a catalog role.
    pub async fn add(&self, role: &Name, privilege: Privilege) -> Result<()> {
        let mut tx = self.store.begin_access_change().await?;
        insert(&mut tx, role, self.object, privilege).await?;
        tx.commit().await
    }

    /// Revokes a privilege on the object from a catalog role. With `cascade`, it also revokes the
    /// privilege on everything inside the object.
    pub async fn revoke(&self, role: &Name, privilege: Privilege, cascade: bool) -> Result<()> {
        let mut tx = self.store.begin_access_change().await?;
        let role = Entity::CatalogRole(self.object.catalog, role)
            .id(&mut tx)
            .await?;
        let privilege = privilege.to_string();
        let mut objects = vec![self.object.id()];
        if cascade {
            let sql = "SELECT g.object_id, n.id, n.ancestors
                       FROM grants AS g
                       LEFT JOIN tabulars AS t ON t.id = g.tabular_id
                       LEFT JOIN policies AS p ON p.id = g.policy_id
                       JOIN namespaces AS n
                         ON n.id = COALESCE(g.namespace_id, t.namespace_id, p.namespace_id)
                       WHERE g.catalog_role_id = $1 AND g.privilege = $2";
            for row in tx.fetch(sql, params![role, &privilege]).await? {
                if row.get::<Uuid>("id")? == self.object.id()
                    || lookup::ancestors(&row)?.contains(&self.object.id())
                {
                    objects.push(row.get("object_id")?);
                }
            }
        }
        let mut revoked =
            cascade && dropped::revoke_within(&mut tx, self.object, role, &privilege).await?;
        for id in objects {
            let sql = "DELETE FROM grants
                       WHERE catalog_role_id = $1 AND object_id = $2 AND privilege = $3";
            revoked |= tx.execute(sql, params![role, id, &privilege]).await?;
        }
        // The role may have the privilege from an enclosing object. To report success here would
        // let an administrator believe that its access has ended.
        if !revoked {
            return Err(ErrorKind::BadRequest.with(format!(
                "The role has no grant of {privilege} on this very object"
            )));
        }
        commit_unless_locked_out(tx).await
    }

    /// Returns the principal role of this name, whose access is to be explained.
    pub async fn principal_role(&self, name: &Name) -> Result<Role> {
        let roles = self.store.all_roles().await?;
        let role = roles.into_iter().find(|role| role.name == name.as_str());
        role.ok_or_else(|| Entity::PrincipalRole(name).missing())
    }

    /// Returns the roles of the principal whose access is to be explained.
    pub async fn roles_of_principal(&self, name: &Name) -> Result<Vec<Role>> {
        let id = self
            .store
            .entity(Entity::Principal(name))
            .await?
            .get("id")?;
        let access = self.store.principal_access(id).await?;
        Ok(access.map(|access| access.roles).unwrap_or_default())
    }
}
