"""Tables that ordinary writers leave in an unusual state, none of which may stop a job."""

import json
import time

import pyarrow as pa
import pyarrow.parquet
import pytest
from pyiceberg.catalog import load_catalog
from pyiceberg.manifest import write_manifest_list

from support.jobs import EXPIRE, run_all_jobs, run_job
from support.processes import wait_until
from support.replies import ok
from support.server import Server
from support.servers import s3, upstreams
from support.tables import files_of, ids_in, local_path, make_old, new_table, rows, table_with_history

ORPHANS = {"operation": "remove-orphans"}
TABLE = "namespaces/ns/tables/t"


@pytest.fixture
def sql(sqlite_server, duckdb):
    duckdb.execute(sqlite_server.output().split("DuckDB:\n")[1].split(";")[0])
    return lambda statement: duckdb.execute(statement).fetchall()


@pytest.fixture
def miscounted(sqlite_server, sql):
    """A table whose summary counts a deletion vector that DuckDB has replaced."""
    sql("CREATE SCHEMA lake.ns; CREATE TABLE lake.ns.t (id BIGINT) WITH ('format-version' = 3)")
    sql("INSERT INTO lake.ns.t VALUES (1), (2), (3)")
    for row in (1, 2):
        sql(f"DELETE FROM lake.ns.t WHERE id = {row}")
    client = load_catalog("c", uri=sqlite_server.uri, token=sqlite_server.token())
    table = client.load_table("ns.t")
    assert table.current_snapshot().summary["total-delete-files"] == "2"
    return table


@pytest.mark.parametrize("first", [None, EXPIRE], ids=["with its history", "after an expiry"])
def test_duckdbs_miscount_stops_no_job_and_ends_with_our_commit(sqlite_server, sql, miscounted, first):
    if first:
        assert run_job(sqlite_server, first)["changes"]["expiredSnapshots"] == 2
    assert run_job(sqlite_server, ORPHANS)["state"] == "finished"
    run_all_jobs(sqlite_server)
    summary = miscounted.refresh().current_snapshot().summary
    totals = [summary[f"total-{what}"] for what in ("data-files", "delete-files", "records")]
    assert totals == ["1", "0", "1"] and len(files_of(miscounted, "*.p*")) == 1
    sql("INSERT INTO lake.ns.t VALUES (4), (5); DELETE FROM lake.ns.t WHERE id = 4")
    assert sql("SELECT id FROM lake.ns.t ORDER BY id") == [(3,), (5,)]


def test_duckdb_writes_on_after_its_totals_were_corrected(sqlite_server, sql, miscounted):
    sql("INSERT INTO lake.ns.t VALUES (4), (5)")
    assert run_job(sqlite_server, {"operation": "rewrite-manifests"})["changes"]["rewritten"]["manifests"]
    assert miscounted.refresh().current_snapshot().summary["total-delete-files"] == "1"
    sql("DELETE FROM lake.ns.t WHERE id = 4")
    assert sql("SELECT id FROM lake.ns.t ORDER BY id") == [(3,), (5,)]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("expires", [False, True], ids=["with its history", "expired at each step"])
def test_no_kind_of_duckdb_commit_stops_a_job(sqlite_server, sql, version, expires):
    sql(f"CREATE SCHEMA lake.ns; CREATE TABLE lake.ns.t (id BIGINT) WITH ('format-version' = {version})")
    sql("CREATE TABLE twin (id BIGINT)")
    for statement in [
        "INSERT INTO {t} FROM range(10)",
        "INSERT INTO {t} FROM range(10, 20)",
        "DELETE FROM {t} WHERE id IN (1, 11)",
        "DELETE FROM {t} WHERE id IN (2, 12)",
        "UPDATE {t} SET id = id + 100 WHERE id IN (3, 13)",
        "BEGIN; DELETE FROM {t} WHERE id = 4; INSERT INTO {t} VALUES (50); DELETE FROM {t} WHERE id = 5; END",
        "DELETE FROM {t} WHERE id < 10",
        "DELETE FROM {t}",
        "INSERT INTO {t} VALUES (7), (8)",
    ]:
        for name in ("lake.ns.t", "twin"):
            sql(statement.format(t=name))
        job = run_job(sqlite_server, EXPIRE if expires else ORPHANS)
        assert job["state"] == "finished", (statement, job)
        ok(sqlite_server.api("default")("POST", f"{TABLE}/plan", {}))
        assert sorted(sql("FROM lake.ns.t")) == sorted(sql("FROM twin")), statement
    run_all_jobs(sqlite_server)
    assert sorted(sql("FROM lake.ns.t")) == [(7,), (8,)]


@pytest.mark.parametrize("lost", [0, 1], ids=["its data", "its deletion vector"])
def test_a_miscounted_list_that_has_lost_a_manifest_still_stops_the_jobs(sqlite_server, miscounted, lost):
    head = miscounted.current_snapshot()
    manifests = head.manifests(miscounted.io)
    manifests.remove([each for each in manifests if each.added_files_count][lost])
    local_path(head.manifest_list).unlink()
    output = miscounted.io.new_output(head.manifest_list)
    ids = head.snapshot_id, head.parent_snapshot_id, head.sequence_number
    with write_manifest_list(2, output, *ids, "deflate") as writer:
        writer.add_manifests(manifests)
    before = files_of(miscounted)
    make_old(*before)
    for request in (EXPIRE, ORPHANS):
        assert "may have been cut off" in run_job(sqlite_server, request)["error"]
    assert files_of(miscounted) == before


@pytest.mark.parametrize("name", ["année", "日期", "größe in €", "𠮷"])
def test_a_partition_name_outside_ascii(sqlite_server, sql, name):
    schema = pa.schema({"id": pa.int64(), name: pa.int64()})
    table = new_table(sqlite_server, schema=schema)
    table.update_spec().add_identity(name).commit()
    for row in range(4):
        table.append(pa.table({"id": [row], name: [row % 2]}, schema))
    plan = {"filter": {"type": "eq", "term": name, "value": 1}}
    assert len(ok(sqlite_server.api("default")("POST", f"{TABLE}/plan", plan))["file-scan-tasks"]) == 2
    assert sqlite_server.manage("GET", f"catalogs/default/{TABLE}/health")["dataFiles"] == 4
    run_all_jobs(sqlite_server)
    assert sorted(task.file.partition[0] for task in table.refresh().scan().plan_files()) == [0, 1]
    assert ids_in(table) == [0, 1, 2, 3] and len(files_of(table, "*.parquet")) == 2
    assert sql(f'SELECT id FROM lake.ns.t WHERE "{name}" = 1 ORDER BY id') == [(1,), (3,)]


def test_the_folder_of_a_partition_is_not_hidden_whatever_its_name(sqlite_server):
    schema = pa.schema({"id": pa.int64(), "_day": pa.string(), "_année n": pa.string()})
    table = new_table(sqlite_server, schema=schema)
    table.update_spec().add_identity("_day").add_identity("_année n").commit()
    table.append(pa.table({"id": [1], "_day": ["mon"], "_année n": ["x"]}, schema))
    table.update_spec().remove_field("_day").commit()
    data = local_path(table.location()) / "data"
    (live,) = files_of(table, "*.parquet")
    orphans = {live.with_name("stray.parquet"), data / "_day=mon/a.parquet", data / "_année n=x/a.parquet"}
    hidden = [
        "_day=mon/_a.parquet",
        "_day=mon/_temporary/a.parquet",
        "_night=mon/a.parquet",
        "_day=a.parquet",
    ]
    make_old(*files_of(table), *orphans, *(data / name for name in hidden))
    before = files_of(table)
    assert run_job(sqlite_server, ORPHANS)["state"] == "finished"
    assert before - files_of(table) == orphans and ids_in(table) == [1]


def test_keys_that_cannot_be_addressed_stop_neither_a_job_nor_a_purge(tmp_path):
    # MinIO and SeaweedFS refuse such keys or tidy them up. Moto takes them, as Amazon's S3 does.
    with upstreams.glue(tmp_path) as store, Server(tmp_path, allow_hosts="127.0.0.1") as server:
        bucket = s3.new_bucket(store)
        storage = {"storageType": "S3", "endpoint": store, "credentials": s3.KEYS, "stsUnavailable": True}
        server.create_catalog("lake", f"s3://{bucket}/wh", **storage)
        settings = {"s3.endpoint": store, "s3.region": "us-east-1", "header.X-Iceberg-Access-Delegation": ""}
        settings |= {"s3.access-key-id": "id", "s3.secret-access-key": "secret"}
        client = load_catalog("c", uri=server.uri, token=server.token(), warehouse="lake", **settings)
        client.create_namespace("ns")
        table = client.create_table("ns.t", rows().schema, location=f"s3://{bucket}/wh/t")
        for row in (1, 2):
            table.append(rows(row))
        odd = ["wh/t//data/x.parquet", "wh/t/data//y&z.parquet", "wh/t/metadata//"]
        # Each of these is what an odd key would become if it were tidied up.
        orphans = ["wh/t/data/x.parquet", "wh/t/data/y&z.parquet"]
        for key in odd + orphans:
            s3.client(store).put_object(Bucket=bucket, Key=key, Body=b"x")

        job = run_all_jobs(server, "lake", "ns.t")[-1]
        (skipped,) = job["skipped"]
        assert skipped["files"] == 3 and f"s3://{bucket}/{odd[0]}" in skipped["reason"]
        left = set(s3.keys_below(store, bucket, "wh/t/"))
        assert left >= set(odd) and not left & set(orphans) and ids_in(table) == [1, 2]

        server.hold_no_drops("lake")
        client.purge_table("ns.t")
        wait_until("the purge ends", lambda: s3.keys_below(store, bucket, "wh/t/") == odd)


def test_what_a_job_leaves_undone_is_recorded_as_skipped(sqlite_server):
    table = table_with_history(sqlite_server)
    outside = [sqlite_server.warehouse / f"theirs-{number}.parquet" for number in range(25)]
    for file in outside:
        pyarrow.parquet.write_table(rows(7), file)
    table.add_files([str(file) for file in outside])
    table.overwrite(rows(4))
    damaged = local_path(table.snapshots()[0].manifest_list)
    damaged.write_text("junk")
    unreadable, foreign = run_job(sqlite_server, EXPIRE)["skipped"]
    assert damaged.name in unreadable["reason"]
    assert foreign["files"] == 25 and all(file.exists() for file in outside)

    inside = {"write.data.path": f"{table.location()}/files"}
    table.refresh().transaction().set_properties(inside).commit_transaction()
    assert not run_job(sqlite_server, ORPHANS).get("skipped")
    make_old(local_path(table.location()) / "data" / "a\nb.parquet")
    (skipped,) = run_job(sqlite_server, ORPHANS)["skipped"]
    assert "data/a\\nb.parquet" in skipped["reason"]


def test_a_snapshot_with_no_manifest_list_gets_advice_that_works(sqlite_server):
    table = new_table(sqlite_server, properties={"format-version": "1"})
    for row in (1, 2):
        table.append(rows(row))
    head = table.current_snapshot()
    api = sqlite_server.api("default")

    def make_current(snapshot_id, **files):
        snapshot = {"snapshot-id": snapshot_id, "timestamp-ms": int(time.time() * 1000)} | files
        main = {"ref-name": "main", "type": "branch", "snapshot-id": snapshot_id}
        updates = [{"action": "add-snapshot", "snapshot": snapshot}, {"action": "set-snapshot-ref"} | main]
        ok(api("POST", TABLE, {"requirements": [], "updates": updates}))

    make_current(7, manifests=[each.manifest_path for each in head.manifests(table.io)])
    assert "scan-planning-mode" in api("POST", f"{TABLE}/plan", {}).json()["error"]["message"]
    errors = [sqlite_server.try_to_manage("GET", f"catalogs/default/{TABLE}/health").text]
    for request in ({"operation": "compact"}, {"operation": "rewrite-manifests"}, EXPIRE, ORPHANS):
        errors.append(run_job(sqlite_server, request)["error"])
    for error in errors:
        assert "Then expire snapshot 7" in error and "scan-planning-mode" not in error

    make_current(8, **{"manifest-list": head.manifest_list})
    expiry = run_job(sqlite_server, EXPIRE)
    assert "remove-orphans" in expiry["skipped"][0]["reason"]
    run_all_jobs(sqlite_server)
    assert ids_in(table) == [1, 2]


def streamed_table_under_a_policy(server, age_ms, streaming_age_ms):
    """A table with three snapshots, of which the second is a streaming writer's."""
    ages = {
        "history.expire.max-snapshot-age-ms": str(age_ms),
        "nunatak.max-streaming-snapshot-age-ms": str(streaming_age_ms),
    }
    table = new_table(server, properties=ages)
    api = server.api("default")
    policy = {"name": "p", "type": "system.snapshot-expiry", "content": json.dumps({"enable": True})}
    ok(api("POST", "namespaces/ns/policies", policy))
    table.append(rows(1))
    table.append(rows(2), snapshot_properties={"kafka.connect.offsets.control.group": '{"0": 5}'})
    table.append(rows(3))
    ok(api("PUT", "namespaces/ns/policies/p/mappings", {"target": {"type": "catalog"}}))
    return table


@pytest.mark.parametrize("age_ms", [0, 2000])
def test_a_policy_comes_back_when_a_streaming_writers_snapshot_is_of_age(tmp_path, age_ms):
    with Server(tmp_path, maintenance_interval="1s") as server:
        table = streamed_table_under_a_policy(server, age_ms, 8000)
        of_age_ms = table.snapshots()[1].timestamp_ms + 8000
        wait_until("the snapshot has expired", lambda: len(table.refresh().snapshots()) == 1)
        assert table.metadata.last_updated_ms >= of_age_ms


def test_a_streaming_writer_does_not_put_off_the_expiry_of_older_snapshots(tmp_path):
    with Server(tmp_path, maintenance_interval="1s") as server:
        table = streamed_table_under_a_policy(server, 4000, 86_400_000)
        needed = table.snapshots()[1:]
        wait_until("the first snapshot has expired", lambda: table.refresh().snapshots() == needed)
