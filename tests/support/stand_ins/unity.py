"""Unity Catalog's own API, with the catalog `main` and its schema `ns`.

`standing_in` serves an imitation. `real` starts the open-source server, where NUNATAK_TEST_UNITY
makes that possible. `register` and `connection` work with either, so one test can check both.
"""

import contextlib
import json
import os
import uuid

import requests

from support.processes import free_port, wait_until
from support.replies import ok
from support.servers import upstreams
from support.stand_ins.http import stand_in
from support.stand_ins.rest_catalog import RestStandIn

API = "/api/2.1/unity-catalog"
# This names a command that takes a port, and serves the open-source server there on loopback.
REAL = os.environ.get("NUNATAK_TEST_UNITY")


class UnityStandIn(RestStandIn):
    """Answers mostly as the open-source server 0.6 does. A test sets `credentials` to have it vend."""

    def __init__(self):
        super().__init__()
        self.tables = {}
        self.credentials = lambda _: {"aws_temp_credentials": None}
        self.routes[f"GET {API}/tables"] = self.list
        self.routes[f"POST {API}/tables"] = self.create
        self.routes[f"POST {API}/temporary-table-credentials"] = lambda request: self.credentials(
            json.loads(request.body)
        )
        self.serve(f"{API}/iceberg", "catalogs/main")
        del self.routes[f"GET {API}/iceberg/v1/catalogs/main/namespaces/ns/tables/t"]

    def list(self, request):
        """Lists as Databricks is about to: only in pages, of which one may be empty."""
        if "max_results" not in request.query:
            return 400, {"error_code": "INVALID_PARAMETER_VALUE", "message": "max_results is required"}
        omitted = [field for field in ("columns", "properties") if request.query.get(f"omit_{field}")]
        pages = [[], *([table | dict.fromkeys(omitted)] for table in self.tables.values())]
        number = int(request.query.get("page_token", 0))
        is_last = number == len(pages) - 1
        return {"tables": pages[number], "next_page_token": None if is_last else str(number + 1)}

    def create(self, request):
        table = json.loads(request.body) | {"table_id": str(uuid.uuid4())}
        name = table["name"]
        missing = (404, {"error_code": "TABLE_NOT_FOUND", "message": "Table not found"})

        def update(request):
            body = json.loads(request.body)
            assert body["requirements"] == [{"type": "assert-table-uuid", "uuid": table["table_id"]}]
            for change in body["updates"]:
                table["comment"] = change.get("comment", table["comment"])
                table["properties"] |= change.get("updates", {})
                for key in change.get("removals", []):
                    table["properties"].pop(key, None)
            return {}

        self.tables[name] = table
        self.routes[f"GET {API}/tables/main.ns.{name}"] = lambda _: self.tables.get(name, missing)
        self.routes[f"DELETE {API}/tables/main.ns.{name}"] = lambda _: self.tables.pop(name) and b"200 OK"
        self.routes[f"POST {API}/delta/v1/catalogs/main/schemas/ns/tables/{name}"] = update
        return table


@contextlib.contextmanager
def standing_in():
    upstream = UnityStandIn()
    with stand_in(upstream.answer) as upstream.url:
        yield upstream


@contextlib.contextmanager
def real(folder):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with upstreams.serving(folder, [REAL, str(port)], port):
        wait_until("Unity answers", lambda: requests.post(f"{url}{API}/catalogs", json={"name": "main"}).ok)
        ok(requests.post(f"{url}{API}/schemas", json={"name": "ns", "catalog_name": "main"}))
        yield url


def register(url, name, location, **fields):
    field = {"name": "id", "type": "long", "nullable": True, "metadata": {}}
    column = {
        "name": "id",
        "type_text": "bigint",
        "type_name": "LONG",
        "position": 0,
        "type_json": json.dumps(field),
    }
    table = {"name": name, "catalog_name": "main", "schema_name": "ns", "storage_location": location}
    table |= {"table_type": "EXTERNAL", "data_source_format": "DELTA", "columns": [column]}
    ok(requests.post(f"{url}{API}/tables", json=table | fields))


def connection(url):
    return {"connectionType": "UNITY", "uri": url, "remoteCatalogName": "main"}
