//! Tests which requests are approved for a scope of one table, at `s3://b/wh/t`.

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
            "<?xml version=\"1.0\"?><Delete xmlns=\"x\">\
             <Object><Key>wh/t/a&amp;b</Key></Object><Quiet>true</Quiet>{inside}</Delete>"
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
