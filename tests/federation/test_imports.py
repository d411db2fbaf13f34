"""`nunatak import` from real catalogs. `server/tests/api/imports.rs` has the rules that all sources share."""

import contextlib
import itertools
import os
import re
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest
from hive_metastore import ttypes as hive
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import CommitFailedException, NoSuchTableError, ValidationException

from support.backends import on_backends
from support.paths import DOCS
from support.payloads import SCHEMA, VIEW_VERSION, set_property
from support.processes import free_port, wait_until
from support.replies import ok, refusal
from support.server import Server

GUIDE = DOCS / "moving-off-hive.md"


@pytest.fixture
def federating_server(backend, tmp_path):
    """Has a long timeout, since these tests hold up a request to the source for a whole import."""
    with backend.server(tmp_path / "front", **{"nunatak.timeout-seconds": "120"}) as server:
        yield server


def add_lake(server, backend):
    server.create_catalog("lake", f"{backend.base}-lake", allowedLocations=[backend.folder.as_uri()])
    return server.api("lake")


def add_route_to_lake(server):
    route = {"connectionType": "ROUTED", "defaultCatalog": "lake"}
    server.manage("POST", "catalogs", {"name": "prod", "type": "EXTERNAL", "connectionConfigInfo": route})
    return server.api("prod")


def start_import(server, ns, *options):
    return server.command("import", "--from", "ext", "--to", "lake", "--namespace", ns, *options)


def finish(process):
    return process.communicate()[0], process.returncode


@on_backends("glue", "hive2", "hive4", "jdbc-postgres", "reference-rest", "nunatak")
def test_a_commit_that_races_with_the_release_is_taken_along(
    backend, federating_server, api, ns, table, tmp_path
):
    lake = add_lake(federating_server, backend)
    # Each marker identifies the last request before the source's entry is safe from other writers.
    last_moment = {
        "GLUE": b"UpdateTable",
        "HIVE": b"\x04lock",
        "JDBC": b"BEGIN\0",
        "ICEBERG_REST": b"tables/rename",
    }
    with backend.server(tmp_path / "rival") as rival:

        def overtake():
            ok(rival.api("ext")("POST", table, set_property("late")))

        with backend.proxy.inject(overtake, last_moment[backend.connection["connectionType"]]):
            output, status = finish(start_import(federating_server, ns, "--release"))
    assert status == 0 and f"[2/2] released table {ns}.t" in output, output
    assert ok(api("GET", f"namespaces/{ns}/tables"))["identifiers"] == []
    assert ok(lake("POST", table, set_property("next")))["metadata"]["properties"]["late"] == "set"


@pytest.fixture
def overtaken(backend, federating_server, api, ns):
    """Imports a new table read-only, and releases it while a request for it is on its way to the source."""

    def import_namespace(option):
        output, status = finish(start_import(federating_server, ns, option))
        assert status == 0, output

    @contextlib.contextmanager
    def overtaking(name, collection="tables", **details):
        ok(api("POST", f"namespaces/{ns}/{collection}", {"name": name, "schema": SCHEMA} | details))
        import_namespace("--read-only")
        with backend.proxy.inject(lambda: import_namespace("--release"), ns.encode()):
            yield f"namespaces/{ns}/{collection}/{name}"
        assert ok(api("GET", f"namespaces/{ns}/{collection}"))["identifiers"] == []

    return overtaking


@on_backends("glue", "hive2", "jdbc-postgres")
def test_a_routed_commit_that_the_release_overtakes_is_made_once(backend, federating_server, ns, overtaken):
    lake = add_lake(federating_server, backend)
    prod = add_route_to_lake(federating_server)

    def check_committed_once(table):
        metadata = ok(lake("GET", table))["metadata"]
        assert metadata["properties"]["k"] == "set" and len(metadata["metadata-log"]) == 1

    with overtaken("plain") as table:
        ok(prod("POST", table, set_property("k")))
    check_committed_once(table)

    key = {"Idempotency-Key": str(uuid.uuid4())}
    with overtaken("keyed") as table:
        ok(prod("POST", table, set_property("k"), **key))
    ok(prod("POST", table, set_property("k"), **key))
    check_committed_once(table)

    if "transactions" in backend.features:
        change = set_property("k") | {"identifier": {"namespace": [ns], "name": "joint"}}
        with overtaken("joint") as table:
            ok(prod("POST", "transactions/commit", {"table-changes": [change]}))
        check_committed_once(table)


@on_backends("reference-rest", "nunatak")
def test_a_routed_commit_that_a_rest_source_may_have_made_is_unknown(backend, federating_server, overtaken):
    lake = add_lake(federating_server, backend)
    prod = add_route_to_lake(federating_server)
    with overtaken("t") as table:
        assert refusal(prod("POST", table, set_property("k"))) == (500, "CommitStateUnknownException")
    assert "k" not in ok(lake("GET", table))["metadata"].get("properties", {})
    ok(prod("POST", table, set_property("k")))


@on_backends("hive2", "nunatak")
def test_a_routed_read_that_the_release_overtakes_finds_its_table(backend, federating_server, overtaken):
    add_lake(federating_server, backend)
    prod = add_route_to_lake(federating_server)
    for name, method, route, body in [
        ("loaded", "GET", "", None),
        ("probed", "HEAD", "", None),
        ("vended", "GET", "/credentials", None),
        ("planned", "POST", "/plan", {}),
        ("reported", "POST", "/metrics", {"report-type": "scan-report", "table-name": "reported"}),
    ]:
        with overtaken(name) as table:
            ok(prod(method, table + route, body))
    with overtaken("measured") as table:
        federating_server.manage("GET", f"catalogs/prod/{table}/health")

    # Before the gate refuses a caller, it asks the source whether the table exists.
    ana = federating_server.create_user("lake", "ana", "TABLE_READ_DATA")
    federating_server.manage("POST", "catalogs/ext/catalog-roles", {"catalogRole": {"name": "ana"}})
    federating_server.manage("PUT", "principal-roles/ana/catalog-roles/ext", {"catalogRole": {"name": "ana"}})
    federating_server.grant("ext", "ana", "NAMESPACE_LIST")
    with overtaken("guarded") as table:
        ok(federating_server.api("prod", ana)("GET", table))


@on_backends("hive2")
def test_a_routed_request_that_the_release_overtakes_finds_its_view(backend, federating_server, overtaken):
    lake = add_lake(federating_server, backend)
    prod = add_route_to_lake(federating_server)
    definition = {"schema": SCHEMA | {"schema-id": 0}, "view-version": VIEW_VERSION}
    with overtaken("loaded", "views", **definition) as view:
        ok(prod("GET", view))
    with overtaken("changed", "views", **definition) as view:
        ok(prod("POST", view, set_property("k")))
    assert ok(lake("GET", view))["metadata"]["properties"]["k"] == "set"


@on_backends("jdbc-postgres")
def test_a_table_that_is_dropped_in_the_source_is_missing_on_its_route(
    backend, federating_server, api, ns, table
):
    add_lake(federating_server, backend)
    prod = add_route_to_lake(federating_server)
    assert finish(start_import(federating_server, ns, "--read-only"))[1] == 0
    backend.direct().drop_table(f"{ns}.t")
    assert prod("GET", table).status_code == 404
    assert prod("POST", table, set_property("k")).status_code == 404


@on_backends("nunatak")
def test_a_rest_release_that_stops_halfway_is_taken_up_again(
    backend, federating_server, api, ns, table, tmp_path
):
    lake = add_lake(federating_server, backend)
    with backend.server(tmp_path / "rival") as rival:

        def overtake_and_break_the_next_step():
            ok(rival.api("ext")("POST", table, set_property("late")))
            backend.proxy.fault = "lose-request"
            backend.proxy.marker = b"_nunatak_released?"

        with backend.proxy.inject(overtake_and_break_the_next_step, b"tables/rename"):
            command = start_import(federating_server, ns, "--release")
            wait_until("the renamed table cannot be read", lambda: backend.proxy.hits > 1)
        output, status = finish(command)
    assert status == 0 and ok(api("GET", f"namespaces/{ns}/tables"))["identifiers"] == [], output
    assert ok(lake("GET", table))["metadata"]["properties"]["late"] == "set"


@on_backends("hadoop-files", "nessie")
def test_a_source_that_cannot_let_go_says_so_and_can_be_retired(backend, federating_server, api, ns, table):
    lake = add_lake(federating_server, backend)
    output, status = finish(start_import(federating_server, ns, "--release"))
    assert status == 1 and "--source-retired" in output and "1 of 2 failed" in output, output
    ok(api("GET", table))
    assert finish(start_import(federating_server, ns, "--source-retired"))[1] == 0
    ok(lake("POST", table, set_property("k")))
    assert api("DELETE", table).status_code == (
        204 if backend.connection["connectionType"] == "NESSIE" else 403
    )
    ok(lake("POST", table, set_property("next")))


@on_backends("hive2")
def test_delta_tables_come_along_and_hives_own_are_reported(backend, federating_server, ns):
    lake = add_lake(federating_server, backend)
    with backend.direct()._client as client:
        for name, parameters in (("delta", {"table_type": "delta"}), ("plain", {})):
            columns = [hive.FieldSchema("id", "int")]
            location = f"{backend.base}/{ns}.db/{name}"
            descriptor = hive.StorageDescriptor(columns, location, serdeInfo=hive.SerDeInfo())
            client.create_table(hive.Table(name, ns, sd=descriptor, parameters=parameters))
    output, status = finish(start_import(federating_server, ns))
    assert status == 1 and f"failed table {ns}.plain: It is neither Iceberg nor Delta" in output, output
    assert ok(lake("GET", f"namespaces/{ns}/generic-tables/delta"))["table"]["base-location"].endswith(
        "/delta"
    )


@on_backends("jdbc-postgres")
def test_the_command_follows_an_import_across_a_crash_of_the_server(backend, api, ns, tmp_path):
    for name in "abc":
        ok(api("POST", f"namespaces/{ns}/tables", {"name": name, "schema": SCHEMA}))
    settings = {"listen": f"127.0.0.1:{free_port()}", "root_credential": "root:secret-of-this-test"}
    settings |= {"allow_hosts": "127.0.0.1", "allow_paths": f"{tmp_path},{backend.folder}"}
    with Server(tmp_path, **settings) as first:
        first.create_catalog("ext", backend.base, backend.connection)
        add_lake(first, backend)
        # The source removes its first entry, and the server is dead before it hears of that.
        with backend.proxy.inject(first.process.kill, backend.swap_marker):
            command = start_import(first, ns, "--release")
            first.process.wait()
    with Server(tmp_path, **settings) as second:
        output, status = finish(command)
        assert status == 0 and re.findall(r"released table \w+\.(\w)", output) == list("abc"), output
        assert len(ok(second.api("lake")("GET", f"namespaces/{ns}/tables"))["identifiers"]) == 3


@on_backends("hive2")
def test_the_guide_moves_a_namespace_off_hive_and_loses_no_row(backend, tmp_path, database):
    own_values, set_up, *steps = re.findall(r"```sh\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    metastore = backend.direct()
    sales = f"sales_{database}"
    metastore.create_namespace(sales, {"location": f"{backend.base}/{sales}.db"})
    metastore.create_table(f"{sales}.orders", pa.schema({"id": pa.int64()}))
    ids = itertools.count()
    acknowledged = []
    moved = threading.Event()

    def append(catalog):
        row = next(ids)
        try:
            catalog.load_table(f"{sales}.orders").append(pa.table({"id": [row]}))
        except (CommitFailedException, ValidationException):
            return False
        acknowledged.append(row)
        return True

    def keep_appending(catalog):
        while not moved.is_set():
            append(catalog)

    allowed = {"allow_hosts": "127.0.0.1", "allow_paths": f"{tmp_path},{backend.folder}"}
    with Server(tmp_path, database, **allowed) as server, ThreadPoolExecutor() as pool:
        variables = {"NUNATAK_URL": server.origin, "NUNATAK_CREDENTIAL": server.credential}
        variables |= {"METASTORE": backend.connection["uri"], "STORAGE": "FILE", "WAREHOUSE": backend.base}
        variables |= {"ETL_SECRET": "secret-of-this-test"}
        assert re.findall(r"(\w+)=", own_values) == list(variables)
        variables["PATH"] = f"{Path(os.environ['NUNATAK_TEST_BINARY']).parent}:{os.environ['PATH']}"

        def run(block):
            subprocess.run(
                ["bash", "-euc", block.replace("sales", sales)], cwd=tmp_path, env=variables, check=True
            )

        run(set_up)
        engine = load_catalog("prod", uri=server.uri, warehouse="prod", credential="etl:secret-of-this-test")
        assert append(engine)
        writer = pool.submit(keep_appending, engine)
        try:
            for step in steps:
                # This stands for a writer that has not left Hive yet.
                wait_until("Hive takes a row", lambda: append(metastore))
                run(step)
        finally:
            moved.set()
        writer.result()

        assert append(engine)
        with pytest.raises(NoSuchTableError):
            append(metastore)
        rows = engine.load_table(f"{sales}.orders").scan().to_arrow()["id"].to_pylist()
        assert sorted(rows) == sorted(acknowledged) and len(rows) >= 6
        assert {("default",), (sales,)} <= set(engine.list_namespaces())
