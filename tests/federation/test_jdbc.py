"""What is particular to JDBC catalogs."""

import pytest

from support.payloads import catalog_body
from support.replies import ok
from support.server import Server

VIEWS = "GET /v1/{prefix}/namespaces/{namespace}/views"


def connection(uri, **properties):
    return {"connectionType": "JDBC", "uri": uri, "remoteCatalogName": "c", "properties": properties}


def test_v0_stays_v0_until_someone_upgrades_it(tmp_path):
    with Server(tmp_path, allow_paths=tmp_path) as server:
        file = tmp_path / "catalog.db"
        base = (tmp_path / "wh").as_uri()
        server.create_catalog("old", base, connection(f"jdbc:sqlite:{file}", **{"jdbc.schema-version": "V0"}))
        server.create_tables("old", t=None)
        server.create_catalog("plain", base, connection(f"sqlite:///{file}"))
        assert VIEWS not in server.config("plain").json()["endpoints"]

        server.create_catalog("new", base, connection(f"sqlite:{file}", **{"jdbc.schema-version": "V1"}))
        assert all(VIEWS in server.config(name).json()["endpoints"] for name in ("new", "plain", "old"))
        ok(server.api("plain")("GET", "namespaces/ns/tables/t"))


@pytest.mark.parametrize(
    ("uri", "cause"),
    [
        ("jdbc:sqlite:/etc/catalog.db", "NUNATAK_ALLOW_PATHS"),
        ("jdbc:sqlite:{folder}/nunatak-data/nunatak.db", "the server's own files"),
        ("jdbc:sqlite::memory:", "uri must look like"),
        ("jdbc:oracle://db.example/x", "uri must look like"),
        ("jdbc:mysql://127.0.0.1/x?user=u", "NUNATAK_ALLOW_HOSTS"),
        ("mysql+pymysql://u:hunter2@db.example/x", "no password"),
        ("jdbc:postgresql://127.0.0.1/x?user=u", "NUNATAK_ALLOW_HOSTS"),
        ("jdbc:postgresql://db.example/x?user=u&sslkey=/k", "not this sslkey"),
        ("jdbc:postgresql://db.example/x?password=hunter2", "no password"),
    ],
)
def test_a_bad_address_is_refused(tmp_path, uri, cause):
    with Server(tmp_path, allow_paths=tmp_path) as server:
        body = catalog_body("ext", server.warehouse.as_uri(), connection(uri.format(folder=tmp_path)))
        reply = server.try_to_manage("POST", "catalogs", body)
    assert (reply.status_code, cause in reply.text, "hunter2" in reply.text) == (400, True, False), reply.text
