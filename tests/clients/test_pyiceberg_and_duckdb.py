"""Each client works on tables that the other wrote, connected by the snippets that the server prints."""

import textwrap

import pyarrow as pa
import pytest
from pyiceberg.types import StringType

from server import Server, wait_until


def connect(server, duck):
    python, sql = server.output().split("PyIceberg:\n")[1].split("DuckDB:\n")
    duck.execute(sql.split(";")[0])
    variables = {}
    exec(textwrap.dedent(python), variables)
    return variables["catalog"]


@pytest.fixture
def catalog(server, duck):
    return connect(server, duck)


def rows_in_both(catalog, duck, name):
    rows = duck.execute(f"SELECT * FROM lake.{name} ORDER BY id").fetchall()
    arrow = catalog.load_table(name).scan().to_arrow().sort_by("id")
    assert [tuple(row.values()) for row in arrow.to_pylist()] == rows
    return rows


def change_with_duckdb(duck, name):
    duck.execute(f"INSERT INTO lake.{name} (id) VALUES (3)")
    duck.execute(f"ALTER TABLE lake.{name} ADD COLUMN duck VARCHAR")
    duck.execute(f"INSERT INTO lake.{name} (id, duck) VALUES (4, 'quack')")
    duck.execute(f"DELETE FROM lake.{name} WHERE id = 1")


def change_with_pyiceberg(catalog, name):
    table = catalog.load_table(name)
    table.append(pa.table({"id": [5]}))
    with table.update_schema() as update:
        update.add_column("snake", StringType())
    table.append(pa.table({"id": [6], "snake": ["hiss"]}))
    table.delete("id = 2")


def test_duckdb_changes_a_table_that_pyiceberg_made(catalog, duck):
    catalog.create_namespace("ns")
    first_rows = pa.table({"id": [1, 2]})
    catalog.create_table("ns.t", first_rows.schema).append(first_rows)
    assert rows_in_both(catalog, duck, "ns.t") == [(1,), (2,)]
    change_with_duckdb(duck, "ns.t")
    assert rows_in_both(catalog, duck, "ns.t") == [(2, None), (3, None), (4, "quack")]
    change_with_pyiceberg(catalog, "ns.t")
    expected = [(3, None, None), (4, "quack", None), (5, None, None), (6, None, "hiss")]
    assert rows_in_both(catalog, duck, "ns.t") == expected


def test_pyiceberg_changes_a_table_that_duckdb_made(catalog, duck):
    duck.execute("CREATE SCHEMA lake.ns; CREATE TABLE lake.ns.t (id BIGINT)")
    duck.execute("INSERT INTO lake.ns.t VALUES (1), (2)")
    assert rows_in_both(catalog, duck, "ns.t") == [(1,), (2,)]
    change_with_pyiceberg(catalog, "ns.t")
    assert rows_in_both(catalog, duck, "ns.t") == [(1, None), (5, None), (6, "hiss")]
    change_with_duckdb(duck, "ns.t")
    expected = [(3, None, None), (4, None, "quack"), (5, None, None), (6, "hiss", None)]
    assert rows_in_both(catalog, duck, "ns.t") == expected


def test_each_creates_a_table_with_its_rows_in_one_commit(server, catalog, duck):
    catalog.create_namespace("ns")
    duck.execute("CREATE TABLE lake.ns.duck AS SELECT 1::BIGINT AS id")
    rows = pa.table({"id": [2]})
    with catalog.create_table_transaction("ns.snake", rows.schema) as transaction:
        transaction.append(rows)
        assert not catalog.table_exists("ns.snake")
    assert [rows_in_both(catalog, duck, name) for name in ("ns.duck", "ns.snake")] == [[(1,)], [(2,)]]

    server.hold_no_drops("default")
    catalog.purge_table("ns.duck")
    duck.execute("DROP TABLE lake.ns.snake")
    assert catalog.list_tables("ns") == []
    folders = server.warehouse / "ns"
    wait_until("only the dropped table's files are left", lambda: len(list(folders.iterdir())) == 1)
    assert next(folders.iterdir()).name.startswith("snake-")


def test_the_snippets_work_without_authentication(tmp_path, duck):
    with Server(tmp_path, no_auth="true") as server:
        catalog = connect(server, duck)
        catalog.create_namespace("ns")
        duck.execute("CREATE TABLE lake.ns.t AS SELECT 1::BIGINT AS id")
        assert rows_in_both(catalog, duck, "ns.t") == [(1,)]
