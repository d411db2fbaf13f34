//! The file that `nunatak apply` reads.

use std::collections::BTreeMap;
use std::path::Path;

use nunatak_api_spec::Secret;
use nunatak_api_spec::management::{ConnectionConfigInfo, Grant, StorageConfigInfo};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use nunatak_text::toml_file;

/// Each kind by name.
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PrincipalRole {
    #[serde(default)]
    pub federated: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Principal {
    /// By default, its name. It needs a secret.
    pub client_id: Option<String>,
    pub client_secret: Option<Secret>,
    #[serde(default)]
    pub roles: Vec<String>,
}

/// Its settings are those of the management API, which checks them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Catalog {
    #[serde(default)]
    pub properties: BTreeMap<String, Property>,
    pub storage_config_info: Option<Exact<StorageConfigInfo>>,
    pub connection_config_info: Option<Exact<ConnectionConfigInfo>>,
    #[serde(default)]
    pub namespaces: Vec<Vec<String>>,
    #[serde(default)]
    pub roles: BTreeMap<String, CatalogRole>,
}

impl Declarations {
    /// Each after those that it routes to. The server refuses a cycle.
    pub fn catalogs_in_order(&self) -> Vec<(&String, &Catalog)> {
        let (mut ordered, mut waiting): (_, Vec<_>) = (Vec::new(), self.catalogs.iter().collect());
        while !waiting.is_empty() {
            let is_ready = |(_, catalog): &(_, &Catalog)| {
                !waiting.iter().any(|(name, _)| catalog.routes_to(name))
            };
            ordered.push(waiting.remove(waiting.iter().position(is_ready).unwrap_or(0)));
        }
        ordered
    }
}

impl Catalog {
    fn routes_to(&self, other: &str) -> bool {
        self.connection_config_info
            .as_ref()
            .is_some_and(|connection| {
                let target = &connection.parsed.target;
                let routed = target.routes.iter().flatten().map(|route| &route.catalog);
                routed
                    .chain(&target.default_catalog)
                    .any(|catalog| catalog == other)
            })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct CatalogRole {
    /// Principal roles.
    #[serde(default)]
    pub held_by: Vec<String>,
    #[serde(default)]
    pub grants: Vec<Exact<Grant>>,
}

/// TOML has numbers and switches, and properties are text.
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

/// A body of the management API that has no key to spare. The API ignores those, as Polaris does, and a
/// grant on the catalog that also names a namespace would then reach further than its author meant.
pub struct Exact<T> {
    pub parsed: T,
    /// With the secrets, which `parsed` does not give back.
    pub written: Value,
}

const WRITE_ONLY_KEYS: [&str; 2] = ["credentials", "storageName"];

impl<'de, T: Serialize + DeserializeOwned> Deserialize<'de> for Exact<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = Value::deserialize(deserializer)?;
        let parsed = T::deserialize(&written).map_err(D::Error::custom)?;
        let kept = serde_json::to_value(&parsed).map_err(D::Error::custom)?;
        let is_set = |value: &Value| value.as_object().is_none_or(|table| !table.is_empty());
        let mut keys = written
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| is_set(value))
            .map(|(key, _)| key);
        match keys.find(|key| kept.get(key).is_none() && !WRITE_ONLY_KEYS.contains(&key.as_str())) {
            Some(key) => Err(D::Error::custom(format!(
                "`{key}` is not a field of this type"
            ))),
            None => Ok(Self { parsed, written }),
        }
    }
}

pub fn read(path: &Path) -> Result<Declarations, String> {
    let in_file = |problem: String| format!("{}: {problem}", path.display());
    let mut document =
        serde_json::to_value(toml_file::read(path)?).map_err(|error| in_file(error.to_string()))?;
    expand_all(&mut document, &|name| std::env::var(name).ok()).map_err(in_file)?;
    let declared: Declarations = serde_path_to_error::deserialize(document).map_err(|error| {
        // serde quotes a text that stands where it expects something else, and that may be a secret.
        let problem = error.inner().to_string();
        let expected = problem
            .rsplit_once(", expected ")
            .filter(|_| problem.starts_with("invalid type"));
        in_file(format!(
            "{}: {}",
            error.path(),
            expected.map_or_else(|| problem.clone(), |(_, what)| format!("expected {what}"))
        ))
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

fn expand_all(value: &mut Value, variable: &impl Fn(&str) -> Option<String>) -> Result<(), String> {
    match value {
        Value::String(text) => expand(text, variable).map(|expanded| *text = expanded),
        Value::Array(items) => items
            .iter_mut()
            .try_for_each(|item| expand_all(item, variable)),
        Value::Object(fields) => fields
            .values_mut()
            .try_for_each(|field| expand_all(field, variable)),
        _ => Ok(()),
    }
}

/// Replaces each `${NAME}`. `$${` stands for a plain `${`.
fn expand(text: &str, variable: &impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (name, after) = after.split_once('}').ok_or("a ${ is not closed")?;
        let value = variable(name).filter(|value| !value.is_empty());
        expanded.extend([
            before,
            &value.ok_or_else(|| format!("the environment variable {name} is not set"))?,
        ]);
        rest = after;
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    #[test]
    fn variables_are_replaced_once_and_must_be_set() {
        let expand = |text| super::expand(text, &|name| (name == "A").then(|| "${B}".to_owned()));
        assert_eq!(expand("x${A}y$${C}$").unwrap(), "x${B}y${C}$");
        assert!(expand("${B}").unwrap_err().contains("B is not set") && expand("${A").is_err());
    }
}
