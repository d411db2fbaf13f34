"""Tokens from a real OIDC provider, npm's oidc-provider."""

import base64
import hmac
import json
import socket

import pytest
import requests
from pyiceberg.catalog import load_catalog

from support.processes import free_port, wait_until
from support.server import Server
from support.servers.oidc import token_provider
from support.stand_ins.http import stand_in

pytestmark = pytest.mark.node
AUDIENCE = "urn:nunatak"


def token(port, client, audience=AUDIENCE):
    form = {"grant_type": "client_credentials", "resource": audience}
    return requests.post(f"http://127.0.0.1:{port}/token", form, auth=(client, client)).json()["access_token"]


def ask(server, token, path="/api/catalog/v1/default/namespaces"):
    return requests.get(server.origin + path, headers={"Authorization": f"Bearer {token}"})


def encode(part):
    return base64.urlsafe_b64encode(part).rstrip(b"=").decode()


def with_claims(token, **changes):
    header, claims, signature = token.split(".")
    claims = json.loads(base64.urlsafe_b64decode(claims + "==")) | changes
    return f"{header}.{encode(json.dumps(claims).encode())}.{signature}"


@pytest.fixture
def ports():
    return free_port(), free_port()


@pytest.fixture
def server(tmp_path, ports):
    settings = tmp_path / "settings.toml"
    settings.write_text(f"""
        [[oidc_providers]]
        issuer = "http://127.0.0.1:{ports[0]}/"
        audience = "{AUDIENCE}"
        roles_claim = "realm.groups"

        [[oidc_providers]]
        issuer = "http://127.0.0.1:{ports[1]}"
        audience = ["urn:other", "{AUDIENCE}"]
        roles_claim = "realm.groups"
        role_mapping = {{ data-team = "service_admin" }}
    """)
    with Server(tmp_path, config=settings) as server:
        server.create_role("default", "analysts", federated=True)
        server.grant("default", "analysts", "NAMESPACE_CREATE")
        yield server


def test_groups_give_roles_with_no_local_principal(server, ports):
    first, second = ports
    with token_provider(first), token_provider(second):
        oauth = {"oauth2-server-uri": f"http://127.0.0.1:{first}/token", "resource": AUDIENCE}
        load_catalog("oidc", uri=server.uri, credential="analysts:analysts", **oauth).create_namespace("ns")
        (record,) = server.manage("GET", "audit?action=create-namespace")["records"]
        assert record["principal"] == f"analysts (http://127.0.0.1:{first}/)"

        def administers(port, client):
            return ask(server, token(port, client), "/api/management/v1/principals").status_code

        assert administers(second, "data-team") == 200
        assert administers(second, "former data-team") == 403
        assert [administers(first, "data-team"), administers(first, "service_admin")] == [403, 403]

        analyst = token(first, "analysts")
        assert ask(server, analyst).status_code == 200
        server.manage("DELETE", "principal-roles/analysts")
        assert ask(server, analyst).status_code == 403
    assert [principal["name"] for principal in server.manage("GET", "principals")["principals"]] == ["root"]


def test_tokens_work_across_a_key_rotation_and_an_outage(server, ports):
    port = ports[0]
    with token_provider(port, "old"):
        old = token(port, "analysts")
    assert ask(server, old).status_code == 503
    with token_provider(port, "first"):
        before = token(port, "analysts")
        assert ask(server, before).status_code == 200
    assert ask(server, before).status_code == 200
    with token_provider(port, "second"):
        assert ask(server, token(port, "analysts")).status_code == 200
        assert ask(server, before).status_code == 401


def test_tokens_that_do_not_hold_are_refused(server, ports):
    first, second = ports
    with token_provider(first), token_provider(second), socket.create_server(("127.0.0.1", 0)) as stranger:
        expiring = token(first, "analysts", "urn:expired")
        good = token(first, "analysts")
        assert ask(server, good).status_code == 200
        claims = good.split(".")[1]
        public_key = requests.get(f"http://127.0.0.1:{first}/jwks").json()["keys"][0]["n"]
        symmetric = encode(b'{"alg":"HS256","kid":"first"}') + "." + claims
        for bad, cause in [
            (token(first, "analysts", "urn:other"), "another audience"),
            (with_claims(good, sub="someone-else"), "keys signed it"),
            (with_claims(good, iss=f"http://127.0.0.1:{second}"), "keys signed it"),
            (with_claims(good, iss=f"http://127.0.0.1:{stranger.getsockname()[1]}"), "issuer that it trusts"),
            (encode(b'{"alg":"none"}') + f".{claims}.", "malformed"),
            (
                f"{symmetric}.{encode(hmac.digest(public_key.encode(), symmetric.encode(), 'sha256'))}",
                "public-key",
            ),
        ]:
            reply = ask(server, bad)
            assert (reply.status_code, cause in reply.json()["error"]["message"]) == (401, True), reply.text

        stranger.setblocking(False)
        with pytest.raises(BlockingIOError):
            stranger.accept()
        wait_until("the token expires", lambda: "expired" in ask(server, expiring).text)


def test_a_real_token_from_an_issuer_that_is_not_configured_is_refused(server):
    port = free_port()
    with token_provider(port):
        assert ask(server, token(port, "analysts")).status_code == 401


def test_keys_come_from_another_address_and_the_audience_from_another_claim(tmp_path, stack):
    port = free_port()
    stack.enter_context(token_provider(port))
    issuer = f"http://127.0.0.1:{port}"
    tokens = {client: token(port, client) for client in ("analysts", "data-team")}
    keys = requests.get(f"{issuer}/jwks").content
    stack.close()
    asked_with = []

    def guarded_keys(request, _):
        asked_with.append(request.headers["Authorization"])
        return (200, {}, keys) if asked_with[-1] == "Bearer renewed" else (401, {}, b"")

    (tmp_path / "token").write_text("expired\n")
    with stand_in(guarded_keys) as address:
        provider = {"issuer": issuer, "jwks_uri": address, "token_file": "token"}
        provider |= {"audience": "analysts", "audience_claim": "client_id"}
        with Server(tmp_path, oidc_providers=json.dumps([provider])) as server:
            whoami = "/api/management/v1/whoami"
            assert ask(server, tokens["analysts"], whoami).status_code == 503
            (tmp_path / "token").write_text("renewed\n")
            assert ask(server, tokens["analysts"], whoami).json()["name"] == f"analysts ({issuer})"
            assert "another audience" in ask(server, tokens["data-team"], whoami).text
            assert asked_with == ["Bearer expired", "Bearer renewed"] and "renewed" not in server.output()

    for key, file, cause in (
        ("token_file", "none", "cannot read"),
        ("ca_file", "token", "no PEM certificate"),
    ):
        with pytest.raises(AssertionError, match=f"{key}: .*{cause}"):
            Server(tmp_path, oidc_providers=json.dumps([provider | {key: file}]))
