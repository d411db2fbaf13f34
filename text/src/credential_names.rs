//! Recognizes the settings that hold a credential, and so must not be shown or stored unsealed.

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
/// Words that mark a key as a credential only at its end: `token` is a credential, but
/// `token-refresh-enabled` is not.
const SECRET_ENDINGS: [&str; 8] = [
    "token",
    "credential",
    "credentials",
    "authorization",
    "cookie",
    "ssekey",
    "cryptionkey",
    "jsonkey",
];

/// Returns true if the key is named like a credential and its value is not just `true` or `false`,
/// or if the value is a URL that holds a password or a signature.
pub fn looks_like_credential(key: &str, value: &str) -> bool {
    let letters: String = key
        .chars()
        .filter(char::is_ascii_alphanumeric)
        .map(|c| c.to_ascii_lowercase())
        .collect();
    let has_secret_name = SECRET_WORDS.iter().any(|word| letters.contains(word))
        || SECRET_ENDINGS
            .iter()
            .any(|ending| letters.ends_with(ending));
    let is_switch = value.eq_ignore_ascii_case("true") || value.eq_ignore_ascii_case("false");
    let url_with_password = url::Url::parse(value.trim_start_matches("jdbc:")).is_ok_and(|url| {
        url.password().is_some()
            || url
                .query_pairs()
                .any(|(name, _)| name == "password" || name == "sig")
    });
    (has_secret_name && !is_switch) || url_with_password
}
