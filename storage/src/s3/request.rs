//! Decides whether an S3 request stays within a scope. Pure, and built on lists of what is allowed, so an
//! operation or parameter that we do not know is refused.

use std::borrow::Cow;
use std::collections::BTreeMap;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::Url;
use serde::Deserialize;

use crate::{Access, Error, Result, Scope};

const LISTING: &[&str] = &[
    "list-type",
    "prefix",
    "delimiter",
    "continuation-token",
    "start-after",
    "marker",
    "max-keys",
    "encoding-type",
    "fetch-owner",
];
/// The `x-amz-` headers that a request may carry, by how their names go on. The others set ACLs, locks
/// or redirects, or name a second object.
const HEADERS: &[&str] = &[
    "checksum-",
    "content-sha256",
    "copy-source",
    "date",
    "decoded-content-length",
    "expected-bucket-owner",
    "meta-",
    "metadata-directive",
    "mp-object-size",
    "request-payer",
    "sdk-checksum-algorithm",
    "security-token",
    "server-side-encryption",
    "storage-class",
    "tagging",
    "te",
    "trailer",
    "user-agent",
];
const HARMLESS_ACLS: [&str; 2] = ["private", "bucket-owner-full-control"];

/// A request as a client wants to send it. Header names are in lower case.
pub(super) struct Request<'a> {
    pub method: &'a str,
    pub uri: &'a str,
    pub headers: &'a BTreeMap<String, String>,
    pub body: Option<&'a str>,
    /// The store reads a continuation token as a key to start after.
    pub token_is_key: bool,
}

/// One of the store's addresses.
pub(super) struct Store {
    pub url: Url,
    /// Whether a bucket may stand in front of the host. A store that does not expect that would take the
    /// key's first segment for the bucket.
    pub bucket_in_host: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Approved {
    pub uri: String,
    /// The decision rested on the body, so the signature has to cover it.
    pub binds_body: bool,
}

fn refuse<T>(reason: impl std::fmt::Display) -> Result<T> {
    Err(Error::NotAllowed(format!(
        "The request is not signed: {reason}"
    )))
}

fn decoded(text: &str) -> Result<Cow<'_, str>> {
    percent_decode_str(text)
        .decode_utf8()
        .or_else(|_| refuse("it is not UTF-8"))
}

pub(super) fn approve(request: &Request<'_>, stores: &[Store], scope: &Scope) -> Result<Approved> {
    let url = Url::parse(request.uri)
        .map_err(|error| Error::InvalidRequest(format!("The uri is not valid: {error}")))?;
    // What is checked is the parsed address, and that is also what is signed and returned.
    let (bucket, key) = locate(&url, stores)?;
    let parameters: BTreeMap<Cow<'_, str>, Cow<'_, str>> = url.query_pairs().collect();
    if parameters.len() != url.query_pairs().count()
        || url.query().is_some_and(|query| query.contains([';', '+']))
    {
        return refuse("its query can be read in two ways");
    }
    let only = |allowed: &[&str]| match parameters
        .keys()
        .find(|name| *name != "x-id" && !allowed.contains(&name.as_ref()))
    {
        Some(name) => refuse(format_args!("the parameter '{name}' is not allowed here")),
        None => Ok(()),
    };
    let has = |name: &str| parameters.contains_key(name);
    let mut approved = Approved {
        uri: url.to_string(),
        binds_body: false,
    };

    match (request.method, key.as_str()) {
        ("GET", "") => {
            only(LISTING)?;
            let prefix = parameters.get("prefix").map_or("", AsRef::as_ref);
            if scope.folders.iter().any(|folder| {
                folder.authority() == bucket && folder.key() == prefix && !prefix.is_empty()
            }) {
                // Without its slash, the folder's own name would also list siblings that start the same.
                approved.uri = with_prefix(&url, &format!("{prefix}/"));
            } else {
                check_key(scope, &bucket, prefix)?;
            }
            // SeaweedFS lists from the starting point's folder, whatever the prefix says.
            let starts = ["marker", "start-after"]
                .into_iter()
                .chain(request.token_is_key.then_some("continuation-token"));
            for start in starts
                .filter_map(|name| parameters.get(name))
                .filter(|start| !start.is_empty())
            {
                check_key(scope, &bucket, start)?;
            }
        }
        ("POST", "") if has("delete") => {
            only(&["delete"])?;
            keys_to_delete(request.body)?
                .iter()
                .try_for_each(|key| check_key(scope, &bucket, key))?;
            approved.binds_body = true;
        }
        (_, "") => return refuse("it concerns the whole bucket"),
        ("GET" | "HEAD", _) => {
            only(&["partNumber", "uploadId", "max-parts", "part-number-marker"])?
        }
        ("PUT", _) => only(&["partNumber", "uploadId"])?,
        ("POST", _) if has("uploads") || has("uploadId") => only(&["uploads", "uploadId"])?,
        ("DELETE", _) => only(&["uploadId"])?,
        (method, _) => return refuse(format_args!("{method} is not allowed here")),
    }
    if !key.is_empty() {
        check_key(scope, &bucket, &key)?;
    }
    if !matches!(request.method, "GET" | "HEAD") && scope.access != Access::ReadWrite {
        return refuse("writing needs TABLE_WRITE_DATA");
    }
    check_headers(request.headers, scope)?;
    Ok(approved)
}

/// The bucket and the decoded key, whether the bucket is in the host or in the path.
fn locate(url: &Url, stores: &[Store]) -> Result<(String, String)> {
    let host = url.host_str().unwrap_or_default();
    for Store {
        url: endpoint,
        bucket_in_host,
    } in stores
    {
        if (endpoint.scheme(), endpoint.port()) != (url.scheme(), url.port()) {
            continue;
        }
        let Some(path) = url
            .path()
            .strip_prefix(endpoint.path().trim_end_matches('/'))
            .and_then(|path| path.strip_prefix('/'))
        else {
            continue;
        };
        let (bucket, key) = match host.strip_suffix(endpoint.host_str().unwrap_or_default()) {
            Some("") => path.split_once('/').unwrap_or((path, "")),
            Some(front) if *bucket_in_host && front.ends_with('.') => {
                (front.trim_end_matches('.'), path)
            }
            _ => continue,
        };
        return Ok((bucket.to_owned(), decoded(key)?.into_owned()));
    }
    refuse("it is not addressed to the catalog's store")
}

fn check_key(scope: &Scope, bucket: &str, key: &str) -> Result<()> {
    // S3 takes these literally, but stores that keep objects in files resolve them.
    if key
        .split(['/', '\\'])
        .any(|segment| matches!(segment.trim(), "." | ".."))
        || key.contains(char::is_control)
    {
        return refuse("a key contains '.', '..' or a control character");
    }
    if scope
        .folders
        .iter()
        .any(|folder| folder.authority() == bucket && key.starts_with(&folder.key_prefix()))
    {
        Ok(())
    } else {
        refuse(format_args!("s3://{bucket}/{key} is outside the table"))
    }
}

fn check_headers(headers: &BTreeMap<String, String>, scope: &Scope) -> Result<()> {
    for (name, value) in headers {
        match name.strip_prefix("x-amz-") {
            Some("copy-source") => {
                if value.contains(['?', '#', ',', '+']) {
                    return refuse(
                        "the source of the copy names a version, or can be read in two ways",
                    );
                }
                let source = decoded(value)?;
                let (bucket, key) = source
                    .trim_start_matches('/')
                    .split_once('/')
                    .unwrap_or_default();
                check_key(scope, bucket, key)?;
            }
            Some("acl") if HARMLESS_ACLS.contains(&value.as_str()) => {}
            Some(rest)
                if !HEADERS.iter().any(|allowed| rest.starts_with(allowed))
                    || rest.contains("snowball") =>
            {
                return refuse(format_args!("the header {name} is not allowed"));
            }
            _ => {}
        }
    }
    Ok(())
}

fn keys_to_delete(body: Option<&str>) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, rename_all = "PascalCase")]
    struct Delete {
        #[serde(rename = "@xmlns")]
        _namespace: Option<String>,
        #[serde(rename = "Quiet")]
        _quiet: Option<String>,
        object: Vec<Object>,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, rename_all = "PascalCase")]
    struct Object {
        key: String,
    }

    let Some(body) = body else {
        return refuse("a bulk delete needs its body, so that its keys can be checked");
    };
    // Comments, CDATA and entity definitions are where two XML parsers may see different keys.
    match quick_xml::de::from_str::<Delete>(body) {
        Ok(delete) if !body.contains("<!") => {
            Ok(delete.object.into_iter().map(|object| object.key).collect())
        }
        _ => refuse("the body is not a plain list of keys to delete"),
    }
}

fn with_prefix(url: &Url, prefix: &str) -> String {
    let encoded = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let pairs = url.query_pairs().map(|(name, value)| {
        format!(
            "{name}={}",
            encoded(if name == "prefix" { prefix } else { &value })
        )
    });
    let mut changed = url.clone();
    changed.set_query(Some(&pairs.collect::<Vec<_>>().join("&")));
    changed.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Location;

    const STORE: &str = "https://s3.example.com";

    fn ask(
        access: Access,
        line: &str,
        header: Option<(&str, &str)>,
        body: Option<&str>,
    ) -> Result<Approved> {
        let (method, uri) = line.split_once(' ').unwrap();
        let uri = if uri.starts_with('/') {
            format!("{STORE}{uri}")
        } else {
            uri.to_owned()
        };
        let headers = header
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .into_iter()
            .collect();
        let scope = Scope::new(vec![Location::parse("s3://b/wh/t").unwrap()], access, "p").unwrap();
        let stores = [STORE, "http://paths.example.com"].map(|url| Store {
            url: url.parse().unwrap(),
            bucket_in_host: url == STORE,
        });
        approve(
            &Request {
                method,
                uri: &uri,
                headers: &headers,
                body,
                token_is_key: true,
            },
            &stores,
            &scope,
        )
    }

    fn passes(access: Access, line: &str) -> bool {
        ask(access, line, None, None).is_ok()
    }

    #[test]
    fn reads_need_read_access_and_writes_write_access() {
        for line in [
            "GET /b/wh/t/f",
            "HEAD https://b.s3.example.com/wh/t/a%3Db/f",
            "GET /b?list-type=2&prefix=wh%2Ft%2F",
            "GET /b/?prefix=wh/t/data",
        ] {
            assert!(passes(Access::Read, line), "{line}");
        }
        for line in [
            "PUT /b/wh/t/f?x-id=PutObject",
            "POST /b/wh/t/f?uploads",
            "PUT /b/wh/t/f?partNumber=1&uploadId=u",
            "POST /b/wh/t/f?uploadId=u",
            "DELETE /b/wh/t/f",
        ] {
            assert!(
                passes(Access::ReadWrite, line) && !passes(Access::Read, line),
                "{line}"
            );
        }
    }

    #[test]
    fn nothing_outside_the_table_passes() {
        for line in [
            "GET /b/wh/t2/f",
            "GET /b/wh/t",
            "GET /other/wh/t/f",
            "GET /b/wh/t/../u/f",
            "GET /b/wh/t/%2e%2e/u/f",
            "GET /b/wh/t%2F..%2Fu/f",
            "GET /b/wh/t/..%5Cu",
            "GET /b",
            "GET /",
            "GET /b?prefix=wh/",
            "GET /b?prefix=wh/t2",
            "GET /b?prefix=wh/t/&prefix=",
            "GET /b?prefix=wh/t/&policy",
            "GET /b?prefix=wh/t/&marker=wh/t2/0",
            "GET /b?prefix=wh/t/&start-after=wh/t2/0",
            "GET /b?prefix=wh/t/&continuation-token=wh/t2/0",
            "GET /b?uploads&prefix=wh/t/",
            "HEAD /b",
            "DELETE /b",
            "PUT /b?policy",
            "PUT /b/wh/t/f?acl",
            "DELETE /b/wh/t/f?versionId=1",
            "POST /b/wh/t/f?restore",
            "PATCH /b/wh/t/f",
            "GET https://evil.example/b/wh/t/f",
            "GET https://bs3.example.com/wh/t/f",
            "GET http://s3.example.com/b/wh/t/f",
            "GET https://s3.example.com:8443/b/wh/t/f",
            "GET https://other.s3.example.com/b/wh/t/f",
            "GET http://b.paths.example.com/wh/t/f",
        ] {
            assert!(
                matches!(
                    ask(Access::ReadWrite, line, None, None),
                    Err(Error::NotAllowed(_))
                ),
                "{line}"
            );
        }
    }

    #[test]
    fn a_listing_of_the_folders_name_is_narrowed_to_the_folder() {
        let approved = ask(Access::Read, "GET /b?list-type=2&prefix=wh/t", None, None).unwrap();
        assert_eq!(
            approved.uri,
            format!("{STORE}/b?list-type=2&prefix=wh%2Ft%2F")
        );
    }

    #[test]
    fn the_source_of_a_copy_and_other_headers_are_checked() {
        let with = |name, value| {
            ask(
                Access::ReadWrite,
                "PUT /b/wh/t/f",
                Some((name, value)),
                None,
            )
            .is_ok()
        };
        assert!(
            with("x-amz-copy-source", "/b/wh/t/g")
                && with("x-amz-copy-source", "b/wh%2Ft%2Fg")
                && with("x-amz-acl", "private")
        );
        for source in [
            "b/wh/t2/g",
            "/other/wh/t/g",
            "b/wh/t/%2E%2E/u/g",
            "b/wh/t/g?versionId=1",
            "b/wh/t/g,b/wh/u/g",
            "",
        ] {
            assert!(!with("x-amz-copy-source", source), "{source}");
        }
        assert!(
            !with("x-amz-acl", "public-read")
                && !with("x-amz-grant-read", "id=x")
                && !with("x-amz-rename-source", "wh/u/g")
        );
    }

    #[test]
    fn every_key_of_a_bulk_delete_is_checked() {
        let delete = |inside: &str| {
            let body = format!(
                r#"<?xml version="1.0"?><Delete xmlns="x"><Object><Key>wh/t/a&amp;b</Key></Object><Quiet>true</Quiet>{inside}</Delete>"#
            );
            ask(Access::ReadWrite, "POST /b?delete", None, Some(&body))
        };
        assert!(
            delete("<Object><Key>wh/t/c</Key></Object>")
                .unwrap()
                .binds_body
        );
        for inside in [
            "<Object><Key>wh/t2/c</Key></Object>",
            "<Object><Key>wh/t/c</Key><Key>wh/u/c</Key></Object>",
            "<Object><Key>wh/t/c</Key><VersionId>1</VersionId></Object>",
            "<Object><Key>wh/t/<!-- -->c</Key></Object>",
            "<Object><Key>wh/t/&#46;./u</Key></Object>",
            "<object><Key>wh/u/c</Key></object>",
        ] {
            assert!(delete(inside).is_err(), "{inside}");
        }
        assert!(!passes(Access::ReadWrite, "POST /b?delete"));
    }
}
