//! The rules for a catalog's properties.

use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{
    ALLOW_MAINTENANCE, CASE_SENSITIVE, DEFAULT_BASE_LOCATION, DROP_HOLD, FOLDER_SUFFIX,
    KEEP_REPLACED_CLEANED, KEEP_UNUSED_CLEANED, SHARED_DELTA_LOG_STORE,
};
use nunatak_api_spec::scan::PLANNING_MODE;
use nunatak_catalog::{ErrorKind, PlanningMode, Result};
use nunatak_metadata::properties::MERGE_APPENDS;
use nunatak_text::credential_names::looks_like_credential;
use nunatak_text::quantity::duration_with_unit;

/// Validates the properties that the server understands, and refuses any that looks like a
/// credential, because every client receives them all. That error does not quote the value.
pub fn check(properties: &StringMap) -> Result<()> {
    if let Some((key, _)) = properties
        .iter()
        .find(|(key, value)| looks_like_credential(key, value))
    {
        return Err(ErrorKind::BadRequest.with(format!(
            "Property {key} looks like a credential, and a catalog's properties are sent to every \
             client. Give storage keys in storageConfigInfo.credentials, which is never returned"
        )));
    }
    if let Some(other) = properties.get(PLANNING_MODE)
        && PlanningMode::parse(other).is_none()
    {
        return Err(ErrorKind::BadRequest.with(format!(
            "{PLANNING_MODE} must be client or server, not '{other}'"
        )));
    }
    for key in [DROP_HOLD, KEEP_UNUSED_CLEANED, KEEP_REPLACED_CLEANED] {
        let Some(text) = properties.get(key) else {
            continue;
        };
        let invalid = |problem| ErrorKind::BadRequest.with(format!("{key}: {problem}"));
        let duration = duration_with_unit(text).map_err(|problem| invalid(problem.to_string()))?;
        if key == KEEP_UNUSED_CLEANED && duration.is_zero() {
            return Err(invalid(
                "a cleaned table would go before it could be read".into(),
            ));
        }
    }
    for key in [
        CASE_SENSITIVE,
        ALLOW_MAINTENANCE,
        SHARED_DELTA_LOG_STORE,
        MERGE_APPENDS,
        FOLDER_SUFFIX,
    ] {
        if let Some(other) = properties.get(key)
            && other.parse::<bool>().is_err()
        {
            return Err(
                ErrorKind::BadRequest.with(format!("{key} must be true or false, not '{other}'"))
            );
        }
    }
    Ok(())
}

/// Returns the properties after an update. The base location and the case sensitivity carry over if
/// the update leaves them out, because the catalog cannot do without them.
pub fn replace(current: &StringMap, mut next: StringMap) -> Result<StringMap> {
    for key in [DEFAULT_BASE_LOCATION, CASE_SENSITIVE] {
        if let Some(value) = current.get(key) {
            next.entry(key.into()).or_insert_with(|| value.clone());
        }
    }
    check(&next)?;
    Ok(next)
}
