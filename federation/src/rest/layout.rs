//! Reads what a service's `/v1/config` says about its routes, and builds addresses from that.

use nunatak_api_spec::StringMap;
use nunatak_catalog::{Kind, Namespace, Operation, TableName, url_segment};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use serde::Deserialize;
use serde_json::Value;

use super::{Profile, access};

/// The reply to `/v1/config`.
#[derive(Deserialize)]
pub(super) struct Config {
    defaults: Option<serde_json::Map<String, Value>>,
    overrides: Option<serde_json::Map<String, Value>>,
    endpoints: Option<Vec<String>>,
    #[serde(rename = "idempotency-key-lifetime")]
    idempotency_key_lifetime: Option<Value>,
}

/// Where a service's routes are, and which of them it has.
pub(crate) struct Layout {
    /// The one of the profile's roots at which `/v1/config` answered.
    pub root: String,
    /// The start of every route's address, up to and including the prefix.
    pub(super) base: String,
    /// What goes between the levels of a namespace in an address.
    separator: String,
    pub(super) unsupported: Vec<Operation>,
    pub(super) takes_idempotency_keys: bool,
    /// The settings by which the service's clients find the object store.
    pub(super) store_config: StringMap,
    /// A random number that is new each time that `/v1/config` is read. Cached replies are keyed by
    /// it, so that they last no longer than this layout.
    pub(super) reading: u64,
}

impl Layout {
    pub(super) fn new(root: &str, config: Config, profile: &Profile) -> Self {
        let settings = access::texts(
            config
                .defaults
                .into_iter()
                .chain(config.overrides)
                .flatten(),
        );
        // Our token goes wherever the setting `uri` leads, so that is followed only within the same
        // server.
        let origin = |address: &str| Url::parse(address).ok().map(|url| url.origin());
        let moved = settings
            .get("uri")
            .filter(|uri| origin(uri) == origin(root))
            .map(|uri| uri.trim_end_matches('/'));
        let shortened = profile.routes_below.and_then(|path| {
            let start = root.rfind(&format!("{path}/"))?;
            root.get(..start + path.len())
        });
        let routes = moved.or(shortened).unwrap_or(root);
        // The prefix may hold slashes and escapes, and goes into the path as it is.
        let prefix = settings
            .get("prefix")
            .map_or("", |prefix| prefix.trim_matches('/'));
        let separator = settings
            .get("namespace-separator")
            .filter(|separator| !separator.is_empty());
        let advertised = config.endpoints.filter(|endpoints| !endpoints.is_empty());
        let is_served = |operation: &Operation| match &advertised {
            Some(endpoints) => endpoints.contains(&operation.endpoint()),
            // The specification's default is the routes that existed before `endpoints` did.
            None => {
                let is_newer = Operation::on(Kind::View).contains(operation)
                    || Operation::ON_FUNCTIONS.contains(operation)
                    || *operation == Operation::Unregister;
                !is_newer
            }
        };
        Self {
            root: root.to_owned(),
            base: format!("{routes}/v1/{prefix}")
                .trim_end_matches('/')
                .to_owned(),
            separator: separator.map_or_else(
                || Namespace::SEPARATOR.into(),
                |text| percent_decode_str(text).decode_utf8_lossy().into_owned(),
            ),
            unsupported: Operation::all()
                .filter(|operation| !operation.is_on_generic_tables())
                .filter(|operation| !is_served(operation) || profile.lacks.contains(operation))
                .collect(),
            takes_idempotency_keys: config.idempotency_key_lifetime.is_some(),
            store_config: access::store_config(&settings),
            reading: fastrand::u64(..),
        }
    }

    /// Joins a namespace's levels into one segment of a path, or one value in a query.
    pub(super) fn joined(&self, namespace: &Namespace) -> String {
        let separator = percent_encoding::utf8_percent_encode(
            &self.separator,
            percent_encoding::NON_ALPHANUMERIC,
        );
        namespace
            .levels()
            .map(url_segment)
            .collect::<Vec<_>>()
            .join(&separator.to_string())
    }

    pub(super) fn namespace(&self, namespace: &Namespace) -> String {
        format!("{}/namespaces/{}", self.base, self.joined(namespace))
    }

    /// The address of a namespace's tables or views.
    pub(super) fn collection(&self, kind: Kind, namespace: &Namespace) -> String {
        format!("{}/{}s", self.namespace(namespace), kind.as_str())
    }

    /// The address of one table or view.
    pub(super) fn tabular(&self, kind: Kind, name: &TableName) -> String {
        format!(
            "{}/{}",
            self.collection(kind, &name.namespace),
            url_segment(name.name.as_str())
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    const ROOT: &str = "https://catalog.invalid/api";

    fn layout(config: Value) -> Layout {
        Layout::new(ROOT, from_value(config).unwrap(), &Profile::default())
    }

    #[test]
    fn the_config_decides_the_prefix_and_the_separator() {
        let namespace = Namespace::new(["a b", "c"]).unwrap();
        let plain = layout(json!({}));
        assert_eq!(
            plain.namespace(&namespace),
            format!("{ROOT}/v1/namespaces/a%20b%1Fc")
        );
        let configured = layout(json!({
            "defaults": {"prefix": "overridden", "namespace-separator": "%2E"},
            "overrides": {"prefix": "/x/y%7Cz/"},
        }));
        assert_eq!(
            configured.namespace(&namespace),
            format!("{ROOT}/v1/x/y%7Cz/namespaces/a%20b%2Ec")
        );
    }

    #[test]
    fn a_new_address_is_followed_only_within_the_same_server() {
        let base = |uri: &str| layout(json!({"overrides": {"uri": uri}})).base;
        assert_eq!(
            base("https://catalog.invalid/moved/"),
            "https://catalog.invalid/moved/v1"
        );
        assert_eq!(base("https://other.invalid/api"), format!("{ROOT}/v1"));
        assert_eq!(base("http://catalog.invalid/api"), format!("{ROOT}/v1"));
    }

    #[test]
    fn a_service_that_lists_no_endpoints_has_tables_and_no_views() {
        let tables = Operation::Load(Kind::Table);
        let views = Operation::Load(Kind::View);
        let silent = layout(json!({"endpoints": []})).unsupported;
        assert!(silent.contains(&views) && !silent.contains(&tables));
        let explicit = layout(json!({"endpoints": [views.endpoint()]})).unsupported;
        assert!(explicit.contains(&tables) && !explicit.contains(&views));
    }
}
