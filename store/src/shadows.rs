//! Rows that stand for the namespaces and tables of an external catalog, so that grants have something to name.
//!
//! Their ids derive from their names. So the gate needs no row to decide a request, and one exists only where
//! something has been granted or stored. A row does not say that its object exists.

use aws_lc_rs::digest::{SHA256, digest};
use nunatak_catalog::{Kind, Name, Namespace};
use uuid::Uuid;

use super::db::{DbResult, Transaction, params};
use super::{CatalogRecord, Securable, access};

/// The names that a [`Securable`]'s ids stand for, each with the form in which the catalog compares it.
#[derive(Debug, Clone)]
pub struct Shadow {
    /// Outermost first.
    paths: Vec<(String, String)>,
    tabular: Option<(Kind, Name, String)>,
}

/// A secure hash, since whoever could find two names with one id would hold the grants of both.
pub(super) fn derived_id(owner: Uuid, key: &str) -> Uuid {
    let hash = digest(&SHA256, &[owner.as_bytes(), key.as_bytes()].concat());
    Uuid::from_bytes(hash.as_ref().first_chunk().copied().unwrap_or_default())
}

impl Securable {
    pub fn external(
        catalog: &CatalogRecord,
        namespace: &Namespace,
        tabular: Option<(Kind, &Name)>,
    ) -> Self {
        let enclosing = std::iter::successors(Some(namespace.clone()), Namespace::parent);
        let mut paths: Vec<_> = enclosing
            .map(|name| (name.path().to_owned(), catalog.key(name.path())))
            .collect();
        paths.reverse();
        let namespaces: Vec<_> = paths
            .iter()
            .map(|(_, key)| derived_id(catalog.id, key))
            .collect();
        let tabular = tabular
            .map(|(kind, name)| (kind.as_granted(), name.clone(), catalog.key(name.as_str())));
        Self {
            catalog: catalog.id,
            tabular: tabular
                .as_ref()
                .zip(namespaces.last())
                .map(|((_, _, key), namespace)| derived_id(*namespace, key)),
            namespaces,
            policy: None,
            shadow: Some(Shadow { paths, tabular }),
        }
    }
}

/// Makes the rows for an object and those around it, if it is external.
pub(super) async fn ensure(tx: &mut Transaction, object: &Securable) -> DbResult<()> {
    let Some(Shadow { paths, tabular }) = &object.shadow else {
        return Ok(());
    };
    let mut parent = None;
    let mut ancestors = object.catalog.into_bytes().to_vec();
    for (id, (path, key)) in object.namespaces.iter().zip(paths) {
        let sql = "INSERT INTO namespaces (id, catalog_id, parent_id, ancestors, path, path_key, properties)
                   VALUES ($1, $2, $3, $4, $5, $6, '{}') ON CONFLICT DO NOTHING";
        tx.execute(
            sql,
            params![*id, object.catalog, parent, &ancestors[..], path, key],
        )
        .await?;
        parent = Some(*id);
        ancestors.extend(id.as_bytes());
    }
    if let Some((kind, name, key)) = tabular {
        let sql =
            "INSERT INTO tabulars (id, namespace_id, name_key, name, kind, metadata_file, metadata_hash)
                   VALUES ($1, $2, $3, $4, $5, '', $6) ON CONFLICT (id) DO UPDATE SET kind = $5";
        tx.execute(
            sql,
            params![
                object.tabular,
                parent,
                key,
                name,
                kind.as_str(),
                &[0; 16][..]
            ],
        )
        .await?;
    }
    Ok(())
}

/// Ends the grants on an object itself, and detaches its policies.
pub(super) async fn forget(tx: &mut Transaction, object: &Securable) -> DbResult<()> {
    access::raise_epoch_if_granted(tx, object.id()).await?;
    tx.execute(
        "DELETE FROM policy_attachments WHERE object_id = $1",
        params![object.id()],
    )
    .await?;
    let sql = match object.tabular {
        Some(_) => "DELETE FROM tabulars WHERE id = $1",
        None => "DELETE FROM grants WHERE namespace_id = $1",
    };
    tx.execute(sql, params![object.id()]).await.map(drop)
}

/// Hands a table's or view's grants and policies to its new name.
pub(super) async fn rename(tx: &mut Transaction, from: &Securable, to: &Securable) -> DbResult<()> {
    if from.id() == to.id() {
        return Ok(());
    }
    // Taking the epoch's lock first keeps this in step with a grant that is being added.
    access::raise_epoch_if_granted(tx, from.id()).await?;
    forget(tx, to).await?;
    let is_named = "SELECT 1 FROM grants WHERE tabular_id = $1 UNION ALL SELECT 1 FROM policy_attachments WHERE tabular_id = $1 LIMIT 1";
    if tx
        .fetch_optional(is_named, params![from.id()])
        .await?
        .is_some()
    {
        ensure(tx, to).await?;
        for sql in [
            "UPDATE grants SET object_id = $2, tabular_id = $2 WHERE tabular_id = $1",
            "UPDATE policy_attachments SET object_id = $2, tabular_id = $2 WHERE tabular_id = $1",
        ] {
            tx.execute(sql, params![from.id(), to.id()]).await?;
        }
    }
    forget(tx, from).await
}

/// Removes all of an external catalog's rows.
pub(super) async fn clear(tx: &mut Transaction, catalog: Uuid) -> DbResult<()> {
    for sql in [
        "DELETE FROM policy_attachments WHERE policy_id IN
             (SELECT p.id FROM policies AS p JOIN namespaces AS n ON n.id = p.namespace_id WHERE n.catalog_id = $1)",
        "DELETE FROM policies WHERE namespace_id IN (SELECT id FROM namespaces WHERE catalog_id = $1)",
        "DELETE FROM tabulars WHERE namespace_id IN (SELECT id FROM namespaces WHERE catalog_id = $1)",
        "DELETE FROM namespaces WHERE catalog_id = $1",
    ] {
        tx.execute(sql, params![catalog]).await?;
    }
    Ok(())
}
