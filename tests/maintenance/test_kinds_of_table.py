"""Spark writes each kind of table, the server compacts it by itself, and four engines read it as before."""

import dataclasses
import io
from collections.abc import Callable

import pyarrow as pa
import pyarrow.parquet
import pytest

from support import engines
from support.jobs import run_job
from support.servers import s3

pytestmark = [pytest.mark.java, pytest.mark.postgres, pytest.mark.s3, pytest.mark.trino]
ALL_ENGINES = {"Spark", "Trino", "DuckDB", "PyIceberg"}
MERGE_ON_READ = "'write.delete.mode' = 'merge-on-read'"


@dataclasses.dataclass
class Writer:
    """Writes one table with Spark."""

    spark: object
    lake: engines.Lake
    name: str
    scratch: object

    def sql(self, statement):
        return engines.spark_rows(self.spark, statement.replace("{t}", f"lake.ns.{self.name}"))

    def create(self, columns, version=2, clause="", properties=MERGE_ON_READ):
        properties = f"TBLPROPERTIES ('format-version' = '{version}', {properties})"
        self.sql(f"CREATE TABLE {{t}} ({columns}) USING iceberg {clause} {properties}")

    def insert(self, values, starts=(0, 10)):
        """Appends ten rows for each start. `values` may use their `id`."""
        for start in starts:
            self.sql(f"INSERT INTO {{t}} SELECT {values} FROM range({start}, {start + 10}, 1, 1)")

    @property
    def iceberg(self):
        return self.spark._jvm.org.apache.iceberg

    def load(self):
        """Returns Java's table, for what Spark's SQL cannot say."""
        return self.iceberg.spark.Spark3Util.loadIcebergTable(
            self.spark._jsparkSession, f"lake.ns.{self.name}"
        )

    def delete_by_key(self, column_id, keys):
        """Commits an equality delete file with the rows of an Arrow table."""
        java = self.load()
        content = io.BytesIO()
        pyarrow.parquet.write_table(keys, content)
        location = f"{java.location()}/data/keys.parquet"
        s3.client(self.lake.store).put_object(
            Bucket=self.lake.bucket, Key=self.lake.key(location), Body=content.getvalue()
        )
        engines.commit_equality_deletes(self.spark, java, location, content.tell(), len(keys), column_id)

    def java_type(self, name):
        return self.iceberg.types.Types.fromTypeName(name)


def in_sort_order(table):
    table.create("id BIGINT, kind STRING, at TIMESTAMP")
    table.insert("id, IF(id % 7 = 0, NULL, chr(97 + id % 3) || id), timestamp_seconds(id * 30000)")
    table.sql("DELETE FROM {t} WHERE id = 4")
    table.sql("ALTER TABLE {t} WRITE ORDERED BY truncate(1, kind) DESC NULLS FIRST, days(at), bucket(4, id)")


def in_z_order(table):
    table.create("id BIGINT, x DOUBLE", clause="PARTITIONED BY (bucket(2, id))")
    table.insert("id, IF(id = 3, NULL, sin(id))")
    table.sql("ALTER TABLE {t} SET TBLPROPERTIES ('nunatak.compaction.z-order' = 'id,x')")


def with_uuids(table):
    table.create("id BIGINT")
    table.load().updateSchema().addColumn("key", table.java_type("uuid")).commit()
    table.insert("id, printf('%x0000000-0000-4000-8000-00000000000%x', id % 16, id % 16)")


def from_hive_files(table):
    """Spark's own Parquet files have no field ids, `INT96` timestamps, and no partition column."""
    columns = "id BIGINT, small INT, at TIMESTAMP, place STRUCT<city: STRING>, tags MAP<STRING, ARRAY<INT>>"
    table.create(f"{columns}, day DATE", clause="PARTITIONED BY (day)")
    rows = """SELECT id, CAST(id AS SMALLINT) AS small, timestamp_micros(id * 1234567890123) AS at,
              named_struct('city', 'é' || id) AS place, map('k', array(CAST(id AS INT), NULL)) AS tags,
              date_add(DATE '2026-01-01', CAST(id % 2 AS INT)) AS day FROM range(0, 12, 1, 3)"""
    table.spark.sql(rows).write.partitionBy("day").parquet(str(table.scratch))
    # Spark's `add_files` lists through Hadoop, which has no S3 here. So Java is given the copies.
    java = table.load()
    append = java.newAppend()
    for path in table.scratch.rglob("*.parquet"):
        location = f"{java.location()}/{path.parent.name}/{path.name}"
        s3.client(table.lake.store).upload_file(str(path), table.lake.bucket, table.lake.key(location))
        file = (
            table.iceberg.DataFiles.builder(java.spec())
            .withPath(location)
            .withPartitionPath(path.parent.name)
        )
        append.appendFile(file.withFileSizeInBytes(path.stat().st_size).withRecordCount(2).build())
    append.commit()
    mapping = table.iceberg.mapping.NameMappingParser.toJson(
        table.iceberg.mapping.MappingUtil.create(java.schema())
    )
    java.updateProperties().set("schema.name-mapping.default", mapping).commit()
    table.sql("ALTER TABLE {t} RENAME COLUMN small TO renamed")


def with_variants(table):
    table.create("id BIGINT, v VARIANT", version=3)
    variant = """id, IF(id % 5 = 0, NULL, parse_json(elt(CAST(id % 4 + 1 AS INT),
                 '{"a": ' || id || ', "b": ["x", 1.5]}', '{"a": "text", "c": null}', 'null', '{"a": 1}')))"""
    table.insert(variant, starts=[0])
    table.sql("ALTER TABLE {t} SET TBLPROPERTIES ('write.parquet.shred-variants' = 'true')")
    # Iceberg shreds a file only if all its variants are of one type.
    table.insert(variant.replace("'null'", """'{"d": true}'"""), starts=[10])
    store = s3.client(table.lake.store)
    contents = [
        store.get_object(Bucket=table.lake.bucket, Key=table.lake.key(path))["Body"].read()
        for (path,) in table.sql("SELECT file_path FROM {t}.files")
    ]
    assert sorted(b"typed_value" in content for content in contents) == [False, True]


def with_nested_defaults(table):
    table.create("id BIGINT, place STRUCT<city: STRING>", version=3)
    table.insert("id, IF(id = 3, NULL, struct('c' || id))")
    default = table.iceberg.expressions.Expressions.lit(7)
    table.load().updateSchema().addColumn("place", "floor", table.java_type("int"), None, default).commit()
    table.insert("id, struct('new', id)", starts=[20])


def with_an_unknown_column(table):
    table.create("id BIGINT", version=3)
    table.insert("id")
    table.load().updateSchema().addColumn("nothing", table.java_type("unknown")).commit()


def field(field_id, name, arrow_type):
    return pa.field(name, arrow_type, metadata={"PARQUET:field_id": str(field_id)})


def with_deletes_by_a_nested_column(table):
    table.create("id BIGINT, place STRUCT<zip: INT, city: STRING>")
    table.insert("id, IF(id = 3, NULL, struct(id, IF(id = 4, NULL, 'c' || id % 3)))")
    schema = pa.schema([field(2, "place", pa.struct([field(4, "city", pa.string())]))])
    table.delete_by_key(4, pa.table({"place": [{"city": "c2"}, {"city": None}]}, schema))


def with_deletes_by_a_dropped_column(table):
    table.create("id BIGINT, kind STRING")
    table.insert("id, 'k' || id % 3")
    table.delete_by_key(2, pa.table({"kind": ["k1"]}, pa.schema([field(2, "kind", pa.string())])))
    table.sql("ALTER TABLE {t} DROP COLUMN kind")


def with_rare_decimals_and_spread_files(table):
    properties = f"{MERGE_ON_READ}, 'write.object-storage.enabled' = 'true'"
    table.create("id BIGINT, digit DECIMAL(1, 0), wide DECIMAL(22, 2)", properties=properties)
    table.insert("id, id % 10, -id * 1e15 - 0.01")


@dataclasses.dataclass
class Kind:
    write: Callable[[Writer], None]
    # The engines that can read such a table at all.
    readers: set[str] = dataclasses.field(default_factory=ALL_ENGINES.copy)
    new_files: int = 1


KINDS = [
    Kind(in_sort_order),
    Kind(in_z_order, new_files=2),
    Kind(with_uuids),
    Kind(from_hive_files, new_files=2),
    Kind(with_variants, readers={"Spark", "DuckDB"}),
    # Trino does not know defaults, and reads nulls until the files store them.
    Kind(with_nested_defaults, readers=ALL_ENGINES - {"Trino"}),
    Kind(with_an_unknown_column, readers={"Spark", "PyIceberg"}),
    Kind(with_deletes_by_a_nested_column, readers={"Spark"}),
    Kind(with_deletes_by_a_dropped_column, readers={"Spark"}),
    Kind(with_rare_decimals_and_spread_files),
]


@pytest.fixture(scope="module")
def spark(tmp_path_factory, lake):
    with engines.spark_beside_jobs(tmp_path_factory.mktemp("spark"), lake) as session:
        yield session


@pytest.fixture(scope="module")
def trino(tmp_path_factory, lake):
    with engines.running_trino(tmp_path_factory.mktemp("trino"), lake) as sql:
        yield sql


@pytest.fixture
def readers(lake, spark, trino, duckdb):
    engines.attach_duckdb(duckdb, lake)
    catalog = engines.pyiceberg_catalog(lake)
    return {
        "Spark": lambda name: engines.spark_rows(spark, f"SELECT to_json(struct(*)) FROM lake.ns.{name}"),
        "Trino": lambda name: trino(f"SELECT * FROM ns.{name}"),
        "DuckDB": lambda name: duckdb.execute(f"SELECT CAST(t AS VARCHAR) FROM lake.ns.{name} t").fetchall(),
        "PyIceberg": lambda name: catalog.load_table(f"ns.{name}").scan().to_arrow().to_pylist(),
    }


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.write.__name__)
def test_every_engine_reads_the_same_rows_after_a_compaction(lake, spark, readers, tmp_path, kind):
    name = kind.write.__name__
    table = Writer(spark, lake, name, tmp_path / "files")
    kind.write(table)

    def read():
        return {engine: sorted(map(repr, readers[engine](name))) for engine in kind.readers}

    before = read()
    job = run_job(lake.server, {"operation": "compact"}, "lake", f"ns.{name}")
    assert (job["state"], job["changes"]["notes"]) == ("finished", []), job
    files = table.sql("SELECT file_path FROM {t}.files")
    assert len(files) == kind.new_files and all("/compacted-" in path for (path,) in files)
    assert read() == before and len({len(rows) for rows in before.values()}) == 1
    assert table.sql("SELECT * FROM {t}.delete_files") == []
    again = run_job(lake.server, {"operation": "compact"}, "lake", f"ns.{name}")
    assert again["changes"]["rewritten"]["dataFiles"] == 0


def test_spark_finds_each_uuid_in_a_file_that_has_them_with_and_without_the_first_bit(lake, spark):
    table = Writer(spark, lake, "keyed", None)
    with_uuids(table)
    assert run_job(lake.server, {"operation": "compact"}, "lake", "ns.keyed")["state"] == "finished"
    for digit, number in [("5", 5), ("e", 14)]:
        key = f"{digit}0000000-0000-4000-8000-00000000000{digit}"
        assert table.sql(f"SELECT id FROM {{t}} WHERE key = '{key}'") == [(number,)]
