"""Kerberos and TLS to a real Hive Metastore, Kerberos to a real HDFS, and Hive's locks.

The conformance suite covers ordinary work on both, across a ticket's expiry and a failover.
"""

import contextlib
import subprocess
import time
import types
import uuid

import pytest
from hive_metastore import ttypes

from support.backends import on_backends
from support.payloads import SCHEMA, set_property
from support.processes import clock_ahead_by, wait_until
from support.proxy import proxy_to
from support.replies import ok, refusal, statuses
from support.server import Server
from support.servers import kerberos, upstreams
from support.servers.upstreams import HiveListener

pytestmark = pytest.mark.kerberos
SASL = {"hive.metastore.sasl.enabled": "true"}
TLS = {"hive.metastore.use.SSL": "true"}


@pytest.fixture(scope="module")
def hive(tmp_path_factory):
    """One Hive with a port for each way of securing it. It takes a lock back after three seconds."""
    folder = tmp_path_factory.mktemp("hive")
    with kerberos.kdc(folder / "kdc") as realm:
        listeners = {
            "any": HiveListener(realm),
            "privacy": HiveListener(realm, "privacy"),
            "tls": HiveListener(tls=True),
            "both": HiveListener(realm, tls=True),
        }
        with upstreams.hive_listeners(folder, 4, listeners, upstreams.HIVE_SHORT_LOCKS) as uris:
            yield types.SimpleNamespace(folder=folder, realm=realm, uris=uris)


@pytest.fixture
def front(stack, hive, tmp_path):
    """A function that starts a server with the Hive at `uri` as its catalog `ext`."""

    def start(uri, properties, variables=None):
        variables = hive.realm.server_variables("nunatak") if variables is None else variables
        folder = tmp_path / uuid.uuid4().hex
        folder.mkdir()
        allowed = {"allow_hosts": "127.0.0.1", "allow_paths": f"{folder},{hive.folder}"}
        server = stack.enter_context(Server(folder, variables=variables, **allowed))
        connection = {"connectionType": "HIVE", "uri": uri, "properties": properties}
        server.create_catalog("ext", (hive.folder / "warehouse").as_uri(), connection)
        return server

    return start


def new_table(api, **properties):
    """Returns the namespace and the path of a new table."""
    ns = f"n{uuid.uuid4().hex[:8]}"
    ok(api("POST", "namespaces", {"namespace": [ns]}))
    ok(api("POST", f"namespaces/{ns}/tables", {"name": "t", "schema": SCHEMA, "properties": properties}))
    return ns, f"namespaces/{ns}/tables/t"


def cause_of_failure(server):
    step = server.check("ext", "connection")["list-namespaces"]
    assert step["status"] == "failed"
    return step["message"]


@pytest.mark.parametrize(
    ("protection", "is_readable", "is_forgeable"),
    [
        ("authentication", True, True),
        ("integrity", True, False),
        ("privacy", False, False),
        (None, False, False),
    ],
)
def test_each_level_protects_what_it_should(stack, hive, front, protection, is_readable, is_forgeable):
    proxy = proxy_to(stack, hive.uris["any"])
    properties = SASL | ({"hadoop.rpc.protection": protection} if protection else {})
    api = front(proxy.url, properties).api("ext")
    # The record is longer than the 64 KB that Hive says a message may have.
    ns, table = new_table(api, **{f"long{n}": "v" * 30_000 for n in range(4)})
    ok(api("POST", table, set_property("k")))
    with upstreams.hive_catalog(hive.uris["plain"])._client as client:
        record = client.get_table(ns, "t")
    assert (record.owner, record.parameters["k"]) == ("nunatak", "set")

    with proxy.inject(lambda: None, ns.encode(), must_hit=False):
        ok(api("GET", table))
    assert bool(proxy.hits) == is_readable
    if is_readable:
        proxy.rewrite = (ns.encode(), b"n" * len(ns))
        assert api("GET", table).status_code == (404 if is_forgeable else 503)


@pytest.mark.parametrize(("listener", "properties"), [("tls", TLS), ("both", TLS | SASL)])
def test_tls_needs_an_authority_that_the_server_trusts(hive, front, listener, properties):
    properties = properties | {"hadoop.rpc.protection": "privacy"}
    trusting = hive.realm.server_variables("nunatak") | {"NUNATAK_CA_FILE": str(hive.folder / "ca.pem")}
    api = front(hive.uris[listener], properties, trusting).api("ext")
    _, table = new_table(api)
    assert ok(api("POST", table, set_property("k")))["metadata"]["properties"]["k"] == "set"

    assert "UnknownIssuer" in cause_of_failure(front(hive.uris[listener], properties))
    if listener == "tls":
        by_address = hive.uris[listener].replace("localhost", "127.0.0.1")
        assert "not valid for name" in cause_of_failure(front(by_address, properties, trusting))


@pytest.mark.parametrize(
    ("listener", "properties", "words"),
    [
        ("privacy", SASL | {"hadoop.rpc.protection": "integrity"}, "offers the protection privacy"),
        (
            "any",
            SASL | {"metastore.kerberos.principal": "hms/_HOST"},
            "does not know the service's principal",
        ),
        ("any", SASL | {"hive.metastore.kerberos.principal": "other/_HOST"}, "wrong principal"),
        ("tls", {}, "Kerberos or TLS"),
    ],
)
def test_a_setting_that_does_not_fit_the_metastore_is_named(hive, front, listener, properties, words):
    hive.realm.keytab("other/localhost")
    assert words in cause_of_failure(front(hive.uris[listener], properties))


def test_a_metastore_that_wants_kerberos_refuses_a_plain_connection(hive, front):
    step = front(hive.uris["any"], {}).check("ext", "connection")["list-namespaces"]
    assert step["status"] == "failed" and "hive.metastore.sasl.enabled" in step["fix"]


def not_in_keytab(realm):
    return realm.server_variables("nunatak") | {"NUNATAK_KERBEROS_PRINCIPAL": "nunatac"}


def deleted_principal(realm):
    name = f"gone-{uuid.uuid4().hex[:8]}"
    variables = realm.server_variables(name)
    realm.administer("delete_principal", "-force", name)
    return variables


def outdated_keytab(realm):
    variables = realm.server_variables("rotated")
    realm.administer("change_password", "-randkey", "rotated")
    return variables


def no_ticket(realm):
    return {"KRB5_CONFIG": str(realm.config)}


def wrong_clock(realm):
    return realm.server_variables("nunatak") | clock_ahead_by("20m")


WRONG_LOGINS = [
    (not_in_keytab, "has no key for the principal nunatac"),
    (deleted_principal, "does not know the server's principal"),
    (outdated_keytab, "export a new keytab"),
    (no_ticket, "the server has no ticket"),
    pytest.param(wrong_clock, "clock skew", marks=pytest.mark.faketime),
]


@pytest.mark.parametrize(("variables", "words"), WRONG_LOGINS)
def test_a_login_to_hive_that_fails_names_its_cause(hive, front, variables, words):
    assert words in cause_of_failure(front(hive.uris["any"], SASL, variables(hive.realm)))


@on_backends("hadoop-hdfs-kerberos")
@pytest.mark.parametrize(("variables", "words"), WRONG_LOGINS)
def test_a_login_to_hdfs_that_fails_names_its_cause(backend, tmp_path, variables, words):
    variables = variables(backend.realm) | {"HADOOP_CONF_DIR": backend.variables["HADOOP_CONF_DIR"]}
    with Server(tmp_path, variables=variables) as server:
        server.create_catalog("lake", backend.base, storageType="HDFS")
        assert words in server.check_storage("lake")["write"]["message"]


@on_backends("hadoop-hdfs-kerberos")
def test_a_managed_catalog_works_on_secured_hdfs(backend, federating_server):
    federating_server.create_catalog("lake", "hdfs://testcluster/managed", storageType="HDFS")
    for _ in range(2):
        assert (
            statuses(federating_server.check_storage("lake")) == "passed passed passed skipped skipped passed"
        )
        upstreams.fail_over(backend.folder)


@pytest.mark.parametrize(
    ("content", "principal", "words"),
    [
        (None, "nunatak", "cannot be read: No such file"),
        ("BQIAAAA=", "nunatak", "it is not a keytab"),
        ("\5\2", "", "needs NUNATAK_KERBEROS_PRINCIPAL"),
    ],
)
def test_a_keytab_that_cannot_work_stops_the_start(tmp_path, content, principal, words):
    keytab = tmp_path / "nunatak.keytab"
    if content:
        keytab.write_text(content)
    with pytest.raises(AssertionError, match=f"NUNATAK_KERBEROS_KEYTAB.*{words}"):
        Server(tmp_path, kerberos_keytab=keytab, kerberos_principal=principal)


def test_a_ticket_in_the_processs_cache_is_used_and_renewed(hive, front, tmp_path):
    seconds = 5
    caches = {name: tmp_path / name for name in ("renewed", "left-alone")}
    servers = {}
    for name, cache in caches.items():
        hive.realm.kinit(name, hive.realm.keytab(name, seconds, renewable=True), cache)
        variables = {"KRB5_CONFIG": str(hive.realm.config), "KRB5CCNAME": f"FILE:{cache}"}
        if name == "renewed":
            variables["NUNATAK_KERBEROS_PRINCIPAL"] = name
        servers[name] = front(hive.uris["any"], SASL, variables)
    time.sleep(seconds + 1)
    assert subprocess.run(["klist", "-s", caches["left-alone"]]).returncode != 0
    ok(servers["renewed"].api("ext")("GET", "namespaces"))
    assert "has expired" in cause_of_failure(servers["left-alone"])

    hive.realm.kinit("left-alone", hive.realm.keytab("left-alone"), caches["left-alone"])
    ok(servers["left-alone"].api("ext")("GET", "namespaces"))


@contextlib.contextmanager
def locks_on(hive, ns):
    """Yields a Hive client, and a function that lists the ids of the locks on the table `t`."""
    with upstreams.hive_catalog(hive.uris["plain"])._client as client:
        yield (
            client,
            lambda: [lock.lockid for lock in client.show_locks(ttypes.ShowLocksRequest(ns, "t")).locks],
        )


def test_a_heartbeat_keeps_the_lock_of_a_slow_commit(stack, hive, front):
    proxy = proxy_to(stack, hive.uris["plain"])
    api = front(proxy.url, {"iceberg.hive.lock-heartbeat-interval-ms": "300"}).api("ext")
    ns, table = new_table(api)
    held = []
    with locks_on(hive, ns) as (_, locks):

        def linger():
            time.sleep(4.5)
            held.extend(locks())

        with proxy.inject(linger, b"alter_table"):
            ok(api("POST", table, set_property("k")))
        assert len(held) == 1 and locks() == []


def test_a_commit_whose_lock_is_taken_back_is_not_acknowledged(stack, hive, front):
    proxy = proxy_to(stack, hive.uris["plain"])
    api = front(proxy.url, {"iceberg.hive.lock-heartbeat-interval-ms": "100"}).api("ext")
    ns, table = new_table(api)
    replies = []
    with locks_on(hive, ns) as (client, locks):

        def take_the_lock_back():
            client.unlock(ttypes.UnlockRequest(*locks()))
            wait_until("the commit has ended", lambda: replies)

        with proxy.inject(take_the_lock_back, b"alter_table"):
            replies.append(api("POST", table, set_property("k")))
    assert refusal(replies[0]) == (500, "CommitStateUnknownException") and "lock back" in replies[0].text
