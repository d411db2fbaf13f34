use crate::support::*;

pub const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";

pub fn exchange_form<'a>(token: &'a str, scope: &'a str) -> [(&'a str, &'a str); 4] {
    let grant = ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange");
    [grant, ("subject_token", token), ("subject_token_type", ACCESS_TOKEN), ("scope", scope)]
}

#[test]
fn client_credentials_work_as_http_basic() {
    let server = Server::start();
    let (client_id, secret) = server.site.root_credential();
    let request = server.anonymous().request("POST", "/v1/oauth/tokens").basic_auth(client_id, Some(secret));
    let reply = Reply::of(request.form(&[("grant_type", "client_credentials")]));
    assert_eq!(reply.header("cache-control"), "no-store");
    let token = reply.ok();
    assert_eq!(
        json!([token["token_type"], token["expires_in"], token["issued_token_type"]]),
        json!(["bearer", 3600, ACCESS_TOKEN])
    );
    server.with_token(text(&token["access_token"])).get("namespaces").ok();
}

#[test]
fn refusals_have_oauths_shape() {
    let server = Server::start();
    let (client_id, secret) = server.site.root_credential();
    for (reply, status, error) in [
        (server.try_log_in(client_id, "wrong", ""), 401, "invalid_client"),
        (server.try_log_in("no\0body", secret, ""), 401, "invalid_client"),
        (server.try_log_in(client_id, "", ""), 401, "invalid_client"),
        (server.try_log_in(client_id, secret, "PRINCIPAL_ROLE:nope"), 400, "invalid_scope"),
        (server.try_log_in(client_id, secret, "PRINCIPLE_ROLE:service_admin"), 400, "invalid_scope"),
        (server.ask_for_token(&[]), 400, "invalid_request"),
        (server.ask_for_token(&[("grant_type", "password")]), 400, "unsupported_grant_type"),
        (server.ask_for_token(&exchange_form("junk", "")), 400, "invalid_grant"),
    ] {
        assert_eq!(reply.expect(status)["error"], error);
    }
}

#[test]
fn a_token_is_refreshed_by_exchange_and_once_expired_only_with_the_credential() {
    let server = Server::start();
    let fresh = server.ask_for_token(&exchange_form(server.token.as_ref().unwrap(), "catalog")).ok();
    server.with_token(text(&fresh["access_token"])).get("namespaces").ok();

    let short_lived = server.site.serve(&[("NUNATAK_TOKEN_LIFETIME", "1s")]);
    eventually("the token expires", || short_lived.get("namespaces").status == 401);
    short_lived.get("namespaces").refused(401, "expired");
    let form = exchange_form(short_lived.token.as_ref().unwrap(), "catalog");
    assert_eq!(server.ask_for_token(&form).expect(400)["error"], "invalid_grant");
    let (client_id, secret) = server.site.root_credential();
    let request = server.anonymous().request("POST", "/v1/oauth/tokens").basic_auth(client_id, Some(secret));
    server.with_token(text(&Reply::of(request.form(&form)).ok()["access_token"])).get("namespaces").ok();
}

#[test]
fn unsigned_and_wrongly_signed_tokens_are_refused() {
    let server = Server::start();
    let claims = server.token.as_ref().unwrap().split('.').nth(1).unwrap();
    let other_key = "another key of thirty-two characters";
    let signed_elsewhere = server.site.serve(&[("NUNATAK_SECRET_KEY", other_key)]).token.clone().unwrap();
    let unsigned = format!("eyJhbGciOiJub25lIn0.{claims}.");
    for token in ["junk", &unsigned, &signed_elsewhere] {
        let reply = server.with_token(token).get("namespaces");
        assert_eq!(reply.header("www-authenticate"), "Bearer");
        reply.refused(401, "NotAuthorizedException");
    }
}
