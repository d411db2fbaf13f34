"""The recipes in docs/tokens.md, with tokens in the shapes that each provider documents."""

import pytest
import requests
from pyiceberg.catalog import load_catalog

from support.manual import blocks
from support.replies import ok
from support.server import Server
from support.stand_ins.identity_provider import SCOPE, identity_provider

CLAIMS = {
    "Keycloak": {
        "iss": "https://keycloak.example.com/realms/data",
        "aud": ["nunatak", "account"],
        "preferred_username": "service-account-spark",
        "realm_access": {"roles": ["offline_access", "etl"]},
    },
    "Entra ID": {"iss": "https://login.microsoftonline.com/TENANT/v2.0", "aud": "APP_ID", "roles": ["etl"]},
    "Okta": {"iss": "https://example.okta.com/oauth2/SERVER_ID", "aud": "nunatak", "scp": ["nunatak.etl"]},
    "Cognito": {
        "iss": "https://cognito-idp.eu-west-1.amazonaws.com/POOL_ID",
        "client_id": "APP_CLIENT_ID",
        "token_use": "access",
        "scope": "nunatak/other nunatak/etl",
    },
}
SUBJECT = {"sub": "spark"}
ENTRA = CLAIMS["Entra ID"] | SUBJECT


@pytest.fixture(scope="module")
def provider():
    with identity_provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def server(tmp_path_factory, provider):
    """A server with every recipe. It fetches all keys from the stand-in, and so contacts no issuer."""
    folder = tmp_path_factory.mktemp("recipes")
    recipes = [f'{blocks("tokens.md", name)[0]}jwks_uri = "{provider.url}/keys"\n' for name in CLAIMS]
    (folder / "settings.toml").write_text("".join(recipes))
    with Server(folder, config=folder / "settings.toml", default_catalog="lake") as server:
        server.create_role("lake", "engines")
        server.grant("lake", "engines", "CATALOG_MANAGE_CONTENT")
        yield server


def ask(server, token):
    return requests.get(f"{server.uri}/v1/lake/namespaces", headers={"Authorization": f"Bearer {token}"})


def refusal_of(server, token):
    reply = ask(server, token)
    assert reply.status_code == 401, reply.text
    return reply.json()["error"]["message"]


@pytest.mark.parametrize("name", CLAIMS)
def test_each_recipe_gives_its_role_and_only_to_its_audience(server, provider, name):
    claims = CLAIMS[name] | SUBJECT
    ok(ask(server, provider.sign(claims)))
    assert "another audience" in refusal_of(server, provider.sign(claims | {"aud": "x", "client_id": "x"}))


def test_an_issuer_that_is_not_listed_is_named_if_it_looks_like_one(server, provider):
    version_1 = refusal_of(server, provider.sign(ENTRA | {"iss": "https://sts.windows.net/TENANT/"}))
    assert "https://sts.windows.net/TENANT/" in version_1 and "requestedAccessTokenVersion" in version_1
    other = "https://other.invalid/realm"
    assert refusal_of(server, provider.sign(ENTRA | {"iss": other})).endswith(other)
    for odd in ("https://odd.invalid/\nforged line", f"https://odd.invalid/{'x' * 200}", "odd"):
        assert "odd" not in refusal_of(server, provider.sign(ENTRA | {"iss": odd}))


@pytest.mark.parametrize("overage", [{"_claim_names": {"groups": "src1"}}, {"hasgroups": True}])
def test_a_user_in_too_many_groups_is_told_so_unless_it_has_an_app_role(server, provider, overage):
    ok(ask(server, provider.sign(ENTRA | overage)))
    assert "too many groups" in refusal_of(server, provider.sign(ENTRA | overage | {"roles": []}))
    assert ask(server, provider.sign(ENTRA | {"roles": []})).status_code == 403


def test_pyiceberg_and_duckdb_outlast_their_first_tokens(server, provider, duckdb):
    *_, python, sql = (
        snippet.replace("http://127.0.0.1:8181/api/catalog", server.uri)
        .replace("TOKEN_ADDRESS", f"{provider.url}/token")
        .replace("'SCOPE'", f"'{SCOPE}'")
        .replace('"SCOPE"', f'"{SCOPE}"')
        for snippet in blocks("tokens.md", "Keeping an engine logged in")
    )
    provider.claims = ENTRA
    script = {"load_catalog": load_catalog}
    exec(python, script)
    duckdb.execute(sql)
    provider.replace_key()
    ok(ask(server, provider.sign(ENTRA)))
    assert "keys signed it" in refusal_of(server, provider.issued[-1])
    script["catalog"].create_namespace("late")
    duckdb.execute("CREATE SCHEMA lake.later")
    assert script["catalog"].list_namespaces() == [("late",), ("later",)]
