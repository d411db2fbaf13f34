"""ClickHouse on PostgreSQL and MinIO, with only a preset on one namespace.

It runs as chDB, which is ClickHouse built as a library, without the server's crash reporter.
"""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import pytest

from support import engines
from support.cli import run_command
from support.jobs import run_all_jobs
from support.paths import TESTS

pytestmark = [pytest.mark.postgres, pytest.mark.s3]


class ClickHouseError(Exception):
    pass


@contextlib.contextmanager
def running_clickhouse(folder, lake, has_folder=True):
    """Yields a function that runs a statement in the catalog's database, and returns its rows."""
    python = Path(os.environ["NUNATAK_TEST_DBT_AND_CLICKHOUSE"]) / "python"
    command = [python, TESTS / "clients" / "clickhouse_session.py"]
    if has_folder:
        command.append("clickhouse-data")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, env=engines.keyless_environment(folder), **pipes) as process:

        def sql(statement):
            print(json.dumps(statement), file=process.stdin, flush=True)
            reply = json.loads(process.stdout.readline())
            if "error" in reply:
                raise ClickHouseError(reply["error"])
            return [tuple(row) for row in reply["rows"]]

        for block in lake.blocks("ClickHouse"):
            sql(block)
        sql(f"USE {lake.name}")
        yield sql


def test_a_reader_reads_its_namespace_and_changes_nothing(shop, tmp_path):
    shop.catalog.create_namespace("shop.eu")
    shop.create_table("shop.eu.returns", 7)
    with running_clickhouse(tmp_path, shop.reader) as sql:
        assert sql("SHOW TABLES") == [("shop.eu.returns",), ("shop.orders",)]
        assert sql("SELECT * FROM `shop.orders` ORDER BY id") == [(1, "pyiceberg"), (2, "pyiceberg")]
        assert sql("SELECT id FROM `shop.eu.returns`") == [(7,)]
        with pytest.raises(ClickHouseError, match="TABLE_READ_PROPERTIES"):
            sql("SELECT * FROM `payroll.salaries`")
        with pytest.raises(ClickHouseError, match="Access Denied"):
            sql("INSERT INTO `shop.orders` VALUES (3, 'clickhouse')")
        with pytest.raises(ClickHouseError, match="TABLE_DROP"):
            sql("DROP TABLE `shop.orders`")
    assert shop.rows("shop.orders") == [(1, "pyiceberg"), (2, "pyiceberg")]


def test_a_writer_changes_a_table_in_turn_with_pyiceberg_and_maintenance(shop, tmp_path):
    with running_clickhouse(tmp_path, shop.writer) as sql:
        sql("INSERT INTO `shop.orders` VALUES (3, 'clickhouse'), (4, 'clickhouse')")
        shop.catalog.load_table("shop.orders").append(shop.new_rows(5))
        sql("ALTER TABLE `shop.orders` DELETE WHERE id IN (1, 4)")
        sql("ALTER TABLE `shop.orders` UPDATE writer = 'updated' WHERE id = 2")
        sql("ALTER TABLE `shop.orders` ADD COLUMN note Nullable(String)")
        expected = [(2, "updated", None), (3, "clickhouse", None), (5, "pyiceberg", None)]
        assert shop.rows("shop.orders") == expected
        assert sql("SELECT * FROM `shop.orders` ORDER BY id") == expected

        run_all_jobs(shop.lake.server, shop.lake.name, "shop.orders")
        assert shop.rows("shop.orders") == expected
        assert sql("SELECT * FROM `shop.orders` ORDER BY id") == expected


def test_a_writer_creates_a_table_that_duckdb_reads_and_drops_it(shop, duckdb, tmp_path):
    engines.attach_duckdb(duckdb, shop.reader)
    with running_clickhouse(tmp_path, shop.writer) as sql:
        sql("CREATE TABLE `shop.totals` (id Int64, writer String)")
        sql("INSERT INTO `shop.totals` SELECT sum(id), 'clickhouse' FROM `shop.orders`")
        assert duckdb.execute(f"FROM {shop.lake.name}.shop.totals").fetchall() == [(3, "clickhouse")]
        sql("DROP TABLE `shop.totals`")
    assert shop.tables() == ["orders"]


def test_the_tables_that_a_session_without_a_folder_drops_can_be_brought_back(shop, tmp_path):
    """This is a fault of chDB. When it is mended, the manual's warning can go, with this test."""
    with running_clickhouse(tmp_path, shop.writer, has_folder=False) as sql:
        assert sql("SHOW TABLES") == [("shop.orders",)]
    assert shop.tables() == []
    run_command(shop.lake.server, "undrop", f"{shop.lake.name}.shop.orders")
    assert shop.rows("shop.orders") == [(1, "pyiceberg"), (2, "pyiceberg")]
