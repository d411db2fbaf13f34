"""Compaction and the health call: which files they leave alone, and what may happen while a job runs."""

import os
import struct
from datetime import date

import pyarrow as pa
import pyarrow.parquet
import pytest
from pyiceberg.transforms import IdentityTransform

from support.backends import on_backends
from support.cli import run_command
from support.jobs import jobs_path, run_job
from support.processes import free_port, wait_until
from support.proxied_storage import server_with_proxied_storage
from support.server import Server
from support.servers import s3
from support.tables import files_of, ids_in, local_path, new_table, rows

COMPACT = {"operation": "compact"}
IN_ORC = {"write.format.default": "orc"}
HEALTH = "catalogs/default/namespaces/ns/tables/t/health"


def fragmented_table(server, *name, files=3, **options):
    table = new_table(server, *name, **options)
    for row in range(files):
        table.append(rows(row))
    return table


def data_files(table):
    return [task.file for task in table.refresh().scan().plan_files()]


def test_health_says_what_to_run_and_the_command_runs_it(server):
    table = fragmented_table(server, files=6, properties={"history.expire.max-snapshot-age-ms": "1"})
    health = server.manage("GET", HEALTH)
    before = files_of(table)
    counts = ["dataFiles", "smallFiles", "records", "deleteFiles", "snapshots", "manifests"]
    assert [health[count] for count in counts] == [6, 6, 6, 0, 6, 6]
    assert health["metadataBytes"] == local_path(table.metadata_location).stat().st_size
    assert health["dataBytes"] == sum(file.file_size_in_bytes for file in data_files(table))
    assert [advice["operation"] for advice in health["advice"]] == [
        "compact",
        "rewrite-manifests",
        "expire-snapshots",
    ]

    def maintain(*arguments, **options):
        return run_command(server, "maintain", "default.ns.t", *arguments, **options)

    assert "Would rewrite 6 data file(s), 0.0 MB, as 1" in maintain("compact", "--dry-run")
    assert (
        "Would rewrite 6 manifest(s)" in maintain("rewrite-manifests", "--dry-run")
        and files_of(table) == before
    )
    assert "Rewrote 6 manifest(s) as 1" in maintain("rewrite-manifests")
    two_files = str(health["dataBytes"] // 3 + 10)
    assert "Rewrote 6 data file(s), 0.0 MB, as 3" in maintain("compact", "--target-size", two_files)
    assert "Rewrote 3 data file(s)" in maintain("compact") and "Rewrote 0 data file(s)" in maintain("compact")
    assert "compact takes no olderThanMs" in maintain("compact", "--older-than", "3d", status=2)
    maintain("expire-snapshots")
    assert server.manage("GET", HEALTH)["advice"] == [] and ids_in(table) == list(range(6))
    assert table.current_snapshot().summary.operation.value == "replace"


def test_columns_are_matched_by_id_and_statistics_follow_the_tables_settings(sqlite_server):
    schema = pa.schema({"a": pa.string(), "b": pa.string(), "secret": pa.string()})
    properties = {"write.metadata.metrics.column.secret": "none", "write.parquet.row-group-size-bytes": "1"}
    table = new_table(
        sqlite_server, schema=schema, properties=properties | {"write.parquet.compression-codec": "gzip"}
    )
    for text in ("m", "z" * 100, "a" * 100):
        table.append(pa.table({"a": [text], "b": ["b"], "secret": ["s"]}))
    with table.update_schema() as update:
        update.move_first("b")
    with table.update_schema() as update:
        update.rename_column("a", "c")
    before = table.scan().to_arrow().sort_by("c")
    run_job(sqlite_server, COMPACT)
    (file,) = data_files(table)
    assert table.scan().to_arrow().sort_by("c").to_pylist() == before.to_pylist()
    assert (file.lower_bounds, file.upper_bounds) == ({1: b"a" * 16, 2: b"b"}, {1: b"z" * 15 + b"{", 2: b"b"})
    footer = pyarrow.parquet.read_metadata(local_path(file.file_path))
    assert (
        footer.num_row_groups == len(file.split_offsets) > 1
        and footer.row_group(0).column(0).compression == "GZIP"
    )


def test_files_that_were_written_from_arrows_large_types_are_compacted(sqlite_server):
    schema = pa.schema(
        {"text": pa.large_string(), "texts": pa.large_list(pa.large_string()), "bytes": pa.large_binary()}
    )
    table = new_table(sqlite_server, schema=schema)
    written = [{"text": text, "texts": [text, None], "bytes": b"x"} for text in "ab"]
    for row in written:
        table.append(pa.Table.from_pylist([row], schema))
    assert (
        pyarrow.parquet.read_schema(local_path(data_files(table)[0].file_path)).types[0] == pa.large_string()
    )
    job = run_job(sqlite_server, COMPACT)
    assert (len(data_files(table)), table.scan().to_arrow().to_pylist()) == (1, written), str(job)


def test_it_says_what_it_skips_without_spark(tmp_path):
    listen = f"127.0.0.1:{free_port()}"
    with Server(tmp_path, compaction_limit="1500", listen=listen) as server:
        table = fragmented_table(server, files=2)
        for path in (local_path(table.location()) / "added.parquet", server.warehouse / "outside.parquet"):
            pyarrow.parquet.write_table(rows(7), path)
            table.add_files([str(path)])
        assert "beyond what one job" in run_job(server, COMPACT)["changes"]["notes"][0]
    with Server(tmp_path, root_credential=server.credential, listen=listen) as server:
        changes = run_job(server, COMPACT)["changes"]
        (outside,) = changes["notes"]
        assert "outside the table's folders. Spark is not given a table" in outside
        assert changes["rewritten"]["dataFiles"] == 3 and ids_in(table) == [0, 1, 7, 7]
        table.refresh().delete("id = 7")
        table.append(rows(8))
        table.transaction().set_properties(IN_ORC).commit_transaction()
        assert "not Parquet. Set NUNATAK_SPARK_CONNECT" in run_job(server, COMPACT)["changes"]["notes"][0]


def test_a_spark_that_is_down_is_named_and_tried_again(tmp_path):
    with Server(tmp_path, spark_connect=f"sc://127.0.0.1:{free_port()}/;token=hush;use_ssl=false") as server:
        fragmented_table(server).transaction().set_properties(IN_ORC).commit_transaction()
        path = f"{jobs_path()}/{server.manage('POST', jobs_path(), COMPACT)['id']}"
        job = wait_until("it has tried", lambda: "error" in (job := server.manage("GET", path)) and job)
        assert job["state"] == "running" and "Cannot reach Spark" in job["error"]
        assert "hush" not in str(job) + server.output()


@pytest.mark.parametrize("trouble", ["missing", "cut off"])
def test_a_damaged_file_is_named_and_the_others_are_compacted(sqlite_server, trouble):
    table = fragmented_table(sqlite_server)
    damaged = data_files(table)[0]
    path = local_path(damaged.file_path)
    whole = path.read_bytes()
    if trouble == "missing":
        path.unlink()
        cause = "it is not in storage"
    else:
        path.write_bytes(whole[:-20])
        cause = f"it has {len(whole) - 20} bytes, and its manifest says {len(whole)}"
    job = run_job(sqlite_server, COMPACT)
    reason = f"Skipped 1 file(s), since {damaged.file_path} cannot be read: {cause}"
    assert (job["state"], job["skipped"]) == ("finished", [{"reason": reason, "files": 1}])
    before = files_of(table)
    assert run_job(sqlite_server, COMPACT)["skipped"] == job["skipped"] and files_of(table) == before
    path.write_bytes(whole)
    assert (len(data_files(table)), ids_in(table)) == (2, [0, 1, 2])


@pytest.mark.s3
def test_an_object_that_is_far_shorter_than_its_manifest_says_is_no_outage(tmp_path):
    with server_with_proxied_storage(tmp_path) as (server, proxy):
        table = fragmented_table(server, "lake")
        path = data_files(table)[0].file_path
        key = path.removeprefix(f"s3://{proxy.bucket}/")
        s3.client(proxy.store).put_object(Bucket=proxy.bucket, Key=key, Body=b"")
        job = run_job(server, COMPACT, "lake")
        assert f"{path} cannot be read: it has 0 bytes" in job["skipped"][0]["reason"], job
        assert (job["state"], job["changes"]["rewritten"]["dataFiles"]) == ("finished", 2)


def test_a_dictionary_column_and_a_file_that_was_appended_twice_become_one_file(sqlite_server):
    table = new_table(sqlite_server, schema=pa.schema({"kind": pa.string()}))
    for kind in "abc":
        table.append(pa.table({"kind": pa.array([kind]).dictionary_encode()}))
    assert pa.types.is_dictionary(
        pyarrow.parquet.read_schema(local_path(data_files(table)[0].file_path))[0].type
    )
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(data_files(table)[0])
    job = run_job(sqlite_server, COMPACT)
    assert (job["changes"]["notes"], len(data_files(table))) == ([], 1)
    assert table.scan().to_arrow()["kind"].to_pylist() == ["a", "b", "c", "c"]


def test_a_sort_without_a_temporary_folder_is_skipped_and_not_done_in_overlapping_parts(tmp_path):
    with Server(tmp_path, memory_limit="256MB", variables={"TMPDIR": str(tmp_path / "missing")}) as server:
        table = new_table(server, schema=pa.schema({"id": pa.int64(), "text": pa.string()}))
        for file in range(8):
            table.append(pa.table({"id": range(file, 4000, 8), "text": ["x" * 10_000] * 500}))
        with table.update_sort_order() as order:
            order.asc("id", IdentityTransform())
        job = run_job(server, COMPACT)
        assert "the temporary folder cannot take them" in job["skipped"][0]["reason"], job
        assert len(data_files(table)) == 8


def test_the_command_takes_a_z_order_a_condition_and_all(server):
    schema = pa.schema({"day": pa.date32(), "id": pa.int64(), "secret": pa.string()})
    table = new_table(server, schema=schema)
    with table.update_spec() as spec:
        spec.add_identity("day")
    for ids in ([3, 1], [2, 0]):
        for day in (1, 2):
            table.append(
                pa.table({"day": [date(2026, 1, day)] * 2, "id": ids, "secret": ["hush"] * 2}, schema)
            )

    def compact(*arguments, **options):
        return run_command(server, "maintain", "default.ns.t", "compact", *arguments, **options)

    for arguments, cause in [
        (("--where", "day = 2026-01-02"), "go in single quotes"),
        (("--where", "dya = '2026-01-02'"), "Cannot find field 'dya'"),
        (("--where", "day = 'tuesday'"), '"tuesday" does not fit day, of type date'),
        (("--z-order", "id,nope"), "Cannot find field 'nope'"),
    ]:
        assert cause in compact(*arguments, status=2)
    assert "Rewrote 2 data file(s)" in compact("--where", "DAY >= '2026-01-02'", "--z-order", "id, secret")
    table.refresh()
    assert table.scan("day = '2026-01-02'").to_arrow()["id"].to_pylist() == [0, 1, 2, 3]
    assert len(data_files(table)) == 3

    with table.update_schema() as update:
        update.delete_column("secret")
    assert "Rewrote 3 data file(s), 0.0 MB, as 2" in compact("--all")
    run_job(server, {"operation": "expire-snapshots", "olderThanMs": 0})
    stored = list(local_path(table.location()).rglob("*.parquet"))
    assert [pyarrow.parquet.read_schema(path).names for path in stored] == [["day", "id"]] * 2


@on_backends("hadoop-files", "glue", "hive2", "jdbc-sqlite", "nessie", "nunatak")
def test_an_external_catalog_that_allows_it_is_compacted(backend, federating_server, ns):
    table = fragmented_table(federating_server, "ext", f"{ns}.t")
    storage = {"storageType": "FILE", "allowedLocations": [backend.folder.as_uri()]}
    allowed = {"properties": {"nunatak.allow-maintenance": "true"}, "storageConfigInfo": storage}
    federating_server.manage("PUT", "catalogs/ext", allowed)
    job = run_job(federating_server, COMPACT, "ext", f"{ns}.t")
    assert (job["state"], len(data_files(table)), ids_in(table)) == ("finished", 1, [0, 1, 2]), str(job)


@pytest.mark.s3
def test_what_happens_while_it_writes(tmp_path):
    with server_with_proxied_storage(tmp_path) as (server, proxy):
        table = fragmented_table(server, "lake")

        def compact_during(event):
            with proxy.inject(event, b"compacted-"):
                return run_job(server, COMPACT, "lake")

        def own_files():
            return [key for key in s3.keys_below(proxy.store, proxy.bucket, "") if "compacted-" in key]

        job = compact_during(lambda: table.delete("id = 1"))
        assert job["state"] == "finished" and "Gave up 3 file(s)" in job["changes"]["notes"][0]
        assert (ids_in(table), own_files()) == ([0, 2], [])

        def cancel():
            server.manage(
                "DELETE", f"{jobs_path('lake')}/{server.manage('GET', jobs_path('lake'))['jobs'][0]['id']}"
            )

        assert compact_during(cancel)["state"] == "cancelled"
        wait_until("its worker has stopped", lambda: server.metric("nunatak_jobs_total") == 2)
        assert (len(data_files(table)), own_files()) == (2, [])

        assert compact_during(lambda: table.append(rows(5)))["changes"]["rewritten"]["dataFiles"] == 2
        assert (ids_in(table), len(data_files(table))) == ([0, 2, 5], 2)


@pytest.mark.s3
def test_large_files_are_read_in_ranges_and_written_in_parts(tmp_path):
    with server_with_proxied_storage(tmp_path) as (server, proxy):
        table = new_table(server, "lake", schema=pa.schema({"noise": pa.binary()}))
        noise = [os.urandom(1000) for _ in range(12_000)]
        for half in (noise[:6000], noise[6000:]):
            table.append(pa.table({"noise": half}))
        with proxy.inject(lambda: None, b"partNumber=2"):
            job = run_job(server, COMPACT, "lake")
        assert len(data_files(table)) == 1 and table.scan().to_arrow()["noise"].to_pylist() == noise, job


def test_the_metrics_of_a_required_field_leave_out_the_rows_whose_struct_is_null(sqlite_server):
    inner = pa.struct([pa.field("x", pa.float64(), nullable=False)])
    schema = pa.schema({"outer": pa.struct([pa.field("inner", inner, nullable=False)])})
    table = new_table(sqlite_server, schema=schema)
    values = [None] * 3 + [{"inner": {"x": x}} for x in [float("nan")] * 3 + [5.0, 7.0]]
    for _ in range(2):
        table.append(pa.table({"outer": values}, schema))
    assert run_job(sqlite_server, COMPACT)["state"] == "finished"
    [file] = [task.file for task in table.refresh().scan().plan_files()]
    x = table.schema().find_field("outer.inner.x").field_id
    assert (file.value_counts[x], file.null_value_counts[x], file.nan_value_counts[x]) == (16, 6, 6)
    assert (file.lower_bounds[x], file.upper_bounds[x]) == (struct.pack("<d", 5), struct.pack("<d", 7))
