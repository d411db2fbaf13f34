//! The page that adds a catalog.
//!
//! The form's fields are named after those of the management API, as in `storage.S3.endpoint`. This
//! module only arranges them into the API's request, which the API's own rules then check.

use nunatak_api_spec::management::{Catalog, DEFAULT_BASE_LOCATION, Grant, GrantObject, Privilege};
use nunatak_catalog::{ErrorKind, Name, Result};
use serde_json::{Map, Value, json};

use super::place::Place;
use super::reply::{Answer, Form, Reply};
use nunatak_api_spec::management::ROUTED;
use nunatak_service::CATALOG_ADMIN;
use nunatak_service::operations::{Session, catalogs, grants};
use nunatak_text::dotted;

pub async fn form(session: Session) -> Answer {
    let others = super::catalogs::covered(&session, None).await?;
    let names: Value = others.iter().map(|other| other.catalog.as_str()).collect();
    Ok(Reply::Page("new_catalog.html", json!({"catalogs": names})))
}

/// Creates the catalog, or only tests its settings if the visitor pressed that button.
pub async fn submit(session: Session, form: Form) -> Answer {
    let catalog = catalog_of(&form)?;
    if form.intent() == "test" {
        let reports = catalogs::try_out(&session, catalog).await?;
        return Ok(Reply::Page("checks.html", json!({"reports": reports})));
    }
    let name = Name::new(catalogs::create(&session, catalog).await?.catalog.name)?;
    if form.is_set("open-to-administrators") {
        let grant = Grant {
            object: GrantObject::Catalog,
            privilege: Privilege::CatalogManageContent,
        };
        grants::add(&session, &name, &Name::new(CATALOG_ADMIN)?, &grant).await?;
    }
    Ok(Reply::done(&Place::catalog(name).path(), "created"))
}

/// Collects the filled fields whose names start with `prefix`, under the rest of their names. A
/// name that ends in `?` is a checkbox, and one that ends in `[]` is a list of words.
fn section(form: &Form, prefix: &str) -> Map<String, Value> {
    let mut section = Map::new();
    for (field, value) in form.0.pairs() {
        let Some(name) = field.strip_prefix(prefix) else {
            continue;
        };
        let value = value.trim();
        if value.is_empty() {
            continue;
        }
        if let Some(name) = name.strip_suffix('?') {
            section.insert(name.to_owned(), true.into());
        } else if let Some(name) = name.strip_suffix("[]") {
            section.insert(name.to_owned(), value.split_whitespace().collect());
        } else {
            section.insert(name.to_owned(), value.into());
        }
    }
    section
}

/// Reads a text area that has a `key = value` on each line.
fn assignments<'a>(form: &'a Form, field: &str) -> Result<Vec<(&'a str, &'a str)>> {
    let mut pairs = Vec::new();
    for (index, line) in form.text(field).lines().enumerate() {
        if line.trim().is_empty() {
            continue;
        }
        let Some((key, value)) = line.split_once('=') else {
            // The message does not quote the line, since the line may hold a secret.
            let number = index + 1;
            return Err(ErrorKind::BadRequest.with(format!("Line {number} of {field} has no =")));
        };
        pairs.push((key.trim(), value.trim()));
    }
    Ok(pairs)
}

/// Reads the rules of a routed catalog, each of which is a line `dotted.name = catalog`.
fn routes(form: &Form) -> Result<Vec<Value>> {
    let mut routes = Vec::new();
    for (field, names_table) in [("namespace-routes", false), ("table-routes", true)] {
        for (name, catalog) in assignments(form, field)? {
            let mut namespace: Vec<String> =
                dotted::split(name)?.into_iter().map(Into::into).collect();
            let table = if names_table { namespace.pop() } else { None };
            routes.push(json!({"namespace": namespace, "table": table, "catalog": catalog}));
        }
    }
    Ok(routes)
}

/// Builds `storageConfigInfo` from the fields of the chosen type of storage.
fn storage_config(form: &Form) -> Value {
    let storage = form.text("storage");
    let credentials = section(form, &format!("keys.{storage}."));
    let mut settings = section(form, &format!("storage.{storage}."));
    settings.extend(section(form, "storage.any."));
    settings.insert("storageType".into(), storage.into());
    settings.insert("credentials".into(), credentials.into());
    settings.into()
}

/// Builds `connectionConfigInfo` for an external or a routed catalog.
fn connection_config(form: &Form, backend: &str) -> Result<Value> {
    let login = form.text("login");
    let mut authentication = section(form, &format!("login.{login}."));
    if !login.is_empty() {
        authentication.insert("authenticationType".into(), login.into());
    }
    let properties = assignments(form, "connection-properties")?;

    let mut connection = section(form, "connection.");
    connection.insert("connectionType".into(), backend.into());
    connection.insert("authenticationParameters".into(), authentication.into());
    connection.insert("properties".into(), properties.into_iter().collect());
    if backend == ROUTED {
        connection.insert("routes".into(), routes(form)?.into());
    }
    Ok(connection.into())
}

/// Builds the JSON that an API client would send, and reads it as the API would.
fn catalog_of(form: &Form) -> Result<Catalog> {
    let properties: Value = assignments(form, "properties")?.into_iter().collect();
    let mut catalog = json!({"name": form.text("name"), "properties": properties});
    let backend = form.text("type");
    if backend != ROUTED {
        catalog["properties"][DEFAULT_BASE_LOCATION] = form.text("location").into();
        catalog["storageConfigInfo"] = storage_config(form);
    }
    if backend != "INTERNAL" {
        catalog["type"] = "EXTERNAL".into();
        catalog["connectionConfigInfo"] = connection_config(form, backend)?;
    }
    serde_path_to_error::deserialize(catalog)
        .map_err(|error| ErrorKind::BadRequest.with(error.to_string()))
}
