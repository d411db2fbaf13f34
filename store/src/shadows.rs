//! Keeps *shadow* rows for the namespaces and tables of an external catalog, so that grants and
//! policies have something to refer to.
//!
//! A shadow's id is derived from its name, so the gate needs no row to decide a request. A row
//! exists only where something has been granted or stored, and it does not prove that the object
//! exists in the external catalog.

use aws_lc_rs::digest::{SHA256, digest};
use nunatak_catalog::{Kind, Name, Namespace, Result};
use uuid::Uuid;

use crate::db::{DbResult, Transaction, params};
use crate::{CatalogRecord, Securable, access, restrictions};

/// What a shadow row has in place of the hash of a metadata file.
pub(crate) const NO_HASH: [u8; 16] = [0; 16];

/// The names that a [`Securable`]'s ids stand for, from which its shadow rows can be made.
#[derive(Debug, Clone)]
pub struct Shadow {
    /// The enclosing namespaces, outermost first, ending in the object itself if it is one.
    namespaces: Vec<ShadowNamespace>,
    tabular: Option<ShadowTabular>,
}

#[derive(Debug, Clone)]
struct ShadowNamespace {
    path: String,
    /// The form in which the catalog compares the path.
    key: String,
}

#[derive(Debug, Clone)]
struct ShadowTabular {
    kind: Kind,
    name: Name,
    /// The form in which the catalog compares the name.
    key: String,
}

/// Derives an id from an owner's id and a name. The hash has to be secure, because whoever could
/// find two names with one id would hold the grants of both.
pub(crate) fn derived_id(owner: Uuid, key: &str) -> Uuid {
    let hash = digest(&SHA256, &[owner.as_bytes(), key.as_bytes()].concat());
    Uuid::from_bytes(hash.as_ref().first_chunk().copied().unwrap_or_default())
}

impl Securable {
    /// Returns the securable for a namespace of an external catalog, or for a table or view in it.
    pub fn external(
        catalog: &CatalogRecord,
        namespace: &Namespace,
        tabular: Option<(Kind, &Name)>,
    ) -> Self {
        let enclosing = std::iter::successors(Some(namespace.clone()), Namespace::parent);
        let mut namespaces: Vec<_> = enclosing
            .map(|name| ShadowNamespace {
                path: name.path().to_owned(),
                key: catalog.key(name.path()),
            })
            .collect();
        namespaces.reverse();
        let namespace_ids: Vec<_> = namespaces
            .iter()
            .map(|namespace| derived_id(catalog.id, &namespace.key))
            .collect();
        let tabular = tabular.map(|(kind, name)| ShadowTabular {
            kind: kind.as_granted(),
            name: name.clone(),
            key: catalog.key(name.as_str()),
        });
        let tabular_id = match (&tabular, namespace_ids.last()) {
            (Some(tabular), Some(parent)) => Some(derived_id(*parent, &tabular.key)),
            _ => None,
        };
        Self {
            catalog: catalog.id,
            namespaces: namespace_ids,
            tabular: tabular_id,
            policy: None,
            shadow: Some(Shadow {
                namespaces,
                tabular,
            }),
        }
    }
}

/// Creates any missing shadow rows for an object and its enclosing namespaces. Does nothing for an
/// object of a managed catalog.
pub(crate) async fn ensure(tx: &mut Transaction, object: &Securable) -> DbResult<()> {
    let Some(shadow) = &object.shadow else {
        return Ok(());
    };
    let mut parent = None;
    let mut ancestors = object.catalog.into_bytes().to_vec();
    for (id, ShadowNamespace { path, key }) in object.namespaces.iter().zip(&shadow.namespaces) {
        let sql = "INSERT INTO namespaces
                     (id, catalog_id, parent_id, ancestors, path, path_key, properties)
                   VALUES ($1, $2, $3, $4, $5, $6, '{}')
                   ON CONFLICT DO NOTHING";
        tx.execute(
            sql,
            params![*id, object.catalog, parent, &ancestors[..], path, key],
        )
        .await?;
        parent = Some(*id);
        ancestors.extend(id.as_bytes());
    }
    if let Some(ShadowTabular { kind, name, key }) = &shadow.tabular {
        let sql = "INSERT INTO tabulars
                     (id, namespace_id, name_key, name, kind, metadata_file, metadata_hash)
                   VALUES ($1, $2, $3, $4, $5, '', $6)
                   ON CONFLICT (id)
                   DO UPDATE SET kind = $5";
        tx.execute(
            sql,
            params![
                object.tabular,
                parent,
                key,
                name,
                kind.as_str(),
                &NO_HASH[..]
            ],
        )
        .await?;
    }
    Ok(())
}

/// Deletes the grants on the object itself, and detaches its policies. A table or view loses its
/// shadow row too. A table that may still be there keeps the row if it has restrictions.
pub(crate) async fn forget(
    tx: &mut Transaction,
    object: &Securable,
    is_certain: bool,
) -> DbResult<()> {
    access::raise_epoch_if_granted(tx, object.id()).await?;
    tx.execute(
        "DELETE FROM policy_attachments WHERE object_id = $1",
        params![object.id()],
    )
    .await?;
    let Some(id) = object.tabular else {
        let sql = "DELETE FROM grants WHERE namespace_id = $1";
        tx.execute(sql, params![object.id()]).await?;
        return Ok(());
    };
    let sql = "DELETE FROM tabulars WHERE id = $1 AND ($2 OR restrictions IS NULL)";
    if !tx.execute(sql, params![id, is_certain]).await? {
        let sql = "DELETE FROM grants WHERE tabular_id = $1";
        tx.execute(sql, params![id]).await?;
    }
    Ok(())
}

/// Moves a table's or view's grants, policies and restrictions to its new name.
pub(crate) async fn rename(tx: &mut Transaction, from: &Securable, to: &Securable) -> Result<()> {
    if from.id() == to.id() {
        return Ok(());
    }
    // Taking the epoch's lock first orders this against a grant that is being added.
    access::raise_epoch_if_granted(tx, from.id()).await?;
    restrictions::raise_epoch_if_restricted(tx, from.id()).await?;
    forget(tx, to, true).await?;
    restrictions::copy_shadow(tx, from.id(), to).await?;
    let is_named = "SELECT 1 FROM grants WHERE tabular_id = $1
                    UNION ALL SELECT 1 FROM policy_attachments WHERE tabular_id = $1
                    LIMIT 1";
    let reference = tx.fetch_optional(is_named, params![from.id()]).await?;
    if reference.is_some() {
        ensure(tx, to).await?;
        for sql in [
            "UPDATE grants SET object_id = $2, tabular_id = $2 WHERE tabular_id = $1",
            "UPDATE policy_attachments SET object_id = $2, tabular_id = $2 WHERE tabular_id = $1",
        ] {
            tx.execute(sql, params![from.id(), to.id()]).await?;
        }
    }
    Ok(forget(tx, from, true).await?)
}

/// Deletes all of an external catalog's shadow rows, and its policies.
pub(crate) async fn clear(tx: &mut Transaction, catalog: Uuid) -> DbResult<()> {
    for sql in [
        "DELETE FROM policy_attachments
         WHERE policy_id IN
           (SELECT p.id FROM policies AS p JOIN namespaces AS n ON n.id = p.namespace_id
           WHERE n.catalog_id = $1)",
        "DELETE FROM policies
         WHERE namespace_id IN (SELECT id FROM namespaces WHERE catalog_id = $1)",
        "DELETE FROM tabulars
         WHERE namespace_id IN (SELECT id FROM namespaces WHERE catalog_id = $1)",
        "DELETE FROM namespaces WHERE catalog_id = $1",
    ] {
        tx.execute(sql, params![catalog]).await?;
    }
    Ok(())
}
