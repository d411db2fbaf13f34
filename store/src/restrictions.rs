//! Stores a table's restrictions, as JSON on the table's own row. So they follow a rename, and the
//! lookup that starts a request has them at no further cost.
//!
//! `except` holds names, and every name in it is that of a role in the table's catalog. A name is
//! taken out when its role goes, so that a later role of the same name is not excepted.

use std::collections::BTreeSet;

use nunatak_catalog::{ErrorKind, Name, Result, TableName, fold};
use nunatak_manifests::Rule;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::db::{DbResult, Row, Transaction, params, to_json};
use crate::entities::Entity;
use crate::{Origin, Securable, Store, access, cleaned, lookup, migrate, shadows};

/// Every load of the table reads them all.
const MAX_RESTRICTIONS: usize = 20;
const MAX_JSON_BYTES: usize = 256 << 10;

/// It is stored as JSON, so its fields are a file format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredRestriction {
    pub name: String,
    pub rule: Rule,
    /// The catalog roles whose holders it does not apply to.
    pub except: Vec<String>,
}

/// A table that has restrictions, or a dropped one that would have them if it were restored.
pub struct RestrictedTable {
    pub catalog: Uuid,
    pub catalog_name: String,
    /// The id of the table, or of its drop.
    pub id: Uuid,
    pub name: TableName,
    pub is_dropped: bool,
    pub restrictions: Vec<StoredRestriction>,
}

pub(crate) fn of_row(row: &Row) -> DbResult<Vec<StoredRestriction>> {
    Ok(row.optional_json("restrictions")?.unwrap_or_default())
}

/// Locks a table's row and returns its restrictions, or `None` if there is no such row.
async fn lock(tx: &mut Transaction, table: Uuid) -> DbResult<Option<Vec<StoredRestriction>>> {
    let sql = "UPDATE tabulars SET kind = kind WHERE id = $1 RETURNING restrictions";
    let row = tx.fetch_optional(sql, params![table]).await?;
    row.as_ref().map(of_row).transpose()
}

async fn write(tx: &mut Transaction, table: Uuid, all: &[StoredRestriction]) -> Result<()> {
    let json = to_json(&all)?;
    if all.len() > MAX_RESTRICTIONS || json.len() > MAX_JSON_BYTES {
        return Err(ErrorKind::BadRequest.with(format!(
            "A table may have {MAX_RESTRICTIONS} restrictions, of {MAX_JSON_BYTES} bytes together"
        )));
    }
    let json = Some(json.as_str()).filter(|_| !all.is_empty());
    let sql = "UPDATE tabulars SET restrictions = $2 WHERE id = $1";
    tx.execute(sql, params![table, json]).await?;
    migrate::bar_versions_without_restrictions(tx).await?;
    Ok(cleaned::review_copies_of(tx, table).await?)
}

/// Adds a restriction in the order of names, in place of any of the same name.
fn upsert(all: &mut Vec<StoredRestriction>, restriction: StoredRestriction) {
    all.retain(|other| other.name != restriction.name);
    all.push(restriction);
    all.sort_by(|a, b| a.name.cmp(&b.name));
}

/// Takes the names that are no role of `catalog` out of every `except`.
async fn keep_roles_of(
    tx: &mut Transaction,
    catalog: Uuid,
    all: &mut [StoredRestriction],
) -> DbResult<()> {
    let sql = "SELECT name FROM catalog_roles WHERE catalog_id = $1";
    let rows = tx.fetch(sql, params![catalog]).await?;
    let roles = rows.iter().map(|row| row.get("name"));
    let roles: BTreeSet<&str> = roles.collect::<DbResult<_>>()?;
    for restriction in all {
        let except = &mut restriction.except;
        except.retain(|role| roles.contains(role.as_str()));
    }
    Ok(())
}

/// Makes a table's restrictions fit the catalog that it is in now.
pub(crate) async fn settle_in(tx: &mut Transaction, table: Uuid, catalog: Uuid) -> Result<()> {
    let mut all = lock(tx, table).await?.unwrap_or_default();
    if all.is_empty() {
        return Ok(());
    }
    keep_roles_of(tx, catalog, &mut all).await?;
    write(tx, table, &all).await
}

/// Updates the restrictions in a catalog from which a role has just been deleted.
pub(crate) async fn forget_deleted_roles(tx: &mut Transaction, catalog: Uuid) -> Result<()> {
    for row in tx.fetch(RESTRICTED_TABLES, params![catalog]).await? {
        let id: Uuid = row.get("id")?;
        if !row.get::<bool>("is_dropped")? {
            settle_in(tx, id, catalog).await?;
            continue;
        }
        let mut all = of_row(&row)?;
        keep_roles_of(tx, catalog, &mut all).await?;
        let sql = "UPDATE dropped SET restrictions = $2 WHERE id = $1";
        tx.execute(sql, params![id, &to_json(&all)?]).await?;
    }
    Ok(())
}

/// Gives an imported table the restrictions that it has in the import's source, and removes none.
/// Of two with one name, the source's counts for as long as the table is a read-only copy.
pub(crate) async fn inherit(
    tx: &mut Transaction,
    (catalog, table): (Uuid, Uuid),
    name: &TableName,
    origin: &Origin,
) -> Result<()> {
    let sql = "SELECT t.restrictions
               FROM catalogs AS c
               JOIN namespaces AS n ON n.catalog_id = c.id
                 AND n.path_key = CASE WHEN c.case_sensitive THEN $2 ELSE $3 END
               JOIN tabulars AS t ON t.namespace_id = n.id
                 AND t.name_key = CASE WHEN c.case_sensitive THEN $4 ELSE $5 END
               WHERE c.name = $1";
    let path = name.namespace.path();
    let folded_path = fold(path);
    let folded_name = fold(name.name.as_str());
    let values = params![
        &origin.catalog,
        path,
        &folded_path,
        &name.name,
        &folded_name
    ];
    let source = tx.fetch_optional(sql, values).await?;
    let inherited = source.as_ref().map(of_row).transpose()?;
    let inherited = inherited.unwrap_or_default();
    if inherited.is_empty() {
        return Ok(());
    }
    let mut all = lock(tx, table).await?.unwrap_or_default();
    for restriction in inherited {
        let is_own = all.iter().any(|own| own.name == restriction.name);
        if origin.read_only || !is_own {
            upsert(&mut all, restriction);
        }
    }
    keep_roles_of(tx, catalog, &mut all).await?;
    write(tx, table, &all).await
}

/// Gives the shadow row `to` the restrictions of `from`, if that has any.
pub(crate) async fn copy_shadow(tx: &mut Transaction, from: Uuid, to: &Securable) -> Result<()> {
    let copied = lock(tx, from).await?.unwrap_or_default();
    if copied.is_empty() {
        return Ok(());
    }
    shadows::ensure(tx, to).await?;
    let mut all = lock(tx, to.id()).await?.unwrap_or_default();
    for restriction in copied {
        upsert(&mut all, restriction);
    }
    write(tx, to.id(), &all).await
}

/// Finds the live and the restorable tables with restrictions, in the catalog `$1` or in all.
const RESTRICTED_TABLES: &str = "
    SELECT c.id AS catalog_id, c.name AS catalog_name, t.id, n.path, t.name, t.restrictions,
      FALSE AS is_dropped
    FROM tabulars AS t
    JOIN namespaces AS n ON n.id = t.namespace_id
    JOIN catalogs AS c ON c.id = n.catalog_id
    WHERE t.restrictions IS NOT NULL AND c.id = COALESCE($1, c.id)
    UNION ALL
    SELECT c.id, c.name, d.id, d.path, d.name, d.restrictions, TRUE
    FROM dropped AS d
    JOIN catalogs AS c ON c.id = d.catalog_id
    WHERE d.restrictions IS NOT NULL AND c.id = COALESCE($1, c.id)
      AND d.expires_ms > (SELECT now_ms FROM clock)";

impl Store {
    /// Returns the restricted tables of one catalog, or of all.
    pub async fn restricted_tables(&self, catalog: Option<Uuid>) -> Result<Vec<RestrictedTable>> {
        let rows = self.db().fetch(RESTRICTED_TABLES, params![catalog]).await?;
        let read = |row: &Row| {
            Ok(RestrictedTable {
                catalog: row.get("catalog_id")?,
                catalog_name: row.get("catalog_name")?,
                id: row.get("id")?,
                name: lookup::table_name(row)?,
                is_dropped: row.get("is_dropped")?,
                restrictions: of_row(row)?,
            })
        };
        rows.iter().map(read).collect()
    }

    /// Runs [`inherit`] for a table that an earlier import has brought.
    pub async fn inherit_restrictions(
        &self,
        table: (Uuid, Uuid),
        name: &TableName,
        origin: &Origin,
    ) -> Result<()> {
        let mut tx = self.db().begin().await?;
        inherit(&mut tx, table, name, origin).await?;
        tx.commit().await
    }
}

/// The part of the store that changes the restrictions of one table.
pub struct Restrictions<'a> {
    store: &'a Store,
    table: &'a Securable,
}

impl<'a> Restrictions<'a> {
    pub fn new(store: &'a Store, table: &'a Securable) -> Self {
        Self { store, table }
    }

    /// Adds a restriction, or replaces the one of the same name.
    pub async fn put(&self, restriction: StoredRestriction) -> Result<()> {
        let mut tx = self.store.begin().await?;
        // This lock keeps a role from being deleted between the check and the write.
        access::raise_epoch(&mut tx).await?;
        for role in &restriction.except {
            let role = Name::new(role)?;
            let role = Entity::CatalogRole(self.table.catalog, &role);
            role.id(&mut tx).await.map_err(|error| match error.kind {
                ErrorKind::NotFound => ErrorKind::BadRequest.with(error.message),
                _ => error,
            })?;
        }
        shadows::ensure(&mut tx, self.table).await?;
        let dropped = || ErrorKind::NoSuchTable.with("The table has just been dropped");
        let mut all = lock(&mut tx, self.table.id()).await?.ok_or_else(dropped)?;
        upsert(&mut all, restriction);
        write(&mut tx, self.table.id(), &all).await?;
        tx.commit().await
    }

    /// Returns false if the table has no such restriction.
    pub async fn delete(&self, name: &Name) -> Result<bool> {
        let mut tx = self.store.begin().await?;
        let mut all = lock(&mut tx, self.table.id()).await?.unwrap_or_default();
        let Some(index) = all.iter().position(|each| each.name == name.as_str()) else {
            return Ok(false);
        };
        all.remove(index);
        write(&mut tx, self.table.id(), &all).await?;
        tx.commit().await?;
        Ok(true)
    }
}
