//! The rules for a catalog's properties.

use nunatak_api_spec::StringMap;
use nunatak_api_spec::management::{CASE_SENSITIVE, DEFAULT_BASE_LOCATION};
use nunatak_catalog::{ErrorKind, Result};

/// Words that mark a key as a credential wherever they stand in it, once punctuation is removed.
const SECRET_WORDS: [&str; 12] = [
    "oauthtokentype",
    "secret",
    "password",
    "passwd",
    "accesskey",
    "privatekey",
    "apikey",
    "accountkey",
    "sharedkey",
    "sastoken",
    "connectionstring",
    "credentialsjson",
];
/// These mark one only at its end: `token` is a credential, and `token-refresh-enabled` is not.
const SECRET_ENDINGS: [&str; 8] =
    ["token", "credential", "credentials", "authorization", "cookie", "ssekey", "cryptionkey", "jsonkey"];

/// Every client receives the properties, so none may be a credential. The error does not quote the value.
pub fn check(properties: &StringMap) -> Result<()> {
    if let Some((key, _)) = properties.iter().find(|(key, value)| looks_like_credential(key, value)) {
        return Err(ErrorKind::BadRequest.with(format!(
            "Property {key} looks like a credential, and a catalog's properties are sent to every client. \
             Give storage keys in storageConfigInfo.credentials, which is never returned"
        )));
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
    check(&next)?;
    let ignores_case =
        |properties: &StringMap| properties.get(CASE_SENSITIVE).is_some_and(|value| value == "false");
    if ignores_case(current) != ignores_case(&next) {
        return Err(
            ErrorKind::BadRequest.with(format!("{CASE_SENSITIVE} is fixed when a catalog is created"))
        );
    }
    Ok(next)
}

fn looks_like_credential(key: &str, value: &str) -> bool {
    let letters: String =
        key.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect();
    let named_so = SECRET_WORDS.iter().any(|word| letters.contains(word))
        || SECRET_ENDINGS.iter().any(|ending| letters.ends_with(ending));
    let is_switch = value.eq_ignore_ascii_case("true") || value.eq_ignore_ascii_case("false");
    let url_with_password = reqwest::Url::parse(value.trim_start_matches("jdbc:")).is_ok_and(|url| {
        url.password().is_some() || url.query_pairs().any(|(name, _)| name == "password" || name == "sig")
    });
    (named_so && !is_switch) || url_with_password
}
