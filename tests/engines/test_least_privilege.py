"""What the presets reader, writer and owner on one namespace let PyIceberg and DuckDB do, and what not."""

import pytest
from duckdb import Error as DuckDBError
from pyiceberg.exceptions import ForbiddenError
from pyiceberg.types import StringType
from pyiceberg.view.metadata import ViewVersion

from support import engines
from support.cli import nunatak
from support.payloads import VIEW_VERSION

pytestmark = [pytest.mark.postgres, pytest.mark.s3]

ORDERS = [(1, "pyiceberg"), (2, "pyiceberg")]
VIEW = ViewVersion.model_validate(VIEW_VERSION)
# This is the command line's exit status for a refusal.
NOT_ALLOWED = 3


def lacking(privilege):
    return pytest.raises(ForbiddenError, match=privilege)


def command_as(person, line, status=0):
    return nunatak(person.server, line, status, NUNATAK_CREDENTIAL=person.credential)


def use_shop(duckdb, person):
    engines.attach_duckdb(duckdb, person)
    duckdb.execute(f"USE {person.name}.shop")


@pytest.mark.parametrize("preset", ["reader", "writer", "owner"])
def test_each_preset_reads_its_namespace_and_nothing_beside_it(shop, preset):
    shop.catalog.create_view("shop.recent", shop.SCHEMA, VIEW)
    person = shop.lake.as_person_with(preset, "shop")
    catalog = engines.pyiceberg_catalog(person)
    assert catalog.list_namespaces() == [("shop",)]
    assert catalog.namespace_exists("shop")
    assert not catalog.namespace_exists("shop.missing")
    assert catalog.load_namespace_properties("shop") == shop.catalog.load_namespace_properties("shop")
    assert catalog.list_tables("shop") == [("shop", "orders")]
    assert catalog.table_exists("shop.orders")
    assert catalog.load_table("shop.orders").scan().to_arrow()["id"].to_pylist() == [1, 2]
    assert catalog.list_views("shop") == [("shop", "recent")]
    assert catalog.load_view("shop.recent").metadata == shop.catalog.load_view("shop.recent").metadata

    with lacking("TABLE_READ_PROPERTIES"):
        catalog.load_table("payroll.salaries")
    with lacking("TABLE_CREATE"):
        catalog.create_table("payroll.new", shop.SCHEMA)
    with lacking("NAMESPACE_CREATE"):
        catalog.create_namespace("beside")
    command_as(person, f"grants add reader {person.name}.payroll --role {person.name}-user", NOT_ALLOWED)


def test_a_reader_changes_nothing(shop):
    shop.catalog.create_view("shop.recent", shop.SCHEMA, VIEW)
    catalog = engines.pyiceberg_catalog(shop.reader)
    orders = catalog.load_table("shop.orders")
    # The store refuses this, because the vended credential only reads.
    with pytest.raises(OSError, match="ACCESS_DENIED"):
        orders.append(shop.new_rows(3))
    with lacking("TABLE_ADD_SCHEMA"):
        orders.update_schema().add_column("note", StringType()).commit()
    with lacking("TABLE_CREATE"):
        catalog.create_table("shop.new", shop.SCHEMA)
    with lacking("TABLE_DROP"):
        catalog.rename_table("shop.orders", "shop.renamed")
    with lacking("TABLE_DROP"):
        catalog.drop_table("shop.orders")
    with lacking("VIEW_CREATE"):
        catalog.create_view("shop.new", shop.SCHEMA, VIEW)
    with lacking("VIEW_DROP"):
        catalog.drop_view("shop.recent")
    assert shop.rows("shop.orders") == ORDERS


def test_a_writer_takes_a_table_and_a_view_from_creation_to_drop(shop):
    catalog = engines.pyiceberg_catalog(shop.writer)
    table = catalog.create_table("shop.new", shop.SCHEMA)
    table.append(shop.new_rows(1, 2))
    table.delete("id = 1")
    table.update_schema().add_column("note", StringType()).commit()
    table.update_spec().add_identity("writer").commit()
    catalog.rename_table("shop.new", "shop.renamed")
    assert shop.rows("shop.renamed") == [(2, "pyiceberg", None)]
    # PyIceberg first checks the target with HEAD, whose refusal has no body to name a privilege.
    with pytest.raises(ForbiddenError):
        catalog.rename_table("shop.renamed", "payroll.moved")
    catalog.purge_table("shop.renamed")
    assert shop.tables() == ["orders"]

    catalog.create_view("shop.recent", shop.SCHEMA, VIEW)
    assert shop.catalog.view_exists("shop.recent")
    catalog.drop_view("shop.recent")
    assert not shop.catalog.view_exists("shop.recent")


@pytest.mark.parametrize("preset", ["reader", "writer"])
def test_only_an_owner_changes_namespaces_policies_and_grants(shop, preset):
    shop.catalog.create_namespace("shop.empty")
    person = shop.lake.as_person_with(preset, "shop")
    catalog = engines.pyiceberg_catalog(person)
    with lacking("NAMESPACE_CREATE"):
        catalog.create_namespace("shop.eu")
    with lacking("NAMESPACE_WRITE_PROPERTIES"):
        catalog.update_namespace_properties("shop", updates={"team": "sales"})
    with lacking("NAMESPACE_DROP"):
        catalog.drop_namespace("shop.empty")
    policy = f"policies create {person.name}.shop.tidy compact"
    assert "POLICY_CREATE" in command_as(person, policy, NOT_ALLOWED)
    grant = f"grants add reader {person.name}.shop --role {person.name}-user"
    assert "CATALOG_MANAGE_ACCESS" in command_as(person, grant, NOT_ALLOWED)


def test_an_owner_manages_its_namespace_and_those_in_it(shop):
    catalog = engines.pyiceberg_catalog(shop.owner)
    catalog.update_namespace_properties("shop", updates={"team": "sales"})
    assert shop.catalog.load_namespace_properties("shop")["team"] == "sales"
    catalog.create_namespace("shop.eu")
    catalog.rename_table("shop.orders", "shop.eu.orders").append(shop.new_rows(3))
    assert shop.rows("shop.eu.orders") == [*ORDERS, (3, "pyiceberg")]
    catalog.drop_table("shop.eu.orders")
    catalog.drop_namespace("shop.eu")
    assert shop.catalog.list_namespaces("shop") == []


def test_an_owner_attaches_a_policy(shop):
    namespace = f"{shop.lake.name}.shop"
    command_as(shop.owner, f"policies create {namespace}.tidy compact --attach {namespace}")
    assert f"{namespace}.tidy" in nunatak(shop.lake.server, f"policies explain {namespace}.orders")


def test_an_owner_lets_somebody_else_read(shop):
    guest = shop.lake.as_person_with("reader", "payroll")
    catalog = engines.pyiceberg_catalog(guest)
    with lacking("TABLE_READ_PROPERTIES"):
        catalog.load_table("shop.orders")
    server = shop.lake.server
    roles = server.manage("GET", f"catalogs/{guest.name}/catalog-roles")["roles"]
    (role,) = [role["name"] for role in roles if role["name"].startswith("personal-reader")]
    command_as(shop.owner, f"grants add reader {guest.name}.shop --role {role}")
    assert catalog.load_table("shop.orders").scan().to_arrow()["id"].to_pylist() == [1, 2]


def test_the_parents_of_a_namespace_exist_for_its_writer_and_keep_their_secrets(shop):
    shop.catalog.update_namespace_properties("shop", updates={"team": "sales"})
    shop.catalog.create_namespace("shop.eu")
    catalog = engines.pyiceberg_catalog(shop.lake.as_person_with("writer", "shop.eu"))
    assert catalog.list_namespaces() == [("shop",)]
    assert catalog.namespace_exists("shop")
    assert "team" not in catalog.load_namespace_properties("shop")
    assert catalog.list_tables("shop") == []
    catalog.create_table("shop.eu.returns", shop.SCHEMA).append(shop.new_rows(7))
    assert shop.rows("shop.eu.returns") == [(7, "pyiceberg")]


def test_duckdb_as_a_reader(shop, duckdb):
    use_shop(duckdb, shop.reader)
    assert duckdb.execute("SHOW TABLES").fetchall() == [("orders",)]
    assert duckdb.execute("FROM orders ORDER BY id").fetchall() == ORDERS
    refused = [
        "INSERT INTO orders VALUES (3, 'duckdb')",
        "DELETE FROM orders WHERE id = 1",
        "CREATE TABLE new (id BIGINT)",
        "DROP TABLE orders",
        f"FROM {shop.lake.name}.payroll.salaries",
    ]
    for statement in refused:
        with pytest.raises(DuckDBError, match="Forbidden"):
            duckdb.execute(statement)
    assert shop.tables() == ["orders"]
    assert shop.rows("shop.orders") == ORDERS


def test_duckdb_as_a_writer(shop, duckdb):
    use_shop(duckdb, shop.writer)
    duckdb.execute("CREATE SCHEMA IF NOT EXISTS shop")
    duckdb.execute("CREATE TABLE new AS FROM orders")
    duckdb.execute("INSERT INTO new VALUES (3, 'duckdb')")
    duckdb.execute("DELETE FROM new WHERE id = 1")
    duckdb.execute("UPDATE new SET writer = 'duckdb' WHERE id = 2")
    duckdb.execute("ALTER TABLE new ADD COLUMN note VARCHAR")
    duckdb.execute("ALTER TABLE new RENAME TO renamed")
    assert shop.rows("shop.renamed") == [(2, "duckdb", None), (3, "duckdb", None)]
    duckdb.execute("DROP TABLE renamed")
    assert shop.tables() == ["orders"]
    with pytest.raises(DuckDBError, match="Forbidden"):
        duckdb.execute("CREATE SCHEMA beside")
