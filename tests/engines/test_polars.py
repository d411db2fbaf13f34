"""Polars on PostgreSQL and MinIO, with only a preset on one namespace.

Polars finds tables through PyIceberg, but reaches the store with its own client.
"""

import polars as pl
import pytest

from support import engines

pytestmark = [pytest.mark.postgres, pytest.mark.s3]


@pytest.fixture(autouse=True)
def planned_by_pyiceberg(monkeypatch):
    """Polars otherwise warns that its optional planner is not installed."""
    monkeypatch.setenv("POLARS_ICEBERG_PLANNER", "pyiceberg")


def test_a_writer_copies_rows_to_a_table_that_duckdb_reads(shop, duckdb):
    shop.create_table("shop.archive")
    catalog = engines.pyiceberg_catalog(shop.writer)
    engines.attach_duckdb(duckdb, shop.reader)
    query = f"FROM {shop.lake.name}.shop.archive ORDER BY id"

    (block,) = shop.writer.blocks("Polars")
    exec(block, {"catalog": catalog})
    assert duckdb.execute(query).fetchall() == [(1, "pyiceberg"), (2, "pyiceberg")]

    replacement = pl.LazyFrame({"id": [3], "writer": ["polars"]})
    replacement.sink_iceberg(catalog.load_table("shop.archive"), mode="overwrite")
    assert duckdb.execute(query).fetchall() == [(3, "polars")]


def test_a_reader_scans_what_duckdb_changed_and_cannot_write(shop, duckdb):
    first_snapshot = shop.catalog.load_table("shop.orders").current_snapshot().snapshot_id
    engines.attach_duckdb(duckdb, shop.writer)
    duckdb.execute(f"INSERT INTO {shop.lake.name}.shop.orders VALUES (3, 'duckdb')")
    orders = engines.pyiceberg_catalog(shop.reader).load_table("shop.orders")

    def scan(**options):
        # Without the override, Polars may leave the reading to PyIceberg.
        return pl.scan_iceberg(orders, reader_override="native", **options).sort("id")

    assert scan().collect().rows() == [(1, "pyiceberg"), (2, "pyiceberg"), (3, "duckdb")]
    assert scan().filter(pl.col("id") > 2).collect().rows() == [(3, "duckdb")]
    assert scan(snapshot_id=first_snapshot).collect().rows() == [(1, "pyiceberg"), (2, "pyiceberg")]

    # Polars's own reader refuses DuckDB's delete files, so this scan needs that way out.
    duckdb.execute(f"DELETE FROM {shop.lake.name}.shop.orders WHERE id = 1")
    present = [(2, "pyiceberg"), (3, "duckdb")]
    assert pl.scan_iceberg(orders.refresh()).sort("id").collect().rows() == present

    with pytest.raises(OSError, match="ACCESS_DENIED|AccessDenied"):
        pl.DataFrame({"id": [4], "writer": ["polars"]}).write_iceberg(orders, mode="append")
    assert shop.rows("shop.orders") == present
