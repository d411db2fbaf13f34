//! The rules for a catalog's properties.

use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{CASE_SENSITIVE, DEFAULT_BASE_LOCATION};
use nunatak_api_spec::scan::PLANNING_MODE;
use nunatak_catalog::{ErrorKind, PlanningMode, Result};

use crate::credential_names::looks_like_credential;

/// Every client receives the properties, so none may be a credential. The error does not quote the value.
pub fn check(properties: &StringMap) -> Result<()> {
    if let Some((key, _)) = properties.iter().find(|(key, value)| looks_like_credential(key, value)) {
        return Err(ErrorKind::BadRequest.with(format!(
            "Property {key} looks like a credential, and a catalog's properties are sent to every client. \
             Give storage keys in storageConfigInfo.credentials, which is never returned"
        )));
    }
    if let Some(other) = properties.get(PLANNING_MODE).filter(|mode| PlanningMode::parse(mode).is_none()) {
        return Err(
            ErrorKind::BadRequest.with(format!("{PLANNING_MODE} must be client or server, not '{other}'"))
        );
    }
    match properties.get(CASE_SENSITIVE).map(String::as_str) {
        None | Some("true" | "false") => Ok(()),
        Some(other) => {
            Err(ErrorKind::BadRequest.with(format!("{CASE_SENSITIVE} must be true or false, not '{other}'")))
        }
    }
}

/// The properties after an update. Those that the catalog cannot do without carry over if left out.
pub fn replace(current: &StringMap, mut next: StringMap) -> Result<StringMap> {
    for key in [DEFAULT_BASE_LOCATION, CASE_SENSITIVE] {
        if let Some(value) = current.get(key) {
            next.entry(key.into()).or_insert_with(|| value.clone());
        }
    }
    check(&next).map(|()| next)
}
