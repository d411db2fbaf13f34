"""A stand-in for an Iceberg REST catalog that answers as a test tells it to.

It keeps no tables. A test calls `serve` for the usual routes of one table, replaces the answers
that it cares about in `routes`, and afterwards reads in `received` what Nunatak sent.
"""

import contextlib
import dataclasses
import json
from urllib.parse import parse_qsl, urlsplit

from support.server import Server
from support.stand_ins import sigv4
from support.stand_ins.http import stand_in

TABLE = "namespaces/ns/tables/t"
LOADED = {
    "metadata-location": "s3://theirs/t/metadata/1.json",
    "metadata": {
        "format-version": 2,
        "table-uuid": "9c12d441-03fe-4693-9a96-a0705ddf69c1",
        "location": "s3://theirs/t",
        "new-field": 1,
    },
}


def error(status, kind="Exception", message="no"):
    """An answer for `RestStandIn.routes` that is an Iceberg error."""
    return status, {"error": {"message": message, "type": kind, "code": status}}


@dataclasses.dataclass
class ReceivedRequest:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes
    signer: tuple | None

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode(), keep_blank_values=True))


class RestStandIn:
    """`routes` maps "METHOD path" to a body, to (status, body), or to a function.

    The function takes the `ReceivedRequest`, and returns either of the other two.
    """

    def __init__(self):
        self.routes = {}
        self.received = []
        self.url = None
        self.reply_headers = {}

    def serve(self, root="", prefix="", **config):
        """Serves the table `ns.t` below `root`, and returns the path that its routes start with."""
        base = f"{root}/v1/{prefix}".rstrip("/")
        self.routes[f"GET {root}/v1/config"] = {"defaults": {}, "overrides": {"prefix": prefix}} | config
        self.routes[f"GET {base}/namespaces"] = {"namespaces": [["ns"]]}
        self.routes[f"GET {base}/namespaces/ns"] = {"namespace": ["ns"]}
        self.routes[f"GET {base}/namespaces/ns/tables"] = {
            "identifiers": [{"namespace": ["ns"], "name": "t"}]
        }
        for route in (f"GET {base}/{TABLE}", f"POST {base}/{TABLE}", f"POST {base}/namespaces/ns/tables"):
            self.routes[route] = LOADED
        self.routes[f"DELETE {base}/{TABLE}"] = 204, None
        return base

    def answer(self, request, body):
        url = urlsplit(request.path)
        headers = {name.lower(): value for name, value in request.headers.items()}
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        signer = sigv4.signer_of(request, body)
        received = ReceivedRequest(request.command, url.path, query, headers, body, signer)
        self.received.append(received)
        reply = self.routes.get(f"{request.command} {url.path}", (404, b"<html>Not Found</html>"))
        reply = reply(received) if callable(reply) else reply
        status, content = reply if isinstance(reply, tuple) else (200, reply)
        if isinstance(content, bytes):
            encoded = content
        elif content is None:
            encoded = b""
        else:
            encoded = json.dumps(content).encode()
        return status, {"Location": f"{self.url}/login"} | self.reply_headers, encoded

    def requests_to(self, ending):
        return [received for received in self.received if received.path.endswith(ending)]


@contextlib.contextmanager
def upstream_and_server(folder):
    """Yields a stand-in, with a Nunatak server as its `server`, and `connect` to join the two."""
    upstream = RestStandIn()
    chain = {
        "AWS_ACCESS_KEY_ID": sigv4.KEYS["accessKeyId"],
        "AWS_SECRET_ACCESS_KEY": sigv4.KEYS["secretAccessKey"],
    }
    with (
        stand_in(upstream.answer) as upstream.url,
        Server(folder, variables=chain, allow_hosts="127.0.0.1") as server,
    ):

        def connect(login=None, storage=None, base=None, **fields):
            """Creates the catalog `ext`, and returns a function that calls its Iceberg routes as root."""
            connection = {"connectionType": "ICEBERG_REST", "uri": upstream.url} | fields
            connection |= {"authenticationParameters": login} if login else {}
            server.create_catalog("ext", base or server.warehouse.as_uri(), connection, **storage or {})
            return server.api("ext")

        upstream.server = server
        upstream.connect = connect
        yield upstream
