//! Decides whether an S3 request stays within a scope, before the server signs it.
//!
//! The decision does no I/O. It rests on lists of what is allowed, so an S3 operation, a parameter
//! or an `x-amz-` header that is not known here is refused. So is a request that the store might
//! read differently than this code does.

use std::borrow::Cow;
use std::collections::BTreeMap;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::Url;
use serde::Deserialize;

use crate::{Access, Error, Result, Scope};

/// The query parameters that a listing of objects may have.
const LISTING_PARAMETERS: &[&str] = &[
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
/// An `x-amz-` header is allowed if the rest of its name starts with one of these. The other
/// headers set ACLs, locks or redirects, or name a second object.
const ALLOWED_AMZ_HEADERS: &[&str] = &[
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
/// The canned ACLs that give no access to anyone but the object's and the bucket's owners.
const HARMLESS_ACLS: [&str; 2] = ["private", "bucket-owner-full-control"];

/// A request's query parameters, decoded.
type Parameters<'a> = BTreeMap<Cow<'a, str>, Cow<'a, str>>;

/// A request as a client wants to send it. Header names are in lower case.
pub(super) struct Request<'a> {
    pub method: &'a str,
    pub uri: &'a str,
    pub headers: &'a BTreeMap<String, String>,
    pub body: Option<&'a str>,
    /// Whether the store reads a listing's continuation token as a key to start after.
    pub token_is_key: bool,
}

/// One of the addresses at which clients reach the store.
pub(super) struct Store {
    pub url: Url,
    /// Whether a bucket's name may stand in front of the host. A store that does not expect that
    /// would take the key's first segment for the bucket.
    pub bucket_in_host: bool,
}

/// A request that may be signed.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Approved {
    /// The address to sign. It may differ from the one that the client sent.
    pub uri: String,
    /// Whether the decision rested on the body, in which case the signature has to cover the body.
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

/// Approves a request if it is addressed to one of `stores`, and if everything that it reads or
/// writes is within the scope.
pub(super) fn approve(request: &Request<'_>, stores: &[Store], scope: &Scope) -> Result<Approved> {
    let url = Url::parse(request.uri)
        .map_err(|error| Error::InvalidRequest(format!("The uri is not valid: {error}")))?;
    // The parsed address is what is checked, so that is also what is signed and returned, and never
    // the client's own text.
    let (bucket, key) = locate(&url, stores)?;
    let parameters = parse_query(&url)?;
    let only = |allowed: &[&str]| check_parameters(&parameters, allowed);
    let has = |name: &str| parameters.contains_key(name);
    let mut approved = Approved {
        uri: url.to_string(),
        binds_body: false,
    };

    // An empty key means that the request is addressed to the bucket. Of such requests, only a
    // listing and a bulk delete are allowed.
    match (request.method, key.as_str()) {
        ("GET", "") => {
            only(LISTING_PARAMETERS)?;
            let prefix = parameters.get("prefix").map_or("", AsRef::as_ref);
            if is_folder_key(scope, &bucket, prefix) {
                // Without a slash at its end, the prefix would also list sibling folders whose
                // names start with this one's.
                approved.uri = with_prefix(&url, &format!("{prefix}/"));
            } else {
                check_key(scope, &bucket, prefix)?;
            }
            check_listing_start(&parameters, request.token_is_key, scope, &bucket)?;
        }
        ("POST", "") if has("delete") => {
            only(&["delete"])?;
            for key in keys_to_delete(request.body)? {
                check_key(scope, &bucket, &key)?;
            }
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

/// Decodes the query. It refuses a repeated parameter, a `;` and a `+`, since stores differ in how
/// they read those.
fn parse_query(url: &Url) -> Result<Parameters<'_>> {
    let parameters: Parameters<'_> = url.query_pairs().collect();
    let has_repeats = parameters.len() != url.query_pairs().count();
    if has_repeats || url.query().is_some_and(|query| query.contains([';', '+'])) {
        return refuse("its query can be read in two ways");
    }
    Ok(parameters)
}

/// Refuses any parameter that is not in `allowed`, apart from `x-id`, with which AWS's SDKs merely
/// label the operation.
fn check_parameters(parameters: &Parameters<'_>, allowed: &[&str]) -> Result<()> {
    for name in parameters.keys() {
        if name != "x-id" && !allowed.contains(&name.as_ref()) {
            return refuse(format_args!("the parameter '{name}' is not allowed here"));
        }
    }
    Ok(())
}

/// Requires a listing's starting point to be in the scope, because SeaweedFS lists from the folder
/// of the starting point, whatever the prefix says.
fn check_listing_start(
    parameters: &Parameters<'_>,
    token_is_key: bool,
    scope: &Scope,
    bucket: &str,
) -> Result<()> {
    let mut names = vec!["marker", "start-after"];
    if token_is_key {
        names.push("continuation-token");
    }
    for name in names {
        if let Some(start) = parameters.get(name)
            && !start.is_empty()
        {
            check_key(scope, bucket, start)?;
        }
    }
    Ok(())
}

/// Returns the bucket and the decoded key of a request, whether the bucket is in the host or in the
/// path. It refuses an address that belongs to none of `stores`.
fn locate(url: &Url, stores: &[Store]) -> Result<(String, String)> {
    let host = url.host_str().unwrap_or_default();
    for store in stores {
        let endpoint = &store.url;
        if endpoint.scheme() != url.scheme() || endpoint.port() != url.port() {
            continue;
        }
        let endpoint_path = format!("{}/", endpoint.path().trim_end_matches('/'));
        let Some(path) = url.path().strip_prefix(&endpoint_path) else {
            continue;
        };
        let (bucket, key) = match host.strip_suffix(endpoint.host_str().unwrap_or_default()) {
            Some("") => path.split_once('/').unwrap_or((path, "")),
            Some(front) if store.bucket_in_host && front.ends_with('.') => {
                (front.trim_end_matches('.'), path)
            }
            _ => continue,
        };
        return Ok((bucket.to_owned(), decoded(key)?.into_owned()));
    }
    refuse("it is not addressed to the catalog's store")
}

/// Whether `key` is exactly the key of one of the scope's folders, with no slash at its end.
fn is_folder_key(scope: &Scope, bucket: &str, key: &str) -> bool {
    !key.is_empty()
        && scope
            .folders
            .iter()
            .any(|folder| folder.authority() == bucket && folder.key() == key)
}

/// Refuses a key, or a prefix of keys, unless it lies below one of the scope's folders.
fn check_key(scope: &Scope, bucket: &str, key: &str) -> Result<()> {
    // S3 takes `.` and `..` literally, but a store that keeps its objects in files resolves them.
    let has_dot_segment = key
        .split(['/', '\\'])
        .any(|segment| matches!(segment.trim(), "." | ".."));
    if has_dot_segment || key.contains(char::is_control) {
        return refuse("a key contains '.', '..' or a control character");
    }
    let is_inside = scope
        .folders
        .iter()
        .any(|folder| folder.authority() == bucket && key.starts_with(&folder.key_prefix()));
    if !is_inside {
        return refuse(format_args!("s3://{bucket}/{key} is outside the table"));
    }
    Ok(())
}

/// Refuses `x-amz-` headers that are not known to be harmless, and a copy from outside the scope.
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
            // A `snowball` header asks the store to unpack an archive, whose entries could have any
            // keys.
            Some(rest)
                if !ALLOWED_AMZ_HEADERS
                    .iter()
                    .any(|allowed| rest.starts_with(allowed))
                    || rest.contains("snowball") =>
            {
                return refuse(format_args!("the header {name} is not allowed"));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Reads the keys from the XML body of a bulk delete. A body that holds anything else, such as a
/// version id, is refused.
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
    // Comments, CDATA and entity definitions all start with `<!`. They are refused because the
    // store's XML parser might see other keys in them than this one does.
    match quick_xml::de::from_str::<Delete>(body) {
        Ok(delete) if !body.contains("<!") => {
            Ok(delete.object.into_iter().map(|object| object.key).collect())
        }
        _ => refuse("the body is not a plain list of keys to delete"),
    }
}

/// Returns the address with the value of its `prefix` parameter replaced.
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
mod tests;
