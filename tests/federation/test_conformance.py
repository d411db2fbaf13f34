"""One suite for every backend of an external catalog: what all of them must do alike.

A backend's `features` say which optional operations it must support, and which it must refuse.
"""

import contextlib
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import CommitFailedException

from support.backends import JDBC, TICKET_SECONDS, another_nunatak, on_backends
from support.cli import run_command
from support.payloads import SCHEMA, set_property
from support.processes import wait_until
from support.replies import ok, refusal
from support.servers import upstreams

# These backends have no proxy. Local files have no reply to lose, and the proxy cannot see into
# Azurite's TLS or the secured HDFS's encryption.
NO_PROXY = ["hadoop-files", "hadoop-azure", "hadoop-hdfs-kerberos", "jdbc-sqlite", "jdbc-sqlite-v0"]
WITH_PROXY = on_backends(without=NO_PROXY)
ON_HDFS = ["hadoop-hdfs", "hadoop-hdfs-kerberos"]
# Nessie never purges, which test_nessie.py checks. A purge on HDFS is checked in test_hdfs.py.
PURGES_LOCAL_FILES = on_backends(without=["hadoop-s3", "hadoop-azure", "hadoop-gcs", *ON_HDFS, "nessie"])
# The tests' PyIceberg has no library for Azure or HDFS, and the stand-in for GCS refuses its uploads.
WRITABLE_BY_PYICEBERG = on_backends(without=["hadoop-azure", "hadoop-gcs", *ON_HDFS])
ROWS = pa.table({"id": [1, 2]})
UNSUPPORTED = (406, "UnsupportedOperationException")


def create(api, ns, name, **extra):
    return api("POST", f"namespaces/{ns}/tables", {"name": name, "schema": SCHEMA} | extra)


def names(api, ns, kind="tables"):
    return [identifier["name"] for identifier in ok(api("GET", f"namespaces/{ns}/{kind}"))["identifiers"]]


def keys_set(api, table):
    return {key for key, value in ok(api("GET", table))["metadata"]["properties"].items() if value == "set"}


def moving(ns, source, destination):
    return {
        "source": {"namespace": [ns], "name": source},
        "destination": {"namespace": [ns], "name": destination},
    }


def client(federating_server, **settings):
    return load_catalog(
        "ext", uri=federating_server.uri, warehouse="ext", token=federating_server.token(), **settings
    )


def rows_by_our_plan(federating_server, name):
    return len(
        client(federating_server, **{"scan-planning-mode": "server"}).load_table(name).scan().to_arrow()
    )


@WRITABLE_BY_PYICEBERG
def test_late_appends_are_merged_unless_the_upstream_refuses_them(federating_server, backend, ns, request):
    catalog = client(federating_server)
    properties = {"nunatak.merge-appends": "true", "commit.retry.num-retries": "0"}
    catalog.create_table(f"{ns}.t", ROWS.schema, properties=properties).append(ROWS)
    first, *late = [catalog.load_table(f"{ns}.t") for _ in range(3)]
    first.append(ROWS)
    # A REST upstream writes its own metadata. If it is another Nunatak, it does the merging.
    is_refused = request.node.callspec.params["backend"] == "reference-rest"
    for table in late:
        with pytest.raises(CommitFailedException) if is_refused else contextlib.nullcontext():
            table.append(ROWS)
    assert len(catalog.load_table(f"{ns}.t").scan().to_arrow()) == len(ROWS) * (2 if is_refused else 4)


@on_backends()
def test_a_second_load_costs_one_statement_and_takes_the_metadata_from_memory(federating_server, api, table):
    first = ok(api("GET", table))
    series = [
        'nunatak_metadata_cache_requests_total{result="miss"}',
        'nunatak_database_statements_total{source="request"}',
    ]
    misses, statements = map(federating_server.metric, series)
    assert ok(api("GET", table)) == first
    assert list(map(federating_server.metric, series)) == [misses, statements + 1]


@WITH_PROXY
def test_a_commit_in_doubt_is_not_sent_upstream_again_under_its_key(backend, api, table):
    key = {"Idempotency-Key": str(uuid.uuid4())}
    with backend.proxy.inject("lose-request", backend.swap_marker):
        first = refusal(api("POST", table, set_property("k"), **key))
    assert (
        first == refusal(api("POST", table, set_property("k"), **key)) == (500, "CommitStateUnknownException")
    )
    assert keys_set(api, table) == set()


@on_backends("hive4-kerberos", "hadoop-hdfs-kerberos")
def test_commits_go_on_across_a_tickets_expiry_and_a_failover(backend, api, table):
    logins = backend.realm.tickets_issued("nunatak")
    expiry = time.monotonic() + TICKET_SECONDS + 1
    committed = set()
    while time.monotonic() < expiry:
        key = f"k{len(committed)}"
        ok(api("POST", table, set_property(key)))
        committed.add(key)
        time.sleep(0.5)
    assert backend.realm.tickets_issued("nunatak") > logins

    # A connection outlasts its ticket, so only a new connection proves the new ticket.
    if backend.proxy:
        with backend.proxy.inject("lose-request", b""):
            assert api("GET", table).status_code == 503
    else:
        upstreams.fail_over(backend.folder)
    ok(api("POST", table, set_property("after")))
    assert keys_set(api, table) == committed | {"after"}


@on_backends()
def test_namespaces(backend, api, ns):
    path = f"namespaces/{ns}"
    assert [ns] in ok(api("GET", "namespaces"))["namespaces"] and api("HEAD", path).status_code == 204
    assert refusal(api("POST", "namespaces", {"namespace": [ns]})) == (409, "AlreadyExistsException")
    ok(api("POST", f"{path}/properties", {"updates": {"a": "1", "b": "2"}}))
    changed = ok(api("POST", f"{path}/properties", {"removals": ["a", "nope"]}))
    assert (changed["removed"], changed["missing"]) == (["a"], ["nope"])
    properties = ok(api("GET", path))["properties"]
    assert [properties.get(key) for key in ("a", "b")] == [None, "2"]

    child = api("POST", "namespaces", {"namespace": [ns, "child"]})
    assert child.status_code == (200 if "nested" in backend.features else 400)
    assert ok(api("GET", f"namespaces?parent={ns}"))["namespaces"] == ([[ns, "child"]] if child.ok else [])
    assert api("DELETE", f"{path}%1Fchild").status_code == (204 if child.ok else 404)

    ok(api("DELETE", path))
    for missing in (path, f"{path}/tables", f"namespaces?parent={ns}"):
        assert refusal(api("GET", missing)) == (404, "NoSuchNamespaceException")
    assert refusal(create(api, ns, "t")) == (404, "NoSuchNamespaceException")


@on_backends()
def test_tables_are_created_listed_changed_and_dropped(api, ns, table):
    assert refusal(create(api, ns, "t")) == (409, "AlreadyExistsException")
    for name in ("a", "b", "c", "d"):
        ok(create(api, ns, name))
    listed = []
    token = ""
    while token is not None:
        page = ok(api("GET", f"namespaces/{ns}/tables?pageSize=2&pageToken={token}"))
        listed = [*listed, [entry["name"] for entry in page["identifiers"]]]
        token = page["next-page-token"]
    assert listed == [["a", "b"], ["c", "d"], ["t"]]

    before = api("GET", table)
    assert api("GET", table, **{"If-None-Match": before.headers["ETag"]}).status_code == 304
    committed = ok(api("POST", table, set_property("k")))
    after = ok(api("GET", table, **{"If-None-Match": before.headers["ETag"]}))
    assert after["metadata-location"] == committed["metadata-location"] != before.json()["metadata-location"]
    stale = set_property("stale") | {
        "requirements": [{"type": "assert-current-schema-id", "current-schema-id": 9}]
    }
    assert refusal(api("POST", table, stale)) == (409, "CommitFailedException")
    assert keys_set(api, table) == {"k"}

    assert refusal(api("DELETE", f"namespaces/{ns}")) == (409, "NamespaceNotEmptyException")
    ok(api("DELETE", table))
    for method, body in (("GET", None), ("DELETE", None), ("POST", set_property("k"))):
        assert refusal(api(method, table, body)) == (404, "NoSuchTableException")
    assert names(api, ns) == ["a", "b", "c", "d"]
    ok(create(api, ns, "t"))
    assert keys_set(api, table) == set()


@on_backends()
def test_a_staged_table_is_invisible_and_then_exactly_as_staged(api, ns):
    spec = {
        "fields": [{"source-id": 1, "field-id": 1000, "name": "b", "transform": "bucket[4]"}],
        "spec-id": 0,
    }
    order = {
        "order-id": 1,
        "fields": [
            {"source-id": 1, "transform": "identity", "direction": "asc", "null-order": "nulls-first"}
        ],
    }
    wanted = {
        "partition-spec": spec,
        "write-order": order,
        "properties": {"format-version": "3"},
        "stage-create": True,
    }
    staged = ok(create(api, ns, "t", **wanted))["metadata"]
    assert names(api, ns) == [] and ok(api("GET", f"namespaces?parent={ns}"))["namespaces"] == []
    updates = [
        {"action": "assign-uuid", "uuid": staged["table-uuid"]},
        {"action": "upgrade-format-version", "format-version": 3},
        {"action": "add-schema", "schema": staged["schemas"][0]},
        {"action": "set-current-schema", "schema-id": -1},
        {"action": "add-spec", "spec": staged["partition-specs"][0]},
        {"action": "set-default-spec", "spec-id": -1},
        {"action": "add-sort-order", "sort-order": staged["sort-orders"][0]},
        {"action": "set-default-sort-order", "sort-order-id": -1},
        {"action": "set-location", "location": staged["location"]},
    ]
    completion = {"requirements": [{"type": "assert-create"}], "updates": updates}
    table = f"namespaces/{ns}/tables/t"
    ok(api("POST", table, completion))
    created = ok(api("GET", table))["metadata"]
    same = ("format-version", "table-uuid", "location", "schemas", "partition-specs", "sort-orders")
    assert [created[key] for key in same] == [staged[key] for key in same]
    assert api("POST", table, completion).status_code == 409


@on_backends()
def test_what_a_backend_cannot_do_is_not_advertised_and_is_refused(
    backend, federating_server, api, ns, table
):
    version = {"version-id": 1, "timestamp-ms": 1, "schema-id": 0, "summary": {}, "default-namespace": [ns]}
    version["representations"] = [{"type": "sql", "sql": "select 1", "dialect": "spark"}]
    ok(create(api, ns, "u"))
    changes = [set_property("both") | {"identifier": {"namespace": [ns], "name": name}} for name in "tu"]
    attempts = {
        "transactions": ("transactions/commit", {"table-changes": changes}),
        "rename": ("tables/rename", moving(ns, "u", "moved")),
        "views": (
            "namespaces/{namespace}/views",
            {"name": "v", "schema": SCHEMA | {"schema-id": 0}, "view-version": version},
        ),
    }
    endpoints = federating_server.config("ext").json()["endpoints"]
    for feature, (route, body) in attempts.items():
        reply = api("POST", route.format(namespace=ns), body)
        assert (f"POST /v1/{{prefix}}/{route}" in endpoints) == (feature in backend.features)
        assert reply.ok if feature in backend.features else refusal(reply) == UNSUPPORTED, reply.text
    assert names(api, ns) == (["moved", "t"] if "rename" in backend.features else ["t", "u"])
    assert keys_set(api, table) == ({"both"} if "transactions" in backend.features else set())

    view = f"namespaces/{ns}/views/v"
    if "rename" in backend.features:
        assert refusal(api("POST", "tables/rename", moving(ns, "moved", "t"))) == (
            409,
            "AlreadyExistsException",
        )
    if "views" in backend.features:
        assert ok(api("POST", view, set_property("k")))["metadata"]["properties"]["k"] == "set"
        assert refusal(api("GET", f"namespaces/{ns}/tables/v")) == (404, "NoSuchTableException")
        ok(api("POST", "views/rename", moving(ns, "v", "w")))
        assert names(api, ns, "views") == ["w"]
        ok(api("DELETE", f"namespaces/{ns}/views/w"))
    assert refusal(api("GET", view)) == (404, "NoSuchViewException")


@on_backends()
def test_unregistering_returns_every_acknowledged_commit_or_is_refused(
    backend, federating_server, api, ns, table, tmp_path
):
    route = "POST /v1/{prefix}/namespaces/{namespace}/tables/{table}/unregister"
    assert (route in federating_server.config("ext").json()["endpoints"]) == (
        "unregister" in backend.features
    )
    if "unregister" not in backend.features:
        assert refusal(api("POST", f"{table}/unregister")) == UNSUPPORTED and names(api, ns) == ["t"]
        return
    with backend.server(tmp_path / "rival") as rival, ThreadPoolExecutor(2) as pool:
        writer = rival.api("ext")
        commits = [pool.submit(writer, "POST", table, set_property(f"k{n}")) for n in range(12)]
        commits[3].result()
        last = wait_until("it wins", lambda: api("POST", f"{table}/unregister")).json()
    acknowledged = {f"k{n}" for n, commit in enumerate(commits) if commit.result().ok}
    assert {key for key, value in last["metadata"]["properties"].items() if value == "set"} == acknowledged
    assert names(api, ns) == [] and Path(last["metadata-location"].removeprefix("file:")).exists()


@on_backends()
def test_racing_commits_through_two_servers_lose_nothing(backend, api, ns, table, tmp_path):
    with backend.server(tmp_path / "rival") as rival, ThreadPoolExecutor(8) as pool:
        apis = [api, rival.api("ext")]
        commits = list(pool.map(lambda n: apis[n % 2]("POST", table, set_property(f"k{n}")), range(40)))
        # The reference server answers 500 when two creates meet in its database.
        creates = list(pool.map(lambda n: create(apis[n % 2], ns, "once"), range(8)))
    assert {reply.status_code for reply in commits} <= {200, 409}, [
        reply.text for reply in commits if not reply.ok
    ]
    acknowledged = {f"k{n}" for n, reply in enumerate(commits) if reply.ok}
    assert keys_set(api, table) == acknowledged and len(acknowledged) >= 10
    (winner,) = [reply.json() for reply in creates if reply.ok]
    assert (
        ok(api("GET", f"namespaces/{ns}/tables/once"))["metadata"]["table-uuid"]
        == winner["metadata"]["table-uuid"]
    )
    if backend.connection["connectionType"] != "ICEBERG_REST":
        assert {reply.status_code for reply in creates} == {200, 409}


@WITH_PROXY
def test_a_reply_lost_after_the_swap_is_never_a_failure(backend, api, table):
    # The first commit finds out whether a Hive can check parameters.
    ok(api("POST", table, set_property("first", "done")))
    with backend.proxy.inject("lose-reply", backend.swap_marker):
        reply = api("POST", table, set_property("k"))
    if backend.connection["connectionType"] == "ICEBERG_REST":
        assert refusal(reply) == (500, "CommitStateUnknownException")
    else:
        ok(reply)
    assert keys_set(api, table) == {"k"} and len(ok(api("GET", table))["metadata"]["metadata-log"]) == 2
    ok(api("POST", table, set_property("next")))


@WITH_PROXY
def test_a_swap_that_may_still_arrive_is_unknown_and_deletes_nothing(backend, api, table):
    with backend.proxy.inject("lose-request", backend.swap_marker):
        reply = api("POST", table, set_property("k"))
    assert refusal(reply) == (500, "CommitStateUnknownException") and "Catalog ext" in reply.text
    assert keys_set(api, table) == set()
    if backend.connection["connectionType"] in ("GLUE", "HIVE", "JDBC", "NESSIE"):
        folder = Path(ok(api("GET", table))["metadata-location"].removeprefix("file:")).parent
        assert len(list(folder.glob("*.metadata.json"))) == 2
    ok(api("POST", table, set_property("next")))


@WITH_PROXY
def test_a_hung_upstream_is_named_and_holds_up_no_other_catalog(backend, table, tmp_path):
    limits = {"nunatak.timeout-seconds": "1", "nunatak.max-concurrency": "2"}
    with backend.server(tmp_path / "strict", **limits) as server, ThreadPoolExecutor(12) as pool:
        api = server.api("ext")
        own = server.api("default")
        wait_until("the upstream is warm", lambda: api("GET", table).ok)
        with backend.proxy.inject("hang", b""):
            waiting = [pool.submit(api, "GET", table) for _ in range(12)]
            ok(own("POST", "namespaces", {"namespace": ["unharmed"]}))
            replies = [reply.result() for reply in waiting]
        assert {reply.status_code for reply in replies} == {503}
        assert all("Catalog ext" in reply.text for reply in replies)
        assert any("Too many requests are waiting" in reply.text for reply in replies)
        wait_until("it answers again", lambda: api("GET", table).ok)


@on_backends()
def test_grants_and_the_audit_trail_cover_federated_objects(backend, federating_server, api, ns, table):
    ok(create(api, ns, "hidden"))
    reader = federating_server.api(
        "ext", federating_server.create_user("ext", "reader", "TABLE_READ_DATA", table=f"{ns}.t")
    )
    ok(reader("GET", table))
    assert names(reader, ns) == ["t"] and ok(reader("GET", "namespaces"))["namespaces"] == [[ns]]
    assert [
        reader(*request).status_code
        for request in (
            ("GET", f"namespaces/{ns}/tables/hidden"),
            ("DELETE", table),
            ("POST", table, set_property("k")),
        )
    ] == [403] * 3
    assert reader("GET", f"namespaces/{ns}%1Ft/tables/snapshots").status_code == 404

    grants = "catalogs/ext/catalog-roles/reader/grants"
    absent = {"type": "table", "namespace": [ns], "tableName": "nope", "privilege": "TABLE_LIST"}
    assert federating_server.try_to_manage("PUT", grants, {"grant": absent}).status_code == 404
    name = "t"
    if "rename" in backend.features:
        name = "moved"
        ok(api("POST", "tables/rename", moving(ns, "t", name)))
        assert names(reader, ns) == ["moved"]
    ok(api("DELETE", f"namespaces/{ns}/tables/{name}"))
    assert federating_server.manage("GET", grants)["grants"] == []

    federating_server.manage(
        "PUT", grants, {"grant": {"type": "namespace", "namespace": [ns], "privilege": "TABLE_READ_DATA"}}
    )
    ok(reader("GET", f"namespaces/{ns}/tables/hidden"))
    trail = {
        (record["action"], record["outcome"])
        for record in federating_server.manage("GET", "catalogs/ext/audit")["records"]
    }
    assert {("create-table", "allowed"), ("drop-table", "allowed"), ("drop-table", "refused")} <= trail

    federating_server.manage("DELETE", "catalogs/ext")
    federating_server.create_catalog("ext", backend.base, backend.connection, **backend.storage)
    assert names(api, ns) == ["hidden"]


@on_backends()
def test_polariss_spark_client_can_always_look_for_a_generic_table(federating_server, api, ns):
    route = "namespaces/{namespace}/generic-tables/{generic-table}"
    for method in ("GET", "DELETE"):
        assert (
            f"{method} polaris/v1/{{prefix}}/{route}" in federating_server.config("ext").json()["endpoints"]
        )
        assert refusal(api(method, f"namespaces/{ns}/generic-tables/nope")) == (404, "NoSuchTableException")


@on_backends()
@pytest.mark.usefixtures("table")
def test_the_connection_check_passes(federating_server):
    check = federating_server.check("ext", "connection")
    assert "failed" not in {step["status"] for step in check.values()}, check
    assert check["list-tables"]["status"] == "passed"


def check_passes(federating_server):
    check = federating_server.check("ext", "connection")
    assert "failed" not in {step["status"] for step in check.values()}, check


def recovery_finishes(federating_server):
    run_command(federating_server, "recover", "ext", "--dry-run")


def search_answers(federating_server):
    assert federating_server.manage("GET", "catalogs/ext/search?text=nothing")["matches"] == []


@pytest.mark.parametrize(
    ("walk", "next_request"),
    [
        (check_passes, "namespaces/gone/tables"),
        (check_passes, "namespaces/gone/tables/t"),
        (recovery_finishes, "parent=gone"),
        (recovery_finishes, "namespaces/gone/tables"),
        (recovery_finishes, "namespaces/gone/tables/t"),
        (search_answers, "namespaces/gone/tables"),
    ],
)
def test_a_walk_passes_over_what_is_dropped_after_it_was_listed(stack, tmp_path, walk, next_request):
    backend = another_nunatak(stack, tmp_path)
    upstream = backend.direct()
    upstream.create_namespace("gone")
    upstream.create_table("gone.t", ROWS.schema)

    def drop_both():
        upstream.drop_table("gone.t")
        upstream.drop_namespace("gone")

    with (
        backend.server(tmp_path / "front") as federating_server,
        backend.proxy.inject(drop_both, next_request.encode()),
    ):
        walk(federating_server)


@PURGES_LOCAL_FILES
def test_a_drop_deletes_data_only_with_purge(federating_server, api, ns):
    catalog = client(federating_server)
    tables = {
        name: catalog.create_table(f"{ns}.{name}", ROWS.schema) for name in ("kept", "purged", "purged2")
    }
    for table in tables.values():
        table.append(ROWS)
    files = {
        name: Path(next(iter(table.scan().plan_files())).file.file_path.removeprefix("file:"))
        for name, table in tables.items()
    }
    catalog.drop_table(f"{ns}.kept")
    catalog.purge_table(f"{ns}.purged")
    wait_until("the data is gone", lambda: not files["purged"].exists())
    assert names(api, ns) == ["purged2"] and files["kept"].exists() and files["purged2"].exists()

    file_name = tables["kept"].metadata_location.rsplit("/", 1)[1]
    (metadata,) = files["kept"].parents[1].rglob(file_name)
    assert catalog.register_table(f"{ns}.kept", metadata.as_uri()).scan().to_arrow() == ROWS


@on_backends("glue", "hive2", "hive4", "hive4-kerberos", "reference-rest", *JDBC)
def test_pyiceberg_shares_a_table_with_us_in_both_directions(backend, federating_server):
    direct = backend.direct()
    through = client(federating_server)
    ns = f"own{time.time_ns()}"
    direct.create_namespace(ns)
    direct.create_table(f"{ns}.theirs", ROWS.schema).append(ROWS)
    through.create_table(f"{ns}.ours", ROWS.schema).append(ROWS)
    for name in (f"{ns}.theirs", f"{ns}.ours"):
        through.load_table(name).append(ROWS)
        with through.load_table(name).update_schema() as update:
            update.union_by_name(pa.schema({"note": pa.string()}))
        table = direct.load_table(name)
        assert table.scan().to_arrow().shape == (4, 2)
        table.append(ROWS)
        assert (
            len(through.load_table(name).scan().to_arrow()) == rows_by_our_plan(federating_server, name) == 6
        )
    assert sorted(direct.list_tables(ns)) == sorted(through.list_tables(ns))


@pytest.mark.java
@on_backends(*JDBC, "nessie")
def test_java_shares_a_table_with_us_in_both_directions(backend, federating_server, ns, tmp_path):
    through = client(federating_server)
    ours = through.create_table(f"{ns}.ours", ROWS.schema)
    ours.append(ROWS)
    # This file has the field ids that a scan needs.
    file = next(iter(ours.scan().plan_files())).file.file_path
    assert upstreams.java_append(tmp_path, f"{ns}.ours", file, **backend.java) == 2
    assert (
        len(through.load_table(f"{ns}.ours").scan().to_arrow())
        == rows_by_our_plan(federating_server, f"{ns}.ours")
        == 4
    )

    assert upstreams.java_append(tmp_path, f"{ns}.below.theirs", file, **backend.java) == 0
    assert through.list_namespaces(ns) == [(ns, "below")]
    through.load_table(f"{ns}.below.theirs").append(ROWS)
    assert upstreams.java_append(tmp_path, f"{ns}.below.theirs", file, **backend.java) == 4


@on_backends("hadoop-files", "hadoop-s3", "glue", "hive2", "jdbc-postgres", "nessie")
def test_duckdb_writes_and_reads(federating_server, ns, duckdb):
    token = federating_server.token()
    duckdb.execute(f"ATTACH 'ext' AS ext (TYPE iceberg, ENDPOINT '{federating_server.uri}', TOKEN '{token}')")
    duckdb.execute(
        f"CREATE TABLE ext.{ns}.duck AS SELECT 1::BIGINT AS id; INSERT INTO ext.{ns}.duck VALUES (2)"
    )
    client(federating_server).load_table(f"{ns}.duck").append(ROWS)
    assert duckdb.execute(f"SELECT sum(id) FROM ext.{ns}.duck").fetchall() == [(6,)]


@on_backends("jdbc-sqlite", "jdbc-postgres", "jdbc-mariadb", "nessie")
def test_a_new_table_cannot_move_into_another(api, ns, table):
    location = ok(api("GET", table))["metadata"]["location"]
    ok(api("POST", "namespaces", {"namespace": [f"{ns}x"]}))
    empty = ok(api("GET", f"namespaces/{ns}x"))["properties"]["location"]
    ok(api("POST", table, set_property("write.metadata.path", f"{location}-metadata")))
    for taken in (location, f"{location}/data", location.rsplit("/", 1)[0], empty):
        reply = api("POST", f"namespaces/{ns}/tables", {"name": "u", "schema": SCHEMA, "location": taken})
        assert reply.status_code == 403 and "overlaps" in reply.text
    ok(api("POST", f"namespaces/{ns}/tables", {"name": "u", "schema": SCHEMA, "location": f"{location}2"}))


@on_backends("jdbc-postgres", "jdbc-mariadb", "nessie")
def test_a_transaction_that_loses_a_race_changes_no_table(backend, api, ns, table, tmp_path):
    ok(api("POST", f"namespaces/{ns}/tables", {"name": "a", "schema": SCHEMA}))
    unchanged = [{"type": "assert-current-schema-id", "current-schema-id": 0}]
    changes = [
        {"requirements": [], "updates": [{"action": "set-properties", "updates": {"k": "v"}}]},
        {"requirements": unchanged, "updates": []},
    ]
    named = [
        change | {"identifier": {"namespace": [ns], "name": name}}
        for change, name in zip(changes, "at", strict=True)
    ]
    wider = SCHEMA | {"fields": [*SCHEMA["fields"], {"id": 2, "name": "n", "type": "int", "required": False}]}
    updates = [{"action": "add-schema", "schema": wider}, {"action": "set-current-schema", "schema-id": -1}]
    with backend.server(tmp_path / "rival") as rival:

        def overtake():
            ok(rival.api("ext")("POST", table, {"requirements": [], "updates": updates}))

        marker = b"BEGIN" if backend.connection["connectionType"] == "JDBC" else backend.swap_marker
        with backend.proxy.inject(overtake, marker):
            assert api("POST", "transactions/commit", {"table-changes": named}).status_code == 409
    assert "k" not in ok(api("GET", f"namespaces/{ns}/tables/a"))["metadata"]["properties"]
