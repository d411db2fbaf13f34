"""Hadoop, Hive and managed catalogs on a real HDFS."""

import getpass

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests

from support.backends import on_backends
from support.payloads import SCHEMA, catalog_body, set_property
from support.processes import wait_until
from support.replies import ok, statuses
from support.servers import upstreams

pytestmark = on_backends("hadoop-hdfs")


@pytest.fixture
def webhdfs(backend):
    def call(method, location, operation, **parameters):
        url = (backend.folder / "webhdfs-url").read_text().strip() + "/" + location.split("/", 3)[3]
        return requests.request(
            method, url, params={"op": operation, "user.name": getpass.getuser()} | parameters
        )

    return call


@pytest.fixture
def append(backend, tmp_path):
    """A function that appends two rows with Java, and returns how many rows there were before."""
    file = tmp_path / "rows.parquet"
    pq.write_table(pa.table({"id": [1, 2]}), file)
    return lambda table, **catalog: upstreams.java_append(backend.folder, table, file, **catalog)


def through(federating_server, catalog):
    files = {"io-impl": "org.apache.iceberg.hadoop.HadoopFileIO"}
    return {
        "type": "rest",
        "uri": federating_server.uri,
        "warehouse": catalog,
        "token": federating_server.token(),
    } | files


def test_a_hadoop_table_is_shared_with_javas_own_catalog(
    backend, federating_server, api, ns, append, webhdfs
):
    assert append(f"{ns}.t", **backend.java) == 0
    assert append(f"{ns}.t", **through(federating_server, "ext")) == 2
    assert append(f"{ns}.t", **backend.java) == 4
    ok(api("DELETE", f"namespaces/{ns}/tables/t?purgeRequested=true"))
    wait_until(
        "it is purged", lambda: webhdfs("GET", f"{backend.base}/{ns}/t", "GETFILESTATUS").status_code == 404
    )


@pytest.mark.parametrize("kind", ["managed", "hive"])
def test_tables_on_a_nameservice_are_written_and_purged(
    backend, backends, federating_server, append, webhdfs, kind
):
    # This Hive does not know the nameservice, and makes each database's folder itself.
    base = f"hdfs://testcluster/{kind}" if kind == "managed" else backend.base.replace("/wh", "/hive")
    connection = backends.get("hive2").connection | {"warehouse": base} if kind == "hive" else None
    federating_server.create_catalog("lake", base, connection, storageType="HDFS")
    assert statuses(federating_server.check_storage("lake")) == "passed passed passed skipped skipped passed"
    assert [append("onhdfs.t", **through(federating_server, "lake")) for _ in range(2)] == [0, 2]

    api = federating_server.api("lake")
    table = "namespaces/onhdfs/tables/t"
    committed = ok(api("POST", table, set_property("k")))
    assert webhdfs("GET", committed["metadata-location"], "OPEN").json() == committed["metadata"]
    federating_server.hold_no_drops("lake")
    ok(api("DELETE", f"{table}?purgeRequested=true"))
    location = committed["metadata"]["location"]
    wait_until("it is purged", lambda: webhdfs("GET", location, "GETFILESTATUS").status_code == 404)


def test_permissions_are_obeyed_and_passed_down(federating_server, webhdfs):
    base = "hdfs://testcluster/guarded"
    ok(webhdfs("PUT", base, "MKDIRS", permission="755"))
    federating_server.create_catalog(
        "lake", base, {"connectionType": "HADOOP"}, storageType="HDFS", user="ana"
    )
    api = federating_server.api("lake")
    assert "denied access" in api("POST", "namespaces", {"namespace": ["ns"]}).text

    ok(webhdfs("PUT", base, "SETPERMISSION", permission="777"))
    ok(api("POST", "namespaces", {"namespace": ["ns"]}))
    ok(api("POST", "namespaces/ns/tables", {"name": "t", "schema": SCHEMA}))
    folder = ok(webhdfs("GET", f"{base}/ns/t/metadata", "GETFILESTATUS"))["FileStatus"]
    assert (folder["owner"], folder["permission"]) == ("ana", "777")


@pytest.mark.parametrize("cluster", ["unknown", "namenode.invalid:8020"])
def test_only_a_cluster_that_the_operator_has_named_is_used(federating_server, cluster):
    reply = federating_server.try_to_manage(
        "POST", "catalogs", catalog_body("c", f"hdfs://{cluster}/wh", storageType="HDFS")
    )
    assert reply.status_code == 400 and "HADOOP_CONF_DIR" in reply.text
