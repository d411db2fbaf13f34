//! Parsers for the values of settings. Their errors say what is expected and do not quote the value.

use nunatak_service::{DatabaseUrl, JOB_KIND_NAMES, JobKind};
use nunatak_text::quantity::duration;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use nunatak_storage::AllowedHosts;
use secrecy::SecretString;

type Result<T> = std::result::Result<T, String>;

const MIN_SECRET_KEY_CHARACTERS: usize = 32;

#[derive(Debug, Clone, Copy)]
pub enum LogFormat {
    Text,
    Json,
}

pub fn log_format(text: &str) -> Result<LogFormat> {
    match text.to_ascii_lowercase().as_str() {
        "text" => Ok(LogFormat::Text),
        "json" => Ok(LogFormat::Json),
        _ => Err("expected text or json".into()),
    }
}

/// Without a trailing slash.
pub fn public_url(text: &str) -> Result<String> {
    let is_plain = |url: &reqwest::Url| {
        ["http", "https"].contains(&url.scheme()) && !text.contains(['@', '?', '#'])
    };
    let url = reqwest::Url::parse(text)
        .ok()
        .filter(is_plain)
        .ok_or("expected an address such as https://catalog.example.com")?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

pub fn socket_address(text: &str) -> Result<SocketAddr> {
    let address = text
        .to_socket_addrs()
        .ok()
        .and_then(|mut addresses| addresses.next());
    address.ok_or_else(|| "expected an address and a port, such as 127.0.0.1:8181".into())
}

/// Made absolute, since it ends up in the locations that clients are given.
pub fn path(text: &str) -> Result<PathBuf> {
    let text = text
        .strip_prefix("file://")
        .or_else(|| text.strip_prefix("file:"))
        .unwrap_or(text);
    let mut clean = PathBuf::new();
    for component in std::path::absolute(text)
        .map_err(|error| error.to_string())?
        .components()
    {
        match component {
            std::path::Component::ParentDir => drop(clean.pop()),
            other => clean.push(other),
        }
    }
    Ok(clean)
}

/// A comma list, or an array from a TOML file.
pub fn list<T>(text: &str, item: fn(&str) -> Result<T>) -> Result<Vec<T>> {
    let items = serde_json::from_str::<Vec<String>>(text)
        .unwrap_or_else(|_| text.split(',').map(Into::into).collect());
    items
        .iter()
        .map(|text| text.trim())
        .filter(|text| !text.is_empty())
        .map(item)
        .collect()
}

pub fn credential(text: &str) -> Result<(String, SecretString)> {
    match text.split_once(':') {
        Some((client_id, secret)) if !client_id.is_empty() && !secret.is_empty() => {
            Ok((client_id.into(), secret.into()))
        }
        _ => Err("expected client-id:secret".into()),
    }
}

pub fn secret_key(text: &str) -> Result<SecretString> {
    let long_enough = text.chars().count() >= MIN_SECRET_KEY_CHARACTERS;
    long_enough
        .then(|| text.into())
        .ok_or_else(|| format!("expected {MIN_SECRET_KEY_CHARACTERS} characters or more"))
}

pub fn switch(text: &str) -> Result<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}

/// The bounds are those of STS.
pub fn credential_lifetime(text: &str) -> Result<Duration> {
    let possible = duration(text)
        .ok()
        .filter(|time| (Duration::from_mins(15)..=Duration::from_hours(12)).contains(time));
    possible.ok_or_else(|| "expected a time from 15m to 12h".into())
}

pub fn hosts(text: &str) -> Result<AllowedHosts> {
    AllowedHosts::parse(&list(text, |host| Ok(host.to_owned()))?)
}

pub fn count(text: &str) -> Result<usize> {
    let count = text
        .parse()
        .ok()
        .filter(|count| (1..=1_000_000).contains(count));
    count.ok_or_else(|| "expected a number from 1 to 1000000".into())
}

pub fn database_url(text: &str) -> Result<DatabaseUrl> {
    match text.split_once(':') {
        None if text == "memory" => Ok(DatabaseUrl::Memory),
        Some(("postgres" | "postgresql", _)) => Ok(DatabaseUrl::Postgres(text.into())),
        Some(("sqlite", rest)) => match rest.strip_prefix("//").unwrap_or(rest).split('?').next() {
            Some(":memory:") => Ok(DatabaseUrl::Memory),
            Some("") | None => Err("expected a file after sqlite://".into()),
            Some(file) => path(file).map(DatabaseUrl::Sqlite),
        },
        _ => Err("expected postgres://…, sqlite://… or memory".into()),
    }
}

pub fn job_kinds(text: &str) -> Result<Vec<JobKind>> {
    let expected = || {
        let names = JOB_KIND_NAMES.map(|(name, _)| name).join(", ");
        format!("expected all, none, or a comma list of {names}")
    };
    let kind_named = |word: &String| {
        let entry = JOB_KIND_NAMES.iter().find(|(name, _)| name == word);
        entry.map(|(_, kind)| *kind).ok_or_else(expected)
    };
    match &list(text, |word| Ok(word.to_ascii_lowercase()))?[..] {
        [] => Err(expected()),
        [only] if only == "all" => Ok(JobKind::all()),
        [only] if only == "none" => Ok(Vec::new()),
        words => words.iter().map(kind_named).collect(),
    }
}
