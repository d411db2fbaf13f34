"""Each client works on tables that the other wrote, connected by the snippets that the server prints."""

import textwrap

import pyarrow as pa
import pytest
from pyiceberg.types import StringType

from support.processes import wait_until
from support.server import Server


def connect(server, duckdb):
    python, sql = server.output().split("PyIceberg:\n")[1].split("DuckDB:\n")
    duckdb.execute(sql.split(";")[0])
    variables = {}
    exec(textwrap.dedent(python), variables)
    return variables["catalog"]


@pytest.fixture
def catalog(server, duckdb):
    return connect(server, duckdb)


def rows_in_both(catalog, duckdb, name):
    rows = duckdb.execute(f"SELECT * FROM lake.{name} ORDER BY id").fetchall()
    arrow = catalog.load_table(name).scan().to_arrow().sort_by("id")
    assert [tuple(row.values()) for row in arrow.to_pylist()] == rows
    return rows


def change_with_duckdb(duckdb, name):
    duckdb.execute(f"INSERT INTO lake.{name} (id) VALUES (3)")
    duckdb.execute(f"ALTER TABLE lake.{name} ADD COLUMN duck VARCHAR")
    duckdb.execute(f"INSERT INTO lake.{name} (id, duck) VALUES (4, 'quack')")
    duckdb.execute(f"DELETE FROM lake.{name} WHERE id = 1")


def change_with_pyiceberg(catalog, name):
    table = catalog.load_table(name)
    table.append(pa.table({"id": [5]}))
    with table.update_schema() as update:
        update.add_column("snake", StringType())
    table.append(pa.table({"id": [6], "snake": ["hiss"]}))
    table.delete("id = 2")


def test_duckdb_changes_a_table_that_pyiceberg_made(catalog, duckdb):
    catalog.create_namespace("ns")
    first_rows = pa.table({"id": [1, 2]})
    catalog.create_table("ns.t", first_rows.schema).append(first_rows)
    assert rows_in_both(catalog, duckdb, "ns.t") == [(1,), (2,)]
    change_with_duckdb(duckdb, "ns.t")
    assert rows_in_both(catalog, duckdb, "ns.t") == [(2, None), (3, None), (4, "quack")]
    change_with_pyiceberg(catalog, "ns.t")
    expected = [(3, None, None), (4, "quack", None), (5, None, None), (6, None, "hiss")]
    assert rows_in_both(catalog, duckdb, "ns.t") == expected


def test_pyiceberg_changes_a_table_that_duckdb_made(catalog, duckdb):
    duckdb.execute("CREATE SCHEMA lake.ns; CREATE TABLE lake.ns.t (id BIGINT)")
    duckdb.execute("INSERT INTO lake.ns.t VALUES (1), (2)")
    assert rows_in_both(catalog, duckdb, "ns.t") == [(1,), (2,)]
    change_with_pyiceberg(catalog, "ns.t")
    assert rows_in_both(catalog, duckdb, "ns.t") == [(1, None), (5, None), (6, "hiss")]
    change_with_duckdb(duckdb, "ns.t")
    expected = [(3, None, None), (4, None, "quack"), (5, None, None), (6, "hiss", None)]
    assert rows_in_both(catalog, duckdb, "ns.t") == expected


def test_each_creates_a_table_with_its_rows_in_one_commit(server, catalog, duckdb):
    catalog.create_namespace("ns")
    duckdb.execute("CREATE TABLE lake.ns.duck AS SELECT 1::BIGINT AS id")
    rows = pa.table({"id": [2]})
    with catalog.create_table_transaction("ns.snake", rows.schema) as transaction:
        transaction.append(rows)
        assert not catalog.table_exists("ns.snake")
    assert [rows_in_both(catalog, duckdb, name) for name in ("ns.duck", "ns.snake")] == [[(1,)], [(2,)]]

    server.hold_no_drops("default")
    catalog.purge_table("ns.duck")
    duckdb.execute("DROP TABLE lake.ns.snake")
    assert catalog.list_tables("ns") == []
    folders = server.warehouse / "ns"
    wait_until("only the dropped table's files are left", lambda: len(list(folders.iterdir())) == 1)
    assert next(folders.iterdir()).name.startswith("snake-")


def test_the_snippets_work_without_authentication(tmp_path, duckdb):
    with Server(tmp_path, no_auth="true") as server:
        catalog = connect(server, duckdb)
        catalog.create_namespace("ns")
        duckdb.execute("CREATE TABLE lake.ns.t AS SELECT 1::BIGINT AS id")
        assert rows_in_both(catalog, duckdb, "ns.t") == [(1,)]
