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
use crate::{Origin, Securable, Store, access, cleaned, lookup, migrate, origin, shadows};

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
    /// The ids of the catalog and the namespaces that it is in. A dropped table is in none.
    enclosing: Vec<Uuid>,
    pub restrictions: Vec<StoredRestriction>,
}

/// The live and the dropped tables of one catalog that restrict a caller.
pub struct ClosedTables {
    pub tables: Vec<RestrictedTable>,
    /// Whether the caller could lift their restrictions.
    pub may_lift: bool,
}

impl ClosedTables {
    /// Whether this is the id of one of the tables, or of its drop.
    pub fn contains(&self, id: Uuid) -> bool {
        self.tables.iter().any(|table| table.id == id)
    }

    /// Fails if the object with this id is or holds one of the tables, unless the caller may lift.
    pub fn check_none_within(&self, id: Uuid) -> Result<()> {
        let is_within = |table: &&RestrictedTable| table.id == id || table.enclosing.contains(&id);
        match self.tables.iter().find(is_within) {
            Some(table) if !self.may_lift => Err(ErrorKind::Forbidden.with(format!(
                "This would concern table {}, of which the caller may only read a part",
                table.name
            ))),
            _ => Ok(()),
        }
    }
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

/// Takes out of every `except` the names that are no role of the catalog `to`, or whose role there
/// has a holder who lacks the role of that name in the catalog `from`. The two may be the same.
async fn keep_roles(
    tx: &mut Transaction,
    (from, to): (Uuid, Uuid),
    all: &mut [StoredRestriction],
) -> DbResult<()> {
    let sql = "SELECT r.name
               FROM catalog_roles AS r
               WHERE r.catalog_id = $2 AND NOT EXISTS (
                 SELECT principal_role_id FROM catalog_role_holders WHERE catalog_role_id = r.id
                 EXCEPT
                 SELECT h.principal_role_id
                 FROM catalog_roles AS namesake
                 JOIN catalog_role_holders AS h ON h.catalog_role_id = namesake.id
                 WHERE namesake.catalog_id = $1 AND namesake.name = r.name)";
    let rows = tx.fetch(sql, params![from, to]).await?;
    let roles = rows.iter().map(|row| row.get("name"));
    let roles: BTreeSet<&str> = roles.collect::<DbResult<_>>()?;
    for restriction in all {
        let except = &mut restriction.except;
        except.retain(|role| roles.contains(role.as_str()));
    }
    Ok(())
}

/// Makes a table's restrictions fit the catalog that it has come to from another.
pub(crate) async fn settle_in(
    tx: &mut Transaction,
    table: Uuid,
    catalogs: (Uuid, Uuid),
) -> Result<()> {
    let mut all = lock(tx, table).await?.unwrap_or_default();
    if all.is_empty() {
        return Ok(());
    }
    keep_roles(tx, catalogs, &mut all).await?;
    write(tx, table, &all).await
}

/// Updates the restrictions in a catalog from which a role has just been deleted.
pub(crate) async fn forget_deleted_roles(tx: &mut Transaction, catalog: Uuid) -> Result<()> {
    for row in tx.fetch(RESTRICTED_TABLES, params![catalog]).await? {
        let id: Uuid = row.get("id")?;
        if !row.get::<bool>("is_dropped")? {
            settle_in(tx, id, (catalog, catalog)).await?;
            continue;
        }
        let mut all = of_row(&row)?;
        keep_roles(tx, (catalog, catalog), &mut all).await?;
        let sql = "UPDATE dropped SET restrictions = $2 WHERE id = $1";
        tx.execute(sql, params![id, &to_json(&all)?]).await?;
    }
    Ok(())
}

/// Gives an imported table the restrictions that it has in the import's source, and removes none.
/// Of two with one name, the source's counts if the table is a read-only copy, or if it is the one
/// that has `just_changed` there.
pub(crate) async fn inherit(
    tx: &mut Transaction,
    (catalog, table): (Uuid, Uuid),
    name: &TableName,
    origin: &Origin,
    just_changed: Option<&str>,
) -> Result<()> {
    let sql = "SELECT c.id AS catalog_id, t.restrictions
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
    let Some(source) = tx.fetch_optional(sql, values).await? else {
        return Ok(());
    };
    let mut inherited = of_row(&source)?;
    if inherited.is_empty() {
        return Ok(());
    }
    keep_roles(tx, (source.get("catalog_id")?, catalog), &mut inherited).await?;
    let mut all = lock(tx, table).await?.unwrap_or_default();
    for restriction in inherited {
        let is_own = all.iter().any(|own| own.name == restriction.name);
        if origin.read_only || !is_own || just_changed == Some(&restriction.name) {
            upsert(&mut all, restriction);
        }
    }
    write(tx, table, &all).await
}

/// Passes a table's restrictions on to the catalogs that have imported it and still share its files.
async fn bequeath(tx: &mut Transaction, table: Uuid, changed: &str) -> Result<()> {
    let sql = "SELECT c.name AS catalog_name, n.path, t.name
               FROM tabulars AS t
               JOIN namespaces AS n ON n.id = t.namespace_id
               JOIN catalogs AS c ON c.id = n.catalog_id
               WHERE t.id = $1";
    let Some(source) = tx.fetch_optional(sql, params![table]).await? else {
        return Ok(());
    };
    let source_name = fold(&lookup::table_name(&source)?.to_string());
    let source_catalog: &str = source.get("catalog_name")?;
    for row in tx.fetch(origin::SHARED_TABLES, params![]).await? {
        let origin: Origin = row.json("origin")?;
        let name = lookup::table_name(&row)?;
        if origin.catalog == source_catalog && fold(&name.to_string()) == source_name {
            let copy = (row.get("catalog_id")?, row.get("id")?);
            inherit(tx, copy, &name, &origin, Some(changed)).await?;
        }
    }
    Ok(())
}

/// Returns whether the table has restrictions. The gate keeps the names of restricted tables for as
/// long as an epoch lasts, and the epoch's lock has to be taken before any table's.
pub(crate) async fn raise_epoch_if_restricted(tx: &mut Transaction, table: Uuid) -> DbResult<bool> {
    let sql = "SELECT 1 FROM tabulars WHERE id = $1 AND restrictions IS NOT NULL";
    let is_restricted = tx.fetch_optional(sql, params![table]).await?.is_some();
    if is_restricted {
        access::raise_epoch(tx).await?;
    }
    Ok(is_restricted)
}

/// Gives the shadow row `to` those restrictions of `from` whose names it lacks, and returns the names.
pub(crate) async fn copy_shadow(
    tx: &mut Transaction,
    from: Uuid,
    to: &Securable,
) -> Result<Vec<String>> {
    if !raise_epoch_if_restricted(tx, from).await? {
        return Ok(Vec::new());
    }
    let mut copied = lock(tx, from).await?.unwrap_or_default();
    shadows::ensure(tx, to).await?;
    let mut all = lock(tx, to.id()).await?.unwrap_or_default();
    copied.retain(|copy| !all.iter().any(|own| own.name == copy.name));
    let names = copied.iter().map(|copy| copy.name.clone()).collect();
    for restriction in copied {
        upsert(&mut all, restriction);
    }
    write(tx, to.id(), &all).await?;
    Ok(names)
}

/// Takes back those of the copies that `from` still has. A concurrent rename may have moved them.
pub(crate) async fn uncopy_shadow(
    tx: &mut Transaction,
    from: Uuid,
    to: Uuid,
    names: &[String],
) -> Result<()> {
    access::raise_epoch(tx).await?;
    let originals = lock(tx, from).await?.unwrap_or_default().into_iter();
    let mut copies: Vec<_> = originals.map(|original| original.name).collect();
    copies.retain(|name| names.contains(name));
    remove(tx, to, &copies).await.map(drop)
}

/// Removes a table's restrictions with these names. Returns false if it has none of them.
async fn remove(tx: &mut Transaction, table: Uuid, names: &[String]) -> Result<bool> {
    let mut all = lock(tx, table).await?.unwrap_or_default();
    let count = all.len();
    all.retain(|each| !names.contains(&each.name));
    if all.len() == count {
        return Ok(false);
    }
    write(tx, table, &all).await?;
    Ok(true)
}

/// Finds the live and the restorable tables with restrictions, in the catalog `$1` or in all.
const RESTRICTED_TABLES: &str = "
    SELECT c.id AS catalog_id, c.name AS catalog_name, t.id, n.path, t.name, t.restrictions,
      FALSE AS is_dropped, n.ancestors, n.id AS namespace_id
    FROM tabulars AS t
    JOIN namespaces AS n ON n.id = t.namespace_id
    JOIN catalogs AS c ON c.id = n.catalog_id
    WHERE t.restrictions IS NOT NULL AND c.id = COALESCE($1, c.id)
    UNION ALL
    SELECT c.id, c.name, d.id, d.path, d.name, d.restrictions, TRUE, NULL, NULL
    FROM dropped AS d
    JOIN catalogs AS c ON c.id = d.catalog_id
    WHERE d.restrictions IS NOT NULL AND c.id = COALESCE($1, c.id)
      AND d.expires_ms > (SELECT now_ms FROM clock)";

impl Store {
    /// Returns the restricted tables of one catalog, or of all.
    pub async fn restricted_tables(&self, catalog: Option<Uuid>) -> Result<Vec<RestrictedTable>> {
        let rows = self.db().fetch(RESTRICTED_TABLES, params![catalog]).await?;
        let read = |row: &Row| {
            let enclosing = match row.get("namespace_id")? {
                Some(namespace) => [lookup::ancestors(row)?, vec![namespace]].concat(),
                None => Vec::new(),
            };
            Ok(RestrictedTable {
                enclosing,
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
        inherit(&mut tx, table, name, origin, None).await?;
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
        let name = restriction.name.clone();
        upsert(&mut all, restriction);
        write(&mut tx, self.table.id(), &all).await?;
        bequeath(&mut tx, self.table.id(), &name).await?;
        tx.commit().await
    }

    /// Returns false if the table has no such restriction.
    pub async fn delete(&self, name: &Name) -> Result<bool> {
        let mut tx = self.store.begin().await?;
        if !remove(&mut tx, self.table.id(), &[name.to_string()]).await? {
            return Ok(false);
        }
        tx.commit().await?;
        Ok(true)
    }
}
