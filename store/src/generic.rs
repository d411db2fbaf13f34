//! Stores the generic tables of a managed catalog. Each is a row in `tabulars`, which holds a JSON
//! record in place of a pointer to a metadata file.

use async_trait::async_trait;
use nunatak_api_spec::generic::GenericRecord;
use nunatak_catalog::{
    Claims, Error, GenericChanges, GenericTables, Kind, LoadedGeneric, Operation, PointerStore,
    Result, TableName,
};
use nunatak_storage::Location;
use uuid::Uuid;

use crate::db::{params, to_json};
use crate::growth::check_growth;
use crate::{ManagedPointers, TabularRow, claims};

fn missing(name: &TableName) -> Error {
    Error::no_such(Kind::Generic, name)
}

impl ManagedPointers {
    fn generic_row(&self, name: &TableName) -> Result<&TabularRow> {
        self.pins
            .tabular(name)?
            .filter(|row| row.entry.kind == Kind::Generic)
            .ok_or_else(|| missing(name))
    }
}

#[async_trait]
impl GenericTables for ManagedPointers {
    fn lacks(&self) -> &'static [Operation] {
        &[]
    }

    async fn load_generic(&self, name: &TableName) -> Result<LoadedGeneric> {
        let id = self.generic_row(name)?.id;
        let row = self
            .store
            .db()
            .fetch_optional("SELECT generic FROM tabulars WHERE id = $1", params![id])
            .await?;
        let row = row.ok_or_else(|| missing(name))?;
        let record: GenericRecord = row.json("generic")?;
        Ok(record.into())
    }

    async fn create_generic(&self, name: &TableName, record: &GenericRecord) -> Result<()> {
        if let Some(holder) = self.pins.tabular(name)? {
            return Err(Error::name_taken(Kind::Generic, holder.entry.kind, name));
        }
        let resolve = |text: &String| self.storage().resolve_for_table(&Location::parse(text)?);
        let owned = record
            .base_location
            .iter()
            .map(resolve)
            .collect::<Result<Vec<_>, _>>()?;
        self.check_unclaimed(name, &owned).await?;

        let id = Uuid::now_v7();
        let (namespace, key) = self.row_key(name)?;
        let claims = Claims {
            owned,
            ..Claims::default()
        };
        let mut tx = self.store.begin().await?;
        claims::lock(&mut tx).await?;
        let sql = "INSERT INTO tabulars
                     (id, namespace_id, name_key, name, kind, metadata_file, metadata_hash, generic)
                   VALUES ($1, $2, $3, $4, $5, '', $6, $7)
                   ON CONFLICT DO NOTHING";
        let json = to_json(record)?;
        let values = params![
            id,
            namespace,
            &key,
            &name.name,
            Kind::Generic.as_str(),
            &[0; 16][..],
            &json
        ];
        let inserted = tx
            .execute(sql, values)
            .await
            .map_err(|error| error.reference_means(Error::no_such_namespace(&name.namespace)))?;
        if !inserted {
            return Err(Error::name_taken(Kind::Generic, Kind::Generic, name));
        }
        let is_claimed = claims::apply(&mut tx, &claims, id).await?;
        if !is_claimed && let Some(location) = claims.owned.first() {
            return Err(Error::location_taken(location));
        }
        tx.commit().await
    }

    async fn update_generic(&self, name: &TableName, changes: &GenericChanges) -> Result<()> {
        let id = self.generic_row(name)?.id;
        let mut tx = self.store.begin().await?;
        let lock = "UPDATE tabulars SET generic = generic WHERE id = $1 RETURNING generic";
        let mut record = tx
            .fetch_optional(lock, params![id])
            .await?
            .ok_or_else(|| missing(name))?
            .json("generic")?;
        let before = to_json(&record)?;
        changes.apply(&mut record);
        let after = to_json(&record)?;
        check_growth("A generic table's properties and comment", &before, &after)?;
        tx.execute(
            "UPDATE tabulars SET generic = $2 WHERE id = $1",
            params![id, &after],
        )
        .await?;
        tx.commit().await
    }

    async fn drop_generic(&self, name: &TableName) -> Result<()> {
        self.remove_entry(name, &self.generic_row(name)?.entry.pointer, None)
            .await?
            .or_conflict(|| missing(name))
    }
}
