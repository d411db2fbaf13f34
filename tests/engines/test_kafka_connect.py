"""Kafka Connect on PostgreSQL and MinIO, with the manual's connector and a login that is only a writer."""

import json

import pyarrow as pa
import pytest

from support import engines, kafka
from support.jobs import EXPIRE, run_job
from support.processes import wait_until

pytestmark = [pytest.mark.extended, pytest.mark.java, pytest.mark.postgres, pytest.mark.s3]


@pytest.fixture(scope="module")
def catalog(lake):
    """PyIceberg, with another login than the connector's."""
    catalog = engines.pyiceberg_catalog(lake)
    catalog.create_namespace("shop")
    return catalog


@pytest.fixture(scope="module")
def writer(lake, catalog):
    return lake.as_person_with("writer", "shop")


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with kafka.broker(tmp_path_factory.mktemp("broker")) as broker:
        yield broker


@pytest.fixture(scope="module")
def worker(tmp_path_factory, lake, broker):
    block, _ = lake.blocks("Kafka Connect", page="streaming.md")
    settings = dict(line.split("=", 1) for line in block.splitlines())
    with kafka.connect_worker(tmp_path_factory.mktemp("worker"), broker, settings) as worker:
        yield worker


def connector(writer, name):
    """The manual's connector, with this name for itself, its topic and its table."""
    _, block = writer.blocks("Kafka Connect", page="streaming.md")
    return json.loads(block.replace("orders", name))


def wait_for_rows(worker, catalog, table, count):
    """Returns the rows of the table in the order of their ids, once it has at least so many."""

    def enough_rows():
        assert not worker.failures(), "\n".join(worker.failures())
        if not catalog.table_exists(table):
            return None
        rows = catalog.load_table(table).scan().to_arrow().to_pylist()
        return rows if len(rows) >= count else None

    return sorted(wait_until(f"{table} has {count} rows", enough_rows), key=lambda row: row["id"])


def test_it_writes_into_another_clients_table_and_resumes_after_an_expiry(
    lake, catalog, writer, broker, worker
):
    orders = [{"id": number, "kind": kind} for number, kind in enumerate(["a", "a b", "é=+/", "a"])]
    schema = pa.schema({"id": pa.int64(), "kind": pa.string()})
    table = catalog.create_table("shop.orders", schema)
    table.update_spec().add_identity("kind").commit()
    table.append(pa.Table.from_pylist(orders[:1], schema))

    broker.send("orders", *orders[1:3])
    with worker.running_connector(connector(writer, "orders")):
        assert wait_for_rows(worker, catalog, "shop.orders", 3) == orders[:3]
    by_the_connector = table.refresh().current_snapshot().snapshot_id

    # The connector's snapshot is then no longer the current one, and stays only because it has the offsets.
    table.append(pa.Table.from_pylist(orders[3:], schema))
    expiry = run_job(lake.server, EXPIRE, lake.name, "shop.orders")["changes"]
    assert expiry["expiredSnapshots"] == 1
    (note,) = expiry["notes"]
    assert f"Kept snapshot {by_the_connector} " in note and "Kafka Connect" in note

    later = {"id": 4, "kind": "b"}
    broker.send("orders", later)
    with worker.running_connector(connector(writer, "orders")):
        assert wait_for_rows(worker, catalog, "shop.orders", 5) == [*orders, later]


def test_it_creates_a_missing_table_and_adds_columns(catalog, writer, broker, worker):
    broker.send("visits", {"id": 1, "page": "home"}, {"id": 2, "page": "cart", "seconds": 7})
    with worker.running_connector(connector(writer, "visits")):
        rows = wait_for_rows(worker, catalog, "shop.visits", 2)
    assert rows == [{"id": 1, "page": "home", "seconds": None}, {"id": 2, "page": "cart", "seconds": 7}]
