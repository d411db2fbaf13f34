"""The server behind a real HTTP proxy, and with private certificate authorities."""

import json

import pytest
import requests
import trustme

from support.backends import on_backends
from support.payloads import SCHEMA, catalog_body, set_property
from support.processes import free_port, wait_until
from support.replies import ok, statuses
from support.server import Server
from support.servers import azurite, s3
from support.servers.oidc import token_provider
from support.servers.tinyproxy import PASSWORD, tinyproxy
from support.stand_ins.http import stand_in
from support.stand_ins.internet import NO_DNS

pytestmark = pytest.mark.tinyproxy


@pytest.fixture
def proxy(tmp_path):
    with tinyproxy(tmp_path) as proxy:
        yield proxy


@pytest.fixture
def behind_proxy(stack, tmp_path, proxy):
    """A function that starts a server behind the proxy."""

    def start(variables=None, **settings):
        settings = {"outbound_proxy": proxy.url, "allow_hosts": "127.0.0.1"} | settings
        return stack.enter_context(Server(tmp_path, variables=NO_DNS | (variables or {}), **settings))

    return start


@pytest.mark.s3
def test_storage_and_vending_go_through_the_proxy(behind_proxy, proxy, tmp_path):
    with s3.minio(tmp_path) as endpoint:
        # Only the server's own list counts.
        server = behind_proxy({"NO_PROXY": "127.0.0.1"})
        storage = {"storageType": "S3", "endpoint": endpoint, "credentials": s3.KEYS}
        server.create_catalog("lake", f"s3://{s3.new_bucket(endpoint)}/wh", **storage)
        assert statuses(server.check_storage("lake")) == "passed passed passed passed passed passed"
    assert proxy.has_served(endpoint) and PASSWORD not in server.output()


@on_backends("nunatak", "hive2")
def test_an_upstream_goes_through_the_proxy(backend, behind_proxy, proxy, tmp_path):
    server = behind_proxy(allow_paths=f"{tmp_path},{backend.folder}")
    server.create_catalog("ext", backend.base, backend.connection)
    api = server.api("ext")
    ok(api("POST", "namespaces", {"namespace": ["proxied"]}))
    ok(api("POST", "namespaces/proxied/tables", {"name": "t", "schema": SCHEMA}))
    ok(api("POST", "namespaces/proxied/tables/t", set_property("k")))
    assert proxy.has_served(backend.connection["uri"])


@pytest.mark.parametrize(("bypass", "is_proxied"), [("", True), (".example.com, 127.0.0.0/8", False)])
def test_a_webhook_on_loopback_goes_through_the_proxy_unless_it_is_bypassed(
    behind_proxy, proxy, bypass, is_proxied
):
    received = []
    with stand_in(lambda request, _: received.append(request.headers) or (204, {}, b"")) as receiver:
        server = behind_proxy(outbound_proxy_bypass=bypass)
        server.manage("POST", "webhooks", {"name": "hook", "url": receiver})
        server.create_tables("default")
        wait_until("an event arrives", lambda: received)
    assert proxy.has_served(receiver) == is_proxied and "Proxy-Authorization" not in received[0]


@pytest.mark.node
def test_an_oidc_providers_keys_come_through_the_proxy(behind_proxy, proxy):
    port = free_port()
    issuer = f"http://127.0.0.1:{port}"
    server = behind_proxy(oidc_providers=json.dumps([{"issuer": issuer, "audience": "urn:nunatak"}]))
    with token_provider(port):
        form = {"grant_type": "client_credentials", "resource": "urn:nunatak"}
        token = requests.post(f"{issuer}/token", form, auth=("analysts", "analysts")).json()["access_token"]
        ok(
            requests.get(
                f"{server.origin}/management/v1/whoami", headers={"Authorization": f"Bearer {token}"}
            )
        )
    assert proxy.has_served(issuer)


def test_the_guard_still_applies_and_the_proxy_itself_is_no_target(behind_proxy, proxy):
    server = behind_proxy(allow_hosts="")
    for endpoint in (f"http://127.0.0.1:{proxy.port}", f"http://localhost:{free_port()}"):
        catalog = catalog_body("c", "s3://b/wh", storageType="S3", endpoint=endpoint, credentials=s3.KEYS)
        assert "NUNATAK_ALLOW_HOSTS" in server.try_to_manage("POST", "catalogs", catalog).text
        assert not proxy.has_served(endpoint)


@pytest.mark.parametrize("host", ["127.0.0.1.", "127.1.", "%31%32%37.0.0.1"])
def test_no_spelling_of_a_metastores_address_gets_past_the_guard(behind_proxy, tmp_path, host):
    server = behind_proxy(allow_hosts="", allow_paths=tmp_path)
    connection = {"connectionType": "HIVE", "uri": f"thrift://{host}:{free_port()}"}
    with pytest.raises(AssertionError, match="NUNATAK_ALLOW_HOSTS"):
        server.create_catalog("ext", (tmp_path / "wh").as_uri(), connection)


def test_a_proxy_that_refuses_is_named_without_its_password(behind_proxy, proxy):
    server = behind_proxy(outbound_proxy=proxy.url.replace(PASSWORD, "wrong-password"))
    target = f"127.0.0.1:{free_port()}"
    base = (server.warehouse / "ext").as_uri()
    for name, kind, uri in (
        ("rest", "ICEBERG_REST", f"https://{target}"),
        ("hive", "HIVE", f"thrift://{target}"),
    ):
        server.create_catalog(name, f"{base}-{name}", {"connectionType": kind, "uri": uri})
        message = server.check(name, "connection")["list-namespaces"]["message"]
        assert "the outbound proxy" in message and "wrong-password" not in message + server.output()


@pytest.mark.node
@pytest.mark.parametrize("where", ["system", "private"])
def test_private_authorities_are_trusted_beside_the_systems(behind_proxy, proxy, tmp_path, where):
    other = tmp_path / "other.pem"
    trustme.CA().cert_pem.write_to_path(other)
    with azurite.running_azurite(tmp_path) as addresses:
        system, private = (addresses["ca"], other) if where == "system" else (other, addresses["ca"])
        server = behind_proxy({"SSL_CERT_FILE": str(system)}, ca_file=private)
        base = f"abfss://{azurite.new_container(addresses).container_name}@{azurite.HOST}/wh"
        storage = {"storageType": "AZURE", "tenantId": "t", "credentials": azurite.IDENTITIES["key"]}
        server.create_catalog("lake", base, endpoint=addresses["endpoint"], **storage)
        assert statuses(server.check_storage("lake")) == "passed passed passed skipped skipped passed"
    assert proxy.has_served(addresses["endpoint"])


@pytest.mark.parametrize(
    ("setting", "value", "words"),
    [
        ("outbound_proxy", "socks5://ana:s3cret@proxy:1080", "expected http://host:port"),
        ("outbound_proxy_bypass", "minio:9000", "no scheme or port"),
        ("ca_file", __file__, "holds no PEM certificate"),
    ],
)
def test_a_wrong_setting_stops_the_start(tmp_path, setting, value, words):
    with pytest.raises(AssertionError, match=f"NUNATAK_{setting.upper()}.*{words}"):
        Server(tmp_path, **{setting: value})
    assert "s3cret" not in (tmp_path / "server.log").read_text()
