"""Trino on PostgreSQL and MinIO with only a login, and one table that four engines share."""

import uuid
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from support import engines
from support.jobs import run_all_jobs
from support.processes import wait_until
from support.replies import ok

pytestmark = [pytest.mark.java, pytest.mark.postgres, pytest.mark.s3, pytest.mark.trino]


@pytest.fixture(scope="module")
def sql(tmp_path_factory, lake):
    with engines.running_trino(tmp_path_factory.mktemp("trino"), lake) as sql:
        yield sql


@pytest.fixture
def ns(sql):
    """A new namespace, which is Trino's current one."""
    name = f"n{uuid.uuid4().hex[:8]}"
    sql(f"CREATE SCHEMA {name}")
    sql(f"USE {name}")
    return name


def test_create_insert_merge_and_drop(sql, lake, ns):
    sql("CREATE TABLE t (id BIGINT, kind VARCHAR) WITH (partitioning = ARRAY['kind'])")
    sql("INSERT INTO t VALUES (1, 'a b'), (2, 'a b'), (3, 'é=+/')")
    sql("""MERGE INTO t USING (VALUES (1, NULL), (2, 'c'), (4, 'c')) AS s (id, kind) ON t.id = s.id
           WHEN MATCHED AND s.kind IS NULL THEN DELETE
           WHEN MATCHED THEN UPDATE SET kind = s.kind
           WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.kind)""")
    assert sorted(sql("SELECT * FROM t")) == [(2, "c"), (3, "é=+/"), (4, "c")]

    location = ok(lake.request("GET", f"namespaces/{ns}/tables/t"))["metadata"]["location"]
    assert lake.files(location)
    sql("DROP TABLE t")
    assert sql("SHOW TABLES") == []
    assert lake.server.command("undrop", f"{lake.name}.{ns}.t").wait() == 0
    assert sql("SELECT count(*) FROM t") == [(3,)]
    lake.server.hold_no_drops(lake.name)
    sql("DROP TABLE t")
    wait_until("the purge ends", lambda: not lake.files(location))
    sql(f"DROP SCHEMA {ns}")
    assert lake.request("GET", f"namespaces/{ns}").status_code == 404


def test_trino_reads_our_manifests_of_unusual_partition_fields(sql, lake, ns):
    schema = pa.schema({"id": pa.int64(), "année": pa.int64(), "pair": pa.binary(2)})
    table = engines.pyiceberg_catalog(lake).create_table(f"{ns}.t", schema)
    table.update_spec().add_identity("année").add_identity("pair").commit()
    for row in range(4):
        table.append(pa.table({"id": [row], "année": [2024], "pair": [bytes([1, row % 2])]}, schema))
    run_all_jobs(lake.server, lake.name, f"{ns}.t")
    found = sql("""SELECT * FROM t WHERE "année" = 2024 AND pair = X'0101' ORDER BY id""")
    assert found == [(row, 2024, b"\x01\x01") for row in (1, 3)]


def test_create_and_replace_as_select(sql, ns):
    sql("CREATE TABLE t AS SELECT * FROM (VALUES 1, 2) AS s (id)")
    assert sorted(sql("SELECT * FROM t")) == [(1,), (2,)]
    sql("CREATE OR REPLACE TABLE t AS SELECT id * 10 AS ten FROM t")
    assert sorted(sql("SELECT ten FROM t")) == [(10,), (20,)]


def test_optimize(sql, ns):
    sql("CREATE TABLE t AS SELECT 1 AS id")
    sql("INSERT INTO t VALUES 2")
    assert sql('SELECT record_count FROM "t$files"') == [(1,), (1,)]
    sql("ALTER TABLE t EXECUTE optimize")
    assert sql('SELECT record_count FROM "t$files"') == [(2,)]
    assert sorted(sql("SELECT * FROM t")) == [(1,), (2,)]


def test_views(sql, lake, ns):
    sql("CREATE TABLE t AS SELECT * FROM (VALUES 1, 2) AS s (id)")
    sql("CREATE VIEW v AS SELECT id FROM t WHERE id > 1")
    assert sql("SELECT * FROM v") == [(2,)]
    sql("CREATE OR REPLACE VIEW v AS SELECT sum(id) AS total FROM t")
    sql("ALTER VIEW v RENAME TO w")
    assert sql("SELECT total FROM w") == [(3,)]
    versions = ok(lake.request("GET", f"namespaces/{ns}/views/w"))["metadata"]["versions"]
    assert [version["representations"][0]["dialect"] for version in versions] == ["trino", "trino"]
    sql("DROP VIEW w")
    assert sql("SHOW TABLES") == [("t",)]


def test_information_schema(sql, ns):
    sql("CREATE TABLE t (id BIGINT NOT NULL, kind VARCHAR)")
    sql("CREATE VIEW v AS SELECT kind FROM t")
    assert (ns,) in sql("SELECT schema_name FROM information_schema.schemata")
    tables = sql("SELECT table_schema, table_name, table_type FROM information_schema.tables")
    assert sorted(row[1:] for row in tables if row[0] == ns) == [("t", "BASE TABLE"), ("v", "VIEW")]
    here = f"WHERE table_schema = '{ns}'"
    columns = sql(f"SELECT table_name, column_name, data_type FROM information_schema.columns {here}")
    assert sorted(columns) == [("t", "id", "bigint"), ("t", "kind", "varchar"), ("v", "kind", "varchar")]
    assert sql(f"SELECT table_name FROM information_schema.views {here}") == [("v",)]


def test_nested_namespaces(sql, lake, ns):
    sql(f'CREATE SCHEMA "{ns}.eu"')
    sql(f'CREATE SCHEMA "{ns}.eu.north"')
    sql(f'CREATE TABLE "{ns}.eu.north".t AS SELECT 1 AS id')
    assert sql(f'SELECT * FROM "{ns}.eu.north".t') == [(1,)]
    assert sql(f"SHOW SCHEMAS LIKE '{ns}%'") == [(ns,), (f"{ns}.eu",), (f"{ns}.eu.north",)]
    listed = ok(lake.request("GET", f"namespaces/{ns}%1Feu%1Fnorth/tables"))["identifiers"]
    assert listed == [{"namespace": [ns, "eu", "north"], "name": "t"}]


def test_four_engines_write_one_table_in_turn_and_read_the_same_rows(sql, lake, ns, duckdb, tmp_path):
    table = f"lake.{ns}.shared"
    engines.attach_duckdb(duckdb, lake)
    catalog = engines.pyiceberg_catalog(lake)

    def row(number, writer):
        return number, writer, Decimal(f"{number}.25"), date(2024, 2, number), datetime(2024, 2, number, 12)

    def values(writer, *numbers):
        template = "({}, '{}', {}, DATE '{}', CAST('{}' AS {}))"
        kind = "TIMESTAMP_NTZ" if writer == "spark" else "TIMESTAMP"
        return ", ".join(template.format(*row(number, writer), kind) for number in numbers)

    with engines.running_spark(tmp_path, engines.spark_settings(lake)) as spark:

        def assert_all_read(writers):
            spark.sql(f"REFRESH TABLE {table}")
            scanned = catalog.load_table(f"{ns}.shared").scan().to_arrow().to_pylist()
            read = {
                "Spark": engines.spark_rows(spark, f"SELECT * FROM {table}"),
                "Trino": sql(f"SELECT * FROM {table}"),
                "DuckDB": duckdb.execute(f"SELECT * FROM {table}").fetchall(),
                "PyIceberg": [tuple(record.values()) for record in scanned],
            }
            expected = [row(*entry) for entry in writers.items()]
            assert {engine: sorted(rows) for engine, rows in read.items()} == dict.fromkeys(read, expected)

        columns = "id BIGINT, writer STRING, price DECIMAL(9, 2), day DATE, moment TIMESTAMP_NTZ"
        spark.sql(f"CREATE TABLE {table} ({columns}) USING iceberg")
        spark.sql(f"INSERT INTO {table} VALUES {values('spark', 1, 2)}")
        assert_all_read({1: "spark", 2: "spark"})

        sql(f"INSERT INTO {table} VALUES {values('trino', 3, 4)}")
        sql(f"DELETE FROM {table} WHERE id = 2")
        assert_all_read({1: "spark", 3: "trino", 4: "trino"})

        duckdb.execute(f"INSERT INTO {table} VALUES {values('duckdb', 5, 6)}")
        duckdb.execute(f"DELETE FROM {table} WHERE id = 4")
        assert_all_read({1: "spark", 3: "trino", 5: "duckdb", 6: "duckdb"})

        shared = catalog.load_table(f"{ns}.shared")
        schema = shared.schema().as_arrow()
        shared.append(pa.table([[value] for value in row(7, "pyiceberg")], schema=schema))
        shared.delete("id = 6")
        assert_all_read({1: "spark", 3: "trino", 5: "duckdb", 7: "pyiceberg"})
