"""Expiry, orphan removal, policies and undrop, with real tables. See also test_java.py."""

import collections
import contextlib
import functools
import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet
import pytest
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import CommitFailedException, ValidationException

from support.backends import on_backends
from support.cli import run_command, run_polaris_cli
from support.jobs import EXPIRE, await_job, jobs_path, run_job
from support.processes import wait_until
from support.proxied_storage import restarted, server_with_proxied_storage
from support.replies import ok, refusal
from support.server import Server
from support.servers import s3
from support.tables import files_of, ids_in, local_path, make_old, new_table, rows, table_with_history

ORPHANS = {"operation": "remove-orphans"}


def test_the_command_says_what_would_go_and_then_what_went(server):
    table = table_with_history(server)
    before = files_of(table)

    maintain = functools.partial(run_command, server, "maintain")

    assert "Expired 0 snapshot(s)\nDeleted 0 file(s)" in maintain("default.ns.t", "expire-snapshots")
    at_once = ["default.ns.t", "expire-snapshots", "--older-than", "0s"]
    assert "Would expire 3 snapshot(s)" in maintain(*at_once, "--retain-last", "2", "--dry-run")
    assert files_of(table) == before
    output = maintain(*at_once)
    gone = before - files_of(table)
    assert f"Expired 4 snapshot(s)\nDeleted {len(gone)} file(s)" in output and all(
        str(path) in output for path in gone
    )
    assert ids_in(table) == [3] and len(table.snapshots()) == len(files_of(table, "*.parquet")) == 1

    history = server.manage("GET", jobs_path())["jobs"]
    assert [job["request"]["dryRun"] for job in history] == [False, True, False]
    commits = server.manage("GET", "audit?action=commit-table")["records"]
    (record,) = [record for record in commits if record["detail"] == "expire-snapshots"]
    assert (record["principal"], record["requestId"]) == ("root", history[0]["id"])
    assert "CATALOG.NAMESPACE.TABLE" in maintain("ns.t", "remove-orphans", status=2)
    assert "Table does not exist" in maintain("default.ns.nope", "remove-orphans", status=4)
    assert "such as 3d" in maintain("default.ns.t", "remove-orphans", "--older-than", "3", status=2)
    assert server.try_to_manage("POST", jobs_path(), ORPHANS | {"dryrun": True}).status_code == 400


def test_the_tables_own_retention_counts_unless_the_request_has_one(sqlite_server):
    keep = {"history.expire.max-snapshot-age-ms": "1", "history.expire.min-snapshots-to-keep": "4"}
    table = table_with_history(sqlite_server, properties=keep)
    assert run_job(sqlite_server, {"operation": "expire-snapshots"})["changes"]["expiredSnapshots"] == 1
    assert (
        run_job(sqlite_server, {"operation": "expire-snapshots", "retainLast": 2})["changes"][
            "expiredSnapshots"
        ]
        == 2
    )
    table.refresh().transaction().set_properties(
        {"history.expire.max-ref-age-ms": "soon"}
    ).commit_transaction()
    assert (
        "must be a number" in run_job(sqlite_server, EXPIRE)["error"]
        and len(table.refresh().snapshots()) == 2
    )


def test_only_old_visible_unreachable_files_in_the_tables_folder_are_orphans(sqlite_server):
    table = table_with_history(sqlite_server)
    folder = local_path(table.location())
    for part in ("data/a", "data/b"):
        (folder / part).mkdir()
        pyarrow.parquet.write_table(rows(7), folder / part / "0.parquet")
    (folder.parent / "alias").symlink_to(folder / "data" / "a")
    table.add_files([f"file:{folder.parent}/alias/0.parquet"])
    outside = folder.with_name(f"{folder.name}2") / "theirs.parquet"
    orphans = {
        folder / "data" / "left é%20.parquet",
        folder / "metadata" / "old.avro",
        folder / "data" / "b" / "0.parquet",
    }
    make_old(*files_of(table), *orphans, outside)
    # No writer of Iceberg makes files of these names, or in these places.
    others = [
        "data/_SUCCESS",
        "data/.staging/a.parquet",
        "data/000000_0",
        "data/a.csv",
        "a.parquet",
        "raw/a.parquet",
    ]
    make_old(*(folder / name for name in others))
    (folder / "link").symlink_to(outside.parent)
    (folder / "data" / "young.parquet").touch()
    before = files_of(table)

    assert (
        run_job(sqlite_server, ORPHANS | {"dryRun": True})["changes"]["deletedFiles"] == 3
        and files_of(table) == before
    )
    assert run_job(sqlite_server, ORPHANS)["changes"]["deletedFiles"] == 3
    assert before - files_of(table) == orphans and outside.exists() and ids_in(table) == [3, 7]


def test_expiry_keeps_a_file_outside_the_table_and_says_so(sqlite_server):
    table = table_with_history(sqlite_server)
    outside = sqlite_server.warehouse / "theirs.parquet"
    pyarrow.parquet.write_table(rows(7), outside)
    table.add_files([str(outside)])
    table.overwrite(rows(4))
    assert run_job(sqlite_server, EXPIRE)["changes"]["notes"] == [
        f"Kept {outside}, which is outside the table's folders"
    ]
    assert outside.exists()


@pytest.mark.parametrize("request_body", [EXPIRE, ORPHANS], ids=lambda body: body["operation"])
@pytest.mark.parametrize("trouble", ["missing", "cut off", "list cut off", "gc.enabled"])
def test_nothing_goes_when_in_doubt(sqlite_server, request_body, trouble):
    table = table_with_history(sqlite_server, properties={"gc.enabled": str(trouble != "gc.enabled").lower()})
    make_old(*files_of(table), local_path(table.location()) / "data" / "stray.orc")
    (manifest,) = (
        local_path(each.manifest_path)
        for each in table.current_snapshot().manifests(table.io)
        if each.added_files_count
    )
    manifest = local_path(table.current_snapshot().manifest_list) if trouble == "list cut off" else manifest
    whole = manifest.read_bytes()
    if trouble == "missing":
        manifest.unlink()
    elif "cut off" in trouble:
        manifest.write_bytes(whole[: whole.index(whole[-16:]) + 16])
    before = files_of(table)
    job = run_job(sqlite_server, request_body)
    assert (
        job["state"] == "failed" and (trouble if trouble == "gc.enabled" else manifest.name) in job["error"]
    )
    assert files_of(table) == before and len(table.refresh().snapshots()) == 5


def test_the_files_of_an_unregistered_table_in_the_same_folder_are_no_orphans(sqlite_server):
    earlier = table_with_history(sqlite_server)
    ok(sqlite_server.api("default")("POST", "namespaces/ns/tables/t/unregister"))
    table = table_with_history(sqlite_server, location=earlier.location())
    before = files_of(table)
    make_old(*before)
    assert "another table" in run_job(sqlite_server, ORPHANS)["error"] and files_of(table) == before


def test_a_copy_that_another_catalog_has_gone_on_with_is_no_orphan(sqlite_server, tmp_path):
    table = table_with_history(sqlite_server)
    elsewhere = load_catalog("sql", uri=f"sqlite:///{tmp_path}/elsewhere.db")
    elsewhere.create_namespace("ns")
    copy = elsewhere.register_table("ns.t", table.metadata_location)
    for row in (4, 5):
        copy.append(rows(row))
    time.sleep(0.01)
    assert "later commits" in run_job(sqlite_server, ORPHANS | {"olderThanMs": 0})["error"] and ids_in(
        copy
    ) == [3, 4, 5]


def test_a_folder_that_is_or_may_be_another_tables_is_left_alone(sqlite_server):
    theirs = sqlite_server.warehouse / "theirs"
    inside = theirs / "data" / "a.parquet"
    make_old(theirs / "metadata" / "v1.metadata.json", inside)
    shared = sqlite_server.warehouse / "shared" / "b.parquet"
    make_old(shared)
    table_with_history(sqlite_server, location=inside.parent.as_uri())
    for request in (EXPIRE, ORPHANS):
        assert "inside another table" in run_job(sqlite_server, request)["error"]
    table_with_history(sqlite_server, name="ns.u", properties={"write.data.path": shared.parent.as_uri()})
    assert "write path" in run_job(sqlite_server, ORPHANS, "default", "ns.u")["changes"]["notes"][0]
    assert run_job(sqlite_server, EXPIRE, "default", "ns.u")["state"] == "finished"
    assert inside.exists() and shared.exists() and len(list(shared.parent.iterdir())) == 2


@on_backends("hadoop-files", "glue", "jdbc-sqlite", "nessie")
def test_an_external_catalog_has_to_allow_it_and_nessies_files_stay(backend, federating_server, ns):
    table = table_with_history(federating_server, "ext", f"{ns}.t")
    name = ("ext", f"{ns}.t")
    assert (
        "nunatak.allow-maintenance" in federating_server.try_to_manage("POST", jobs_path(*name), EXPIRE).text
    )
    federating_server.manage("PUT", "catalogs/ext", {"properties": {"nunatak.allow-maintenance": "true"}})
    stray = local_path(table.location()) / "data" / "stray.orc"
    make_old(*files_of(table), stray)
    outcomes = [run_job(federating_server, request, *name)["state"] for request in (EXPIRE, ORPHANS)]
    is_nessie = backend.connection["connectionType"] == "NESSIE"
    assert (outcomes, stray.exists()) == (["failed" if is_nessie else "finished"] * 2, is_nessie)
    assert ids_in(table) == [3] and len(files_of(table, "*.parquet")) == (3 if is_nessie else 1)


def test_a_writer_loses_no_row_and_gets_none_back(sqlite_server):
    table = table_with_history(sqlite_server)
    stop = threading.Event()

    def commit(change):
        # PyIceberg fails on a conflict, also with a snapshot that changed no row.
        while True:
            with contextlib.suppress(CommitFailedException, ValidationException):
                return change(table.refresh())

    def write():
        for row in itertools.count(4):
            commit(lambda latest, row=row: latest.append(rows(row)))
            commit(lambda latest, row=row: latest.delete(f"id = {row - 4}"))
            if stop.is_set():
                return row

    requests = [{"operation": "compact"}, {"operation": "rewrite-manifests"}, EXPIRE | {"retainLast": 8}]
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        done = collections.Counter()
        try:
            while (len(done) < 3 or min(done.values()) < 5) and not writer.done():
                for request in [*requests, ORPHANS | {"olderThanMs": 60_000}]:
                    job = run_job(sqlite_server, request)
                    assert job["state"] == "finished", job
                    if job["changes"]["expiredSnapshots"] or job["changes"]["rewritten"]["manifests"]:
                        done[request["operation"]] += 1
                    time.sleep(0.1)
        finally:
            stop.set()
    assert ids_in(table) == list(range(writer.result() - 3, writer.result() + 1))


def test_policies_keep_a_table_in_shape_and_respect_its_own_retention(tmp_path):
    with Server(tmp_path, maintenance_interval="1s") as server:
        table = new_table(server)
        careful = table_with_history(
            server, name="ns.careful", properties={"history.expire.min-snapshots-to-keep": "3"}
        )
        for row in range(6):
            table.append(rows(row))
        stray, spared = (
            local_path(table.location()) / folder / "stray.orc" for folder in ("data", "metadata")
        )
        make_old(stray, spared)
        contents = {
            "data-compaction": {
                "config": {"target_file_size_bytes": 134217728, "compaction_strategy": "bin-pack"}
            },
            "metadata-compaction": {},
            "snapshot-expiry": {"config": {"min_snapshot_to_keep": 1, "max_snapshot_age_days": 0}},
            "orphan-file-removal": {"max_orphan_file_age_in_days": 3, "locations": [stray.parent.as_uri()]},
        }
        polaris = functools.partial(run_polaris_cli, server)
        for kind, content in contents.items():
            (tmp_path / kind).write_text(json.dumps(content | {"version": "2025-02-03", "enable": True}))
            named = f"--catalog default --namespace ns {kind}"
            polaris(f"policies create {named} --policy-type system.{kind} --policy-file {tmp_path / kind}")
            polaris(f"policies attach {named} --attachment-type catalog")
        assert (
            len(polaris("policies list --catalog default --namespace ns --target-name t --applicable")) == 4
        )

        def is_in_shape():
            data = files_of(table, "*.parquet")
            snapshots = [len(each.refresh().snapshots()) for each in (table, careful)]
            return (len(data), snapshots, stray.exists()) == (1, [1, 3], False)

        wait_until("the policies have done their work", is_in_shape)
        assert ids_in(table) == list(range(6)) and spared.exists()


def test_the_command_lists_and_restores_what_was_dropped(sqlite_server):
    table = table_with_history(sqlite_server)
    undrop = functools.partial(run_command, sqlite_server, "undrop")
    table.catalog.purge_table("ns.t")
    new_table(sqlite_server).catalog.drop_table("ns.t")
    _, newer, older = undrop("--list", "default").splitlines()
    assert older.split()[1:3] == ["table", "ns.t"] and older.endswith("then purged") and "purged" not in newer
    assert (
        "Restored table default.ns.t" in undrop("default.ns.t")
        and ids_in(table.catalog.load_table("ns.t")) == []
    )
    assert "is taken" in undrop("default.ns.t", status=5)
    undrop("default.ns.t", "--id", older.split()[0], "--as", "back")
    assert ids_in(table.catalog.load_table("ns.back")) == [3]
    assert undrop("--list", "default.ns") == "There are none.\n" and "no dropped table" in undrop(
        "default.ns.t", status=4
    )


@pytest.mark.s3
def test_a_new_tag_a_cancellation_and_a_crash_in_the_middle_of_a_job(tmp_path):
    with server_with_proxied_storage(tmp_path) as (server, proxy):
        store = proxy.store
        bucket = proxy.bucket
        table = table_with_history(server, "lake", location=f"s3a://{bucket}/wh/t")
        first = table.snapshots()[0].snapshot_id
        reading = table.current_snapshot().manifest_list.split("/")[-1].encode()

        def data_files():
            return len(s3.keys_below(store, bucket, "wh/t/data/"))

        def cancel():
            assert refusal(server.try_to_manage("POST", jobs_path("lake"), ORPHANS)) == (
                409,
                "AlreadyExistsException",
            )
            server.manage(
                "DELETE", f"{jobs_path('lake')}/{server.manage('GET', jobs_path('lake'))['jobs'][0]['id']}"
            )

        with proxy.inject(cancel, reading):
            assert run_job(server, EXPIRE, "lake")["state"] == "cancelled"
        wait_until("its worker has stopped", lambda: server.metric("nunatak_jobs_total"))
        assert (len(table.refresh().snapshots()), data_files()) == (5, 3)

        # The tag is made after the job has chosen its snapshots, and the crash comes after the
        # job's commit.
        def tag_and_arm_the_crash():
            table.manage_snapshots().create_tag(first, "late").commit()
            proxy.fault = server.process.kill
            proxy.marker = b"?delete"

        with proxy.inject(tag_and_arm_the_crash, reading):
            path = f"{jobs_path('lake')}/{server.manage('POST', jobs_path('lake'), EXPIRE)['id']}"
            server.process.wait(timeout=120)
        with restarted(server) as again:
            job = await_job(again, path)
            assert (job["state"], job["changes"]["expiredSnapshots"], data_files()) == ("finished", 3, 2)
            assert (ids_in(table), ids_in(table, snapshot_id=first)) == ([3], [1])
            assert run_job(again, ORPHANS | {"olderThanMs": 0}, "lake")["changes"]["deletedFiles"] == 0


@pytest.mark.s3
@pytest.mark.parametrize(
    ("request_body", "moment"),
    [
        ({"operation": "compact"}, b"compacted-"),
        ({"operation": "compact"}, b".metadata.json http"),
        ({"operation": "rewrite-manifests"}, b".metadata.json http"),
        (ORPHANS | {"olderThanMs": 0}, b"?delete"),
    ],
    ids=["writing data", "committing data", "committing manifests", "deleting orphans"],
)
def test_a_job_that_is_killed_halfway_goes_on_after_more_writes(tmp_path, request_body, moment):
    with server_with_proxied_storage(tmp_path) as (server, proxy):
        table = new_table(server, "lake")
        for row in range(4):
            table.append(rows(row, row + 10))
        with table.io.new_output(f"{table.location()}/data/stray.orc").create() as stray:
            stray.write(b"x")
        time.sleep(1)
        with proxy.inject(server.process.kill, moment):
            path = f"{jobs_path('lake')}/{server.manage('POST', jobs_path('lake'), request_body)['id']}"
            server.process.wait(timeout=120)
        with restarted(server) as again:
            table.refresh().delete("id = 1")
            table.append(rows(4))
            assert await_job(again, path)["state"] == "finished"
            assert ids_in(table) == [0, 2, 3, 4, 10, 11, 12, 13]
            assert table.io.new_input(f"{table.location()}/data/stray.orc").exists() != (
                "olderThanMs" in request_body
            )
