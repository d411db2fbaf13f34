"""The server maintains tables that Spark writes, and hands work to a Spark Connect server in the same JVM."""

import contextlib
import io
import os
import time
import uuid
from datetime import datetime, timedelta
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.transforms import IdentityTransform

from support import engines
from support.cli import run_command
from support.jobs import run_job
from support.processes import free_port
from support.proxy import FaultProxy
from support.replies import ok
from support.servers import s3
from support.servers.upstreams import jars
from support.tables import new_table, rows

pytestmark = [pytest.mark.java, pytest.mark.postgres, pytest.mark.s3]
CONNECT_PORT = free_port()
COMPACT = {"operation": "compact"}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp
    connect = f"sc://127.0.0.1:{CONNECT_PORT}"
    with (
        s3.minio(folder("minio")) as store,
        engines.server_on_postgres(folder("server"), spark_connect=connect) as server,
        contextlib.closing(FaultProxy(store)) as proxy,
    ):
        lake = engines.new_lake(server, "lake", store, endpointInternal=proxy.url)
        lake.proxy = proxy
        yield lake


@pytest.fixture(scope="module")
def spark(tmp_path_factory, lake):
    settings = engines.spark_settings(lake)
    settings["spark.sql.extensions"] += ",io.delta.sql.DeltaSparkSessionExtension"
    # This imitates a wrong setup, in which Spark's catalog `twin` also points at `lake`.
    settings |= {key.replace(".lake", ".twin"): value for key, value in settings.items()}
    settings |= {
        # Without this, remove_orphan_files refuses to consider files that are less than a day old.
        "spark.testing": "true",
        "spark.sql.catalog.lake.cache-enabled": "false",
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(CONNECT_PORT),
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.sql.sources.parallelPartitionDiscovery.parallelism": "1",
    }
    with engines.running_spark(
        tmp_path_factory.mktemp("spark"), settings, jars("delta").iterdir()
    ) as session:
        yield session


@pytest.fixture
def ns(spark):
    name = f"n{uuid.uuid4().hex[:8]}"
    spark.sql(f"CREATE NAMESPACE lake.{name}")
    spark.sql(f"USE lake.{name}")
    return name


@pytest.fixture
def sql(spark, ns):
    return lambda statement: engines.spark_rows(spark, statement)


@pytest.fixture
def metadata(lake, ns):
    return lambda: ok(lake.request("GET", f"namespaces/{ns}/tables/t"))["metadata"]


@pytest.fixture
def delete_by_key(spark, lake, ns, metadata):
    def delete(key):
        content = io.BytesIO()
        path = f"{metadata()['location']}/data/{uuid.uuid4()}.parquet"
        schema = pa.schema([pa.field("id", pa.int64(), metadata={"PARQUET:field_id": "1"})])
        pyarrow.parquet.write_table(pa.table({"id": [key]}, schema), content)
        s3.client(lake.store).put_object(Bucket=lake.bucket, Key=lake.key(path), Body=content.getvalue())
        table = spark._jvm.org.apache.iceberg.spark.Spark3Util.loadIcebergTable(
            spark._jsparkSession, f"lake.{ns}.t"
        )
        engines.commit_equality_deletes(spark, table, path, content.tell(), rows=1, column_id=1)

    return delete


def create(sql, version, columns):
    properties = {
        "format-version": version,
        "write.delete.mode": "merge-on-read",
        "write.update.mode": "merge-on-read",
    }
    listed = ", ".join(f"'{key}' = '{value}'" for key, value in properties.items())
    sql(f"CREATE TABLE t ({columns}) USING iceberg TBLPROPERTIES ({listed})")


def write_evolving_table(sql, delete_by_key, version):
    create(
        sql,
        version,
        "id BIGINT, kind STRING, n INT, at STRUCT<x: INT, y: INT>, tags MAP<STRING, ARRAY<FLOAT>>",
    )
    insert = """INSERT INTO t SELECT id, IF(id % 2 = 0, 'a b', 'é=+/'), id, {}, map('k', array(id, NULL)) {}
                FROM range({}, {}, 1, 1)"""
    sql(insert.format("struct(id, -id)", "", 0, 4))
    sql("ALTER TABLE t ADD PARTITION FIELD kind")
    sql(insert.format("IF(id = 5, NULL, struct(id, -id))", "", 4, 10))
    sql("DELETE FROM t WHERE id IN (1, 4)")
    sql("ALTER TABLE t ALTER COLUMN n TYPE BIGINT")
    sql("ALTER TABLE t ALTER COLUMN at.y FIRST")
    sql("ALTER TABLE t ADD COLUMNS (at.z STRING, seen TIMESTAMP)")
    sql(insert.format("named_struct('y', -id, 'x', id, 'z', 'new')", ", timestamp_seconds(id)", 10, 16))
    sql("ALTER TABLE t RENAME COLUMN n TO size")
    sql("UPDATE t SET size = 100 WHERE id = 11")
    delete_by_key(6)
    sql("ALTER TABLE t SET TBLPROPERTIES ('write.delete.granularity' = 'partition')")
    sql("DELETE FROM t WHERE id IN (8, 12)")


@pytest.mark.parametrize("version", ["2", "3"])
def test_spark_and_duckdb_read_the_same_rows_after_each_operation(
    sql, lake, duckdb, ns, metadata, delete_by_key, version
):
    write_evolving_table(sql, delete_by_key, version)
    engines.attach_duckdb(duckdb, lake)
    lineage = ", _row_id, _last_updated_sequence_number" if version == "3" else ""

    def read(snapshot):
        by_spark = sql(f"SELECT to_json(struct(*)) {lineage} FROM t VERSION AS OF {snapshot} ORDER BY id")
        plain = f"SELECT id, kind, t.at.x, t.at.y FROM lake.{ns}.t {{}} ORDER BY id"
        by_duckdb = duckdb.execute(plain.format(f"t AT (VERSION => {snapshot})")).fetchall()
        assert by_duckdb == sql(plain.format(f"VERSION AS OF {snapshot} t"))
        return by_spark

    known = {each["snapshot-id"]: read(each["snapshot-id"]) for each in metadata()["snapshots"]}
    latest = known[metadata()["current-snapshot-id"]]
    assert len(latest) == 11

    def maintain(*arguments):
        output = run_command(lake.server, "maintain", f"lake.{ns}.t", *arguments)
        for snapshot in (each["snapshot-id"] for each in metadata()["snapshots"]):
            assert read(snapshot) == known.get(snapshot, latest)
        return output

    def sparks_orphans():
        later = f"TIMESTAMP '{datetime.now() + timedelta(days=2)}'"
        call = f"table => '{ns}.t', older_than => {later}, dry_run => true, prefix_listing => true"
        return {row[0] for row in sql(f"CALL system.remove_orphan_files({call})")}

    assert "Rewrote 0" not in maintain("rewrite-manifests")
    assert "as 3, and removed" in maintain("compact") and sql(
        f"SELECT count(*) FROM {ns}.t.delete_files"
    ) == [(0,)]
    location = metadata()["location"]
    stray = f"{location}/data/kind=a+b/stray.parquet"
    s3.client(lake.store).put_object(Bucket=lake.bucket, Key=lake.key(stray), Body=b"x")
    before = lake.files(location)
    maintain("expire-snapshots", "--older-than", "0s", "--retain-last", "2")
    assert len(metadata()["snapshots"]) == 2 and before - lake.files(location)
    assert sparks_orphans() == {stray}
    before = lake.files(location)
    maintain("remove-orphans", "--older-than", "0s")
    assert before - lake.files(location) == {stray}
    sql("DELETE FROM t WHERE id = 0")
    assert read(metadata()["current-snapshot-id"]) == latest[1:]


@pytest.mark.parametrize("version", ["2", "3"])
def test_a_row_that_is_deleted_during_a_compaction_stays_deleted(sql, lake, ns, delete_by_key, version):
    create(sql, version, "id BIGINT")
    for first in (0, 3):
        sql(f"INSERT INTO t SELECT * FROM range({first}, {first + 3}, 1, 1)")

    def compact_during(event):
        with lake.proxy.inject(event, b"compacted-"):
            return run_job(lake.server, COMPACT, "lake", f"{ns}.t")["changes"]

    assert (
        "Gave up 2 file(s)"
        in compact_during(lambda: sql(f"DELETE FROM lake.{ns}.t WHERE id = 1"))["notes"][0]
    )
    assert compact_during(lambda: delete_by_key(4))["rewritten"]["dataFiles"] == 2
    assert sql("SELECT id FROM t ORDER BY id") == [(0,), (2,), (3,), (5,)]


def sorted_table(lake, catalog, name):
    """Makes a table that the server leaves to Spark, because its new files are to be ORC."""
    table = new_table(lake.server, catalog, name)
    for first in (5, 3):
        table.append(rows(first, -first))
    with table.update_sort_order() as order:
        order.asc("id", IdentityTransform())
    table.transaction().set_properties({"write.format.default": "orc"}).commit_transaction()
    return table


def test_an_orc_table_goes_to_spark_whatever_its_name(lake, ns):
    name = "o'b`r\\é $HOME {x}; --😀"
    table = sorted_table(lake, "lake", f"{ns}.{name}")
    address = ("lake", f"{ns}.{quote(name)}")
    foreseen = run_job(lake.server, COMPACT | {"dryRun": True}, *address)["changes"]
    assert "strategy => 'sort'" in foreseen["sparkStatement"] and len(table.refresh().snapshots()) == 2
    job = run_job(lake.server, COMPACT, *address)
    assert (job["state"], job["changes"]) == ("finished", foreseen), str(job)
    assert table.refresh().scan().to_arrow()["id"].to_pylist() == [-5, -3, 3, 5]
    sorted_table(lake, "lake", f"{ns}.${{env:HOME}}")
    assert (
        "a variable in the name"
        in run_job(lake.server, COMPACT, "lake", f"{ns}.{quote('${env:HOME}')}")["error"]
    )


def test_spark_is_given_the_z_order_the_condition_and_all(sql, lake, ns):
    orc = "TBLPROPERTIES ('write.format.default' = 'orc')"
    sql(f"CREATE TABLE t (`the id` INT, n INT, kind STRING) USING iceberg PARTITIONED BY (kind) {orc}")
    sql("INSERT INTO t VALUES (2, 2, 'it\\'s'), (1, 1, 'it\\'s'), (3, 3, 'other')")
    files = "SELECT _file FROM t ORDER BY n"
    before = sql(files)
    request = COMPACT | {"zOrder": ["the id", "n"], "where": "kind = 'it''s'", "all": True}
    job = run_job(lake.server, request, "lake", f"{ns}.t")
    assert job["state"] == "finished", job
    assert [old == new for old, new in zip(before, sql(files), strict=True)] == [False, False, True]
    assert sql("SELECT n FROM t WHERE n < 3") == [(1,), (2,)]


def test_spark_is_not_let_loose_on_another_table_of_the_same_name(lake, ns):
    engines.new_lake(lake.server, "twin", lake.store)
    tables = [sorted_table(lake, catalog, f"{ns}.t") for catalog in ("lake", "twin")]
    job = run_job(lake.server, COMPACT, "twin", f"{ns}.t")
    assert job["state"] == "failed" and "has another table" in job["error"], job
    assert [len(table.refresh().snapshots()) for table in tables] == [2, 2]


def test_a_delta_table_is_optimized_and_vacuumed(spark, lake):
    folder = lake.server.warehouse / "delta's"
    api = lake.server.api("default")
    for row in range(3):
        write_deltalake(folder, rows(row), mode="append")
    ok(api("POST", "namespaces", {"namespace": ["ns"]}))
    ok(
        api(
            "POST",
            "namespaces/ns/generic-tables",
            {"name": "t", "format": "delta", "base-location": f"file://{folder}"},
        )
    )
    stray = folder / "stray.parquet"
    stray.touch()
    os.utime(stray, (time.time() - 9 * 86_400,) * 2)
    assert "Spark ran OPTIMIZE" in run_command(lake.server, "maintain", "default.ns.t", "compact")
    assert len(DeltaTable(folder).file_uris()) == 1
    assert "deletedFileRetentionDuration" in run_command(
        lake.server, "maintain", "default.ns.t", "remove-orphans", "--older-than", "1h", status=1
    )
    run_command(lake.server, "maintain", "default.ns.t", "remove-orphans")
    assert not stray.exists() and sorted(DeltaTable(folder).to_pyarrow_table()["id"].to_pylist()) == [0, 1, 2]
