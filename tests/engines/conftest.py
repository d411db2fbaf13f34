"""The fixture `shop`, for the tests of clients that log in with a preset on one namespace."""

import functools
import uuid

import pyarrow as pa
import pytest

from support import engines


class Shop:
    """A catalog with the namespaces `shop` and `payroll`, and people who have a preset on `shop` alone.

    PyIceberg has written the rows 1 and 2 to `shop.orders`, and has created `payroll.salaries`.
    Each row names the client that wrote it.
    """

    SCHEMA = pa.schema({"id": pa.int64(), "writer": pa.string()})

    def __init__(self, lake):
        self.lake = lake
        # This login may use the whole catalog. Tests prepare and check tables with it.
        self.catalog = engines.pyiceberg_catalog(lake)
        self.catalog.create_namespace("shop")
        self.catalog.create_namespace("payroll")
        self.create_table("shop.orders", 1, 2)
        self.create_table("payroll.salaries")

    @functools.cached_property
    def reader(self):
        return self.lake.as_person_with("reader", "shop")

    @functools.cached_property
    def writer(self):
        return self.lake.as_person_with("writer", "shop")

    @functools.cached_property
    def owner(self):
        return self.lake.as_person_with("owner", "shop")

    def new_rows(self, *ids, writer="pyiceberg"):
        return pa.table({"id": ids, "writer": [writer] * len(ids)}, self.SCHEMA)

    def create_table(self, name, *ids):
        table = self.catalog.create_table(name, self.SCHEMA)
        if ids:
            table.append(self.new_rows(*ids))
        return table

    def rows(self, name):
        """The table's rows as PyIceberg reads them, in order."""
        records = self.catalog.load_table(name).scan().to_arrow().to_pylist()
        return sorted(tuple(record.values()) for record in records)

    def tables(self):
        return sorted(name for _, name in self.catalog.list_tables("shop"))


@pytest.fixture(scope="session")
def shared_lake(tmp_path_factory):
    with engines.lake_of_its_own(tmp_path_factory.mktemp) as lake:
        yield lake


@pytest.fixture
def shop(shared_lake):
    """Each test gets a new catalog, but all share one server and one MinIO, which take seconds to start."""
    name = f"lake_{uuid.uuid4().hex[:8]}"
    return Shop(engines.new_lake(shared_lake.server, name, shared_lake.store))
