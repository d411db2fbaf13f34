"""Under a cap of 512 MB, every request is served or clearly refused, and the server stays alive."""

import contextlib
import gzip
import http.client
import itertools
import json
import re
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.console import signed_in
from support.large_bodies import SCHEMA, TABLE_UPDATES, VIEW_VERSION, column, compact, numbered, shapes
from support.memory_cap import capped_server
from support.paths import REPOSITORY
from support.payloads import catalog_body, set_property
from support.replies import ok
from support.restrictions import question, trust
from support.servers import s3

DOCUMENT = json.loads((REPOSITORY / "api-spec/openapi.json").read_text())
ROUTES = {
    operation["operationId"]: (method.upper(), path, operation)
    for path, item in DOCUMENT["paths"].items()
    for method, operation in item.items()
}
LARGEST_BODY = 32 << 20
PROPERTIES = {"k#": "v#"}
UPDATE = {"properties": PROPERTIES, "currentEntityVersion": 1}
NAME = {"namespace": ["ns"], "name": "NAME"}
RENAME = {"source": NAME, "destination": {"namespace": ["n#"], "name": "t#"}}
REGISTER = {"name": "t#", "metadata-location": "file:///m#"}
ATTACHMENT = {"target": {"type": "namespace", "path": ["n#"]}, "parameters": PROPERTIES}
GRANT = {"grant": {"type": "table", "namespace": ["n#"], "tableName": "t#", "privilege": "TABLE_LIST"}}
CONDITION = {"type": "in", "term": "id", "values": [1]}
UUID_MATCHES = {"type": "assert-table-uuid", "uuid": "u#"}
TRINO_TABLE = {"table": {"catalogName": "system", "schemaName": "s#", "tableName": "t#", "columns": ["c#"]}}

WEBHOOK_UPDATE = {"url": "u#", "actions": ["commit-table"], "secret": "s#", "headers": {"h#": "v"}}
# The templates of every route that takes JSON. `NAME` stands for a name that is new in each request.
TEMPLATES = {
    # This comes before there are tables. No setting keeps a recovery from running, and one that read
    # the huge tables below would compete with the later bodies for memory.
    "start_recovery": [{"dryRun": True, "search": ["file:///s#"]}],
    "create_namespace": [{"namespace": ["NAME#"], "properties": PROPERTIES}],
    "update_namespace_properties": [{"removals": ["r#"], "updates": PROPERTIES}],
    "create_table": [{"name": "NAME#", "schema": SCHEMA, "properties": PROPERTIES}],
    "update_table": [
        {"requirements": [UUID_MATCHES], "updates": []},
        *({"updates": updates} for updates in TABLE_UPDATES.values()),
    ],
    "commit_transaction": [{"table-changes": [{"identifier": NAME} | set_property("k#", "v#")]}],
    "register_table": [REGISTER],
    "rename_table": [RENAME],
    "report_metrics": [
        {"report-type": "scan-report", "projected-field-names": ["c#"], "metadata": PROPERTIES}
    ],
    "create_view": [{"name": "NAME", "schema": {"fields": []}, "view-version": VIEW_VERSION}],
    "replace_view": [{"updates": [{"action": "add-view-version", "view-version": VIEW_VERSION}]}],
    "register_view": [REGISTER],
    "rename_view": [RENAME],
    "sign_request": [
        {"region": "r", "uri": "http://s/k#", "method": "POST", "headers": {"h#": ["v#"]}, "body": "b#"}
    ],
    "plan_table_scan": [{"select": ["id"], "stats-fields": ["id"], "filter": CONDITION}],
    "fetch_scan_tasks": [{"plan-task": "t#"}],
    "create_generic_table": [{"name": "NAME", "format": "csv", "doc": "d#", "properties": PROPERTIES}],
    "update_generic_table": [{"doc": "d#", "updates": PROPERTIES, "removals": ["r#"]}],
    "create_policy": [{"name": "NAME", "type": "system.snapshot-expiry", "content": "c#"}],
    "update_policy": [{"description": "d#", "content": "c#", "current-policy-version": 0}],
    "attach_policy": [ATTACHMENT],
    "detach_policy": [ATTACHMENT],
    "create_catalog": [{"catalog": catalog_body("NAME", "file:///b#", allowedLocations=["file:///b#"])}],
    "update_catalog": [UPDATE],
    "check_catalog_update": [UPDATE],
    "create_principal": [{"principal": {"name": "NAME", "properties": PROPERTIES}}],
    "update_principal": [UPDATE],
    "reset_credentials": [{"clientId": "i#", "clientSecret": "s#"}],
    "set_secrets": [{"clientSecret": "s#", "previousClientSecret": "p#"}],
    "assign_principal_role": [{"principalRole": {"name": "r#"}}],
    "create_principal_role": [{"principalRole": {"name": "NAME", "properties": PROPERTIES}}],
    "update_principal_role": [UPDATE],
    "assign_catalog_role": [{"catalogRole": {"name": "r#"}}],
    "create_catalog_role": [{"catalogRole": {"name": "NAME", "properties": PROPERTIES}}],
    "update_catalog_role": [UPDATE],
    "ensure_own_role": [{"principal": "p#"}],
    "send_notification": [
        {
            "notification-type": "VALIDATE",
            "payload": {"metadata-location": "s3://b/t", "metadata": PROPERTIES},
        }
    ],
    "add_grant": [GRANT],
    "revoke_grant": [GRANT],
    "start_import": [{"from": "c#", "namespaces": [["n#"]]}],
    "start_maintenance": [{"operation": "remove-orphans", "dryRun": True, "locations": ["file:///l#"]}],
    "roll_back_table": [{"ref": "r#"}, {"snapshotId": "s#"}],
    "roll_back_namespace": [{"ref": "r#"}],
    "restore_table": [{"to": RENAME["destination"]}],
    "restore_view": [{"to": RENAME["destination"]}],
    "set_table_protection": [{"protected": False}],
    "set_namespace_protection": [{"protected": False}],
    "put_restriction": [
        {"rowFilter": CONDITION, "masks": [{"column": "c#", "action": "show-last-4"}], "except": ["r#"]}
    ],
    "opa_allow": [question("SelectFromColumns", resource=TRINO_TABLE)],
    "opa_batch": [question("FilterTables", filterResources=[{}, TRINO_TABLE])],
    "opa_row_filters": [question("GetRowFilters", resource=TRINO_TABLE)],
    "opa_column_masks": [question("GetColumnMask", filterResources=[{"column": TRINO_TABLE["table"]}])],
    "create_webhook": [{"name": "NAME", "url": "u#", "actions": ["commit-table"], "headers": {"h#": "v"}}],
    "update_webhook": [WEBHOOK_UPDATE],
    "check_webhook_update": [WEBHOOK_UPDATE],
}
FORMS = {"get_token": 64 << 10}
SMALL_SCHEMA = {"fields": SCHEMA["fields"][:1]}
# How to make the object that a placeholder in a path names.
MAKERS = {
    "{table}": ("create_table", {"name": "NAME", "schema": SMALL_SCHEMA}),
    "{view}": ("create_view", TEMPLATES["create_view"][0]),
    "{generic-table}": ("create_generic_table", {"name": "NAME", "format": "csv"}),
    "{policy-name}": (
        "create_policy",
        {"name": "NAME", "type": "system.snapshot-expiry", "content": '{"enable": false}'},
    ),
    "{principalName}": ("create_principal", {"principal": {"name": "NAME"}}),
    "{principalRoleName}": ("create_principal_role", {"principalRole": {"name": "NAME"}}),
    "{catalogRoleName}": ("create_catalog_role", {"catalogRole": {"name": "NAME"}}),
}


class Caller:
    """Sends bodies as they are. It goes around `requests`, which would parse every large reply."""

    def __init__(self, server):
        self.address = server.origin.removeprefix("http://")
        self.headers = {"Authorization": f"Bearer {server.token()}"}
        self.opa_key = "missing"
        self.names = (f"n{number:03x}" for number in itertools.count())

    def start(self, route, name, body=None, **headers):
        """Returns the reply, whose body is still to be read."""
        method, path, _ = ROUTES[route]
        catalog = "mirror" if route == "send_notification" else "default"
        path = re.sub(r"{prefix}|{catalogName}", catalog, path).replace("{namespace}", "ns")
        path = path.replace("{key}", self.opa_key)
        connection = http.client.HTTPConnection(self.address, timeout=300)
        body = body and body.replace(b"NAME", name.encode())
        connection.request(method, re.sub(r"{.*?}", name, path), body, self.headers | headers)
        return connection.getresponse()

    def send(self, route, name, body=None, **headers):
        """Returns the status, and the text of a refusal. Fails unless that is a clear one."""
        with self.start(route, name, body, **headers) as reply:
            content = reply.read()
        text = content.decode() if reply.status >= 400 else ""
        is_for_memory = "NUNATAK_MEMORY_LIMIT" in text or "large request bodies" in text
        assert reply.status < 500 or (reply.status == 503 and is_for_memory), (route, text)
        return reply.status, text

    def prepare(self, route):
        """Makes what the route works on, and returns its name."""
        name = next(self.names)
        path = ROUTES[route][1] + ("{table}" if route == "commit_transaction" else "")
        for placeholder, (maker, body) in MAKERS.items():
            if placeholder in path:
                status, text = self.send(maker, name, numbered(compact(body), 0).encode())
                assert status < 300, text
        return name


@pytest.fixture
def capped(tmp_path, request):
    # The jobs that these tests start would hold memory at times that vary from run to run.
    with capped_server(tmp_path, getattr(request, "param", 512), jobs="none") as server:
        ok(server.api("default")("POST", "namespaces", {"namespace": ["ns"]}))
        yield server


def send_largest(caller, route, shape):
    """Sends the largest body that the route takes, and then the largest that is not refused as too
    large. Returns the last status.
    """
    limits = ROUTES[route][2]["x-max-body"]
    count = shape.largest_count(limits["bytes"], limits["values"])
    name = caller.prepare(route)
    for _ in range(4):
        status, text = caller.send(route, name, shape.body(count))
        if memory := re.search(r"body needs about (\d+) MB .* has (\d+) MB", text):
            count = count * int(memory[2]) // (int(memory[1]) + 1)
        elif updates := re.search(r"at most (\d+) updates.* not (\d+)", text):
            count = count * int(updates[1]) // int(updates[2])
        else:
            assert status not in (413, 503), (route, shape.name, text)
            return status
    pytest.fail(f"{route} keeps refusing {shape.name}: {text}")


def test_the_largest_body_of_each_shape_on_every_route(capped):
    takes_a_body = {route for route, (_, _, operation) in ROUTES.items() if "requestBody" in operation}
    assert takes_a_body == {*TEMPLATES, *FORMS}
    # Nothing contacts this store, since a validation only checks the location.
    store = {"storageType": "S3", "endpoint": "http://store.invalid", "credentials": s3.KEYS}
    capped.manage("POST", "catalogs", catalog_body("mirror", "s3://b", **store) | {"type": "EXTERNAL"})
    caller = Caller(capped)
    capped.manage("POST", "principals", {"principal": {"name": "trino"}})
    trust(capped, "trino", "users")
    caller.opa_key = capped.manage("GET", "principals/trino/opa")["path"].rsplit("/", 1)[1]
    statuses = {}
    for route, templates in TEMPLATES.items():
        for template in templates:
            _, text = caller.send(route, caller.prepare(route), numbered(compact(template), 0).encode())
            assert "Invalid request body" not in text, (route, text)
        # Shapes of one name are alike in all of a route's templates, unless they repeat a part.
        distinct = {(shape.name, shape.part): shape for each in templates for shape in shapes(each)}
        statuses[route] = [send_largest(caller, route, shape) for shape in distinct.values()]
    for route, (_, _, operation) in ROUTES.items():
        if operation.get("x-max-body", {}).get("bytes") == LARGEST_BODY:
            assert sum(status < 300 for status in statuses[route]) > len(statuses[route]) / 2, route


def test_the_largest_forms_and_a_body_on_every_route_that_takes_none(capped):
    caller = Caller(capped)
    for route, limit in FORMS.items():
        for form in (b"scope=" + b"x" * (limit - 6), b"a&" * (limit // 2)):
            assert caller.send(route, "", form)[0] == 400
    zeros = gzip.compress(b"[" + b"0," * (LARGEST_BODY // 2 - 1) + b"]")
    for route in ROUTES.keys() - {*TEMPLATES, *FORMS}:
        headers = {"Content-Encoding": "gzip", "Idempotency-Key": str(uuid.uuid4())}
        if "Idempotency-Key" in str(ROUTES[route][2].get("parameters")):
            # Such a route reads a body to tell a repeat of the request from another.
            assert caller.send(route, "missing", zeros, **headers)[0] == 413, route
        else:
            # The server closes a connection whose body it has not read, which can cut off the reply.
            with contextlib.suppress(ConnectionError):
                assert caller.send(route, "missing", zeros, **headers)[0] != 413, route
    assert caller.send("live", "")[0] == 200


def test_many_large_commits_at_once_leave_room_for_a_small_one(capped):
    caller = Caller(capped)
    text = compact(set_property("k", "x" * (30 << 20))).encode()
    values = next(
        shape
        for shape in shapes({"updates": TABLE_UPDATES["schemas"]})
        if "0/schema: unknown obj" in shape.name
    )
    bodies = [text, values.body(50_000)] * 12
    names = [caller.prepare("update_table") for _ in bodies]
    small = caller.prepare("update_table")
    with ThreadPoolExecutor(len(bodies)) as pool:
        large = [pool.submit(caller.send, "update_table", *each) for each in zip(names, bodies, strict=True)]
        while not all(commit.done() for commit in large):
            assert caller.send("update_table", small, compact(set_property("k")).encode())[0] == 200
    statuses = [commit.result()[0] for commit in large]
    assert 200 in statuses and set(statuses) <= {200, 503}, statuses
    for name, status in zip(names, statuses, strict=True):
        files = list(capped.warehouse.glob(f"ns/{name}*/metadata/*.metadata.json"))
        assert len(files) == (2 if status == 200 else 1)


@pytest.mark.parametrize("capped", [256], indirect=True)
def test_slow_readers_of_many_large_replies_are_turned_away_until_some_have_finished(capped):
    caller = Caller(capped)
    names = [caller.prepare("update_table") for _ in range(12)]
    for name in names:
        assert (
            caller.send("update_table", name, compact(set_property("k", "x" * (15 << 20))).encode())[0] == 200
        )
    with ThreadPoolExecutor(len(names)) as pool:
        replies = list(pool.map(lambda name: caller.start("load_table", name), names))
    refused = [name for name, reply in zip(names, replies, strict=True) if reply.status == 503]
    assert 0 < len(refused) < len(names) - 3
    assert caller.send("load_table", caller.prepare("load_table"))[0] == 200
    for reply in replies:
        with reply:
            assert len(reply.read()) > 15 << 20 or reply.status == 503
    assert caller.send("load_table", refused[0])[0] == 200


def test_long_names_that_the_columns_of_many_schemas_repeat(capped):
    def schema(number, name, width):
        members = [column(f"c{nth}", "int", 3 + number * width + nth) for nth in range(width)]
        fields = [column(name, {"type": "struct", "fields": members}, 2)]
        return {"action": "add-schema", "schema": {"fields": fields}}

    capped.create_tables("default", current=None, shown=None)
    make_current = {"action": "set-current-schema", "schema-id": -1}
    updates = [each for number in range(600) for each in (schema(number, "x" * 20_000, 25), make_current)]
    caller = Caller(capped)
    assert caller.send("update_table", "current", compact({"updates": updates}).encode())[0] == 200
    for first in (0, 30):
        updates = [schema(number, "&" * 500, 1000) for number in range(first, first + 30)]
        assert caller.send("update_table", "shown", compact({"updates": updates}).encode())[0] == 200
    console = f"{capped.origin}/console"
    page = signed_in(console, capped.credential).get(
        f"{console}/catalogs/default/namespaces/ns/tables/shown/schema"
    )
    assert page.ok and "2000 change(s)" in page.text


def test_hundreds_of_unfinished_heads_need_no_token_and_take_little_memory(capped):
    host, port = capped.origin.removeprefix("http://").split(":")
    head = b"GET /health/live HTTP/1.1\r\nX-Padding: " + b"x" * 120_000
    closed = 0
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection((host, port))) for _ in range(900)]
        for client in clients:
            with contextlib.suppress(ConnectionError):
                client.sendall(head)
        assert Caller(capped).send("live", "")[0] == 200
        for client in clients:
            try:
                client.sendall(b"\r\n\r\n")
                closed += not client.recv(1)
            except ConnectionError:
                closed += 1
    assert 900 - closed == 64
