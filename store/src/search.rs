//! Where in a managed catalog a search has to look.

use nunatak_catalog::{Kind, Namespace, Result};
use uuid::Uuid;

use super::db::params;
use super::{Store, lookup};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Listing {
    Namespaces(Option<Namespace>),
    Of(Kind, Namespace),
}

impl Store {
    /// Every listing with a name that contains `text` in any case, and perhaps others.
    pub async fn listings_with(&self, catalog: Uuid, text: &str) -> Result<Vec<Listing>> {
        // The databases agree only on the case of ASCII, so any other character matches anything.
        let loose = text.chars().map(|letter| {
            if letter.is_ascii_alphanumeric() {
                letter.to_ascii_lowercase()
            } else {
                '%'
            }
        });
        let pattern = format!("%{}%", loose.collect::<String>());
        let mut listings = Vec::new();
        let sql = "SELECT DISTINCT parent.path FROM namespaces AS n LEFT JOIN namespaces AS parent ON parent.id = n.parent_id
                   WHERE n.catalog_id = $1 AND lower(n.path_key) LIKE $2 ORDER BY 1";
        for row in self.db().fetch(sql, params![catalog, &pattern]).await? {
            listings.push(Listing::Namespaces(
                row.get::<Option<&str>>("path")?
                    .map(Namespace::from_path)
                    .transpose()?,
            ));
        }
        let sql = "SELECT DISTINCT n.path_key, n.path, t.kind FROM namespaces AS n JOIN tabulars AS t ON t.namespace_id = n.id
                   WHERE n.catalog_id = $1 AND lower(t.name_key) LIKE $2 ORDER BY 1";
        for row in self.db().fetch(sql, params![catalog, &pattern]).await? {
            listings.push(Listing::Of(
                lookup::kind(&row)?,
                Namespace::from_path(row.get("path")?)?,
            ));
        }
        Ok(listings)
    }
}
