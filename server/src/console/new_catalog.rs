//! Adding a catalog. The form's fields are named after the API's, such as `storage.S3.endpoint`, and the API's own
//! rules check them.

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
    Ok(Reply::Page(
        "new_catalog.html",
        json!({"catalogs": others.iter().map(|other| other.catalog.as_str()).collect::<Value>()}),
    ))
}

pub async fn submit(session: Session, form: Form) -> Answer {
    let catalog = catalog_of(&form)?;
    if form.intent() == "test" {
        return Ok(Reply::Page(
            "checks.html",
            json!({"reports": catalogs::try_out(&session, catalog).await?}),
        ));
    }
    let name = Name::new(catalogs::create(&session, catalog).await?.name)?;
    if form.is_set("open-to-administrators") {
        let grant = Grant {
            object: GrantObject::Catalog,
            privilege: Privilege::CatalogManageContent,
        };
        grants::add(&session, &name, &Name::new(CATALOG_ADMIN)?, &grant).await?;
    }
    Ok(Reply::done(&Place::catalog(name).path(), "created"))
}

/// The filled fields whose names start with `prefix`. A name that ends in `?` is a switch, and in `[]` a list of words.
fn section(form: &Form, prefix: &str) -> Map<String, Value> {
    let filled = form
        .0
        .pairs()
        .filter_map(|(name, value)| Some((name.strip_prefix(prefix)?, value.trim())));
    let typed =
        |(name, value): (&str, &str)| match (name.strip_suffix('?'), name.strip_suffix("[]")) {
            (Some(switch), _) => (switch.to_owned(), true.into()),
            (_, Some(list)) => (list.to_owned(), value.split_whitespace().collect()),
            _ => (name.to_owned(), value.into()),
        };
    filled
        .filter(|(_, value)| !value.is_empty())
        .map(typed)
        .collect()
}

/// A field with a `key = value` on each line.
fn assignments<'a>(form: &'a Form, field: &str) -> Result<Vec<(&'a str, &'a str)>> {
    let lines = form
        .text(field)
        .lines()
        .zip(1..)
        .filter(|(line, _)| !line.trim().is_empty());
    let assignment = |(line, number): (&'a str, u32)| {
        // The line goes unquoted, since it may hold a secret.
        let pair = line.split_once('=').ok_or_else(|| {
            ErrorKind::BadRequest.with(format!("Line {number} of {field} has no ="))
        })?;
        Ok((pair.0.trim(), pair.1.trim()))
    };
    lines.map(assignment).collect()
}

fn routes(form: &Form) -> Result<Vec<Value>> {
    let mut routes = Vec::new();
    for (field, names_table) in [("namespace-routes", false), ("table-routes", true)] {
        for (name, catalog) in assignments(form, field)? {
            let mut namespace: Vec<String> =
                dotted::split(name)?.into_iter().map(Into::into).collect();
            let table = namespace.pop_if(|_| names_table);
            routes.push(json!({"namespace": namespace, "table": table, "catalog": catalog}));
        }
    }
    Ok(routes)
}

fn catalog_of(form: &Form) -> Result<Catalog> {
    let mut catalog = json!({"name": form.text("name"), "properties": assignments(form, "properties")?.into_iter().collect::<Value>()});
    let backend = form.text("type");
    let storage = form.text("storage");
    let login = form.text("login");
    if backend != ROUTED {
        catalog["properties"][DEFAULT_BASE_LOCATION] = form.text("location").into();
        let mut settings = section(form, &format!("storage.{storage}."));
        settings.extend(section(form, "storage.any."));
        settings.insert("storageType".into(), storage.into());
        settings.insert(
            "credentials".into(),
            section(form, &format!("keys.{storage}.")).into(),
        );
        catalog["storageConfigInfo"] = settings.into();
    }
    if backend != "INTERNAL" {
        let mut connection = section(form, "connection.");
        let mut parameters = section(form, &format!("login.{login}."));
        parameters.extend(
            form.optional("login")
                .map(|login| ("authenticationType".into(), login.into())),
        );
        connection.insert("connectionType".into(), backend.into());
        connection.insert("authenticationParameters".into(), parameters.into());
        connection.insert(
            "properties".into(),
            assignments(form, "connection-properties")?
                .into_iter()
                .collect(),
        );
        if backend == ROUTED {
            connection.insert("routes".into(), routes(form)?.into());
        }
        (catalog["type"], catalog["connectionConfigInfo"]) = ("EXTERNAL".into(), connection.into());
    }
    serde_path_to_error::deserialize(catalog)
        .map_err(|error| ErrorKind::BadRequest.with(error.to_string()))
}
