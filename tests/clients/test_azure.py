"""Azure against Azurite, with a stand-in for the Entra ID login.

Azurite refuses every directory SAS, so those are compared with what Microsoft's SDK signs.
"""

import base64
import json
import os
import time
import uuid
from datetime import datetime
from urllib.parse import parse_qsl

import pytest
import requests
import trustme
from azure.core.credentials import AccessToken
from azure.storage.blob import BlobServiceClient
from azure.storage.filedatalake import generate_directory_sas

from server import Server, free_port, running, stand_in, statuses, wait_until

pytestmark = pytest.mark.node
ACCOUNT, ACCOUNT_KEY = "lakeaccount", base64.b64encode(b"a key for tests").decode()
HOST = f"{ACCOUNT}.dfs.core.windows.net"
TENANT, TABLE = str(uuid.UUID(int=1)), "namespaces/ns/tables/t"
IDENTITIES = {
    "delegation": {"clientId": "app", "clientSecret": "app-secret"},
    "key": {"accountKey": ACCOUNT_KEY},
}


def entra_token():
    """Azurite reads the claims and does not check the signature."""
    now = int(time.time())
    claims = {"aud": "https://storage.azure.com", "iss": f"https://sts.windows.net/{TENANT}/", "tid": TENANT}
    claims |= {"oid": str(uuid.UUID(int=2)), "iat": now - 60, "nbf": now - 60, "exp": now + 3600}
    parts = (
        base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=")
        for part in ({"alg": "HS256"}, claims)
    )
    return b".".join([*parts, b"c2ln"]).decode()


def log_in(request, body):
    if (
        request.path != f"/{TENANT}/oauth2/v2.0/token"
        or dict(parse_qsl(body.decode()))["client_secret"] != "app-secret"
    ):
        return 401, {}, b'{"error": "invalid_client"}'
    return 200, {}, json.dumps({"access_token": entra_token(), "expires_in": 3600}).encode()


@pytest.fixture(scope="module")
def azurite(tmp_path_factory):
    folder, port, authority = tmp_path_factory.mktemp("azurite"), free_port(), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    command = [
        f"{os.environ['NODE_PATH']}/.bin/azurite-blob",
        "--blobHost",
        "127.0.0.1",
        "--blobPort",
        str(port),
    ]
    command += ["--oauth", "basic", "--cert", "server.pem", "--key", "server.pem", "--silent"]
    command += ["--inMemoryPersistence", "--skipApiVersionCheck", "--disableTelemetry"]
    environment = os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}
    with running(command, port, cwd=folder, env=environment), stand_in(log_in) as login:
        yield {
            "endpoint": f"https://127.0.0.1:{port}/{ACCOUNT}",
            "login": login,
            "ca": str(folder / "ca.pem"),
        }


def service(azurite, credential):
    return BlobServiceClient(azurite["endpoint"], credential, connection_verify=azurite["ca"])


@pytest.fixture
def container(azurite):
    return service(azurite, {"account_name": ACCOUNT, "account_key": ACCOUNT_KEY}).create_container(
        uuid.uuid4().hex
    )


@pytest.fixture
def server(tmp_path, azurite):
    with Server(tmp_path, variables={"SSL_CERT_FILE": azurite["ca"]}, allow_hosts="127.0.0.1") as server:
        yield server


def create_catalog(server, azurite, base, identity, **extra):
    storage = {"storageType": "AZURE", "tenantId": TENANT, "credentials": IDENTITIES[identity]}
    server.create_catalog(
        "lake", base, endpoint=azurite["endpoint"], authorityHost=azurite["login"], **storage, **extra
    )


def vended(server, privilege):
    api = server.api("lake", server.create_user("lake", privilege, privilege))
    return api("GET", TABLE, delegation="vended-credentials").json()


@pytest.mark.parametrize("identity", IDENTITIES)
def test_a_container_sas_is_vended_on_request_and_enforced(server, azurite, container, identity):
    root = f"wasbs://{container.container_name}@{ACCOUNT}.blob.core.windows.net"
    create_catalog(server, azurite, f"{root}/wh", identity, allowContainerScope=True)
    server.create_tables("lake", t=f"{root}/wh/t")
    for privilege, write_status in (("TABLE_READ_DATA", 403), ("TABLE_WRITE_DATA", 201)):
        loaded = vended(server, privilege)
        assert loaded["storage-credentials"][0]["prefix"] == root and ACCOUNT_KEY not in str(loaded)
        sas = loaded["config"][f"adls.sas-token.{HOST}"]
        assert ("skoid" in sas) == (identity == "delegation")
        metadata = requests.get(
            f"{container.url}{loaded['metadata-location'].removeprefix(root)}?{sas}", verify=azurite["ca"]
        )
        assert metadata.json() == loaded["metadata"]
        headers = {"x-ms-blob-type": "BlockBlob"}
        assert (
            requests.put(f"{container.url}/wh/t/f?{sas}", headers=headers, verify=azurite["ca"]).status_code
            == write_status
        )

    assert statuses(server.check_storage("lake")) == "passed passed passed passed passed passed"
    assert server.api("lake")("DELETE", f"{TABLE}?purgeRequested=true").ok
    wait_until("the container is empty", lambda: not list(container.list_blob_names()))


def test_nothing_is_vended_for_a_whole_container_without_opting_in(server, azurite, container):
    create_catalog(server, azurite, f"abfs://{container.container_name}@{HOST}/wh", "delegation")
    server.create_tables("lake", t=None)
    assert vended(server, "TABLE_WRITE_DATA")["config"] == {}
    assert "allowContainerScope" in server.check_storage("lake")["vend"]["message"]


class EntraCredential:
    def get_token(self, *_, **__):
        return AccessToken(entra_token(), int(time.time()) + 3600)


@pytest.mark.parametrize("identity", IDENTITIES)
def test_a_directory_sas_is_what_microsofts_sdk_signs(server, azurite, container, identity):
    name, directory = container.container_name, "wh/a b/é&t"
    create_catalog(server, azurite, f"abfss://{name}@{HOST}/wh", identity, hierarchical=True)
    server.create_tables("lake", t=f"abfss://{name}@{HOST}/{directory}")
    for privilege, permission in (("TABLE_READ_DATA", "rl"), ("TABLE_WRITE_DATA", "racwdl")):
        (credential,) = vended(server, privilege)["storage-credentials"]
        assert credential["prefix"] == f"abfss://{name}@{HOST}/{directory}"
        assert credential["config"]["adls.refresh-credentials-endpoint"] == f"v1/lake/{TABLE}/credentials"
        ours, key = dict(parse_qsl(credential["config"][f"adls.sas-token.{HOST}"])), ACCOUNT_KEY
        if identity == "delegation":
            # Azurite derives the key from the identity and the two times, so this is the key that we got.
            times = (datetime.fromisoformat(ours[part].replace("Z", "+00:00")) for part in ("skt", "ske"))
            key = service(azurite, EntraCredential()).get_user_delegation_key(*times)
        theirs = generate_directory_sas(
            ACCOUNT, name, directory, key, permission, ours["se"], start=ours["st"]
        )
        assert ours == dict(parse_qsl(theirs))
        assert (ours["sr"], ours["sdd"]) == ("d", "3")
