"""What is particular to Hive: its records, its locks and its several servers."""

import pytest
from hive_metastore import ttypes

from support.backends import on_backends
from support.payloads import SCHEMA, set_property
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
