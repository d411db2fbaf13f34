"""Scan plans: their pages, who may continue them, and what they cost.

test_filters.py and test_java.py check which files a plan holds.
"""

import json
from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg.catalog import load_catalog
from pyiceberg.transforms import BucketTransform

from support import large_table
from support.processes import wait_until
from support.replies import ok, refusal
from support.server import Server
from support.servers import s3
from support.servers.postgres import new_postgres_database
from support.stand_ins.rest_catalog import upstream_and_server
from support.tables import local_path

TABLE = "namespaces/ns/tables/t"
PLAN = f"{TABLE}/plan"
TASKS = f"{TABLE}/tasks"
NO_PLAN = (404, "NoSuchPlanIdException")
NO_TASK = (404, "NoSuchPlanTaskException")
READS = 'nunatak_storage_operations_total{operation="read"}'


def client(server, warehouse="default", **settings):
    return load_catalog("c", uri=server.uri, token=server.token(), warehouse=warehouse, **settings)


def pages(api, body=None, table=TABLE):
    """Plans a scan, and returns every page of the plan."""
    found = [ok(api("POST", f"{table}/plan", body))]
    for page in found:
        found += [
            ok(api("POST", f"{table}/tasks", {"plan-task": task})) for task in page.get("plan-tasks", [])
        ]
    return found


def numbers(*found):
    """The numbers of the `large_table` files in these pages."""
    return [
        int(Path(task["data-file"]["file-path"]).stem) for page in found for task in page["file-scan-tasks"]
    ]


def message(reply, status):
    assert reply.status_code == status, reply.text
    return reply.json()["error"]["message"]


def test_a_large_plan_is_paged_pinned_and_continued_at_any_replica_by_its_maker_alone(tmp_path, database):
    url = new_postgres_database() if database == "postgres" else f"sqlite://{tmp_path}/shared.db"
    shared = {
        "database_url": url,
        "secret_key": "k" * 32,
        "root_credential": "root:s",
        "allow_paths": tmp_path / "wh",
    }
    folders = [tmp_path / name for name in ("one", "two", "wh")]
    for folder in folders:
        folder.mkdir()
    with (
        Server(folders[0], default_catalog="lake", **shared) as one,
        Server(folders[1], default_catalog="lake", **shared) as two,
    ):
        one.create_catalog("c", (tmp_path / "wh" / "c").as_uri())
        table = large_table.create(client(one, "c"), "ns.t", manifests=3, files_in_each=900)
        maker, other = (one.create_user("c", name, "TABLE_READ_DATA") for name in ("maker", "other"))
        first = ok(one.api("c", maker)("POST", PLAN, {}))
        plan = f"{PLAN}/{first['plan-id']}"
        (task,) = first["plan-tasks"]
        large_table.commit(table, [[large_table.data_file(table, 9999, 0)]])

        api = two.api("c", maker)
        more = {"plan-task": task}
        rest = ok(api("POST", TASKS, more))
        assert numbers(first, rest) == list(range(2700)) and "plan-tasks" not in rest
        assert ok(api("GET", plan)) == first and ok(api("POST", TASKS, more)) == rest
        for stranger in (two.api("c", other), two.api("c")):
            assert refusal(stranger("GET", plan)) == refusal(stranger("DELETE", plan)) == NO_PLAN
            assert refusal(stranger("POST", TASKS, more)) == NO_TASK
        one.create_tables("c", u=None)
        assert refusal(api("POST", "namespaces/ns/tables/u/tasks", more)) == NO_TASK
        for wrong in ("", "x", first["plan-id"], f"{task}.1", task.replace(":", ":-")):
            assert refusal(api("POST", TASKS, {"plan-task": wrong})) == NO_TASK

        ok(api("DELETE", plan))
        assert ok(one.api("c", maker)("GET", plan)) == {"status": "cancelled"}
        assert refusal(api("POST", TASKS, more)) == NO_TASK
        assert (
            len(client(two, "c", **{"scan-planning-mode": "server"}).load_table("ns.t").scan().plan_files())
            == 2701
        )


def test_a_plan_expires(tmp_path):
    with Server(tmp_path, plan_lifetime="1s") as server:
        server.create_tables("default", t=None)
        api = server.api("default")
        empty = ok(api("POST", PLAN))
        assert (empty["status"], empty["file-scan-tasks"]) == ("completed", [])
        wait_until("it has expired", lambda: not api("GET", f"{PLAN}/{empty['plan-id']}").ok)
        assert refusal(api("DELETE", f"{PLAN}/{empty['plan-id']}")) == NO_PLAN


def test_a_plan_reads_only_the_manifests_that_can_match_and_only_once(sqlite_server):
    large_table.create(client(sqlite_server), "ns.t", manifests=20, files_in_each=5)
    api = sqlite_server.api("default")
    one_day = {"type": "eq", "term": "day", "value": large_table.day(7)}
    one_row = {"type": "eq", "term": "id", "value": 42_001}
    for condition, files, reads in [(one_day, range(35, 40), 2), (one_row, [42], 19), (one_row, [42], 0)]:
        before = sqlite_server.metric(READS)
        (page,) = pages(api, {"filter": condition})
        assert (numbers(page), sqlite_server.metric(READS) - before) == (list(files), reads)


def test_a_page_shrinks_to_fit_its_deletes(sqlite_server):
    table = large_table.create(client(sqlite_server), "ns.t", manifests=1, files_in_each=1000)
    deletes = [large_table.equality_delete(table, number, 0) for number in range(600)]
    large_table.commit(table, [deletes], large_table.DeleteManifestWriter)
    found = pages(sqlite_server.api("default"))
    assert [len(numbers(page)) for page in found] == [500, 500] and numbers(*found) == list(range(1000))
    for page in found:
        assert [file["file-path"] for file in page["delete-files"]] == [file.file_path for file in deletes]
        assert all(task["delete-file-references"] == list(range(600)) for task in page["file-scan-tasks"])


def test_snapshots_are_chosen_as_asked_and_a_wrong_choice_is_named(sqlite_server):
    table = large_table.create(client(sqlite_server), "ns.t", manifests=1, files_in_each=1)
    api = sqlite_server.api("default")
    large_table.commit(table, [[large_table.data_file(table, 1, 0)]])
    large_table.commit(table, [[large_table.equality_delete(table, 0, 0)]], large_table.DeleteManifestWriter)
    large_table.commit(table, [[large_table.data_file(table, 2, 0)]])
    assert numbers(*pages(api, {"snapshot-id": 2})) == [1, 0]
    table.maintenance.expire_snapshots().by_id(1).commit()
    (appended,) = pages(api, {"start-snapshot-id": 2, "end-snapshot-id": 4})
    assert numbers(appended) == [2] and "delete-files" not in appended
    assert numbers(*pages(api, {"start-snapshot-id": 1, "end-snapshot-id": 4})) == [2, 1]
    assert numbers(*pages(api, {"start-snapshot-id": 4, "end-snapshot-id": 4})) == []
    for body, cause in [
        ({"snapshot-id": 1}, "Cannot find snapshot with ID 1"),
        ({"start-snapshot-id": 2}, "needs both"),
        ({"snapshot-id": 2, "start-snapshot-id": 2, "end-snapshot-id": 4}, "not both"),
        ({"start-snapshot-id": 4, "end-snapshot-id": 2}, "not an ancestor"),
        ({"select": ["id", "_file", "nope"]}, "Cannot find field 'nope'"),
        ({"stats-fields": ["ID"]}, "Cannot find field 'ID'"),
    ]:
        assert cause in message(api("POST", PLAN, body), 400)


def test_a_manifest_that_cannot_be_trusted_gives_an_error_and_never_a_plan(sqlite_server):
    table = large_table.create(client(sqlite_server), "ns.t", manifests=1, files_in_each=3)
    api = sqlite_server.api("default")
    manifest = local_path(table.current_snapshot().manifests(table.io)[0].manifest_path)
    whole = manifest.read_bytes()
    for content, cause in [
        (whole[: whole.index(whole[-16:]) + 16], "its list says 3"),
        (b"junk", "not valid Avro"),
    ]:
        manifest.write_bytes(content)
        assert cause in (text := message(api("POST", PLAN), 400)) and manifest.name in text
    manifest.unlink()
    assert "does not exist" in message(api("POST", PLAN), 400)
    manifest.write_bytes(whole)
    assert numbers(*pages(api)) == [0, 1, 2]

    sqlite_server.create_tables("default", u=None)
    snapshot = {"sequence-number": 1, "snapshot-id": 1, "timestamp-ms": table.current_snapshot().timestamp_ms}
    snapshot |= {"manifest-list": table.current_snapshot().manifest_list, "summary": {"operation": "append"}}
    for number, extra, status, cause in [
        (1, {}, 403, "outside the table's folders"),
        (2, {"key-id": "k"}, 406, "encrypted"),
    ]:
        added = snapshot | {"sequence-number": number, "snapshot-id": number} | extra
        ok(
            api(
                "POST",
                "namespaces/ns/tables/u",
                {"requirements": [], "updates": [{"action": "add-snapshot", "snapshot": added}]},
            )
        )
        assert cause in message(api("POST", "namespaces/ns/tables/u/plan", {"snapshot-id": number}), status)


def test_clients_plan_for_themselves_unless_the_catalog_or_the_table_says_otherwise(sqlite_server):
    sqlite_server.create_tables("default", t=None)
    api = sqlite_server.api("default")

    def mode_with(**properties):
        updates = [{"action": "set-properties", "updates": properties}]
        ok(api("POST", TABLE, {"requirements": [], "updates": updates}))
        return ok(api("GET", TABLE)).get("config", {}).get("scan-planning-mode")

    def set_for_catalog(mode):
        return sqlite_server.try_to_manage(
            "PUT", "catalogs/default", {"properties": {"scan-planning-mode": mode}}
        )

    assert (
        mode_with(comment="scan-planning-mode") is None
        and not client(sqlite_server).supports_server_side_planning()
    )
    assert mode_with(**{"scan-planning-mode": "Server"}) == "server"
    assert mode_with(**{"scan-planning-mode": "typo"}) is None
    assert "client or server" in message(set_for_catalog("both"), 400)
    ok(set_for_catalog("server"))
    assert mode_with() == "server" and client(sqlite_server).supports_server_side_planning()
    assert mode_with(**{"scan-planning-mode": "client"}) == "client"
    encrypted = {
        "name": "e",
        "schema": {"fields": []},
        "properties": {"encryption.key-id": "k", "format-version": "3"},
    }
    assert ok(api("POST", "namespaces/ns/tables", encrypted))["config"]["scan-planning-mode"] == "client"


@pytest.mark.s3
def test_credentials_come_with_a_plan_and_an_upstreams_are_used_to_make_one(tmp_path):
    (tmp_path / "front").mkdir()
    with s3.minio(tmp_path) as store, Server(tmp_path, allow_hosts="127.0.0.1") as server:
        bucket = s3.new_bucket(store)
        server.create_catalog(
            "lake", f"s3://{bucket}/wh", storageType="S3", endpoint=store, credentials=s3.KEYS
        )
        table = large_table.create(client(server, "lake"), "ns.t", manifests=2, files_in_each=1)
        reader = server.api("lake", server.create_user("lake", "reader", "TABLE_READ_DATA"))
        assert "storage-credentials" not in ok(reader("POST", PLAN))
        reply = reader("POST", PLAN, delegation="vended-credentials")
        (credential,) = ok(reply)["storage-credentials"]
        assert reply.headers["Cache-Control"] == "no-store" and credential["config"]["s3.endpoint"] == store
        lent = s3.client_from(store, credential["config"])
        key = table.metadata_location.split("/", 3)[3]
        assert s3.allowed(lent.get_object, Bucket=bucket, Key=key)
        assert not s3.allowed(lent.put_object, Bucket=bucket, Key=f"{key}x", Body=b"")

        with upstream_and_server(tmp_path / "front") as upstream:
            upstream.serve()
            upstream.routes[f"GET /v1/{TABLE}"] = ok(reader("GET", TABLE, delegation="vended-credentials"))
            wrong_keys = {"accessKeyId": "nobody", "secretAccessKey": "nothing"}
            storage = {"storageType": "S3", "endpoint": store, "credentials": wrong_keys}
            planned = ok(upstream.connect(storage=storage, base="s3://elsewhere/wh")("POST", PLAN))
            assert numbers(planned) == [0, 1] and "secret" not in json.dumps(planned)


def test_a_partition_whose_column_was_dropped_is_sent_only_where_java_can_use_it(sqlite_server):
    catalog = client(sqlite_server)
    catalog.create_namespace("ns")
    rows = pa.table({"id": [1], "kind": ["a"], "ratio": pa.array([0.1], pa.float32())})
    table = catalog.create_table("ns.t", rows.schema)
    table.update_spec().add_field("id", BucketTransform(4), "bucket").add_identity("kind").commit()
    table.append(rows)
    api = sqlite_server.api("default")
    earlier = {"snapshot-id": table.current_snapshot().snapshot_id, "use-snapshot-schema": True}

    def partitions(body):
        return [task["data-file"]["partition"] for task in ok(api("POST", PLAN, body))["file-scan-tasks"]]

    assert partitions({}) == [[0, "a"]]
    table.update_spec().remove_field("bucket").remove_field("kind").commit()
    table.update_schema().delete_column("id").delete_column("kind").commit()
    assert (partitions({}), partitions(earlier)) == ([[None, None]], [[None, "a"]])
    # The float nearest to 0.1 is above the double that is.
    for declared, expected in {"float": 0, "double": 1}.items():
        value = {"type": "literal", "value": 0.1, "data-type": declared}
        assert len(partitions({"filter": {"type": "gt", "term": "ratio", "value": value}})) == expected
