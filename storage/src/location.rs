//! Locations of files and folders. Each place has one canonical spelling, so that comparing the
//! text of two locations compares the places.

use std::fmt;
use std::path::Path;

use crate::{Error, Result};

/// The longest location, in bytes. Object stores allow keys of this length, and the database has to
/// fit locations into an index.
const MAX_LENGTH: usize = 1024;
const MAX_LOCAL_NAME_LENGTH: usize = 255;
const LOCAL_ROOT: &str = "file://";

/// A folder or file: `scheme://authority/a/b`, with no trailing slash and no `.` or `..`.
///
/// Iceberg locations are not URLs. Nothing in them is percent-encoded, and `?` and `#` are
/// ordinary characters.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    text: String,
    /// The index in `text` at which the scheme and the authority end.
    path_start: usize,
}

impl Location {
    /// Parses any spelling of a location into the canonical one. For example, `/x`, `file:/x`,
    /// `file:///x/` and `file://localhost/x` are all one place.
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = |problem: &str| Error::invalid(text, problem);
        if text.len() > MAX_LENGTH {
            let start: String = text.chars().take(64).collect();
            return Err(Error::invalid(
                start + "…",
                format!("it is longer than {MAX_LENGTH} bytes"),
            ));
        }
        if text.chars().any(char::is_control) {
            return Err(Error::invalid(
                text.escape_debug(),
                "it contains a control character",
            ));
        }
        let (root, path) = split_root(text).map_err(invalid)?;
        let local = root == LOCAL_ROOT;
        let mut location = Self {
            path_start: root.len(),
            text: root,
        };
        for segment in path.trim_end_matches('/').split('/').skip(1) {
            match segment {
                "" if local => {}
                "" => return Err(invalid("it contains an empty path segment")),
                "." | ".." => return Err(invalid("it contains a '.' or '..' segment")),
                _ if local && segment.len() > MAX_LOCAL_NAME_LENGTH => {
                    return Err(invalid("a name in it is longer than 255 bytes"));
                }
                _ => location.text.extend(["/", segment]),
            }
        }
        Ok(location)
    }

    /// Makes a location from an absolute local path, which must be UTF-8.
    pub fn from_local_path(path: &Path) -> Result<Self> {
        let text = path
            .to_str()
            .ok_or_else(|| Error::invalid(path.display(), "it is not UTF-8"))?;
        Self::parse(text)
    }

    /// Returns the canonical spelling.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Returns the scheme and the authority, such as `s3://bucket`.
    pub(crate) fn root(&self) -> &str {
        &self.text[..self.path_start]
    }

    /// Returns the path after the scheme and the authority, without a leading slash.
    pub fn key(&self) -> &str {
        self.text[self.path_start..].trim_start_matches('/')
    }

    /// Returns the bucket, Azure's container and host, or HDFS's NameNode or nameservice.
    pub(crate) fn authority(&self) -> &str {
        self.root()
            .split_once("://")
            .map_or("", |(_, authority)| authority)
    }

    /// Returns the text that the key of every file below this folder starts with.
    pub(crate) fn key_prefix(&self) -> String {
        if self.key().is_empty() {
            String::new()
        } else {
            format!("{}/", self.key())
        }
    }

    /// Refuses a location whose canonical scheme is not `scheme`. The error names `storage_type`.
    pub(crate) fn require_scheme(&self, scheme: &str, storage_type: &str) -> Result<()> {
        match self.text.split_once(':') {
            Some((own, _)) if own == scheme => Ok(()),
            _ => Err(Error::invalid(
                self,
                format!("it does not suit storageType {storage_type}"),
            )),
        }
    }

    /// Rewrites the scheme and the authority of canonical `text` in the way that `example` spells
    /// them, such as with `s3a://`. If the two are not in the same bucket, `text` is returned
    /// unchanged.
    pub fn respell(text: &str, example: &str) -> String {
        let respelled = split_root(example).ok().and_then(|(root, path)| {
            let rest = text
                .strip_prefix(&root)
                .filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
            Some(format!("{}{rest}", example.strip_suffix(path)?))
        });
        respelled.unwrap_or_else(|| text.to_owned())
    }

    /// Returns the path of a local file or folder, or `None` for a remote one.
    pub fn local_path(&self) -> Option<&Path> {
        if self.root() != LOCAL_ROOT {
            return None;
        }
        let path = &self.text[self.path_start..];
        Some(Path::new(if path.is_empty() { "/" } else { path }))
    }

    /// Appends a relative path, which may have several segments.
    pub fn join(&self, relative: &str) -> Result<Self> {
        Self::parse(&format!("{}/{relative}", self.text))
    }

    /// Returns the folder above this location, or `None` at the top of a bucket or file system.
    pub fn parent(&self) -> Option<Self> {
        let end = self.text.rfind('/').filter(|end| *end >= self.path_start)?;
        Some(Self {
            text: self.text[..end].to_owned(),
            path_start: self.path_start,
        })
    }

    /// Returns where Hadoop would keep this file's checksum, or `None` for a remote file.
    ///
    /// Hadoop's local file system keeps a checksum beside each file, and refuses a file that no
    /// longer matches it.
    pub fn hadoop_checksum(&self) -> Option<Self> {
        self.local_path()?;
        self.parent()?.join(&format!(".{}.crc", self.name())).ok()
    }

    /// Returns the last segment of the path.
    pub fn name(&self) -> &str {
        self.key().rsplit('/').next().unwrap_or_default()
    }

    /// Whether `other` is this location or lies below it. `/a/b` does not contain `/a/bc`.
    pub fn contains(&self, other: &Self) -> bool {
        other
            .text
            .strip_prefix(&self.text)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// Whether either location contains the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.contains(other) || other.contains(self)
    }
}

/// Splits text into its canonical scheme and authority, and a path that is empty or starts with a
/// slash. Every supported scheme is listed here.
fn split_root(text: &str) -> std::result::Result<(String, &str), &'static str> {
    const NOT_ABSOLUTE: &str = "it must be absolute, such as file:///data/warehouse";
    if text.starts_with('/') {
        return Ok((LOCAL_ROOT.into(), text));
    }
    let (scheme, rest) = text.split_once(':').ok_or(NOT_ABSOLUTE)?;
    if scheme.is_empty() || !scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err(NOT_ABSOLUTE);
    }
    let (authority, path) = match rest.strip_prefix("//") {
        Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
        None => ("", rest),
    };
    match scheme.to_ascii_lowercase().as_str() {
        "file" if !matches!(authority, "" | "localhost") => {
            Err("a local path needs three slashes: file:///…")
        }
        "file" if !path.starts_with('/') => Err(NOT_ABSOLUTE),
        "file" => Ok((LOCAL_ROOT.into(), path)),
        _ if authority.is_empty() => Err("it names no bucket or host"),
        "s3" | "s3a" | "s3n" => Ok((format!("s3://{}", bucket(authority)?), path)),
        "gs" | "gcs" => Ok((format!("gs://{}", bucket(authority)?), path)),
        "abfs" | "abfss" | "wasb" | "wasbs" => {
            Ok((azure_root(&authority.to_ascii_lowercase())?, path))
        }
        "hdfs" => Ok((hdfs_root(authority)?, path)),
        _ => Err("its scheme is none of file, s3, gs, abfs, wasb and hdfs"),
    }
}

/// Checks the name of a bucket, or of an Azure container, account or domain. The name goes into
/// host names and policies, so no character in it may have a special meaning there.
fn bucket(name: &str) -> std::result::Result<&str, &'static str> {
    let plain = name
        .bytes()
        .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-._".contains(&byte));
    let bounded = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.ends_with(|c: char| c.is_ascii_alphanumeric());
    if plain && bounded {
        Ok(name)
    } else {
        Err("a bucket's name has lower-case letters, digits, and '-', '.' or '_' between them")
    }
}

/// Returns the canonical root of an HDFS location. The name of a nameservice keeps its case, since
/// Hadoop's settings are looked up by that name.
fn hdfs_root(authority: &str) -> std::result::Result<String, &'static str> {
    let (host, port) = match authority.split_once(':') {
        Some((host, port)) => (host, Some(port)),
        None => (authority, None),
    };
    let plain = host
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        && !host.starts_with('.');
    match port.map(str::parse::<u16>) {
        None if plain => Ok(format!("hdfs://{host}")),
        Some(Ok(port)) if plain && !host.is_empty() => Ok(format!("hdfs://{host}:{port}")),
        _ => Err("it must start like hdfs://namenode:8020 or hdfs://nameservice"),
    }
}

/// Returns the canonical root of an Azure location. An account's Blob and Data Lake addresses lead
/// to the same files, so both become the Data Lake one.
fn azure_root(authority: &str) -> std::result::Result<String, &'static str> {
    const FORM: &str = "it must start like abfss://container@account.dfs.core.windows.net";
    let (container, host) = authority.split_once('@').ok_or(FORM)?;
    let labels: Vec<_> = host.split('.').collect();
    // An account with a DNS zone's endpoint has the zone after its name, as in `account.z18`.
    let (account, domain) = match &labels[..] {
        [account, "dfs" | "blob", domain @ ..] => ((*account).to_owned(), domain.join(".")),
        [account, zone, "dfs" | "blob", domain @ ..] if zone.starts_with('z') => {
            (format!("{account}.{zone}"), domain.join("."))
        }
        _ => return Err(FORM),
    };
    Ok(format!(
        "abfss://{}@{}.dfs.{}",
        bucket(container)?,
        bucket(&account)?,
        bucket(&domain)?
    ))
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.text == LOCAL_ROOT {
            "file:///"
        } else {
            &self.text
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Location {
        Location::parse(text).unwrap()
    }

    #[test]
    fn spellings_of_a_local_path_are_one_place() {
        for text in [
            "/x/y",
            "file:/x/y",
            "file:///x/y/",
            "FILE://localhost/x//y",
            "file:////x/y",
        ] {
            assert_eq!(at(text).as_str(), "file:///x/y", "{text}");
        }
        assert_eq!(at("file:///").to_string(), "file:///");
    }

    #[test]
    fn spellings_of_a_bucket_are_one_place_and_can_be_restored() {
        let azure = "abfss://c@acct.dfs.core.windows.net/t";
        for (text, canonical) in [
            ("s3a://b/t", "s3://b/t"),
            ("s3n://b/t", "s3://b/t"),
            ("gcs://b/t", "gs://b/t"),
            ("abfs://c@acct.dfs.core.windows.net/t", azure),
            ("wasbs://c@ACCT.blob.core.windows.net/t", azure),
        ] {
            assert_eq!(at(text).as_str(), canonical);
            assert_eq!(Location::respell(canonical, &format!("{text}/file")), text);
        }
        assert_eq!(Location::respell("s3://b2/t", "s3a://b/t"), "s3://b2/t");
        for text in [
            "s3://b*/t",
            "s3://b@evil/t",
            "s3://b:80/t",
            "abfss://acct.dfs.core.windows.net/t",
            "ftp://host/t",
        ] {
            assert!(Location::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn nothing_is_decoded() {
        assert_eq!(
            at("file:///a%2Fb/c?d#e").local_path(),
            Some(Path::new("/a%2Fb/c?d#e"))
        );
    }

    #[test]
    fn containment_ends_at_a_slash() {
        assert!(at("/a/b").contains(&at("/a/b")));
        assert!(at("/a/b").contains(&at("/a/b/c")));
        assert!(at("/").contains(&at("/a")));
        assert!(!at("/a/b").contains(&at("/a/bc")));
        assert!(!at("s3://bucket").contains(&at("s3://bucket2/a")));
    }

    #[test]
    fn ambiguous_locations_are_refused() {
        let long = format!("/{}", "a/".repeat(600));
        for text in [
            "",
            "a/b",
            "file:a",
            "file://host/a",
            "/a/../b",
            "/a/.",
            "s3://b//a",
            "s3:///a",
            "/a\n",
            &long,
        ] {
            assert!(
                matches!(Location::parse(text), Err(Error::InvalidLocation { .. })),
                "{text:?}"
            );
        }
    }
}
