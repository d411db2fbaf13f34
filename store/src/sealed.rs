//! Finds and replaces sealed secrets, wherever they are stored, for a rotation of the secret key.

use nunatak_catalog::Result;

use super::db::params;
use super::{CatalogRecord, Purge, Store, Task, WebhookDefinition};
use crate::sealing::Sealed;

impl Store {
    /// Each sealed secret, with what it belongs to.
    pub async fn sealed_secrets(&self) -> Result<Vec<(String, Sealed)>> {
        let mut found = Vec::new();
        for CatalogRecord {
            name, definition, ..
        } in self.catalogs().await?
        {
            found.push((
                format!("the storage of catalog {name}"),
                definition.storage.keys,
            ));
            found.push((
                format!("the connection of catalog {name}"),
                definition.connection.and_then(|stored| stored.secrets),
            ));
        }
        for row in self.db().fetch("SELECT task FROM jobs", params![]).await? {
            if let Task::Purge(Purge { table, storage, .. }) = row.json("task")? {
                found.push((format!("the purge of {table}"), storage.keys));
            }
        }
        for row in self
            .db()
            .fetch("SELECT name, definition FROM webhooks", params![])
            .await?
        {
            let secret = row.json::<WebhookDefinition>("definition")?.secret;
            found.push((
                format!("webhook {}", row.get::<&str>("name")?),
                Some(secret),
            ));
        }
        Ok(found
            .into_iter()
            .filter_map(|(owner, sealed)| Some((owner, sealed?)))
            .collect())
    }

    /// Sealed text is unique and needs no escaping in JSON, so this cannot undo a concurrent update.
    pub async fn replace_sealed(&self, old: &Sealed, new: &Sealed) -> Result<()> {
        let mut tx = self.begin().await?;
        for sql in [
            "UPDATE catalogs SET definition = REPLACE(definition, $1, $2) WHERE definition <> REPLACE(definition, $1, $2)",
            "UPDATE jobs SET task = REPLACE(task, $1, $2) WHERE task <> REPLACE(task, $1, $2)",
            "UPDATE webhooks SET definition = REPLACE(definition, $1, $2) WHERE definition <> REPLACE(definition, $1, $2)",
        ] {
            tx.execute(sql, params![old.as_str(), new.as_str()]).await?;
        }
        tx.commit().await
    }
}
