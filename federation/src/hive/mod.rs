//! The backend for the Hive Metastore, versions 2.3 to 4.x, over Thrift.
//!
//! A commit reads a table's record, changes it, and sends all of it back. Other writers guard that
//! in one of two ways. Some take the metastore's lock on the table. Others name the value that they
//! expect `metadata_location` to have, which some servers ignore. To be safe beside both kinds, a
//! commit here takes the lock and names the expected value too. Where locks are switched off, it
//! relies on the expected value alone.
//!
//! Records are trees of Thrift values, whose fields have numbers and no names. The numbers in this
//! module are those of Hive's `hive_metastore.thrift`.

mod client;
mod connection;
mod database;
mod lock;
mod options;
mod sasl;
mod table;
mod thrift;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use client::Exception::{AlreadyExists, Invalid, NoSuchObject, Other};
use client::{Client, Method, Thrown};
use lock::Lock;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::ConnectionConfigInfo;
use nunatak_catalog::{Document, GenericChanges, Result, Swap, SwapOutcome};
use table::Table;
use thrift::{Struct, Value};

use crate::fault::{Attempt, Fault};
use crate::metastore::{self, Key, METADATA_LOCATION, Metastore, Record, columns};
use crate::{CatalogFactory, Connection, Settings};

// We call only methods that every version from 2.3 on has.
const GET_ALL_TABLES: Method = Method("get_all_tables", &[]);
const GET_TABLE: Method = Method("get_table_req", &[Other, NoSuchObject]);
const GET_TABLES: Method = Method(
    "get_table_objects_by_name_req",
    &[Other, Invalid, NoSuchObject],
);
const CREATE_TABLE: Method = Method(
    "create_table",
    &[AlreadyExists, Invalid, Other, NoSuchObject],
);
const ALTER_TABLE: Method = Method("alter_table_with_environment_context", &[Invalid]);
const DROP_TABLE: Method = Method("drop_table", &[NoSuchObject]);

/// The table property, and its copy among the parameters, that switches the lock on or off.
const LOCK_ENABLED: &str = "engine.hive.lock-enabled";
const TABLES_PER_CALL: usize = 100;
/// A capability that we claim, because otherwise Hive refuses to describe any batch of tables that
/// holds an insert-only one.
const INSERT_ONLY_TABLES: i32 = 2;
/// Hive's words when the expected parameter has another value.
const PARAMETER_HAS_CHANGED: &str = "The table has been modified";
/// The words with which Derby and Oracle refuse Hive's check of an expected parameter, because it
/// compares two large objects.
const CANNOT_COMPARE: [&str; 2] = ["Comparisons between 'CLOB", "ORA-00932"];
/// Hive's words when it refuses a change to a table's columns.
const COLUMNS_DIFFER: &str = "incompatible with the existing columns";

pub(crate) struct Factory;

impl CatalogFactory for Factory {
    fn connection_type(&self) -> &'static str {
        "HIVE"
    }

    fn ignores_case(&self, _config: &ConnectionConfigInfo) -> bool {
        true
    }

    fn connect(&self, settings: &Settings<'_>) -> Result<Arc<dyn Connection>> {
        metastore::connection(Hive(Arc::new(Client::new(settings)?)), settings)
    }
}

/// What keeps other writers from changing a record between our read and our write.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Guard {
    LockAndExpectedValue,
    ExpectedValueOnly,
}

struct Hive(Arc<Client>);

/// Starts a struct, such as a call's arguments, with its field 1.
fn arguments(first: impl Into<Value>) -> Struct {
    Struct::default().with(1, first)
}

/// The list of strings that a call has returned.
fn texts(result: Option<Struct>) -> Vec<String> {
    result
        .iter()
        .flat_map(|result| result.items(0))
        .filter_map(Value::as_text)
        .map(str::to_owned)
        .collect()
}

/// The arguments that ask for one table or for several, with the capabilities that we claim.
fn table_request(database: &str, names: impl Into<Value>) -> Struct {
    let capabilities = arguments(&[INSERT_ONLY_TABLES][..]);
    let request = arguments(database).with(2, names).with(3, capabilities);
    arguments(request)
}

/// Interprets the answer to a call that changes a table.
fn outcome(result: Attempt<Result<Struct, Thrown>>) -> Result<SwapOutcome> {
    let thrown = match result {
        Ok(Ok(_)) => return Ok(SwapOutcome::Committed),
        Ok(Err(thrown)) => thrown,
        Err(fault) => return fault.into_swap_outcome(),
    };
    let is_conflict = matches!(thrown.exception, AlreadyExists | NoSuchObject)
        || thrown.message.contains(PARAMETER_HAS_CHANGED)
        || (thrown.exception == Invalid && thrown.message.contains("already exists"));
    if is_conflict {
        Ok(SwapOutcome::Conflict)
    } else {
        Fault::from(thrown).into_swap_outcome()
    }
}

impl Hive {
    fn user(&self) -> &str {
        self.0.user()
    }

    async fn table(&self, key: &Key) -> Result<Option<Table>> {
        let result = self
            .0
            .get(GET_TABLE, table_request(&key.database, key.table.as_str()))
            .await?;
        Ok(result
            .and_then(|result| result.child(0)?.child(1).cloned())
            .map(Table))
    }

    /// Chooses the guard for a table whose `engine.hive.lock-enabled` is `setting`.
    fn guard(&self, setting: Option<&String>) -> Guard {
        let wants_lock = setting.map_or(self.0.options.locks_by_default, |setting| {
            !setting.trim().eq_ignore_ascii_case("false")
        });
        if wants_lock || self.0.cannot_compare_parameters.load(Ordering::Relaxed) {
            Guard::LockAndExpectedValue
        } else {
            Guard::ExpectedValueOnly
        }
    }

    fn guard_of_document(&self, document: &Document) -> Guard {
        self.guard(document.properties().get(LOCK_ENABLED))
    }

    /// This is for a change that comes without the table's metadata.
    async fn guard_of_record(&self, key: &Key) -> Result<Guard> {
        Ok(match self.record(key).await? {
            // A Delta table has no `metadata_location` to expect, so only the lock can guard it.
            Some(record) if record.iceberg().is_none() => Guard::LockAndExpectedValue,
            Some(record) => self.guard(record.parameters.get(LOCK_ENABLED)),
            None => self.guard(None),
        })
    }

    /// Makes a change under the table's lock, if the guard includes that.
    async fn guarded(
        &self,
        key: &Key,
        guard: Guard,
        change: impl Future<Output = Result<SwapOutcome>>,
    ) -> Result<SwapOutcome> {
        match guard {
            Guard::ExpectedValueOnly => change.await,
            Guard::LockAndExpectedValue => {
                Lock::acquire(&self.0, key).await?.hold_during(change).await
            }
        }
    }

    /// Makes a change under the guard, if the table's record still points to `expected`.
    async fn change_at<F>(
        &self,
        key: &Key,
        expected: &str,
        guard: Guard,
        change: impl FnOnce(Table) -> F,
    ) -> Result<SwapOutcome>
    where
        F: Future<Output = Result<SwapOutcome>>,
    {
        let read_and_change = async {
            match self.table(key).await? {
                Some(table) if table.record().points_to(expected) => change(table).await,
                _ => Ok(SwapOutcome::Conflict),
            }
        };
        self.guarded(key, guard, read_and_change).await
    }

    async fn drop_record(&self, key: &Key) -> Result<SwapOutcome> {
        let delete_data = false;
        let call = arguments(key.database.as_str())
            .with(2, key.table.as_str())
            .with(3, delete_data);
        outcome(self.0.call(DROP_TABLE, call).await)
    }

    /// Hive's drop cannot be made conditional, and some writers take no lock. So a conditional
    /// change first marks the record as released, which makes their commits fail.
    async fn mark_and_drop(&self, key: &Key, expected: &str, guard: Guard) -> Result<SwapOutcome> {
        self.change_at(key, expected, guard, |table| async {
            let marked = outcome(
                self.alter(key, expected, guard, table.released(expected))
                    .await,
            )?;
            if marked == SwapOutcome::Committed
                && !matches!(self.drop_record(key).await, Ok(SwapOutcome::Committed))
            {
                tracing::warn!(
                    key.database,
                    key.table,
                    "a released table stays in Hive as an inactive record"
                );
            }
            Ok(marked)
        })
        .await
    }

    /// Replaces a table's record. `context` holds further entries for the call's environment
    /// context.
    async fn alter_with(
        &self,
        key: &Key,
        table: &Table,
        context: &[(&str, &str)],
    ) -> Attempt<Result<Struct, Thrown>> {
        let entries = context.iter().chain([&("DO_NOT_UPDATE_STATS", "true")]);
        let context: StringMap = entries
            .map(|(key, value)| ((*key).into(), (*value).into()))
            .collect();
        let call = arguments(key.database.as_str())
            .with(2, key.table.as_str())
            .with(3, table.0.clone())
            .with(4, arguments(&context));
        self.0.call_with_long_timeout(ALTER_TABLE, call).await
    }

    /// Replaces a table's record if it still points to `expected`. On a server that cannot check the
    /// parameter, the lock is the only guard. A caller without it gets a conflict, and takes the
    /// lock when it tries again.
    async fn alter(
        &self,
        key: &Key,
        expected: &str,
        guard: Guard,
        table: Table,
    ) -> Attempt<Result<Struct, Thrown>> {
        if !self.0.cannot_compare_parameters.load(Ordering::Relaxed) {
            let condition = [
                ("expected_parameter_key", METADATA_LOCATION),
                ("expected_parameter_value", expected),
            ];
            let result = self.alter_with(key, &table, &condition).await;
            let Ok(Err(thrown)) = &result else {
                return result;
            };
            if !CANNOT_COMPARE
                .iter()
                .any(|words| thrown.message.contains(words))
            {
                return result;
            }
            // On such a server no writer can rely on the parameter, so they all take the lock.
            tracing::warn!(
                "a Hive Metastore's database cannot check an expected parameter; relying on its \
                 locks"
            );
            self.0
                .cannot_compare_parameters
                .store(true, Ordering::Relaxed);
        }
        if guard == Guard::ExpectedValueOnly {
            return Ok(Err(Thrown {
                exception: Other,
                message: PARAMETER_HAS_CHANGED.into(),
            }));
        }
        self.alter_with(key, &table, &[]).await
    }
}

#[async_trait]
impl Metastore for Hive {
    fn has_views(&self) -> bool {
        true
    }

    fn hint(&self) -> &'static str {
        "Check uri, and that the metastore is version 2.3 or newer. One that hangs up may want one \
         of the properties hive.metastore.sasl.enabled, hive.metastore.use.SSL and \
         hive.metastore.thrift.framed.transport.enabled. With Kerberos, check \
         hive.metastore.kerberos.principal. For a private authority, set NUNATAK_CA_FILE."
    }

    async fn databases(&self) -> Result<Vec<String>> {
        database::names(self).await
    }

    async fn database(&self, name: &str) -> Result<Option<StringMap>> {
        database::properties(self, name).await
    }

    async fn create_database(&self, name: &str, properties: StringMap) -> Result<bool> {
        database::create(self, name, properties).await
    }

    async fn alter_database(&self, name: &str, properties: StringMap) -> Result<()> {
        database::alter(self, name, properties).await
    }

    async fn drop_database(&self, name: &str) -> Result<()> {
        database::remove(self, name).await
    }

    async fn records(&self, database: &str) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        let all_names = texts(self.0.get(GET_ALL_TABLES, arguments(database)).await?);
        for names in all_names.chunks(TABLES_PER_CALL) {
            let result = self
                .0
                .get(GET_TABLES, table_request(database, names))
                .await?
                .unwrap_or_default();
            let tables = result
                .child(0)
                .into_iter()
                .flat_map(|response| response.items(1))
                .filter_map(Value::as_struct);
            records.extend(tables.map(|table| Table(table.clone()).record()));
        }
        Ok(records)
    }

    async fn record(&self, key: &Key) -> Result<Option<Record>> {
        Ok(self.table(key).await?.as_ref().map(Table::record))
    }

    async fn create(&self, key: &Key, swap: &Swap<'_>) -> Result<SwapOutcome> {
        let table = Table::new(key, swap, self.user())
            .updated_for(swap)?
            .with_columns(&swap.document.current_schema()?.fields);
        // Without the lock, racing creates would end in an error of Hive's own database, which does
        // not say what happened.
        let create = async { outcome(self.0.call(CREATE_TABLE, arguments(table.0)).await) };
        self.guarded(key, self.guard_of_document(swap.document), create)
            .await
    }

    async fn update(&self, key: &Key, expected: &str, swap: &Swap<'_>) -> Result<SwapOutcome> {
        // Other writers go by the version that they have read, and not by the one that we write.
        let guard = self.guard_of_document(swap.previous.unwrap_or(swap.document));
        self.change_at(key, expected, guard, |table| async {
            let table = table.updated_for(swap)?;
            if let Some(fields) = columns::changed(swap)? {
                let with_columns = table.clone().with_columns(fields);
                match self.alter(key, expected, guard, with_columns).await {
                    // Hive compares columns by position, and so refuses some valid changes.
                    // Iceberg's readers ignore Hive's list, so the commit is then made with the old
                    // columns.
                    Ok(Err(thrown))
                        if thrown.exception == Invalid
                            && thrown.message.contains(COLUMNS_DIFFER) => {}
                    result => return outcome(result),
                }
            }
            outcome(self.alter(key, expected, guard, table).await)
        })
        .await
    }

    async fn rename(&self, from: &Key, expected: &str, to: &Key) -> Result<SwapOutcome> {
        let guard = self.guard_of_record(from).await?;
        self.change_at(from, expected, guard, |table| async {
            outcome(self.alter(from, expected, guard, table.named(to)).await)
        })
        .await
    }

    async fn annotate(
        &self,
        key: &Key,
        expected: &str,
        changes: &GenericChanges,
    ) -> Result<SwapOutcome> {
        // The change names no expected value, so it needs the lock whatever the settings say.
        self.change_at(key, expected, Guard::LockAndExpectedValue, |table| async {
            outcome(self.alter_with(key, &table.annotated(changes), &[]).await)
        })
        .await
    }

    async fn remove(&self, key: &Key, expected: &str) -> Result<SwapOutcome> {
        let guard = self.guard_of_record(key).await?;
        match guard {
            Guard::ExpectedValueOnly => self.mark_and_drop(key, expected, guard).await,
            Guard::LockAndExpectedValue => {
                self.change_at(key, expected, guard, |_| self.drop_record(key))
                    .await
            }
        }
    }

    async fn release(&self, key: &Key, expected: &str) -> Result<SwapOutcome> {
        let guard = self.guard_of_record(key).await?;
        self.mark_and_drop(key, expected, guard).await
    }
}
