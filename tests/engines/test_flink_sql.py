"""Flink SQL on PostgreSQL and MinIO, with the manual's catalog and a login that is only a writer."""

import pyarrow as pa
import pytest

from support import engines, flink
from support.tables import ARROW_SCHEMA, ids_in, rows

pytestmark = [pytest.mark.extended, pytest.mark.java, pytest.mark.postgres, pytest.mark.s3]


@pytest.fixture(scope="module")
def catalog(lake):
    """PyIceberg, with another login than Flink's."""
    catalog = engines.pyiceberg_catalog(lake)
    catalog.create_namespace("shop")
    return catalog


@pytest.fixture(scope="module")
def sql(tmp_path_factory, lake, catalog):
    create_catalog, _ = lake.as_person_with("writer", "shop").blocks("Flink", page="streaming.md")
    with flink.sql_session(tmp_path_factory.mktemp("flink")) as sql:
        sql(create_catalog)
        yield sql


def test_duckdb_reads_the_manuals_upserts(sql, lake, duckdb):
    _, upserts = lake.blocks("Flink", page="streaming.md")
    sql(upserts)
    engines.attach_duckdb(duckdb, lake)
    assert sorted(duckdb.execute("SELECT * FROM lake.shop.stock").fetchall()) == [(1, 10), (2, 15)]


def test_flink_reads_pyicebergs_table_and_pyiceberg_reads_flinks(sql, catalog):
    orders = pa.table({"id": [1, 2, 3], "kind": ["a", "a b", "c=+/"]})
    catalog.create_table("shop.orders", orders.schema).append(orders)
    assert sorted(sql("SELECT * FROM lake.shop.orders")) == [(1, "a"), (2, "a b"), (3, "c=+/")]

    sql("CREATE TABLE lake.shop.recent (id BIGINT, kind STRING) PARTITIONED BY (kind)")
    sql("INSERT INTO lake.shop.recent SELECT * FROM lake.shop.orders WHERE id > 1")
    assert (
        catalog.load_table("shop.recent").scan().to_arrow().sort_by("id").to_pylist()
        == orders[1:].to_pylist()
    )


def test_a_writer_works_in_its_namespace_by_short_names(sql, catalog):
    sql("USE CATALOG lake")
    assert sql("SHOW DATABASES") == [("shop",)]
    sql("USE shop")
    sql("CREATE TABLE draft AS SELECT CAST(1 AS BIGINT) AS id")
    sql("ALTER TABLE draft SET ('team' = 'shop')")
    sql("ALTER TABLE draft RENAME TO done")
    assert ("done",) in sql("SHOW TABLES")
    table = catalog.load_table("shop.done")
    assert ids_in(table) == [1] and table.properties["team"] == "shop"
    sql("DROP TABLE done")
    assert not catalog.table_exists("shop.done")


def test_a_writer_cannot_read_another_namespace(sql, catalog):
    catalog.create_namespace("payroll")
    catalog.create_table("payroll.salaries", ARROW_SCHEMA).append(rows(1))
    with pytest.raises(flink.StatementError, match="ForbiddenException"):
        sql("SELECT * FROM lake.payroll.salaries")
