//! Finds and replaces sealed secrets, wherever they are stored, for a rotation of the secret key.

use nunatak_catalog::Result;

use crate::db::params;
use crate::sealing::Sealed;
use crate::{Clean, Purge, Store, Task, WebhookDefinition};

impl Store {
    /// Returns each sealed secret, with a description of what it belongs to.
    pub async fn sealed_secrets(&self) -> Result<Vec<(String, Sealed)>> {
        let mut found = Vec::new();
        for catalog in self.catalogs().await? {
            let name = catalog.name;
            if let Some(keys) = catalog.definition.storage.keys {
                found.push((format!("the storage of catalog {name}"), keys));
            }
            if let Some(connection) = catalog.definition.connection
                && let Some(secrets) = connection.secrets
            {
                found.push((format!("the connection of catalog {name}"), secrets));
            }
        }
        for row in self.db().fetch("SELECT task FROM jobs", params![]).await? {
            let (owner, storage) = match row.json("task")? {
                Task::Purge(Purge { table, storage, .. }) => {
                    (format!("the purge of {table}"), storage)
                }
                Task::Clean(Clean {
                    storage: Some(storage),
                }) => ("the deletion of a cleaned table".into(), storage),
                _ => continue,
            };
            found.extend(storage.keys.map(|keys| (owner, keys)));
        }
        let sql = "SELECT name, definition FROM webhooks";
        for row in self.db().fetch(sql, params![]).await? {
            let definition: WebhookDefinition = row.json("definition")?;
            let name: &str = row.get("name")?;
            found.push((format!("webhook {name}"), definition.secret));
        }
        Ok(found)
    }

    /// Replaces a sealed secret wherever it is stored. Sealed text is unique and needs no escaping
    /// in JSON, so the database can replace it in place, which cannot undo a concurrent update.
    pub async fn replace_sealed(&self, old: &Sealed, new: &Sealed) -> Result<()> {
        let mut tx = self.begin().await?;
        for sql in [
            "UPDATE catalogs
             SET definition = REPLACE(definition, $1, $2)
             WHERE definition <> REPLACE(definition, $1, $2)",
            "UPDATE jobs SET task = REPLACE(task, $1, $2) WHERE task <> REPLACE(task, $1, $2)",
            "UPDATE webhooks
             SET definition = REPLACE(definition, $1, $2)
             WHERE definition <> REPLACE(definition, $1, $2)",
        ] {
            tx.execute(sql, params![old.as_str(), new.as_str()]).await?;
        }
        tx.commit().await
    }
}
