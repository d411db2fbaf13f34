"""What is particular to Hive: its records, its locks and its several servers."""

import json
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from hive_metastore import ttypes
from pyiceberg.catalog import load_catalog

from support.backends import on_backends
from support.payloads import SCHEMA, set_property
from support.processes import free_port, wait_until
from support.proxy import proxy_to
from support.replies import ok, refusal

on_hive = on_backends("hive2", "hive4")
LOCK_CALL = b"\0\0\0\4lock"


def record_of(backend, ns, name="t"):
    with backend.direct()._client as client:
        return client.get_table(ns, name)


@on_hive
def test_a_commit_ends_hives_trust_in_its_statistics(backend, api, ns, table):
    record = record_of(backend, ns)
    record.parameters["COLUMN_STATS_ACCURATE"] = '{"BASIC_STATS":"true","COLUMN_STATS":{"id":"true"}}'
    with backend.direct()._client as client:
        context = ttypes.EnvironmentContext({"DO_NOT_UPDATE_STATS": "true"})
        client.alter_table_with_environment_context(ns, "t", record, context)
    assert "COLUMN_STATS_ACCURATE" in record_of(backend, ns).parameters
    ok(api("POST", table, set_property("k")))
    assert "COLUMN_STATS_ACCURATE" not in record_of(backend, ns).parameters


@on_hive
def test_hives_engine_can_be_switched_on_and_off_later(backend, api, ns, table):
    for enabled, serde in (("true", "HiveIcebergSerDe"), ("false", "LazySimpleSerDe")):
        ok(api("POST", table, set_property("engine.hive.enabled", enabled)))
        record = record_of(backend, ns)
        assert record.sd.serdeInfo.serializationLib.endswith(serde)
        assert ("storage_handler" in record.parameters) == (enabled == "true")


@on_backends("hive2")
@pytest.mark.parametrize(
    ("of_connection", "of_table", "locks"),
    [("true", "false", False), ("false", None, False), ("false", "true", True)],
)
def test_locks_can_be_switched_off(backend, ns, tmp_path, of_connection, of_table, locks):
    properties = {"engine.hive.lock-enabled": of_table} if of_table else {}
    rename = {"source": {"namespace": [ns], "name": "t"}, "destination": {"namespace": [ns], "name": "u"}}
    with backend.server(tmp_path / "s", **{"iceberg.engine.hive.lock-enabled": of_connection}) as server:
        api = server.api("ext")
        with backend.proxy.inject(lambda: None, LOCK_CALL, must_hit=False):
            ok(
                api(
                    "POST",
                    f"namespaces/{ns}/tables",
                    {"name": "t", "schema": SCHEMA, "properties": properties},
                )
            )
            ok(api("POST", f"namespaces/{ns}/tables/t", set_property("k")))
            ok(api("POST", "tables/rename", rename))
            ok(api("DELETE", f"namespaces/{ns}/tables/u"))
        assert bool(backend.proxy.hits) == locks


@on_backends("hive2")
def test_without_a_lock_a_racing_commit_is_still_not_overwritten(backend, api, table, tmp_path):
    ok(api("POST", table, set_property("engine.hive.lock-enabled", "false")))
    with backend.server(tmp_path / "rival") as rival:

        def overtake():
            ok(rival.api("ext")("POST", table, set_property("rival")))

        with backend.proxy.inject(overtake, b"expected_parameter_key"):
            ok(api("POST", table, set_property("ours")))
    assert {"rival", "ours"} <= set(ok(api("GET", table))["metadata"]["properties"])


@on_backends("hive2")
def test_without_a_lock_a_drop_is_conditional_on_the_location(backend, api, ns, table):
    ok(api("POST", table, set_property("engine.hive.lock-enabled", "false")))
    with backend.proxy.inject(lambda: None, b"expected_parameter_key"):
        ok(api("DELETE", table))
    with pytest.raises(ttypes.NoSuchObjectException):
        record_of(backend, ns)


@on_backends("hive2")
def test_a_delta_table_has_no_location_to_expect_and_so_is_always_locked(backend, ns, tmp_path):
    folder = backend.folder / "warehouse" / ns / "d"
    write_deltalake(folder, pa.table({"id": [1]}))
    serializer = ttypes.SerDeInfo(parameters={"path": folder.as_uri()})
    descriptor = ttypes.StorageDescriptor([], folder.as_uri(), serdeInfo=serializer)
    parameters = {"spark.sql.sources.provider": "delta", "EXTERNAL": "TRUE"}
    with backend.direct()._client as client:
        client.create_table(ttypes.Table("d", ns, sd=descriptor, parameters=parameters))
    with (
        backend.server(tmp_path / "s", **{"iceberg.engine.hive.lock-enabled": "false"}) as server,
        backend.proxy.inject(lambda: None, LOCK_CALL),
    ):
        ok(server.api("ext")("POST", f"namespaces/{ns}/generic-tables/d", {"updates": {"tier": "1"}}))


@on_backends("hive4")
def test_a_metastore_that_cannot_check_the_location_is_locked_anyway(backend, api, ns):
    properties = {"engine.hive.lock-enabled": "false"}
    ok(api("POST", f"namespaces/{ns}/tables", {"name": "t", "schema": SCHEMA, "properties": properties}))
    with backend.proxy.inject(lambda: None, LOCK_CALL):
        ok(api("POST", f"namespaces/{ns}/tables/t", set_property("k")))


@on_backends("hive2")
def test_a_server_that_hangs_is_left_for_the_next(stack, backend, federating_server, table):
    first, second = (proxy_to(stack, backend.connection["uri"]) for _ in range(2))
    pair = {"uri": f"{first.url},{second.url}", "properties": {"nunatak.timeout-seconds": "2"}}
    federating_server.create_catalog("pair", backend.base, backend.connection | pair)
    api = federating_server.api("pair")
    ok(api("GET", table))
    with first.inject("hang", b""):
        ok(api("GET", table))
        ok(api("POST", table, set_property("k")))
    assert first.hits == 1

    # A change is never sent to a second server, since the first may still make it.
    with second.inject("lose-request", b"alter_table"):
        assert refusal(api("POST", table, set_property("lost"))) == (500, "CommitStateUnknownException")
    assert "lost" not in ok(api("GET", table))["metadata"]["properties"]


@on_hive
def test_racing_with_a_direct_writer_loses_nothing(backend, api, ns, table):
    def directly(key):
        backend.direct().load_table(f"{ns}.t").transaction().set_properties({key: "set"}).commit_transaction()

    def commit(n):
        return directly(f"k{n}") if n % 2 else ok(api("POST", table, set_property(f"k{n}")))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(commit, range(16)))
    assert {f"k{n}" for n in range(16)} <= set(ok(api("GET", table))["metadata"]["properties"])


@on_hive
def test_a_commit_takes_the_lock_and_never_leaves_it_behind(backend, api, ns, table, tmp_path):
    direct = backend.direct()

    def locks():
        with direct._client as client:
            return len(client.show_locks(ttypes.ShowLocksRequest(ns, "t")).locks)

    with direct._client as client:
        held = client.lock(direct._create_lock_request(ns, "t"))
    with backend.server(tmp_path / "hasty", **{"nunatak.timeout-seconds": "2"}) as short_timeout_server:
        assert refusal(short_timeout_server.api("ext")("POST", table, set_property("k"))) == (
            409,
            "CommitFailedException",
        )
        wait_until("the waiting lock is withdrawn", lambda: locks() == 1)
    with direct._client as client:
        client.unlock(ttypes.UnlockRequest(held.lockid))

    with backend.proxy.inject("lose-reply", LOCK_CALL):
        assert api("POST", table, set_property("k")).status_code == 503
    wait_until("the lock whose reply was lost is released", lambda: locks() == 0)
    assert "k" not in ok(api("GET", table))["metadata"]["properties"]


@on_backends("hive2")
def test_a_writer_that_takes_no_lock_is_not_overwritten(backend, api, ns, table):
    first = ok(api("GET", table))["metadata-location"]
    rivals = ok(api("POST", table, set_property("rival")))["metadata-location"]

    def point_to(file):
        with backend.direct()._client as client:
            record = client.get_table(ns, "t")
            record.parameters["metadata_location"] = file
            client.alter_table(ns, "t", record)

    point_to(first)
    with backend.proxy.inject(lambda: point_to(rivals), b"expected_parameter_key"):
        ok(api("POST", table, set_property("ours")))
    assert {"rival", "ours"} <= set(ok(api("GET", table))["metadata"]["properties"])

    point_to(first)
    with backend.proxy.inject(lambda: point_to(rivals), b"expected_parameter_key"):
        assert ok(api("POST", f"{table}/unregister"))["metadata-location"] == rivals


@on_hive
def test_the_record_is_kept_as_java_keeps_it(backend, federating_server, api, ns):
    rows = pa.table({"name": ["a"], "id": [1], "tags": [["x"]]})
    through = load_catalog("ext", uri=federating_server.uri, warehouse="ext", token=federating_server.token())
    table = through.create_table(
        f"{ns}.t", rows.schema, properties={"gc.enabled": "false", "gone": "1", "EXTERNAL": "FALSE"}
    )
    with backend.direct()._client as client:
        record = client.get_table(ns, "t")
        record.parameters["theirs"] = "kept"
        client.alter_table(ns, "t", record)
    table.append(rows)
    table.transaction().remove_properties("gone").commit_transaction()
    # Hive refuses the new list of columns, which must not fail the commit.
    with table.update_schema() as update:
        update.delete_column("name")
    with backend.direct()._client as client:
        record = client.get_table(ns, "t")
    expected = {
        "EXTERNAL": "TRUE",
        "table_type": "ICEBERG",
        "external.table.purge": "false",
        "theirs": "kept",
    }
    expected |= {"numRows": "1", "metadata_location": table.metadata_location}
    assert expected.items() <= record.parameters.items() and "gone" not in record.parameters
    assert [column.type for column in record.sd.cols] == ["string", "bigint", "array<string>"]
    assert len(json.loads(record.parameters["current-schema"])["fields"]) == 2

    comment = api("POST", f"namespaces/{ns}/properties", {"updates": {"comment": "c", "other": "o"}})
    properties = ok(api("GET", f"namespaces/{ns}"))["properties"]
    assert (comment.status_code, properties.get("comment"), properties.get("other")) in [
        (200, "c", "o"),
        (406, None, None),
    ]


@on_backends("hive2")
def test_a_second_metastore_stands_in_for_one_that_is_down(backend, federating_server):
    uris = f"thrift://127.0.0.1:{free_port()},{backend.connection['uri']}"
    federating_server.create_catalog(
        "pair",
        backend.base,
        {"connectionType": "HIVE", "uri": uris, "properties": {"hive.metastore.user": "etl"}},
    )
    assert ["default"] in ok(federating_server.api("pair")("GET", "namespaces"))["namespaces"]
