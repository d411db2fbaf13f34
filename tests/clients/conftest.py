import importlib
import os
from pathlib import Path

import duckdb
import pytest

from server import Server

# tests/run names the skip, and fails on it in CI, when there is no PostgreSQL.
DATABASES = ["sqlite", "postgres"] if "NUNATAK_TEST_POSTGRES_URL" in os.environ else ["sqlite"]


@pytest.fixture(params=DATABASES)
def database(request):
    return request.param


@pytest.fixture
def server(tmp_path, database):
    with Server(tmp_path, database) as server:
        yield server


@pytest.fixture
def duck(tmp_path_factory):
    """DuckDB with its Iceberg extension, installed from the wheels so that it downloads nothing."""
    extensions = tmp_path_factory.getbasetemp() / "duckdb-extensions"
    config = {"autoinstall_known_extensions": False, "extension_directory": str(extensions)}
    with duckdb.connect(config=config) as connection:
        for name in ("avro", "httpfs", "iceberg"):
            wheel = Path(importlib.import_module(f"duckdb_extension_{name}").__path__[0])
            connection.execute(f"INSTALL '{next(wheel.rglob('*.duckdb_extension'))}'")
        connection.execute("LOAD httpfs; LOAD iceberg")
        yield connection
