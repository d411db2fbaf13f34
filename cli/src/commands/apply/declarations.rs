//! Reads and checks the TOML file that `nunatak apply` takes.
//!
//! The file may hold secrets, so an error says where the problem is and avoids quoting the value.

use std::collections::BTreeMap;
use std::path::Path;

use nunatak_api_spec::Secret;
use nunatak_api_spec::management::{ConnectionConfigInfo, Grant, StorageConfigInfo};
use nunatak_text::toml_file;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// The whole file. Each map is keyed by the name of the object that is declared.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Declarations {
    #[serde(default)]
    pub principal_roles: BTreeMap<String, PrincipalRole>,
    #[serde(default)]
    pub principals: BTreeMap<String, Principal>,
    #[serde(default)]
    pub catalogs: BTreeMap<String, Catalog>,
}

impl Declarations {
    /// Orders the catalogs so that each comes after those that it routes to.
    pub fn catalogs_in_order(&self) -> Vec<(&String, &Catalog)> {
        let mut ordered = Vec::new();
        let mut waiting: Vec<_> = self.catalogs.iter().collect();
        while !waiting.is_empty() {
            let is_ready =
                |catalog: &Catalog| !waiting.iter().any(|(name, _)| catalog.routes_to(name));
            let first_ready = waiting.iter().position(|(_, catalog)| is_ready(catalog));
            // If none is ready, the routes form a cycle. The server refuses that, and says why.
            ordered.push(waiting.remove(first_ready.unwrap_or(0)));
        }
        ordered
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PrincipalRole {
    /// Whether OIDC users hold the role, through their groups.
    #[serde(default)]
    pub federated: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Principal {
    /// Allowed only together with `client_secret`. It defaults to the principal's name.
    pub client_id: Option<String>,
    /// If there is none, the server generates a credential when it creates the principal.
    pub client_secret: Option<Secret>,
    /// The principal roles that the principal holds.
    #[serde(default)]
    pub roles: Vec<String>,
}

/// A catalog. Its settings have the same form as in the management API, and the server checks them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Catalog {
    #[serde(default)]
    pub properties: BTreeMap<String, Property>,
    pub storage_config_info: Option<Strict<StorageConfigInfo>>,
    pub connection_config_info: Option<Strict<ConnectionConfigInfo>>,
    /// Each namespace is given as the list of its levels.
    #[serde(default)]
    pub namespaces: Vec<Vec<String>>,
    #[serde(default)]
    pub roles: BTreeMap<String, CatalogRole>,
}

impl Catalog {
    fn routes_to(&self, other: &str) -> bool {
        let Some(connection) = &self.connection_config_info else {
            return false;
        };
        let target = &connection.parsed.target;
        let routes = target.routes.as_deref().unwrap_or_default();
        target.default_catalog.as_deref() == Some(other)
            || routes.iter().any(|route| route.catalog == other)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct CatalogRole {
    /// The principal roles that hold this role.
    #[serde(default)]
    pub held_by: Vec<String>,
    #[serde(default)]
    pub grants: Vec<Strict<Grant>>,
}

/// The value of a catalog property. Properties are strings, so a TOML number or boolean is
/// converted to one.
pub struct Property(pub String);

impl<'de> Deserialize<'de> for Property {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text)),
            value @ (Value::Number(_) | Value::Bool(_)) => Ok(Self(value.to_string())),
            _ => Err(D::Error::custom(
                "a property has one value; quote a key that holds a dot",
            )),
        }
    }
}

/// A value of the management API's type `T` that has no unknown keys.
///
/// The API itself ignores unknown keys, as Polaris does. In a file that would hide mistakes: a
/// grant with the type `catalog` that also names a namespace would reach the whole catalog.
pub struct Strict<T> {
    pub parsed: T,
    /// The value as the file has it. Unlike `parsed`, it keeps its secrets when it is serialized.
    pub written: Value,
}

/// The keys that the API's types read but never serialize.
const WRITE_ONLY_KEYS: [&str; 2] = ["credentials", "storageName"];

impl<'de, T: Serialize + DeserializeOwned> Deserialize<'de> for Strict<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = Value::deserialize(deserializer)?;
        let parsed = T::deserialize(&written).map_err(D::Error::custom)?;
        let round_trip = serde_json::to_value(&parsed).map_err(D::Error::custom)?;
        if let Some(key) = unknown_key(&written, &round_trip) {
            return Err(D::Error::custom(format!(
                "`{key}` is not a field of this type"
            )));
        }
        Ok(Self { parsed, written })
    }
}

/// Finds a top-level key that was lost when `written` was parsed and serialized again.
fn unknown_key<'a>(written: &'a Value, round_trip: &Value) -> Option<&'a str> {
    for (key, value) in written.as_object()? {
        // A known field may be left out of the JSON when it is an empty table.
        let is_empty_table = value.as_object().is_some_and(|table| table.is_empty());
        let is_known = round_trip.get(key).is_some() || WRITE_ONLY_KEYS.contains(&key.as_str());
        if !is_empty_table && !is_known {
            return Some(key);
        }
    }
    None
}

/// Reads the file, and replaces each `${NAME}` in its strings with that environment variable.
pub fn read(path: &Path) -> Result<Declarations, String> {
    let in_file = |problem: String| format!("{}: {problem}", path.display());
    let table = toml_file::read(path)?;
    let mut document = serde_json::to_value(table).map_err(|error| in_file(error.to_string()))?;
    expand_all(&mut document, &|name| std::env::var(name).ok()).map_err(in_file)?;
    let declared: Declarations = serde_path_to_error::deserialize(document).map_err(|error| {
        let problem = without_value(error.inner());
        in_file(format!("{}: {problem}", error.path()))
    })?;
    for (name, principal) in &declared.principals {
        if principal.client_id.is_some() && principal.client_secret.is_none() {
            return Err(in_file(format!(
                "principals.{name}: clientId needs a clientSecret"
            )));
        }
    }
    Ok(declared)
}

/// Returns serde's message for an error. For a value of the wrong type, that message quotes the
/// value, which may be a secret, so only the part that says what was expected is kept.
fn without_value(error: &serde_json::Error) -> String {
    let message = error.to_string();
    if message.starts_with("invalid type")
        && let Some((_, expected)) = message.rsplit_once(", expected ")
    {
        return format!("expected {expected}");
    }
    message
}

/// Applies [`expand`] to every string in a document. Keys are left as they are.
fn expand_all(value: &mut Value, variable: &impl Fn(&str) -> Option<String>) -> Result<(), String> {
    match value {
        Value::String(text) => *text = expand(text, variable)?,
        Value::Array(items) => {
            for item in items {
                expand_all(item, variable)?;
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                expand_all(field, variable)?;
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
    Ok(())
}

/// Replaces each `${NAME}` with the variable's value, which must not be empty. `$${` stands for a
/// literal `${`.
fn expand(text: &str, variable: &impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded += before;
            expanded += "${";
            rest = after;
            continue;
        }
        let (name, after) = after.split_once('}').ok_or("a ${ is not closed")?;
        let value = variable(name)
            .filter(|value| !value.is_empty())
            .ok_or_else(|| format!("the environment variable {name} is not set"))?;
        expanded += before;
        expanded += &value;
        rest = after;
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    #[test]
    fn variables_are_replaced_once_and_must_be_set() {
        let variable = |name: &str| match name {
            "A" => Some("${B}".to_owned()),
            _ => None,
        };
        let expand = |text| super::expand(text, &variable);
        assert_eq!(expand("x${A}y$${C}$").unwrap(), "x${B}y${C}$");
        assert!(expand("${B}").unwrap_err().contains("B is not set"));
        assert!(expand("${A").is_err());
    }
}
