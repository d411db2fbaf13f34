"""What a reader, a writer and an owner of one namespace can do in Spark and Trino, and what they cannot.

Each engine knows the catalog under several names: `lake` for a login that may use all of it, and
each preset's name for a login that has only that preset on `shop`.
"""

import re

import pytest

from support import engines
from support.replies import ok
from support.tables import ARROW_SCHEMA, ids_in, rows

pytestmark = [pytest.mark.extended, pytest.mark.java, pytest.mark.postgres, pytest.mark.s3, pytest.mark.trino]
PRESETS = ["reader", "writer", "owner"]


@pytest.fixture(scope="module")
def lake(lake):
    catalog = engines.pyiceberg_catalog(lake)
    for namespace, table in [("shop", "orders"), ("payroll", "salaries")]:
        catalog.create_namespace(namespace)
        catalog.create_table((namespace, table), ARROW_SCHEMA).append(rows(1, 2))
    return lake


@pytest.fixture(scope="module")
def logins(lake):
    return {preset: lake.as_person_with(preset, "shop") for preset in PRESETS}


@pytest.fixture(scope="module")
def spark(tmp_path_factory, lake, logins):
    settings = engines.spark_settings(lake)
    for preset, login in logins.items():
        settings |= engines.spark_settings(login, alias=preset)
        settings |= engines.spark_settings(login, alias=f"signing_{preset}", signing=True)
    with engines.running_spark(tmp_path_factory.mktemp("spark"), settings) as session:
        yield lambda statement: engines.spark_rows(session, statement)


@pytest.fixture(scope="module")
def trino(tmp_path_factory, lake, logins):
    with engines.running_trino(tmp_path_factory.mktemp("trino"), lake, **logins) as sql:
        yield sql


@pytest.fixture(params=["spark", "trino"])
def sql(request):
    return request.getfixturevalue(request.param)


def with_and_without_signing(preset):
    return pytest.mark.parametrize("catalog", [preset, f"signing_{preset}"])


def assert_refused(sql, *statements):
    """Requires that the server or the store refuses each statement for lack of a privilege."""
    for statement in statements:
        with pytest.raises(Exception) as raised:
            sql(statement)
        # Trino puts the server's words in the causes of its own error.
        causes = getattr(raised.value, "failure_info", "")
        assert re.search("Forbidden|Access Denied", f"{raised.value} {causes}"), (statement, raised.value)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_reaches_only_its_namespace(sql, preset):
    assert set(sql(f"SHOW SCHEMAS FROM {preset}")) - {("information_schema",), ("system",)} == {("shop",)}
    assert sorted(sql(f"SELECT * FROM {preset}.shop.orders")) == [(1,), (2,)]
    assert_refused(
        sql,
        f"SELECT * FROM {preset}.payroll.salaries",
        f"CREATE TABLE {preset}.payroll.own (id BIGINT)",
        f"CREATE SCHEMA {preset}.own",
    )


@with_and_without_signing("reader")
def test_a_reader_in_spark(spark, lake, catalog):
    spark("USE lake.shop")
    spark("CREATE OR REPLACE VIEW by_spark AS SELECT 7 AS id")
    spark(f"USE {catalog}.shop")
    assert "orders" in [row[1] for row in spark("SHOW TABLES")]
    assert "by_spark" in [row[1] for row in spark("SHOW VIEWS")]
    assert ("Namespace Name", "shop") in spark("DESCRIBE NAMESPACE shop")
    assert sorted(spark("SELECT * FROM orders")) == [(1,), (2,)]
    assert spark(f"SELECT record_count FROM {catalog}.shop.orders.files") == [(2,)]
    assert spark("SELECT * FROM by_spark") == [(7,)]
    assert_refused(
        spark,
        "INSERT INTO orders VALUES (3)",
        "ALTER TABLE orders ADD COLUMN note STRING",
        "DROP TABLE orders PURGE",
        "CREATE TABLE own USING iceberg AS SELECT 1 AS id",
        "CREATE VIEW own AS SELECT 1 AS id",
        "DROP VIEW by_spark",
    )
    assert ids_in(engines.pyiceberg_catalog(lake).load_table("shop.orders")) == [1, 2]


def test_a_reader_in_trino(trino, lake):
    trino("CREATE VIEW lake.shop.by_trino AS SELECT 7 AS id")
    trino("USE reader.shop")
    assert {("orders",), ("by_trino",)} <= set(trino("SHOW TABLES"))
    columns = trino("SELECT table_schema, table_name, column_name FROM information_schema.columns")
    assert ("shop", "orders", "id") in columns and "payroll" not in [row[0] for row in columns]
    assert trino('SELECT record_count FROM "orders$files"') == [(2,)]
    assert trino("SELECT * FROM by_trino") == [(7,)]
    assert_refused(
        trino,
        "INSERT INTO orders VALUES 3",
        "ALTER TABLE orders ADD COLUMN note VARCHAR",
        "DROP TABLE orders",
        "CREATE TABLE own AS SELECT 1 AS id",
        "CREATE VIEW own AS SELECT 1 AS id",
        "DROP VIEW by_trino",
    )
    assert ids_in(engines.pyiceberg_catalog(lake).load_table("shop.orders")) == [1, 2]


@with_and_without_signing("writer")
def test_a_writer_in_spark(spark, lake, catalog):
    spark(f"USE {catalog}.shop")
    spark("CREATE TABLE draft USING iceberg AS SELECT * FROM orders")
    spark("REPLACE TABLE draft USING iceberg AS SELECT id * 10 AS id FROM orders")
    spark("ALTER TABLE draft ADD COLUMN note STRING")
    spark("INSERT INTO draft VALUES (30, 'new')")
    spark("DELETE FROM draft WHERE id = 10")
    spark("ALTER TABLE draft CREATE TAG checked")
    spark("ALTER TABLE draft RENAME TO shop.done")
    (rewritten,) = spark(
        "CALL system.rewrite_data_files('shop.done', options => map('min-input-files', '2'))"
    )
    assert rewritten[:2] == (2, 1)
    assert sorted(spark("SELECT * FROM done")) == [(20, None), (30, "new")]

    spark("CREATE VIEW total AS SELECT count(*) AS n FROM done")
    spark("CREATE OR REPLACE VIEW total AS SELECT sum(id) AS n FROM done")
    spark("ALTER VIEW total RENAME TO shop.sums")
    assert spark("SELECT * FROM sums") == [(50,)]
    spark("DROP VIEW sums")

    location = ok(lake.request("GET", "namespaces/shop/tables/done"))["metadata"]["location"]
    spark("DROP TABLE done PURGE")
    assert lake.files(location) == set()
    assert_refused(
        spark,
        "CREATE NAMESPACE shop.own",
        "ALTER NAMESPACE shop SET PROPERTIES ('team' = 'own')",
        "DROP NAMESPACE shop",
        "ALTER TABLE orders RENAME TO payroll.orders",
    )


def test_a_writer_in_trino(trino):
    trino("USE writer.shop")
    trino("CREATE TABLE sketch AS SELECT * FROM orders")
    trino("CREATE OR REPLACE TABLE sketch AS SELECT id * 10 AS id FROM orders")
    trino("ALTER TABLE sketch ADD COLUMN note VARCHAR")
    trino("INSERT INTO sketch VALUES (30, 'new')")
    trino("DELETE FROM sketch WHERE id = 10")
    trino("ALTER TABLE sketch RENAME TO final")
    trino("ALTER TABLE final EXECUTE optimize")
    assert sorted(trino("SELECT * FROM final")) == [(20, None), (30, "new")]

    trino("CREATE VIEW tally AS SELECT count(*) AS n FROM final")
    trino("CREATE OR REPLACE VIEW tally AS SELECT sum(id) AS n FROM final")
    trino("ALTER VIEW tally RENAME TO tallies")
    assert trino("SELECT * FROM tallies") == [(50,)]
    trino("DROP VIEW tallies")
    trino("DROP TABLE final")
    assert not {("final",), ("tallies",)} & set(trino("SHOW TABLES"))
    assert_refused(trino, 'CREATE SCHEMA "shop.own"', "ALTER TABLE orders RENAME TO payroll.orders")


@with_and_without_signing("owner")
def test_an_owner_in_spark(spark, lake, catalog):
    spark(f"USE {catalog}.shop")
    spark(f"ALTER NAMESPACE shop SET PROPERTIES ('changed-by' = '{catalog}')")
    assert ok(lake.request("GET", "namespaces/shop"))["properties"]["changed-by"] == catalog
    spark("CREATE NAMESPACE shop.eu")
    spark("CREATE TABLE shop.eu.copy USING iceberg AS SELECT * FROM orders")
    assert sorted(spark("SELECT * FROM shop.eu.copy")) == [(1,), (2,)]
    spark("DROP TABLE shop.eu.copy PURGE")
    spark("DROP NAMESPACE shop.eu")
    assert spark("SHOW NAMESPACES IN shop") == []


def test_an_owner_in_trino(trino):
    trino('CREATE SCHEMA owner."shop.us"')
    trino('CREATE TABLE owner."shop.us".copy AS SELECT * FROM owner.shop.orders')
    # A preset reaches the namespaces below its own, including those that are made later.
    assert sorted(trino('SELECT * FROM reader."shop.us".copy')) == [(1,), (2,)]
    trino('DROP TABLE owner."shop.us".copy')
    trino('DROP SCHEMA owner."shop.us"')
    assert trino("SHOW SCHEMAS FROM owner LIKE 'shop%'") == [("shop",)]
