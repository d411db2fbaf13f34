//! Parsers for the values of settings. An error says what was expected and does not quote the
//! value, which may be a secret.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Component, PathBuf};
use std::time::Duration;

use nunatak_catalog::Name;
use nunatak_service::{DatabaseUrl, JOB_KIND_NAMES, JobKind, MemoryLimit, PostgresOptions};
use nunatak_storage::{AllowedHosts, Authorities};
use nunatak_text::quantity::{byte_count, duration};
use secrecy::SecretString;
use tracing::level_filters::LevelFilter;

type Result<T> = std::result::Result<T, String>;

const MIN_SECRET_KEY_CHARACTERS: usize = 32;

/// How log lines are written.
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

pub fn log_level(text: &str) -> Result<LevelFilter> {
    text.parse()
        .map_err(|_| "expected off, error, warn, info or debug".into())
}

pub fn name(text: &str) -> Result<Name> {
    Name::new(text).map_err(|error| error.message)
}

/// Parses an HTTP or HTTPS address that has no user, query or fragment. The result has no trailing
/// slash, so that paths can be appended to it.
pub fn public_url(text: &str) -> Result<String> {
    let is_plain = !text.contains(['@', '?', '#']);
    match reqwest::Url::parse(text) {
        Ok(url) if is_plain && matches!(url.scheme(), "http" | "https") => {
            Ok(url.as_str().trim_end_matches('/').to_owned())
        }
        _ => Err("expected an address such as https://catalog.example.com".into()),
    }
}

/// Parses `host:port`. A host name is resolved, and its first address is used.
pub fn socket_address(text: &str) -> Result<SocketAddr> {
    let address = text
        .to_socket_addrs()
        .ok()
        .and_then(|mut addresses| addresses.next());
    address.ok_or_else(|| "expected an address and a port, such as 127.0.0.1:8181".into())
}

/// Parses a path or a `file:` URL. The result is absolute and has no `..`, because it becomes part
/// of the locations that clients are given.
pub fn path(text: &str) -> Result<PathBuf> {
    let text = text
        .strip_prefix("file://")
        .or_else(|| text.strip_prefix("file:"))
        .unwrap_or(text);
    let absolute = std::path::absolute(text).map_err(|error| error.to_string())?;
    let mut clean = PathBuf::new();
    for component in absolute.components() {
        if component == Component::ParentDir {
            clean.pop();
        } else {
            clean.push(component);
        }
    }
    Ok(clean)
}

/// Parses a comma list, or a JSON array of strings, which is how an array in the TOML file arrives.
pub fn list<T>(text: &str, parse_item: fn(&str) -> Result<T>) -> Result<Vec<T>> {
    let items = serde_json::from_str::<Vec<String>>(text)
        .unwrap_or_else(|_| text.split(',').map(Into::into).collect());
    items
        .iter()
        .map(|text| text.trim())
        .filter(|text| !text.is_empty())
        .map(parse_item)
        .collect()
}

/// Parses `client-id:secret`.
pub fn credential(text: &str) -> Result<(String, SecretString)> {
    match text.split_once(':') {
        Some((client_id, secret)) if !client_id.is_empty() && !secret.is_empty() => {
            Ok((client_id.into(), secret.into()))
        }
        _ => Err("expected client-id:secret".into()),
    }
}

pub fn secret_key(text: &str) -> Result<SecretString> {
    if text.chars().count() < MIN_SECRET_KEY_CHARACTERS {
        return Err(format!(
            "expected {MIN_SECRET_KEY_CHARACTERS} characters or more"
        ));
    }
    Ok(text.into())
}

pub fn switch(text: &str) -> Result<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}

/// Parses how long a vended credential lasts. The limits are those that AWS STS puts on a session.
pub fn credential_lifetime(text: &str) -> Result<Duration> {
    let allowed = Duration::from_mins(15)..=Duration::from_hours(12);
    match duration(text) {
        Ok(time) if allowed.contains(&time) => Ok(time),
        _ => Err("expected a time from 15m to 12h".into()),
    }
}

pub fn memory_limit(text: &str) -> Result<MemoryLimit> {
    let bytes = byte_count(text)?;
    if bytes < MemoryLimit::SMALLEST_BYTES as u64 {
        let megabytes = MemoryLimit::SMALLEST_BYTES >> 20;
        return Err(format!("expected {megabytes}MB or more"));
    }
    Ok(MemoryLimit::new(bytes))
}

pub fn hosts(text: &str) -> Result<AllowedHosts> {
    let hosts = list(text, |host| Ok(host.to_owned()))?;
    AllowedHosts::parse(&hosts)
}

/// Parses a list of hosts in which, as in `NO_PROXY`, `.example.com` stands for `*.example.com`.
pub fn bypass_list(text: &str) -> Result<AllowedHosts> {
    let hosts = list(text, |host| {
        let star = if host.starts_with('.') { "*" } else { "" };
        Ok(format!("{star}{host}"))
    })?;
    AllowedHosts::parse(&hosts)
}

/// Reads the PEM file that the text names.
pub fn authorities(text: &str) -> Result<Authorities> {
    Authorities::parse(&nunatak_text::file::read(&path(text)?)?)
}

pub fn count(text: &str) -> Result<usize> {
    match text.parse() {
        Ok(count @ 1..=1_000_000) => Ok(count),
        _ => Err("expected a number from 1 to 1000000".into()),
    }
}

pub fn database_connections(text: &str) -> Result<usize> {
    let fewest = PostgresOptions::FEWEST_CONNECTIONS;
    match count(text) {
        Ok(count) if count >= fewest => Ok(count),
        _ => Err(format!("expected a number, {fewest} or more")),
    }
}

/// PostgreSQL would silently cut a longer name short.
pub fn schema_name(text: &str) -> Result<String> {
    if text.len() > 63 || text.contains(char::is_control) {
        return Err("expected a name of at most 63 bytes".into());
    }
    Ok(text.to_owned())
}

/// Parses a switch, or for how long reads are summed.
pub fn read_period(text: &str) -> Result<Option<Duration>> {
    match switch(text) {
        Ok(is_on) => Ok(is_on.then_some(Duration::from_mins(1))),
        Err(_) => match duration(text) {
            Ok(period) => Ok(Some(period)),
            Err(_) => Err("expected true, false, or a time such as 10m".into()),
        },
    }
}

/// Parses a collector's address, and returns the one to which traces are posted.
pub fn otlp_endpoint(text: &str) -> Result<String> {
    const PATH: &str = "/v1/traces";
    let url = public_url(text).map_err(|_| "expected an address such as http://collector:4318")?;
    Ok(format!("{}{PATH}", url.trim_end_matches(PATH)))
}

pub fn database_url(text: &str) -> Result<DatabaseUrl> {
    match text.split_once(':') {
        None if text == "memory" => Ok(DatabaseUrl::Memory),
        Some(("postgres" | "postgresql", _)) => Ok(DatabaseUrl::Postgres(text.into())),
        Some(("sqlite", rest)) => sqlite_url(rest),
        _ => Err("expected postgres://…, sqlite://… or memory".into()),
    }
}

/// Parses what follows `sqlite:`. Any query is ignored.
fn sqlite_url(text: &str) -> Result<DatabaseUrl> {
    let text = text.strip_prefix("//").unwrap_or(text);
    match text.split('?').next() {
        Some(":memory:") => Ok(DatabaseUrl::Memory),
        Some("") | None => Err("expected a file after sqlite://".into()),
        Some(file) => path(file).map(DatabaseUrl::Sqlite),
    }
}

/// Parses `all`, `none`, or a list of the kinds of background work that this replica takes.
pub fn job_kinds(text: &str) -> Result<Vec<JobKind>> {
    let expected = || {
        let names = JOB_KIND_NAMES.map(|(name, _)| name).join(", ");
        format!("expected all, none, or a comma list of {names}")
    };
    let kind_named = |word: &String| {
        let entry = JOB_KIND_NAMES.iter().find(|(name, _)| name == word);
        entry.map(|(_, kind)| *kind).ok_or_else(expected)
    };
    let words = list(text, |word| Ok(word.to_ascii_lowercase()))?;
    match words.as_slice() {
        [] => Err(expected()),
        [only] if only == "all" => Ok(JobKind::all()),
        [only] if only == "none" => Ok(Vec::new()),
        words => words.iter().map(kind_named).collect(),
    }
}
