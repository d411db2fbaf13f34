//! Narrows a search of a managed catalog to the listings that can hold a match.

use nunatak_catalog::{Kind, Namespace, Result};
use uuid::Uuid;

use crate::db::params;
use crate::{Store, lookup};

/// One listing that a search has to read.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Listing {
    /// The namespaces directly in this namespace, or at the top level.
    Namespaces(Option<Namespace>),
    /// The tables, views or generic tables in this namespace.
    Of(Kind, Namespace),
}

impl Store {
    /// Returns every listing with a name that contains `text`, ignoring case. It may also return
    /// listings without such a name.
    pub async fn listings_with(&self, catalog: Uuid, text: &str) -> Result<Vec<Listing>> {
        // The two databases agree only on the case of ASCII, so every character other than an ASCII
        // letter or digit becomes a wildcard.
        let loose = text.chars().map(|letter| {
            if letter.is_ascii_alphanumeric() {
                letter.to_ascii_lowercase()
            } else {
                '%'
            }
        });
        let pattern = format!("%{}%", loose.collect::<String>());
        let mut listings = Vec::new();
        let sql = "SELECT DISTINCT parent.path
                   FROM namespaces AS n
                   LEFT JOIN namespaces AS parent ON parent.id = n.parent_id
                   WHERE n.catalog_id = $1 AND lower(n.path_key) LIKE $2
                   ORDER BY 1";
        for row in self.db().fetch(sql, params![catalog, &pattern]).await? {
            let parent: Option<&str> = row.get("path")?;
            let parent = parent.map(Namespace::from_path).transpose()?;
            listings.push(Listing::Namespaces(parent));
        }
        let sql = "SELECT DISTINCT n.path_key, n.path, t.kind
                   FROM namespaces AS n
                   JOIN tabulars AS t ON t.namespace_id = n.id
                   WHERE n.catalog_id = $1 AND lower(t.name_key) LIKE $2
                   ORDER BY 1";
        for row in self.db().fetch(sql, params![catalog, &pattern]).await? {
            listings.push(Listing::Of(
                lookup::kind(&row)?,
                Namespace::from_path(row.get("path")?)?,
            ));
        }
        Ok(listings)
    }
}
