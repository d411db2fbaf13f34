//! The Hive Metastore, 2.3 to 4.x, over Thrift.
//!
//! Other writers guard a commit either with a lock or with an expected parameter, and some servers ignore the
//! parameter. So every change here uses both.

mod client;
mod lock;
mod table;
mod thrift;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use client::Exception::{AlreadyExists, Invalid, NoSuchObject, Other};
use client::{Client, Method, Thrown};
use lock::Lock;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{AuthenticationType, ConnectionConfigInfo};
use nunatak_catalog::{Error, ErrorKind, GenericChanges, LOCATION, Result, Swap, SwapOutcome};
use nunatak_storage::Location;
use table::Table;
use thrift::{Struct, Value};

use crate::fault::{Attempt, Fault};
use crate::metastore::{self, COMMENT, Key, METADATA_LOCATION, Metastore, Record, columns};
use crate::settings::invalid;
use crate::{CatalogFactory, Connection, Settings};

// Only methods that every version from 2.3 on has.
const GET_ALL_DATABASES: Method = Method("get_all_databases", &[]);
const GET_DATABASE: Method = Method("get_database", &[NoSuchObject]);
const CREATE_DATABASE: Method = Method("create_database", &[AlreadyExists, Invalid]);
const ALTER_DATABASE: Method = Method("alter_database", &[Other, NoSuchObject]);
const DROP_DATABASE: Method = Method("drop_database", &[NoSuchObject, Invalid]);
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

const TABLES_PER_CALL: usize = 100;
/// Without this capability, Hive refuses to describe any batch that holds an insert-only table.
const INSERT_ONLY_TABLES: i32 = 2;
const PARAMETER_HAS_CHANGED: &str = "The table has been modified";
/// What Derby and Oracle say to Hive's check of an expected parameter, which compares two large objects.
const CANNOT_COMPARE: [&str; 2] = ["Comparisons between 'CLOB", "ORA-00932"];
const COLUMNS_DIFFER: &str = "incompatible with the existing columns";

/// The namespace properties that are fields of a database, with the numbers of those.
const DATABASE_FIELDS: [(&str, i16); 3] = [
    (COMMENT, 2),
    (LOCATION, DATABASE_LOCATION),
    ("hive.metastore.database.owner", DATABASE_OWNER),
];
const DATABASE_LOCATION: i16 = 3;
const DATABASE_PARAMETERS: i16 = 4;
const DATABASE_OWNER: i16 = 6;
const DATABASE_OWNER_TYPE: i16 = 7;
const OWNED_BY_USER: i32 = 1;

pub(crate) struct Factory;

impl CatalogFactory for Factory {
    fn connection_type(&self) -> &'static str {
        "HIVE"
    }

    fn ignores_case(&self, _config: &ConnectionConfigInfo) -> bool {
        true
    }

    fn connect(&self, settings: &Settings<'_>) -> Result<Arc<dyn Connection>> {
        settings.require_authentication(&[AuthenticationType::Implicit], "IMPLICIT")?;
        let wants_kerberos = |(key, value): &(&String, &String)| {
            let text = format!("{key}={value}").to_ascii_lowercase();
            text.contains("kerberos") && !text.ends_with("=false")
                || text.ends_with("sasl.enabled=true")
        };
        match settings.config.properties.iter().find(wants_kerberos) {
            Some((key, _)) => Err(invalid(format!(
                "Kerberos is not supported, and the property {key} asks for it"
            ))),
            None => metastore::connection(Hive(Arc::new(Client::new(settings)?)), settings),
        }
    }
}

struct Hive(Arc<Client>);

fn arguments(first: impl Into<Value>) -> Struct {
    Struct::default().with(1, first)
}

fn texts(result: Option<Struct>) -> Vec<String> {
    result
        .iter()
        .flat_map(|result| result.items(0))
        .filter_map(Value::as_text)
        .map(str::to_owned)
        .collect()
}

fn table_request(database: &str, names: impl Into<Value>) -> Struct {
    arguments(
        arguments(database)
            .with(2, names)
            .with(3, arguments(&[INSERT_ONLY_TABLES][..])),
    )
}

fn with_properties(database: Struct, mut properties: StringMap) -> Struct {
    let fields = DATABASE_FIELDS.iter();
    // A database keeps its folder and its owner, even if those properties are removed.
    let database = fields.fold(database, |database, (key, field)| {
        match properties.remove(*key) {
            None if *key != COMMENT => database,
            value => database.with_optional(*field, value.as_deref()),
        }
    });
    database.with(DATABASE_PARAMETERS, &properties)
}

fn place(database: &Struct) -> Option<Location> {
    Location::parse(database.text(DATABASE_LOCATION)?).ok()
}

fn outcome(result: Attempt<Result<Struct, Thrown>>) -> Result<SwapOutcome> {
    match result {
        Ok(Ok(_)) => Ok(SwapOutcome::Committed),
        Ok(Err(Thrown {
            exception: AlreadyExists | NoSuchObject,
            ..
        })) => Ok(SwapOutcome::Conflict),
        Ok(Err(thrown)) if thrown.message.contains(PARAMETER_HAS_CHANGED) => {
            Ok(SwapOutcome::Conflict)
        }
        Ok(Err(Thrown {
            exception: Invalid,
            message,
        })) if message.contains("already exists") => Ok(SwapOutcome::Conflict),
        Ok(Err(thrown)) => Fault::from(thrown).of_swap(),
        Err(fault) => fault.of_swap(),
    }
}

impl Hive {
    fn user(&self) -> &str {
        self.0.user.as_deref().unwrap_or("nunatak")
    }

    async fn database_record(&self, name: &str) -> Result<Option<Struct>> {
        Ok(self
            .0
            .get(GET_DATABASE, arguments(name))
            .await?
            .and_then(|result| result.child(0).cloned()))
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

    /// Makes a change under the table's lock, if its record still points to `expected`.
    async fn locked<F>(
        &self,
        key: &Key,
        expected: &str,
        change: impl FnOnce(Table) -> F,
    ) -> Result<SwapOutcome>
    where
        F: Future<Output = Result<SwapOutcome>>,
    {
        let lock = Lock::acquire(&self.0, key).await?;
        let outcome = match self
            .table(key)
            .await?
            .filter(|table| table.record().points_to(expected))
        {
            Some(table) => change(table).await,
            None => Ok(SwapOutcome::Conflict),
        };
        lock.release().await;
        outcome
    }

    async fn drop_record(&self, key: &Key) -> Result<SwapOutcome> {
        let delete_data = false;
        let call = arguments(key.database.as_str())
            .with(2, key.table.as_str())
            .with(3, delete_data);
        outcome(self.0.call(DROP_TABLE, call).await)
    }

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
        let names = arguments(key.database.as_str()).with(2, key.table.as_str());
        self.0
            .call_patiently(
                ALTER_TABLE,
                names.with(3, table.0.clone()).with(4, arguments(&context)),
            )
            .await
    }

    async fn alter(
        &self,
        key: &Key,
        expected: &str,
        table: Table,
    ) -> Attempt<Result<Struct, Thrown>> {
        if !self.0.cannot_compare_parameters.load(Ordering::Relaxed) {
            let guard = [
                ("expected_parameter_key", METADATA_LOCATION),
                ("expected_parameter_value", expected),
            ];
            match self.alter_with(key, &table, &guard).await {
                Ok(Err(thrown))
                    if CANNOT_COMPARE
                        .iter()
                        .any(|sign| thrown.message.contains(sign)) => {}
                result => return result,
            }
            // No writer can commit by the parameter on such a server, so the lock keeps out them all.
            tracing::warn!(
                "a Hive Metastore's database cannot check an expected parameter; relying on its locks"
            );
            self.0
                .cannot_compare_parameters
                .store(true, Ordering::Relaxed);
        }
        self.alter_with(key, &table, &[]).await
    }

    async fn change_database(&self, method: Method, name: &str, call: Struct) -> Result<()> {
        match self.0.call(method, call).await.map_err(Fault::of_change)? {
            Ok(_) => Ok(()),
            Err(Thrown {
                exception: NoSuchObject,
                ..
            }) => Err(ErrorKind::NoSuchNamespace.with(format!("Namespace does not exist: {name}"))),
            Err(Thrown {
                exception: Invalid,
                message,
            }) => Err(ErrorKind::NamespaceNotEmpty.with(message)),
            Err(thrown) => Err(Fault::from(thrown).of_change()),
        }
    }
}

#[async_trait]
impl Metastore for Hive {
    fn has_views(&self) -> bool {
        true
    }

    fn hint(&self) -> &'static str {
        "Check uri, and that the metastore is version 2.3 or newer and speaks plain Thrift. One that hangs up may want \
         Kerberos, which is not supported, or the property hive.metastore.thrift.framed.transport.enabled."
    }

    async fn databases(&self) -> Result<Vec<String>> {
        self.0
            .get(GET_ALL_DATABASES, Struct::default())
            .await
            .map(texts)
    }

    async fn database(&self, name: &str) -> Result<Option<StringMap>> {
        Ok(self.database_record(name).await?.map(|database| {
            let fields = DATABASE_FIELDS.iter().filter_map(|(key, field)| {
                Some(((*key).to_owned(), database.text(*field)?.to_owned()))
            });
            database
                .strings(DATABASE_PARAMETERS)
                .into_iter()
                .chain(fields)
                .collect()
        }))
    }

    async fn create_database(&self, name: &str, properties: StringMap) -> Result<bool> {
        let owned = arguments(name)
            .with(DATABASE_OWNER, self.user())
            .with(DATABASE_OWNER_TYPE, OWNED_BY_USER);
        match self
            .0
            .call(
                CREATE_DATABASE,
                arguments(with_properties(owned, properties)),
            )
            .await
            .map_err(Fault::of_change)?
        {
            Ok(_) => Ok(true),
            Err(Thrown {
                exception: AlreadyExists,
                ..
            }) => Ok(false),
            Err(thrown) => Err(Fault::from(thrown).of_change()),
        }
    }

    async fn alter_database(&self, name: &str, properties: StringMap) -> Result<()> {
        let before = self
            .database_record(name)
            .await?
            .unwrap_or_else(|| arguments(name));
        let wanted = with_properties(before.clone(), properties);
        let alter = |database: Struct| {
            self.change_database(ALTER_DATABASE, name, arguments(name).with(2, database))
        };
        // Hive 2 ignores a change to some fields. Trying those first keeps the refusal from being a partial change.
        for (key, field) in DATABASE_FIELDS
            .into_iter()
            .filter(|(_, field)| before.text(*field) != wanted.text(*field))
        {
            let trial = before
                .clone()
                .with(field, wanted.text(field).unwrap_or_default());
            alter(trial).await?;
            let after = self
                .database_record(name)
                .await
                .map_err(Error::unknown_outcome)?
                .unwrap_or_default();
            let is_same_place = key == LOCATION && place(&before) == place(&wanted);
            if after.text(field) == before.text(field) && !is_same_place {
                return Err(ErrorKind::Unsupported.with(format!(
                    "This version of Hive cannot change a database's {key}"
                )));
            }
        }
        alter(wanted).await
    }

    async fn drop_database(&self, name: &str) -> Result<()> {
        let delete_data = false;
        let cascade = false;
        self.change_database(
            DROP_DATABASE,
            name,
            arguments(name).with(2, delete_data).with(3, cascade),
        )
        .await
    }

    async fn records(&self, database: &str) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        for names in
            texts(self.0.get(GET_ALL_TABLES, arguments(database)).await?).chunks(TABLES_PER_CALL)
        {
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
            .after(swap)?
            .with_columns(&swap.document.current_schema()?.fields);
        // Racing creates would otherwise end in the database's own error, which does not say what happened.
        let lock = Lock::acquire(&self.0, key).await?;
        let created = self.0.call(CREATE_TABLE, arguments(table.0)).await;
        lock.release().await;
        outcome(created)
    }

    async fn update(&self, key: &Key, expected: &str, swap: &Swap<'_>) -> Result<SwapOutcome> {
        self.locked(key, expected, |table| async {
            let table = table.after(swap)?;
            if let Some(fields) = columns::changed(swap)? {
                match self
                    .alter(key, expected, table.clone().with_columns(fields))
                    .await
                {
                    // Hive compares columns by position. Iceberg's readers ignore its list, so that may lag.
                    Ok(Err(Thrown {
                        exception: Invalid,
                        message,
                    })) if message.contains(COLUMNS_DIFFER) => {}
                    result => return outcome(result),
                }
            }
            outcome(self.alter(key, expected, table).await)
        })
        .await
    }

    async fn rename(&self, from: &Key, expected: &str, to: &Key) -> Result<SwapOutcome> {
        self.locked(from, expected, |table| async {
            outcome(self.alter(from, expected, table.named(to)).await)
        })
        .await
    }

    async fn annotate(
        &self,
        key: &Key,
        expected: &str,
        changes: &GenericChanges,
    ) -> Result<SwapOutcome> {
        self.locked(key, expected, |table| async {
            outcome(self.alter_with(key, &table.annotated(changes), &[]).await)
        })
        .await
    }

    async fn remove(&self, key: &Key, expected: &str) -> Result<SwapOutcome> {
        self.locked(key, expected, |_| self.drop_record(key)).await
    }

    /// A drop cannot be made conditional, and some writers take no lock. A conditional change shuts them out first.
    async fn release(&self, key: &Key, expected: &str) -> Result<SwapOutcome> {
        self.locked(key, expected, |table| async {
            let shut = outcome(self.alter(key, expected, table.released(expected)).await)?;
            if shut == SwapOutcome::Committed
                && !matches!(self.drop_record(key).await, Ok(SwapOutcome::Committed))
            {
                tracing::warn!(
                    key.database,
                    key.table,
                    "a released table stays in Hive as an inactive record"
                );
            }
            Ok(shut)
        })
        .await
    }
}
