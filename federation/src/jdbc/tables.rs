//! Gives the commit loop the rows of `iceberg_tables` as its pointers.

use std::sync::Arc;

use async_trait::async_trait;
use nunatak_catalog::custody::{Custodian, Inquiry};
use nunatak_catalog::{
    Condemned, Entry, Error, Fingerprint, Freshness, Kind, LOCATION, Namespace, Operation, Pointer,
    PointerStore, Referee, Result, Swap, SwapOutcome, TableName, Ticket,
};
use nunatak_storage::{Location, Storage};

use super::connection::Row;
use super::dialect::Statement;
use super::schema::Version;
use super::{Jdbc, MAX_KEY_CHARACTERS, MAX_VALUE_CHARACTERS, check_fits, dotted, too_alike};
use crate::occupants::Occupants;
use crate::placement::{new_table_folder, purge_later};

const VIEW: &str = "VIEW";

/// Makes a `SELECT` whose first column is the row's type, where a null means a table. V0 has no
/// such column, so there it is always null.
macro_rules! typed {
    ($version:expr, $rest:literal) => {
        match $version {
            Version::V0 => concat!("SELECT NULL, ", $rest),
            Version::V1 => concat!("SELECT iceberg_type, ", $rest),
        }
    };
}

const INSERT_V0: &str =
    "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location)
    VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
const INSERT_V1: &str = "INSERT INTO iceberg_tables \
    (catalog_name, table_namespace, table_name, metadata_location, iceberg_type)
    VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
const UPDATE: &str =
    "UPDATE iceberg_tables SET metadata_location = $5, previous_metadata_location = $4
    WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3 \
    AND metadata_location = $4";
/// Checks and locks a row without changing it, for a table that a transaction only has requirements
/// on.
const HOLD: &str = "UPDATE iceberg_tables SET metadata_location = $4
    WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3 \
    AND metadata_location = $4";
const DELETE: &str = "DELETE FROM iceberg_tables \
    WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3 \
    AND metadata_location = $4";

fn kind_of(row: &Row) -> Kind {
    if row.text(0) == VIEW {
        Kind::View
    } else {
        Kind::Table
    }
}

impl Jdbc {
    pub(super) async fn names_in(&self, namespace: &str, kind: Kind) -> Result<Vec<String>> {
        let sql = typed!(
            self.version().await?,
            "table_name FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2"
        );
        let rows = self.fetch(sql, &[namespace]).await?;
        Ok(rows
            .iter()
            .filter(|row| kind_of(row) == kind)
            .map(|row| row.text(1).to_owned())
            .collect())
    }

    /// Checks a name that a table or view is about to get, and returns its namespace as the
    /// database holds it.
    pub(super) async fn namespace_for_new(&self, name: &TableName) -> Result<String> {
        check_fits("a name", name.name.as_str(), MAX_KEY_CHARACTERS)?;
        Ok(self.existing_namespace(&name.namespace).await?.0)
    }

    /// Refuses a new name whose key the database would take for that of another row. A table that
    /// is being renamed may get a name like its `former` one.
    pub(super) async fn check_distinct(
        &self,
        name: &TableName,
        former: Option<&TableName>,
    ) -> Result<()> {
        let sql = "SELECT catalog_name, table_namespace, table_name FROM iceberg_tables \
            WHERE (catalog_name, table_namespace, table_name) = ($1, $2, $3)";
        let key = [&name.namespace.to_string(), name.name.as_str()];
        let is_row_of = |row: &Row, table: &TableName| {
            row.text(0) == self.shared.catalog
                && row.text(1) == table.namespace.to_string()
                && row.text(2) == table.name.as_str()
        };
        for row in self.lookalikes(sql, &key).await? {
            // A row under the very same name is a lost race, which the change itself reports.
            if !is_row_of(&row, name) && former.is_none_or(|former| !is_row_of(&row, former)) {
                return Err(too_alike(name));
            }
        }
        Ok(())
    }

    /// Collects the locations of this catalog's namespaces, and of every table but `own`, in
    /// whichever catalog of the database.
    async fn occupants(&self, own: Option<&TableName>) -> Result<Occupants> {
        let mut occupants = Occupants::default();
        let sql = "SELECT metadata_location FROM iceberg_tables
                   WHERE NOT (catalog_name = $1 AND table_namespace = $2 AND table_name = $3)";
        let namespace = own.map(|own| own.namespace.to_string()).unwrap_or_default();
        let name = own.map_or("", |own| own.name.as_str());
        for row in self.fetch(sql, &[&namespace, name]).await? {
            occupants.metadata_files.push(row.text(0).to_owned());
        }
        let sql = "SELECT property_value FROM iceberg_namespace_properties \
            WHERE catalog_name = $1 AND property_key = $2";
        for row in self.fetch(sql, &[LOCATION]).await? {
            occupants.namespaces.push(row.text(0).to_owned());
        }
        for row in self.namespaces_below("").await? {
            if let Ok(namespace) = Namespace::new(row.text(0).split('.')) {
                let folder = self.shared.placement.usual_folder(&namespace);
                occupants.namespaces.push(folder);
            }
        }
        Ok(occupants)
    }

    /// Makes the statement for one swap. It affects no row if another writer has got in first.
    async fn swap_statement(&self, swap: &Swap<'_>) -> Result<Statement> {
        let name = swap.name.name.as_str();
        let file = check_fits(
            "a metadata file's path",
            &swap.new.file,
            MAX_VALUE_CHARACTERS,
        )?;
        let Some(expected) = swap.expected else {
            let namespace = self.namespace_for_new(swap.name).await?;
            self.check_distinct(swap.name, None).await?;
            let kind = if swap.kind == Kind::View {
                VIEW
            } else {
                "TABLE"
            };
            return Ok(match self.version().await? {
                Version::V0 => self.statement(INSERT_V0, &[&namespace, name, file]),
                Version::V1 => self.statement(INSERT_V1, &[&namespace, name, file, kind]),
            });
        };
        let namespace = swap.name.namespace.to_string();
        Ok(if expected.file == file {
            self.statement(HOLD, &[&namespace, name, file])
        } else {
            self.statement(UPDATE, &[&namespace, name, &expected.file, file])
        })
    }
}

#[async_trait]
impl PointerStore for Jdbc {
    async fn unsupported(&self) -> Result<Vec<Operation>> {
        Ok(if self.version().await? == Version::V0 {
            Operation::on(Kind::View).into()
        } else {
            Vec::new()
        })
    }

    fn fingerprint(&self, _: &[u8]) -> Fingerprint {
        self.context.stamp("")
    }

    async fn entry(&self, name: &TableName, _: Freshness) -> Result<Option<Entry>> {
        let Some(namespace) = dotted(&name.namespace) else {
            return Ok(None);
        };
        let sql = typed!(
            self.version().await?,
            "metadata_location FROM iceberg_tables \
             WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3"
        );
        let row = self
            .fetch(sql, &[&namespace, name.name.as_str()])
            .await?
            .pop();
        Ok(row.map(|row| self.context.entry(kind_of(&row), row.text(1))))
    }

    async fn default_location(&self, name: &TableName) -> Result<String> {
        let (_, properties) = self.existing_namespace(&name.namespace).await?;
        let usual = self.shared.placement.usual_folder(&name.namespace);
        Ok(new_table_folder(
            &self.context,
            &properties,
            &usual,
            name.name.as_str(),
        ))
    }

    async fn check_unclaimed(&self, name: &TableName, locations: &[Location]) -> Result<()> {
        self.namespace_for_new(name).await?;
        self.shared
            .placement
            .check_unclaimed(&self.context, name, locations, self.occupants(Some(name)))
            .await
    }

    async fn has_table_in(&self, folders: &[Location], inquiry: Inquiry) -> Result<bool> {
        self.occupants(None)
            .await?
            .overlap(&self.context, folders, inquiry)
            .await
    }

    fn referee(&self) -> Option<&dyn Referee> {
        self.context.ledger.referee()
    }

    fn ticket(&self, _: &TableName) -> Option<Ticket> {
        Some(Ticket::default())
    }

    async fn swap(&self, swaps: &[Swap<'_>]) -> Result<SwapOutcome> {
        self.shared.placement.note_taken(swaps);
        // Rows are locked in one order, so two transactions cannot deadlock.
        let mut ordered: Vec<_> = swaps.iter().collect();
        ordered.sort_by_key(|swap| swap.name);
        let mut statements = Vec::new();
        for swap in ordered {
            statements.push(self.swap_statement(swap).await?.or_conflict());
        }
        self.shared.database.change(&statements).await
    }

    fn custodian(&self, _: &Arc<Storage>) -> Custodian {
        self.context.custodian()
    }

    async fn remove_entry(
        &self,
        name: &TableName,
        expected: &Pointer,
        purge: Option<Condemned<'_>>,
    ) -> Result<SwapOutcome> {
        let namespace =
            dotted(&name.namespace).ok_or_else(|| Error::no_such_namespace(&name.namespace))?;
        let delete = self.statement(DELETE, &[&namespace, name.name.as_str(), &expected.file]);
        let outcome = self.shared.database.change(&[delete.or_conflict()]).await?;
        if outcome == SwapOutcome::Committed
            && let Some(condemned) = purge
        {
            purge_later(&self.context, name, condemned).await;
        }
        Ok(outcome)
    }
}
