"""Compaction with little memory, on a store that keeps calls waiting, and through faults."""

import contextlib
import time

import pyarrow as pa
import pytest

from support import wide_tables
from support.jobs import await_job, jobs_path, run_job
from support.memory_cap import capped_server
from support.processes import wait_until
from support.proxied_storage import restarted, server_with_proxied_storage
from support.proxy import FaultProxy
from support.server import Server
from support.servers import s3
from support.servers.postgres import new_postgres_database
from support.tables import files_of, ids_in, local_path, new_table, rows

COMPACT = {"operation": "compact"}


def data_files(table):
    return [task.file for task in table.refresh().scan().plan_files()]


def replacements(table):
    return [one for one in table.refresh().snapshots() if one.summary.operation.value == "replace"]


def partitioned_table(server, catalog, partitions):
    """Each partition has two files. The ids are those below twice the number of partitions."""
    schema = pa.schema({"id": pa.int64(), "part": pa.int64()})
    table = new_table(server, catalog, schema=schema)
    with table.update_spec() as spec:
        spec.add_identity("part")
    for first in (0, partitions):
        table.append(pa.table({"id": range(first, first + partitions), "part": range(partitions)}, schema))
    return table


def start(server, catalog):
    return f"{jobs_path(catalog)}/{server.manage('POST', jobs_path(catalog), COMPACT)['id']}"


def test_wide_rows_and_many_columns_are_compacted_together_in_512_mb(tmp_path):
    with capped_server(tmp_path) as server:
        tables = {
            "ns.repeated": wide_tables.wide_rows(server, "repeated", "ns.repeated", files=2, rows=1024),
            "ns.distinct": wide_tables.wide_rows(server, "distinct", "ns.distinct", files=2, rows=1024),
            "ns.columns": wide_tables.many_columns(server, "ns.columns", files=2),
        }
        before = {name: wide_tables.digests_of_rows(table) for name, table in tables.items()}
        paths = [jobs_path("default", name) for name in tables]
        for path in [f"{path}/{server.manage('POST', path, COMPACT)['id']}" for path in paths]:
            job = await_job(server, path)
            assert (job["state"], job["changes"]["notes"]) == ("finished", []), job
        for name, table in tables.items():
            assert len(data_files(table)) == 1 and wide_tables.digests_of_rows(table) == before[name]


def a_file_of_the_last_group(table):
    return max(data_files(table), key=lambda file: file.partition[0]).file_path


def test_a_damaged_file_is_named_and_all_other_groups_are_compacted(sqlite_server):
    table = partitioned_table(sqlite_server, "default", 40)
    damaged = local_path(a_file_of_the_last_group(table))
    damaged.write_bytes(damaged.read_bytes()[:-20])
    job = run_job(sqlite_server, COMPACT)
    assert job["state"] == "finished" and damaged.name in job["skipped"][0]["reason"]
    assert (len(files_of(table, "compacted-*")), len(data_files(table))) == (39, 41)


@pytest.mark.s3
def test_a_group_that_storage_refuses_fails_the_job_and_the_finished_ones_are_kept(tmp_path):
    with server_with_proxied_storage(tmp_path) as (server, proxy):
        table = partitioned_table(server, "lake", 40)
        name = a_file_of_the_last_group(table).rsplit("/", 1)[1].encode()
        # A request whose path has changed no longer fits its signature.
        proxy.rewrite = (name, name.upper())
        first = run_job(server, COMPACT, "lake")
        proxy.rewrite = (b"", b"")
        kept = first["changes"]["rewritten"]["newDataFiles"]
        # The last group starts only when eight others have finished.
        assert first["state"] == "failed" and kept >= 8
        written = [key for key in s3.keys_below(proxy.store, proxy.bucket, "") if "compacted-" in key]
        assert len(written) == kept == 80 - len(data_files(table))
        assert run_job(server, COMPACT, "lake")["changes"]["rewritten"]["newDataFiles"] == 40 - kept
        assert ids_in(table) == list(range(80)) and len(data_files(table)) == 40


@pytest.mark.s3
def test_others_go_on_while_one_group_waits_and_a_crash_keeps_what_is_committed(tmp_path):
    with server_with_proxied_storage(tmp_path) as (server, proxy):
        table = partitioned_table(server, "lake", 5)
        # This is the second file of its group.
        held = next(iter(table.scan("id = 5").plan_files())).file.file_path
        with proxy.inject("hang", held.rsplit("/", 1)[1].encode()):
            path = start(server, "lake")
            wait_until("progress moves", lambda: "files: 9 of 10" in server.manage("GET", path)["progress"])
            wait_until("the others are committed", lambda: replacements(table))
            assert len(data_files(table)) == 6
            server.process.kill()
            server.process.wait()
        with restarted(server) as server:
            rewritten = await_job(server, path)["changes"]["rewritten"]
            assert (rewritten["dataFiles"], rewritten["newDataFiles"]) == (10, 5)
            assert [one.summary["added-data-files"] for one in replacements(table)] == ["4", "1"]
            assert ids_in(table) == list(range(10))


@pytest.mark.s3
@pytest.mark.parametrize(("memory_limit", "groups"), [("8GB", 32), ("256MB", 10)])
def test_a_dead_store_does_not_hold_up_another_catalog(tmp_path, memory_limit, groups):
    with server_with_proxied_storage(tmp_path, memory_limit=memory_limit) as (server, proxy):
        partitioned_table(server, "lake", 33)
        healthy = partitioned_table(server, "default", 2)
        with proxy.inject("hang", b".parquet HTTP"):
            start(server, "lake")
            wait_until("the dead store has all that it can get", lambda: proxy.hits >= 2 * groups)
            assert run_job(server, COMPACT)["state"] == "finished"
            # No call to the dead store has had to time out for that.
            assert proxy.hits == 2 * groups and len(data_files(healthy)) == 2


@pytest.mark.s3
@pytest.mark.parametrize("written", [b"compacted-", b"-m0.avro HTTP", b"/snap-"])
def test_a_cancelled_job_waits_for_its_writes_and_then_deletes_them(tmp_path, written):
    with server_with_proxied_storage(tmp_path) as (server, proxy):
        table = partitioned_table(server, "lake", 1)
        # The manifests are then in the cache, so the marker is first seen in a write.
        run_job(server, COMPACT | {"dryRun": True}, "lake")
        before = set(s3.keys_below(proxy.store, proxy.bucket, ""))
        has_stopped_early = []

        def cancel_and_hold():
            job = server.manage("GET", jobs_path("lake"))["jobs"][0]
            server.manage("DELETE", f"{jobs_path('lake')}/{job['id']}")
            # The worker looks for a cancellation twice a second.
            time.sleep(2)
            has_stopped_early.append(server.metric("nunatak_jobs_total") == 2)

        with proxy.inject(cancel_and_hold, written):
            start(server, "lake")
            wait_until("the write has been let go", lambda: has_stopped_early)
        wait_until("its worker has stopped", lambda: server.metric("nunatak_jobs_total") == 2)
        assert has_stopped_early == [False]
        assert set(s3.keys_below(proxy.store, proxy.bucket, "")) == before and ids_in(table) == [0, 1]


@pytest.mark.postgres
@pytest.mark.parametrize("fault", ["lose-request", "lose-reply"])
def test_a_commit_that_the_database_loses_is_repeated_with_the_same_files(tmp_path, fault):
    with (
        contextlib.closing(FaultProxy(new_postgres_database())) as proxy,
        Server(tmp_path, database_url=proxy.url, secret_key="k" * 32) as server,
    ):
        server.create_catalog("default", server.warehouse.as_uri())
        table = new_table(server)
        for row in range(2):
            table.append(rows(row))
        # Only the job's commit names the table's fourth metadata file.
        with proxy.inject(fault, b"/metadata/00003-"):
            path = start(server, "default")
            wait_until("the commit has been lost", lambda: proxy.hits)
            written = files_of(table, "compacted-*")
        job = await_job(server, path)
        assert (job["state"], job["changes"]["rewritten"]["dataFiles"]) == ("finished", 2), job
        assert {local_path(file.file_path) for file in data_files(table)} == written
        assert len(replacements(table)) == 1 and ids_in(table) == [0, 1]


@pytest.mark.postgres
@pytest.mark.s3
def test_the_work_goes_on_while_no_progress_can_be_saved(tmp_path):
    with (
        contextlib.closing(FaultProxy(new_postgres_database())) as database,
        server_with_proxied_storage(tmp_path, database_url=database.url, secret_key="k" * 32) as (
            server,
            proxy,
        ),
    ):
        table = partitioned_table(server, "lake", 1)

        def hold_the_write():
            wait_until("two saves have been lost", lambda: database.hits >= 2)

        with database.inject("lose-request", b"Rewriting files"), proxy.inject(hold_the_write, b"compacted-"):
            assert run_job(server, COMPACT, "lake")["state"] == "finished"
        assert server.metric('nunatak_jobs_total{outcome="failed"}') == 0 and len(data_files(table)) == 1
