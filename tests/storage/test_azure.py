"""Azure storage, on Azurite with a stand-in for the Entra ID login.

Azurite refuses every directory SAS, so those tokens are compared with what Microsoft's SDK signs.
"""

import time
from datetime import datetime
from urllib.parse import parse_qsl

import pytest
import requests
from azure.core.credentials import AccessToken
from azure.storage.filedatalake import generate_directory_sas

from support.processes import wait_until
from support.replies import statuses
from support.server import Server
from support.servers.azurite import (
    ACCOUNT,
    ACCOUNT_KEY,
    HOST,
    IDENTITIES,
    TENANT,
    entra_token,
    new_container,
    running_azurite,
    service,
)

pytestmark = pytest.mark.node
TABLE = "namespaces/ns/tables/t"


@pytest.fixture(scope="module")
def azurite(tmp_path_factory):
    with running_azurite(tmp_path_factory.mktemp("azurite")) as addresses:
        yield addresses


@pytest.fixture
def container(azurite):
    return new_container(azurite)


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
    server.hold_no_drops("lake")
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
    name = container.container_name
    directory = "wh/a b/é&t"
    create_catalog(server, azurite, f"abfss://{name}@{HOST}/wh", identity, hierarchical=True)
    server.create_tables("lake", t=f"abfss://{name}@{HOST}/{directory}")
    for privilege, permission in (("TABLE_READ_DATA", "rl"), ("TABLE_WRITE_DATA", "racwdl")):
        (credential,) = vended(server, privilege)["storage-credentials"]
        assert credential["prefix"] == f"abfss://{name}@{HOST}/{directory}"
        assert credential["config"]["adls.refresh-credentials-endpoint"] == f"v1/lake/{TABLE}/credentials"
        ours = dict(parse_qsl(credential["config"][f"adls.sas-token.{HOST}"]))
        key = ACCOUNT_KEY
        if identity == "delegation":
            # Azurite derives the key from the identity and the two times, so this is the key that we got.
            times = (datetime.fromisoformat(ours[part].replace("Z", "+00:00")) for part in ("skt", "ske"))
            key = service(azurite, EntraCredential()).get_user_delegation_key(*times)
        theirs = generate_directory_sas(
            ACCOUNT, name, directory, key, permission, ours["se"], start=ours["st"]
        )
        assert ours == dict(parse_qsl(theirs))
        assert (ours["sr"], ours["sdd"]) == ("d", "3")
