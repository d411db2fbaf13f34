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

from support.payloads import SCHEMA
from support.processes import wait_until
from support.replies import ok, statuses
from support.server import Server
from support.servers.azurite import (
    ACCOUNT,
    ACCOUNT_KEY,
    HOST,
    IDENTITIES,
    TENANT,
    entra_token,
    log_in,
    new_container,
    running_azurite,
    service,
)
from support.stand_ins.azure import Directories, delegation_keys
from support.stand_ins.http import stand_in
from support.stand_ins.internet import internet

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


def test_a_purge_on_a_hierarchical_account_leaves_no_directory(server, azurite, container):
    account = Directories(azurite)
    base = f"abfss://{container.container_name}@{HOST}/wh"
    with stand_in(account.answer) as address:
        storage = {"storageType": "AZURE", "tenantId": TENANT, "credentials": IDENTITIES["key"]}
        connection = {"connectionType": "HADOOP"}
        server.create_catalog("lake", base, connection, endpoint=f"{address}/{ACCOUNT}", **storage)
        api = server.api("lake")
        ok(api("POST", "namespaces", {"namespace": ["ns"]}))
        ok(api("POST", "namespaces/ns/tables", {"name": "t", "schema": SCHEMA}))
        account.paths |= {"wh/ns/t/data", "wh/ns/t/data/day=1 2", "wh/other"}
        ok(api("DELETE", f"{TABLE}?purgeRequested=true"))
        wait_until("the purge ends", lambda: "purged a dropped table" in server.output())
        ok(api("DELETE", "namespaces/ns"))
        assert account.paths == {"wh", "wh/other"}


def test_entras_refusal_is_passed_on_without_the_secret(server, azurite, container):
    wrong = {"clientId": "app", "clientSecret": "a-wrong-secret"}
    storage = {"storageType": "AZURE", "tenantId": TENANT, "credentials": wrong}
    base = f"abfss://{container.container_name}@{HOST}/wh"
    server.create_catalog(
        "lake", base, endpoint=azurite["endpoint"], authorityHost=azurite["login"], **storage
    )
    message = server.check_storage("lake")["write"]["message"]
    assert "(invalid_client): AADSTS7000215: Invalid client secret" in message
    assert "a-wrong-secret" not in message + server.output()


@pytest.mark.parametrize(
    ("host", "account", "longest_seconds"),
    [
        ("acct.dfs.core.chinacloudapi.cn", "acct", 7200),
        ("acct.z18.dfs.storage.azure.net", "acct", 7200),
        ("westus-onelake.dfs.fabric.microsoft.com", "onelake", 3600),
    ],
)
def test_other_clouds_dns_zones_and_onelake_get_a_sas_of_their_own(tmp_path, host, account, longest_seconds):
    hosts = {"login.microsoftonline.com": log_in, host.replace(".dfs.", ".blob."): delegation_keys}
    with (
        internet(tmp_path, hosts) as way_out,
        Server(tmp_path, variables=way_out, credential_lifetime="2h") as server,
    ):
        storage = {"storageType": "AZURE", "tenantId": TENANT, "credentials": IDENTITIES["delegation"]}
        server.create_catalog("lake", f"abfss://c@{host}/wh", hierarchical=True, **storage)
        server.create_tables("lake")
        staged = {"name": "t", "schema": SCHEMA, "stage-create": True, "location": f"abfss://c@{host}/wh/t"}
        config = ok(server.api("lake")("POST", "namespaces/ns/tables", staged, "vended-credentials"))[
            "config"
        ]
    # DuckDB would look for a bare account's name in the public cloud.
    names = {key.removeprefix("adls.sas-token.") for key in config if key.startswith("adls.sas-token.")}
    assert names == {host, host.replace(".dfs.", ".blob.")} and config["adls.account-name"] == account
    sas = dict(parse_qsl(config["adls.sas-token"]))
    expiry, key_expiry = (datetime.fromisoformat(sas[name].replace("Z", "+00:00")) for name in ("se", "ske"))
    assert (
        expiry <= key_expiry and longest_seconds - 600 < expiry.timestamp() - time.time() <= longest_seconds
    )
    assert int(config[f"adls.sas-token-expires-at-ms.{host}"]) == expiry.timestamp() * 1000
