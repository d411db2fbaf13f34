//! Reads and changes the databases of a Hive Metastore, which we serve as namespaces.

use nunatak_api_spec::StringMap;
use nunatak_catalog::{Error, ErrorKind, LOCATION, Result};
use nunatak_storage::Location;

use super::client::Exception::{AlreadyExists, Invalid, NoSuchObject, Other};
use super::client::Method;
use super::thrift::Struct;
use super::{Hive, arguments, texts};
use crate::fault::Fault;
use crate::metastore::COMMENT;

const GET_ALL_DATABASES: Method = Method("get_all_databases", &[]);
const GET_DATABASE: Method = Method("get_database", &[NoSuchObject]);
const CREATE_DATABASE: Method = Method("create_database", &[AlreadyExists, Invalid]);
const ALTER_DATABASE: Method = Method("alter_database", &[Other, NoSuchObject]);
const DROP_DATABASE: Method = Method("drop_database", &[NoSuchObject, Invalid]);

/// The namespace properties that Hive keeps as fields of a database, each with its field's number.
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

/// Replaces the properties in a database's record.
fn with_properties(mut database: Struct, mut properties: StringMap) -> Struct {
    for (key, field) in DATABASE_FIELDS {
        let value = properties.remove(key);
        // A database keeps its folder and its owner, even if those properties are removed.
        if value.is_some() || key == COMMENT {
            database = database.with_optional(field, value.as_deref());
        }
    }
    database.with(DATABASE_PARAMETERS, &properties)
}

fn location_of(database: &Struct) -> Option<Location> {
    Location::parse(database.text(DATABASE_LOCATION)?).ok()
}

pub(super) async fn names(hive: &Hive) -> Result<Vec<String>> {
    hive.0
        .get(GET_ALL_DATABASES, Struct::default())
        .await
        .map(texts)
}

pub(super) async fn properties(hive: &Hive, name: &str) -> Result<Option<StringMap>> {
    Ok(read(hive, name).await?.map(|database| {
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

/// Returns false if the database exists already.
pub(super) async fn create(hive: &Hive, name: &str, properties: StringMap) -> Result<bool> {
    let owned = arguments(name)
        .with(DATABASE_OWNER, hive.user())
        .with(DATABASE_OWNER_TYPE, OWNED_BY_USER);
    let call = arguments(with_properties(owned, properties));
    let result = hive.0.call(CREATE_DATABASE, call).await;
    match result.map_err(Fault::into_change_error)? {
        Ok(_) => Ok(true),
        Err(thrown) if thrown.exception == AlreadyExists => Ok(false),
        Err(thrown) => Err(Fault::from(thrown).into_change_error()),
    }
}

pub(super) async fn alter(hive: &Hive, name: &str, properties: StringMap) -> Result<()> {
    let before = read(hive, name).await?.unwrap_or_else(|| arguments(name));
    let wanted = with_properties(before.clone(), properties);
    let alter = |database: Struct| {
        let call = arguments(name).with(2, database);
        change(hive, ALTER_DATABASE, name, call)
    };
    // Hive 2 silently ignores a change to some fields. Each field is therefore changed on its
    // own and read back, so that a refusal comes before any of the parameters has changed.
    for (key, field) in DATABASE_FIELDS {
        if before.text(field) == wanted.text(field) {
            continue;
        }
        let trial = before
            .clone()
            .with(field, wanted.text(field).unwrap_or_default());
        alter(trial).await?;
        let after = read(hive, name)
            .await
            .map_err(Error::unknown_outcome)?
            .unwrap_or_default();
        let is_same_place = key == LOCATION && location_of(&before) == location_of(&wanted);
        if after.text(field) == before.text(field) && !is_same_place {
            return Err(ErrorKind::Unsupported.with(format!(
                "This version of Hive cannot change a database's {key}"
            )));
        }
    }
    alter(wanted).await
}

pub(super) async fn remove(hive: &Hive, name: &str) -> Result<()> {
    let delete_data = false;
    let cascade = false;
    let call = arguments(name).with(2, delete_data).with(3, cascade);
    change(hive, DROP_DATABASE, name, call).await
}

/// Returns a database's whole record, if it exists.
async fn read(hive: &Hive, name: &str) -> Result<Option<Struct>> {
    Ok(hive
        .0
        .get(GET_DATABASE, arguments(name))
        .await?
        .and_then(|result| result.child(0).cloned()))
}

/// Alters or drops a database. Hive calls the drop of a database that is not empty invalid.
async fn change(hive: &Hive, method: Method, name: &str, call: Struct) -> Result<()> {
    let result = hive.0.call(method, call).await;
    let Err(thrown) = result.map_err(Fault::into_change_error)? else {
        return Ok(());
    };
    Err(match thrown.exception {
        NoSuchObject => {
            ErrorKind::NoSuchNamespace.with(format!("Namespace does not exist: {name}"))
        }
        Invalid => ErrorKind::NamespaceNotEmpty.with(thrown.message),
        _ => Fault::from(thrown).into_change_error(),
    })
}
