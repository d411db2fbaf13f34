//! Reads and checks the TOML file that `nunatak apply` takes.
//!
//! The file may hold secrets, so an error says where the problem is and avoids quoting the value.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use nunatak_api_spec::management::{
    ConnectionConfigInfo, EngineTrust, Grant, MaintenanceOperation, Preset, StorageConfigInfo,
};
use nunatak_api_spec::policy::{PolicyLevel, PolicyTarget};
use nunatak_api_spec::{Secret, StringMap};
use nunatak_text::{dotted, file, signing_secret, toml_file};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::restrictions::{self, DeclaredRestrictions};
use crate::commands::engines::EngineSettings;

/// The whole file. Each map is keyed by the name of the object that is declared.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Declarations {
    pub principal_roles: Option<BTreeMap<String, PrincipalRole>>,
    pub principals: Option<BTreeMap<String, Principal>>,
    /// `None` leaves the webhooks to someone else, where an empty table says that there are none.
    pub webhooks: Option<BTreeMap<String, Webhook>>,
    #[serde(default)]
    pub catalogs: BTreeMap<String, Catalog>,
}

impl Declarations {
    /// Whether the file says who can log in. If not, it concerns only its catalogs and webhooks.
    pub fn has_people(&self) -> bool {
        self.principal_roles.is_some() || self.principals.is_some()
    }

    /// Every principal role that the file declares, or gives to someone, or gives something to.
    pub fn mentioned_roles(&self) -> BTreeSet<&String> {
        let declared = self.principal_roles.iter().flat_map(BTreeMap::keys);
        let principals = self.principals.iter().flat_map(BTreeMap::values);
        let catalog_roles = self.catalogs.values().flat_map(|it| it.roles.values());
        declared
            .chain(principals.flat_map(|principal| &principal.roles))
            .chain(catalog_roles.flat_map(|role| &role.held_by))
            .collect()
    }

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
    /// A second secret that works too, while clients move over to `client_secret`.
    pub previous_client_secret: Option<Secret>,
    /// The principal roles that the principal holds.
    #[serde(default)]
    pub roles: BTreeSet<String>,
    /// What the principal is trusted to do as an engine. The next two are allowed only with it.
    trusted_engine: Option<String>,
    #[serde(default)]
    trino_catalogs: StringMap,
    #[serde(default)]
    trino_open_catalogs: BTreeSet<String>,
}

impl Principal {
    pub fn engine_settings(&self) -> EngineSettings {
        EngineSettings {
            trusted_engine: self.trusted_engine.clone(),
            trino_catalogs: self.trino_catalogs.clone(),
            trino_open_catalogs: self.trino_open_catalogs.clone(),
        }
    }

    fn check_engine_settings(&self) -> Result<(), String> {
        let Some(trust) = &self.trusted_engine else {
            if self.trino_catalogs.is_empty() && self.trino_open_catalogs.is_empty() {
                return Ok(());
            }
            return Err("trinoCatalogs and trinoOpenCatalogs need a trustedEngine".into());
        };
        if EngineTrust::from_name(trust).is_none() {
            let known = EngineTrust::ALL.map(EngineTrust::as_str);
            return Err(format!("trustedEngine is {}", known.join(" or ")));
        }
        let is_one_name =
            |name: &String| !name.is_empty() && !name.contains(',') && name.trim() == name;
        if !self.trino_open_catalogs.iter().all(is_one_name) {
            return Err("each item of trinoOpenCatalogs is one name, with no comma".into());
        }
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub url: String,
    pub catalog: Option<String>,
    #[serde(default)]
    pub actions: Vec<String>,
    /// If there is none, the server generates a signing secret when it creates the webhook.
    pub secret: Option<Secret>,
    /// `None` keeps the headers that the server has, where an empty table removes them.
    pub headers: Option<BTreeMap<String, Secret>>,
}

/// A catalog. Its settings have the same form as in the management API, and the server checks them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Catalog {
    #[serde(default)]
    pub properties: BTreeMap<String, Property>,
    pub storage_config_info: Option<Strict<StorageConfigInfo>>,
    pub connection_config_info: Option<Strict<ConnectionConfigInfo>>,
    /// Whether the catalog is a read-only copy of another, which sends notifications.
    #[serde(default)]
    pub mirror: bool,
    /// Each namespace is given as the list of its levels.
    #[serde(default)]
    pub namespaces: Vec<Vec<String>>,
    #[serde(default)]
    pub roles: BTreeMap<String, CatalogRole>,
    /// Each is keyed by its namespace and its name, with dots between them.
    #[serde(default)]
    pub policies: BTreeMap<String, Policy>,
    /// `None` leaves the restrictions alone, where an empty table says that there are none.
    pub restrictions: Option<DeclaredRestrictions>,
}

impl Catalog {
    /// The catalog roles that any declared restriction excepts.
    pub fn excepted_roles(&self) -> BTreeSet<&String> {
        let tables = self.restrictions.iter().flat_map(BTreeMap::values);
        let restrictions = tables.flat_map(BTreeMap::values);
        restrictions.flat_map(|it| &it.except).collect()
    }

    pub fn has_settings(&self) -> bool {
        !self.properties.is_empty()
            || self.storage_config_info.is_some()
            || self.connection_config_info.is_some()
    }

    pub fn routes_to(&self, other: &str) -> bool {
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
    pub held_by: BTreeSet<String>,
    #[serde(default)]
    grants: Vec<Strict<Grant>>,
    #[serde(default)]
    presets: Vec<PresetGrant>,
}

impl CatalogRole {
    /// The role's grants, including those that its presets stand for.
    pub fn grants(&self) -> impl Iterator<Item = Grant> {
        let of_presets = self.presets.iter().flat_map(PresetGrant::grants);
        let listed = self.grants.iter().map(|grant| grant.parsed.clone());
        listed.chain(of_presets)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PresetGrant {
    preset: Preset,
    /// The whole catalog is written as an empty list, so that a forgotten key does not open it.
    namespace: Vec<String>,
}

impl PresetGrant {
    fn grants(&self) -> Vec<Grant> {
        self.preset.grants(&self.namespace)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Policy {
    #[serde(rename = "type")]
    pub policy_type: String,
    pub description: Option<String>,
    /// A table, or JSON in a string.
    content: Value,
    #[serde(default)]
    pub attached_to: Vec<Strict<PolicyTarget>>,
}

impl Policy {
    /// The content as the API takes it.
    pub fn content(&self) -> String {
        match &self.content {
            Value::String(json) => json.clone(),
            table => table.to_string(),
        }
    }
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

/// Reads the file, and replaces each `${NAME}` and `${file:PATH}` in its strings.
pub fn read(path: &Path) -> Result<Declarations, String> {
    let in_file = |problem: String| format!("{}: {problem}", path.display());
    let table = toml_file::read(path)?;
    let mut document = serde_json::to_value(table).map_err(|error| in_file(error.to_string()))?;
    expand_all(&mut document, &value_of).map_err(in_file)?;
    let declared: Declarations = serde_path_to_error::deserialize(document).map_err(|error| {
        let problem = without_value(error.inner());
        in_file(format!("{}: {problem}", error.path()))
    })?;
    check(&declared).map_err(in_file)?;
    Ok(declared)
}

/// Makes the checks that concern more than one value.
fn check(declared: &Declarations) -> Result<(), String> {
    for (name, principal) in declared.principals.iter().flatten() {
        let engine = principal.check_engine_settings();
        engine.map_err(|problem| format!("principals.{name}: {problem}"))?;
        for (key, is_given) in [
            ("clientId", principal.client_id.is_some()),
            (
                "previousClientSecret",
                principal.previous_client_secret.is_some(),
            ),
        ] {
            if is_given && principal.client_secret.is_none() {
                return Err(format!("principals.{name}: {key} needs a clientSecret"));
            }
        }
    }
    for (name, webhook) in declared.webhooks.iter().flatten() {
        if let Some(secret) = &webhook.secret {
            let key = signing_secret::parse(secret.expose());
            key.map_err(|problem| format!("webhooks.{name}: {problem}"))?;
        }
    }
    for (catalog, declared) in &declared.catalogs {
        if declared.mirror && declared.connection_config_info.is_some() {
            return Err(format!(
                "catalogs.{catalog}: a mirror has no connectionConfigInfo"
            ));
        }
        if let Some(restrictions) = &declared.restrictions {
            let checked = restrictions::check(restrictions);
            checked.map_err(|problem| format!("catalogs.{catalog}.restrictions.{problem}"))?;
        }
        for (name, policy) in &declared.policies {
            let place = format!("catalogs.{catalog}.policies.{name}");
            if !dotted::split(name).is_ok_and(|parts| parts.len() > 1) {
                return Err(format!("{place}: name a policy as \"NAMESPACE.POLICY\""));
            }
            if MaintenanceOperation::of_policy_type(&policy.policy_type).is_none() {
                let types = MaintenanceOperation::ALL.map(MaintenanceOperation::policy_type);
                return Err(format!(
                    "{place}.type: expected one of {}",
                    types.join(", ")
                ));
            }
            if !policy
                .attached_to
                .iter()
                .all(|it| has_fitting_path(&it.parsed))
            {
                return Err(format!(
                    "{place}.attachedTo: path is left out for a catalog, and is otherwise a \
                     namespace's levels, or those and a table's name"
                ));
            }
        }
    }
    Ok(())
}

fn has_fitting_path(target: &PolicyTarget) -> bool {
    let length = target.path.as_ref().map_or(0, Vec::len);
    match target.level {
        PolicyLevel::Catalog => length == 0,
        PolicyLevel::Namespace => length > 0,
        PolicyLevel::TableLike => length > 1,
    }
}

/// Returns what `${reference}` stands for, which must not be empty.
fn value_of(reference: &str) -> Result<String, String> {
    if let Some(path) = reference.strip_prefix("file:") {
        let content = file::read_secret(Path::new(path));
        return content.map_err(|problem| format!("${{{reference}}}: {problem}"));
    }
    let value = std::env::var(reference).ok();
    value
        .filter(|value| !value.is_empty())
        .ok_or_else(|| format!("the environment variable {reference} is not set"))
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
fn expand_all(
    value: &mut Value,
    value_of: &impl Fn(&str) -> Result<String, String>,
) -> Result<(), String> {
    match value {
        Value::String(text) => *text = expand(text, value_of)?,
        Value::Array(items) => {
            for item in items {
                expand_all(item, value_of)?;
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                expand_all(field, value_of)?;
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
    Ok(())
}

/// Replaces each `${…}` with what it refers to. `$${` stands for a literal `${`.
fn expand(
    text: &str,
    value_of: &impl Fn(&str) -> Result<String, String>,
) -> Result<String, String> {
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
        let value = value_of(name)?;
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
            "A" => Ok("${B}".to_owned()),
            _ => super::value_of(name),
        };
        let expand = |text| super::expand(text, &variable);
        assert_eq!(expand("x${A}y$${C}$").unwrap(), "x${B}y${C}$");
        assert!(expand("${B}").unwrap_err().contains("B is not set"));
        assert!(expand("${A").is_err());
    }
}
