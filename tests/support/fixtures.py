"""The fixtures that every test can ask for. `conftest.py` loads this module as a plugin.

A test of managed catalogs takes `server`, and so runs once on each database, or `sqlite_server`.

A test of external catalogs is decorated with `backends.on_backends`, which chooses its `backend`.
The fixtures `federating_server`, `api`, `ns` and `table` then build on each other, from a server
that has the backend as its catalog `ext` down to a new table in it.
"""

import contextlib
import importlib
import os
import uuid
from pathlib import Path

import pytest
from duckdb import connect as connect_duckdb

from support import engines
from support.backends import Backends
from support.payloads import SCHEMA
from support.replies import ok
from support.server import Server

# Without PostgreSQL the tests run on SQLite alone. tests/run reports that, and fails on it in CI.
DATABASES = ["sqlite", "postgres"] if "NUNATAK_TEST_POSTGRES_URL" in os.environ else ["sqlite"]


@pytest.fixture
def stack():
    """An exit stack that is closed when the test ends."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(params=DATABASES)
def database(request):
    return request.param


@pytest.fixture
def server(tmp_path, database):
    """A new server, on each database in turn."""
    with Server(tmp_path, database) as server:
        yield server


@pytest.fixture
def sqlite_server(tmp_path):
    """A new server on SQLite, for a test whose outcome does not depend on the database."""
    with Server(tmp_path) as server:
        yield server


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    """The catalog `lake`, on a server and a MinIO that the tests of one file share."""
    with engines.lake_of_its_own(tmp_path_factory.mktemp) as lake:
        yield lake


@pytest.fixture
def duckdb(tmp_path_factory):
    """DuckDB with its Iceberg extension, installed from the wheels so that it downloads nothing."""
    extensions = tmp_path_factory.getbasetemp() / "duckdb-extensions"
    config = {"autoinstall_known_extensions": False, "extension_directory": str(extensions)}
    with connect_duckdb(config=config) as connection:
        for name in ("avro", "httpfs", "iceberg"):
            wheel = Path(importlib.import_module(f"duckdb_extension_{name}").__path__[0])
            connection.execute(f"INSTALL '{next(wheel.rglob('*.duckdb_extension'))}'")
        connection.execute("LOAD httpfs; LOAD iceberg")
        yield connection


@pytest.fixture(scope="session")
def backends(tmp_path_factory):
    """The backends that this process has started. They keep running until the session ends."""
    with contextlib.ExitStack() as stack:
        yield Backends(stack, tmp_path_factory)


@pytest.fixture
def backend(request, backends):
    return backends.get(request.param)


@pytest.fixture
def federating_server(backend, tmp_path):
    """A new server that has the backend as its external catalog `ext`."""
    with backend.server(tmp_path / "front") as server:
        yield server


@pytest.fixture
def api(federating_server):
    """A function that calls the Iceberg routes of the catalog `ext` as root."""
    return federating_server.api("ext")


@pytest.fixture
def ns(api):
    """The name of a new namespace. Tests share each backend, so each test keeps to its own namespace."""
    name = f"n{uuid.uuid4().hex[:8]}"
    ok(api("POST", "namespaces", {"namespace": [name]}))
    return name


@pytest.fixture
def table(api, ns):
    """The path of a new table `t`."""
    ok(api("POST", f"namespaces/{ns}/tables", {"name": "t", "schema": SCHEMA}))
    return f"namespaces/{ns}/tables/t"
