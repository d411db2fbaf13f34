"""What Spark needs of a table after maintenance: manifests that Java reads, and a stream's last commit."""

import pyarrow as pa
import pytest

from support import engines
from support.jobs import EXPIRE, run_all_jobs, run_job
from support.server import Server
from support.servers import s3

pytestmark = [pytest.mark.java, pytest.mark.s3]


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp
    with s3.minio(folder("minio")) as store, Server(folder("server"), allow_hosts="127.0.0.1") as server:
        server.watched_uri = server.uri
        yield engines.new_lake(server, "lake", store)


@pytest.fixture(scope="module")
def spark(tmp_path_factory, lake):
    with engines.spark_beside_jobs(tmp_path_factory.mktemp("spark"), lake) as session:
        yield session


def test_every_engine_reads_our_manifests_of_unusual_partition_fields(spark, lake, duckdb):
    schema = pa.schema({"id": pa.int64(), "année": pa.int64(), "日期": pa.string(), "pair": pa.binary(2)})
    table = engines.pyiceberg_catalog(lake).create_table("ns.fields", schema)
    table.update_spec().add_identity("année").add_identity("日期").add_identity("pair").commit()
    for row in range(4):
        spark.sql(f"INSERT INTO lake.ns.fields VALUES ({row}, 2024, '一', X'010{row % 2}')")
    run_all_jobs(lake.server, "lake", "ns.fields")

    odd = [(row, 2024, "一", b"\x01\x01") for row in (1, 3)]
    query = "SELECT * FROM lake.ns.fields WHERE `année` = 2024 AND `日期` = '一' AND pair = {} ORDER BY id"
    assert engines.spark_rows(spark, query.format("X'0101'")) == odd
    engines.attach_duckdb(duckdb, lake)
    assert duckdb.execute(query.replace("`", '"').format("unhex('0101')")).fetchall() == odd
    partitions = sorted(task.file.partition[2] for task in table.refresh().scan().plan_files())
    assert partitions == [b"\x01\x00", b"\x01\x01"] and len(table.scan().to_arrow()) == 4


@pytest.mark.parametrize(("age", "expected"), [(None, [0, 1]), (0, [0, 1, 1])], ids=["kept", "not kept"])
def test_a_stream_that_restarts_finds_its_last_batch_only_if_that_is_kept(
    spark, lake, tmp_path, age, expected
):
    name = f"ns.stream_{len(expected)}"
    properties = "" if age is None else f"TBLPROPERTIES ('nunatak.max-streaming-snapshot-age-ms' = '{age}')"
    spark.sql(f"CREATE TABLE lake.{name} (id BIGINT) USING iceberg {properties}")
    source = tmp_path / "input"
    source.mkdir()

    def stream():
        writer = spark.readStream.schema("id BIGINT").csv(str(source)).writeStream.format("iceberg")
        query = writer.option("checkpointLocation", str(tmp_path / "state")).toTable(f"lake.{name}")
        query.processAllAvailable()
        query.stop()

    for row in (0, 1):
        (source / f"{row}.csv").write_text(str(row))
        stream()
    # This is how a crash leaves the query if it comes just after the commit to the table.
    for record in (tmp_path / "state" / "commits").glob("*1*"):
        record.unlink()
    for request in ({"operation": "compact"}, EXPIRE):
        assert run_job(lake.server, request, "lake", name)["state"] == "finished"
    stream()
    assert [
        row for (row,) in engines.spark_rows(spark, f"SELECT id FROM lake.{name} ORDER BY id")
    ] == expected
