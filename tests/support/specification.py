"""Validates the replies that the tests see against OpenAPI documents.

`conftest.py` passes every reply that `requests` receives to `observe`. A client in another process,
such as Spark, goes through the relay of `watching` for the same effect. Mismatches collect in
`violations`, and fail the test that was running.

Our own document always applies. Iceberg's `rest-catalog-open-api.yaml` applies too if
NUNATAK_TEST_ICEBERG_SPEC names it. It is optional because no package holds that file.
"""

import collections
import contextlib
import functools
import gzip
import http.client
import json
import os
import re
from pathlib import Path
from urllib.parse import urlsplit

import jsonschema_rs
import yaml

from support.paths import REPOSITORY
from support.stand_ins.http import stand_in

OWN = REPOSITORY / "api-spec" / "openapi.json"


def as_json_schema(node):
    """Turns an OpenAPI schema into JSON Schema.

    `oneOf` becomes `anyOf`, because the alternatives in Iceberg's document overlap, so that no
    number would be valid. OpenAPI's `nullable` becomes an alternative of type `null`.
    """
    if isinstance(node, list):
        return [as_json_schema(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {"anyOf" if key == "oneOf" else str(key): as_json_schema(value) for key, value in node.items()}
    return {"anyOf": [node, {"type": "null"}]} if node.pop("nullable", None) is True else node


class Document:
    def __init__(self, content, root, error):
        self.content = as_json_schema(content)
        self.error = error
        self.routes = [
            (re.compile(root + re.sub(r"\{[^}]+}", "[^/]+", template)), template)
            # Routes with fewer placeholders come first, as a router would try them.
            for template in sorted(content["paths"], key=lambda template: template.count("{"))
        ]
        self.validator = functools.cache(self.validator)

    def validator(self, template, method, status):
        """Returns None if the reply must have no body. A status that is not listed must be an error."""
        listed = self.content["paths"][template].get(method, {}).get("responses", {})
        reply = listed.get(str(status), listed.get("default") if status >= 400 else None)
        while reply and "$ref" in reply:
            reply = self.content["components"]["responses"][reply["$ref"].rpartition("/")[2]]
        if reply is None:
            schema = {"$ref": f"#/components/schemas/{self.error}"} if status >= 400 else {"not": {}}
        elif not (schema := reply.get("content", {}).get("application/json", {}).get("schema")):
            return None
        return jsonschema_rs.Draft202012Validator(schema | {"components": self.content["components"]})

    def problems(self, method, path, status, body):
        template = next((template for pattern, template in self.routes if pattern.fullmatch(path)), None)
        if template is None or method == "HEAD" or (method, template) == ("GET", "/metrics"):
            return
        validated[f"{method} {template}"] += 1
        if validator := self.validator(template, method.lower(), status):
            for error in validator.iter_errors(json.loads(body or "null")):
                yield f"{method} {template} {status} at {error.instance_path}: {error.message[-200:]}"
        elif body:
            yield f"{method} {template} {status} should have no body"


@functools.cache
def documents():
    found = [Document(json.loads(OWN.read_text()), "", "ErrorResponse")]
    if path := os.environ.get("NUNATAK_TEST_ICEBERG_SPEC"):
        # For a 406 and for the errors of views, Iceberg's document omits the error envelope. Its
        # examples have the envelope, and clients read it.
        bare = r"(schema:\s+\$ref: '#/components/schemas/)ErrorModel"
        iceberg = yaml.safe_load(re.sub(bare, r"\1IcebergErrorResponse", Path(path).read_text()))
        # The document gives no way to write a null in a partition. Java writes and reads a JSON
        # null.
        partition = iceberg["components"]["schemas"]["ContentFile"]["properties"]["partition"]
        partition["items"] = {"anyOf": [partition["items"], {"type": "null"}]}
        # Java writes a null for an empty table of version 3, and an upstream's metadata is passed on.
        iceberg["components"]["schemas"]["TableMetadata"]["properties"]["current-snapshot-id"]["nullable"] = (
            True
        )
        found.append(Document(iceberg, "/api/catalog", "IcebergErrorResponse"))
    return found


validated = collections.Counter()
# Anything in this list fails the current test. conftest.py empties the list after each test.
violations = []


def problems(method, path, status, body):
    path = re.sub("^/management/", "/api/management/", re.sub("^/(v1|polaris)/", r"/api/catalog/\1/", path))
    return [found for document in documents() for found in document.problems(method, path, status, body)]


def observe(method, url, status, headers, body):
    # Only Nunatak's replies have this header.
    if "x-request-id" in headers:
        violations.extend(problems(method, urlsplit(url).path, status, body))


@contextlib.contextmanager
def watching(uri):
    """Yields the address of a relay to `uri` that validates replies, for a client in another process."""
    target = urlsplit(uri)

    def relay(request, body):
        with contextlib.closing(http.client.HTTPConnection(target.netloc)) as connection:
            connection.request(request.command, request.path, body, dict(request.headers))
            reply = connection.getresponse()
            content = reply.read()
            headers = {name.lower(): value for name, value in reply.getheaders()}
        plain = gzip.decompress(content) if content and "content-encoding" in headers else content
        observe(request.command, request.path, reply.status, headers, plain)
        headers.pop("content-length", None)
        return reply.status, headers, content

    with stand_in(relay) as origin:
        yield origin + target.path
