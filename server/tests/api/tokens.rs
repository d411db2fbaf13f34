//! Tests the token endpoint, and the scope, expiry and revocation of the server's own tokens.

use crate::support::*;

pub const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";

pub fn exchange_form<'a>(token: &'a str, scope: &'a str) -> [(&'a str, &'a str); 4] {
    let grant = (
        "grant_type",
        "urn:ietf:params:oauth:grant-type:token-exchange",
    );
    [
        grant,
        ("subject_token", token),
        ("subject_token_type", ACCESS_TOKEN),
        ("scope", scope),
    ]
}

#[test]
fn client_credentials_work_as_http_basic() {
    let server = Server::start();
    let (client_id, secret) = server.site.root_credential();
    let request = server
        .anonymous()
        .request("POST", "/v1/oauth/tokens")
        .basic_auth(client_id, Some(secret));
    let reply = Reply::of(request.form(&[("grant_type", "client_credentials")]));
    assert_eq!(reply.header("cache-control"), "no-store");
    let token = reply.ok();
    assert_eq!(
        json!([
            token["token_type"],
            token["expires_in"],
            token["issued_token_type"]
        ]),
        json!(["bearer", 3600, ACCESS_TOKEN])
    );
    server
        .with_token(text(&token["access_token"]))
        .get("namespaces")
        .ok();
}

#[test]
fn refusals_have_oauths_shape() {
    let server = Server::start();
    let (client_id, secret) = server.site.root_credential();
    for (reply, status, error) in [
        (
            server.try_log_in(client_id, "wrong", ""),
            401,
            "invalid_client",
        ),
        (
            server.try_log_in("no\0body", secret, ""),
            401,
            "invalid_client",
        ),
        (server.try_log_in(client_id, "", ""), 401, "invalid_client"),
        (
            server.try_log_in(client_id, secret, "PRINCIPAL_ROLE:nope"),
            400,
            "invalid_scope",
        ),
        (
            server.try_log_in(client_id, secret, "PRINCIPLE_ROLE:service_admin"),
            400,
            "invalid_scope",
        ),
        (server.ask_for_token(&[]), 400, "invalid_request"),
        (
            server.ask_for_token(&[("grant_type", "password")]),
            400,
            "unsupported_grant_type",
        ),
        (
            server.ask_for_token(&exchange_form("junk", "")),
            400,
            "invalid_grant",
        ),
    ] {
        assert_eq!(reply.expect(status)["error"], error);
    }
}

#[test]
fn a_token_is_refreshed_by_exchange_and_once_expired_only_with_the_credential() {
    let server = Server::start();
    let fresh = server
        .ask_for_token(&exchange_form(server.token.as_ref().unwrap(), "catalog"))
        .ok();
    server
        .with_token(text(&fresh["access_token"]))
        .get("namespaces")
        .ok();

    let short_lived = server.site.serve(&[("NUNATAK_TOKEN_LIFETIME", "1s")]);
    eventually("the token expires", || {
        short_lived.get("namespaces").status == 401
    });
    short_lived.get("namespaces").refused(401, "expired");
    let form = exchange_form(short_lived.token.as_ref().unwrap(), "catalog");
    assert_eq!(
        server.ask_for_token(&form).expect(400)["error"],
        "invalid_grant"
    );
    let (client_id, secret) = server.site.root_credential();
    let request = server
        .anonymous()
        .request("POST", "/v1/oauth/tokens")
        .basic_auth(client_id, Some(secret));
    server
        .with_token(text(&Reply::of(request.form(&form)).ok()["access_token"]))
        .get("namespaces")
        .ok();
}

#[test]
fn unsigned_and_wrongly_signed_tokens_are_refused() {
    let server = Server::start();
    let claims = server.token.as_ref().unwrap().split('.').nth(1).unwrap();
    let other_key = "another key of thirty-two characters";
    let signed_elsewhere = server
        .site
        .serve(&[("NUNATAK_SECRET_KEY", other_key)])
        .token
        .clone()
        .unwrap();
    let unsigned = format!("eyJhbGciOiJub25lIn0.{claims}.");
    for token in ["junk", &unsigned, &signed_elsewhere] {
        let reply = server.with_token(token).get("namespaces");
        assert_eq!(reply.header("www-authenticate"), "Bearer");
        reply.refused(401, "NotAuthorizedException");
    }
}

#[test]
fn an_exchange_never_widens_a_token_nor_outlives_a_reset() {
    let server = Server::start();
    let (client_id, secret) = server.create_principal("alice");
    server.give_role("alice", "reader", &[("", "NAMESPACE_LIST")]);
    server.give_role("alice", "builder", &[("", "NAMESPACE_CREATE")]);
    // The namespace exists, so a caller who may create it gets a conflict and not a refusal.
    let may_create = |client: Client| {
        client
            .post("namespaces", json!({"namespace": ["ns"]}))
            .status
            == 409
    };
    for all in [
        "",
        "catalog",
        "PRINCIPAL_ROLE:ALL",
        "PRINCIPAL_ROLE:reader PRINCIPAL_ROLE:builder",
    ] {
        assert!(may_create(server.log_in(&client_id, &secret, all)));
    }

    let narrow = server
        .log_in(&client_id, &secret, "PRINCIPAL_ROLE:reader")
        .token
        .unwrap();
    for scope in ["", "catalog", "PRINCIPAL_ROLE:ALL"] {
        let exchanged = server.ask_for_token(&exchange_form(&narrow, scope)).ok();
        assert_eq!(exchanged["scope"], "PRINCIPAL_ROLE:reader");
        assert!(!may_create(
            server.with_token(text(&exchanged["access_token"]))
        ));
    }
    assert_eq!(
        server
            .ask_for_token(&exchange_form(&narrow, "PRINCIPAL_ROLE:builder"))
            .expect(400)["error"],
        "invalid_scope"
    );
    server.post("m/principals/alice/reset", json!({})).ok();
    assert_eq!(
        server
            .ask_for_token(&exchange_form(&narrow, ""))
            .expect(400)["error"],
        "invalid_grant"
    );
}

#[test]
fn the_owner_logs_in_while_someone_is_guessing() {
    let server = Server::start();
    server.create_principal("alice");
    server
        .post(
            "m/principals/alice/reset",
            json!({"clientId": "alice", "clientSecret": "chosen"}),
        )
        .ok();
    let statuses = race(12, |index| {
        server
            .try_log_in("alice", if index == 11 { "chosen" } else { "guess" }, "")
            .status
    });
    assert_eq!(statuses, [vec![401; 11], vec![200]].concat());
    server.log_in("alice", "chosen", "");
}

#[test]
fn tokens_survive_a_rotation_of_the_secret_key() {
    let old = "o".repeat(32);
    let new = "n".repeat(32);
    let before = Site::new().serve(&[("NUNATAK_SECRET_KEY", &old)]);
    let during = before.site.serve(&[
        ("NUNATAK_SECRET_KEY", &new),
        ("NUNATAK_PREVIOUS_SECRET_KEY", &old),
    ]);
    let after = before.site.serve(&[("NUNATAK_SECRET_KEY", &new)]);
    let status = |server: &Server, from: &Server| {
        server
            .with_token(from.token.as_ref().unwrap())
            .get("namespaces")
            .status
    };
    assert_eq!(
        [
            status(&during, &before),
            status(&after, &during),
            status(&after, &before)
        ],
        [200, 200, 401]
    );
}
