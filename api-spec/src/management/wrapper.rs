//! Reads the bodies that Polaris takes with or without their wrapper, as in `{"grant": {…}}`. Its
//! own guides often leave the wrapper out.

use serde::Deserializer;
use serde::de::{Deserialize, DeserializeOwned, Error};
use serde_json::Map;

/// Reads a body that has the field `wrapper`, or else consists of that field's value.
pub(super) fn read<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
    wrapper: &str,
) -> Result<T, D::Error> {
    let mut body = Map::deserialize(deserializer)?;
    if !body.contains_key(wrapper) {
        // Fields that belong beside the wrapper are found there too.
        let bare = body.clone();
        body.insert(wrapper.into(), bare.into());
    }
    serde_path_to_error::deserialize(serde_json::Value::from(body)).map_err(D::Error::custom)
}

/// Implements `Deserialize` for a request whose first field is a wrapper that may be left out.
macro_rules! optional_wrapper {
    ($request:ident, $wrapper:literal, { $($(#[$option:meta])* $field:ident: $kind:ty),+ }) => {
        impl<'de> serde::Deserialize<'de> for $request {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                #[derive(serde::Deserialize)]
                #[serde(rename_all = "camelCase")]
                struct Wrapped { $($(#[$option])* $field: $kind),+ }

                let Wrapped { $($field),+ } = super::wrapper::read(deserializer, $wrapper)?;
                Ok(Self { $($field),+ })
            }
        }
    };
}
pub(super) use optional_wrapper;
