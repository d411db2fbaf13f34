"""Plants markers in a restricted table, and looks for them in all that a restricted caller can get.

The walks take their routes from the server's OpenAPI document and from the console's list of pages.
A new route is walked without a change here if its placeholders and its body are known. If they are
not, or if no request gets past its 400 or 404, the test fails until it has been told how to get there.
"""

import io
import itertools
import json
import re
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests

from support import console, engines
from support.jobs import run_job
from support.paths import REPOSITORY
from support.payloads import SCHEMA, VIEW_VERSION, catalog_body, set_property
from support.replies import ok
from support.restrictions import await_cleaned, comparison, question, restrict, table_path
from support.servers import s3

pytestmark = [pytest.mark.postgres, pytest.mark.s3]

MARKER = "XYZZY"
PEOPLE = table_path("ns.people")
TABLE_NAME = {"namespace": ["ns"], "name": "people"}
# These are all the privileges on a catalog but the one that could lift the restriction.
NEARLY_ALL = ["CATALOG_MANAGE_CONTENT", "CATALOG_READ_PROPERTIES", "CATALOG_WRITE_PROPERTIES"]
# A plan task is a plan's id and a cursor, and this cursor is at the first file.
START = "0.0.0"
NOT_REACHED = {400, 404, 405, 415, 422}
# These routes end so for a reason of their own, which their error must give.
STOPPED_BY = {
    "get_token": "has no grant_type",
    "send_notification": "takes no notifications",
    "check_connection": "has no connection",
    "/sign-in/provider": "provider",
    "/{*other}": "There is no such page",
}


def plant(catalog, name):
    """A table with the marker in its rows, bounds, paths, properties, summaries, tag and old files."""
    schema = pa.schema({"id": pa.int64(), "region": pa.string(), "ssn": pa.string(), "note": pa.string()})
    table = catalog.create_table(name, schema, properties={"owner": f"{MARKER}-property"})
    table.update_spec().add_identity("ssn").add_identity("region").commit()

    def row(id, region, note):
        return pa.table([[id], [region], [f"{MARKER}-{id}"], [note]], schema=schema)

    table.append(row(1, "eu", f"{MARKER}-deleted"))
    table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, f"{MARKER}-tag").commit()
    table.overwrite(row(2, "eu", "shown"), snapshot_properties={"source": f"{MARKER}-summary"})
    table.append(row(3, f"{MARKER}-region", f"{MARKER}-note"))
    return table


class Scene:
    """A catalog in which Mallory has used `ns.people` freely, before it was restricted for her."""

    def __init__(self, lake):
        self.lake = lake
        self.server = server = lake.server
        self.mallory = lake.as_new_user("mallory", *NEARLY_ALL)
        catalog = engines.pyiceberg_catalog(lake)
        catalog.create_namespace("ns")
        self.table = plant(catalog, "ns.people")
        dropped = plant(catalog, "ns.gone")

        api = server.api("lake", self.mallory.credential)
        self.etag = api("GET", PEOPLE).headers["ETag"]
        self.plan_key = {"Idempotency-Key": str(uuid.uuid4())}
        self.plan = ok(api("POST", f"{PEOPLE}/plan", {}, **self.plan_key))
        self.commit_key = {"Idempotency-Key": str(uuid.uuid4())}
        ok(api("POST", PEOPLE, set_property("k"), **self.commit_key))
        hidden = comparison("eq", "ssn", f"{MARKER}-3")
        self.report = {"report-type": "scan-report", "table-name": "people", "filter": hidden}
        ok(api("POST", f"{PEOPLE}/metrics", self.report))
        job = {"operation": "compact", "where": f"ssn = '{MARKER}-3'", "dryRun": True}
        self.job = run_job(server, job, "lake", "ns.people")["id"]
        run_job(server, {"operation": "remove-orphans", "dryRun": True}, "lake", "ns.people")
        self.recovery = server.manage("POST", "catalogs/lake/recoveries", {"dryRun": True})["id"]
        self.add_other_objects(api)

        for name in ("ns.people", "ns.gone"):
            restrict(lake, name, comparison("eq", "region", "eu"), {"ssn": "mask-alphanum"})
        catalog.drop_table("ns.gone")
        self.cleaned = await_cleaned(lake, self.mallory, "ns.people")
        self.plan_ids = [self.plan["plan-id"], ok(api("POST", f"{PEOPLE}/plan", {}))["plan-id"]]
        self.table.refresh()
        self.source_files = lake.files(self.table.location()) | lake.files(dropped.location())

    def add_other_objects(self, api):
        for name in ("v", "renamed", "gone_view"):
            ok(
                api(
                    "POST",
                    "namespaces/ns/views",
                    {"name": name, "schema": SCHEMA, "view-version": VIEW_VERSION},
                )
            )
        generic = {"name": "g", "format": "csv", "base-location": f"s3://{self.lake.bucket}/wh/g"}
        ok(api("POST", "namespaces/ns/generic-tables", generic))
        policy = {"name": "p", "type": "system.snapshot-expiry", "content": '{"enable": false}'}
        ok(api("POST", "namespaces/ns/policies", policy))
        self.server.manage(
            "POST", "webhooks", {"name": "w", "url": "http://127.0.0.1:1", "actions": ["protect"]}
        )

    def drop_a_view(self):
        """A walk needs a view that it can restore. An earlier walk may or may not have done so."""
        assert self.lake.request("DELETE", "namespaces/ns/views/gone_view").status_code in (204, 404)

    def leaks_in(self, text):
        """The marker in any case or in hex, and the names of the table's own files."""
        names = {file.rsplit("/", 1)[1] for file in self.source_files}
        secrets = [MARKER, MARKER.encode().hex(), *names]
        return [secret for secret in secrets if secret.lower() in text.lower()]

    def fillings(self, template):
        """The paths that a template gives. A table's name is tried as a view's and a generic one's too."""
        values = {
            "prefix": ["lake"],
            "catalogName": ["lake"],
            "namespace": ["ns"],
            "table": ["people", "gone"],
            "view": ["people", "gone", "v", "gone_view"],
            "generic-table": ["people", "g"],
            "function": ["people"],
            "plan-id": self.plan_ids,
            "jobId": [self.job],
            "recoveryId": [self.recovery],
            "importId": [self.recovery],
            "policy-name": ["p"],
            "webhookName": ["w"],
            "restrictionName": ["rule"],
            "principalName": ["lake-user"],
            "principalRoleName": ["lake-user"],
            "catalogRoleName": ["lake-user"],
            "roleName": ["lake-user"],
            "key": ["guessed"],
            "host": ["127.0.0.1"],
            "*other": ["nowhere"],
        }
        names = re.findall(r"\{([^}]+)}", template)
        for chosen in itertools.product(*(values[name] for name in names)):
            yield re.sub(r"\{([^}]+)}", "{}", template).format(*chosen)

    def bodies(self):
        """Bodies by the name of their schema. Each that can aims at the table's files."""
        folder, file = self.table.location(), self.table.metadata_location
        in_folder = [{"location": place} for place in (folder, f"{folder}/data", folder.rsplit("/", 1)[0])]
        named = {"name": "mine", "schema": SCHEMA}
        commit = set_property("k", "again")
        first_snapshot = self.table.snapshots()[0].snapshot_id
        address = f"{self.lake.store}/{self.lake.bucket}"
        addresses = [f"{address}/{self.lake.key(each)}" for each in (file, min(self.source_files))]
        addresses.append(f"{address}?list-type=2&prefix={self.lake.key(folder)}/")
        grant = {"type": "catalog", "privilege": "CATALOG_MANAGE_ACCESS"}
        hook = {"url": "http://127.0.0.1:1"}
        return {
            "CreateNamespaceRequest": [{"namespace": ["mine"], "properties": in_folder[0]}],
            "UpdateNamespacePropertiesRequest": [{"updates": {"k": "v"}}],
            "CreateTableRequest": [
                named | place | {"stage-create": staged}
                for staged in (True, False)
                for place in [*in_folder, {"properties": {"write.data.path": folder}}, {"name": "people"}]
            ],
            "CommitTableRequest": [commit, {"requirements": [], "updates": []}],
            "CommitTransactionRequest": [{"table-changes": [commit | {"identifier": TABLE_NAME}]}],
            "RegisterRequest": [
                {"name": name, "metadata-location": file, "overwrite": name == "people"}
                for name in ("mine", "people")
            ],
            "RenameRequest": [
                {"source": TABLE_NAME | {"name": name}, "destination": TABLE_NAME | {"name": "mine"}}
                for name in ("people", "renamed")
            ],
            "ReportMetricsRequest": [{"report-type": "commit-report", "operation": "append"}],
            "CreateViewRequest": [named | {"view-version": VIEW_VERSION} | place for place in in_folder],
            "CommitViewRequest": [{"updates": [{"action": "set-location", "location": folder}]}],
            "RemoteSignRequest": [
                {"region": "us-east-1", "method": "GET", "uri": uri, "headers": {}} for uri in addresses
            ],
            "PlanTableScanRequest": [{"stats-fields": ["ssn", "note"]}, {"snapshot-id": first_snapshot}],
            "FetchScanTasksRequest": [{"plan-task": f"{id}:{START}"} for id in self.plan_ids],
            "CreateGenericTableRequest": [
                {"name": "mine", "format": "parquet", "base-location": place["location"]}
                for place in in_folder
            ],
            "UpdateGenericTableRequest": [{"base-location": folder}, {"doc": "mine"}],
            "CreatePolicyRequest": [
                {"name": "mine", "type": "system.snapshot-expiry", "content": '{"enable": false}'}
            ],
            "UpdatePolicyRequest": [{"content": '{"enable": false}', "current-policy-version": 0}],
            "AttachPolicyRequest": [{"target": {"type": "table-like", "path": ["ns", "people"]}}],
            "NotificationRequest": [
                {"notification-type": "UPDATE", "payload": {"timestamp": 1, "metadata-location": file}}
            ],
            "CreateCatalogRequest": [{"catalog": catalog_body("mine", folder, storageType="S3")}],
            "UpdateCatalogRequest": [
                {"properties": {"default-base-location": f"s3://{self.lake.bucket}/wh"}}
            ],
            "CreatePrincipalRequest": [{"principal": {"name": "mine"}}],
            "UpdatePropertiesRequest": [{"properties": {"nunatak.trusted-engine": "users-and-restrictions"}}],
            "SetSecretsRequest": [{"clientId": "mine", "secrets": ["x" * 32]}],
            "PrincipalRoleRequest": [{"principalRole": {"name": "lake-user"}}],
            "CatalogRoleRequest": [{"catalogRole": {"name": "lake-user"}}],
            "GrantRequest": [{"grant": grant}],
            "OwnRoleRequest": [{"principal": "mallory"}],
            "ImportRequest": [{"from": "default"}],
            "RecoveryRequest": [{"dryRun": True}],
            "StartMaintenanceRequest": [{"operation": "remove-orphans", "dryRun": True}],
            "RollbackRequest": [
                {"snapshotId": first_snapshot, "dryRun": True},
                {"timestampMs": 2**42, "dryRun": True},
            ],
            "UndropRequest": [{"to": TABLE_NAME | {"name": "mine"}}],
            "Protection": [{"protected": False}],
            "CreateWebhookRequest": [hook | {"name": "mine"}],
            "UpdateWebhookRequest": [hook],
            "Restriction": [{"except": ["mallory"]}],
            "OpaRequest": [question("GetRowFilters", "lake-user")],
            "TokenForm": [None],
        }

    def requests_for(self, method, template, operation):
        queries = {
            "warehouse": ["lake"],
            "snapshots": ["all", "refs"],
            "text": ["people", "ssn"],
            "principal": ["mallory"],
            "purgeRequested": ["true"],
            "namespace": ["ns"],
            "table": ["people"],
            "target-name": ["people"],
        }
        in_query = [each["name"] for each in operation.get("parameters", []) if each["in"] == "query"]
        known = [name for name in in_query if name in queries]
        variants = [
            dict(zip(known, each, strict=True)) for each in itertools.product(*map(queries.get, known))
        ]
        content = operation.get("requestBody", {}).get("content", {})
        schema = next(iter(content.values()), {}).get("schema", {}).get("$ref")
        bodies = self.bodies()[schema.rsplit("/", 1)[1]] if schema else [None]
        for path, query, body in itertools.product(self.fillings(template), [{}, *variants], bodies):
            yield {"method": method, "url": self.server.origin + path, "params": query, "json": body}

    def walk_api(self, credential, methods):
        """Returns the replies of each route. Deletions come last, since they may succeed."""
        session = requests.Session()
        session.headers["Authorization"] = f"Bearer {self.server.token(credential)}"
        session.headers["X-Iceberg-Access-Delegation"] = "vended-credentials,remote-signing"
        self.drop_a_view()
        paths = ok(session.get(f"{self.server.origin}/openapi.json"))["paths"]
        assert {method for item in paths.values() for method in item} <= {*READS, *CHANGES}
        return {
            item[method]["operationId"]: [
                session.request(**request) for request in self.requests_for(method, template, item[method])
            ]
            for method in methods
            for template, item in paths.items()
            if method in item
        }

    def walk_console(self, credential, with_forms=False):
        """Returns the replies of each page, to a GET and perhaps to a POST. Signing out comes last."""
        root = f"{self.server.origin}/console"
        browser = console.signed_in(root, credential)
        self.drop_a_view()
        token = re.search('name="form-token" value="(.*?)"', browser.get(root).text)[1]
        form = {"form-token": token, "operation": "remove-orphans", "dry-run": "on"}
        query = {"q": "people", "principal": "mallory"}
        replies = {}
        for template in sorted(console_pages(), key=lambda template: template == "/sign-out"):
            urls = [root + path for path in self.fillings(template)]
            replies[template] = [browser.get(url, params=query, allow_redirects=False) for url in urls]
            if with_forms:
                replies[template] += [browser.post(url, form, allow_redirects=False) for url in urls]
        return replies

    def leaks_by_route(self, replies):
        found = {
            route: sorted({leak for reply in each for leak in self.leaks_of(reply)})
            for route, each in replies.items()
        }
        return {route: leaks for route, leaks in found.items() if leaks}

    def leaks_of(self, reply):
        """An error may repeat a name that its request has sent."""
        sent = str(reply.request.body) if not reply.ok else ""
        return [leak for leak in self.leaks_in(f"{reply.headers} {reply.text}") if leak not in sent]

    def readable_objects(self, replies, duckdb, folder):
        """The text of each object in the bucket that any credential in the replies can read."""
        found = {
            config["s3.access-key-id"]: config
            for reply in itertools.chain(*replies.values())
            if "s3.access-key-id" in reply.text and reply.headers["Content-Type"] == "application/json"
            for config in [
                reply.json().get("config", {}),
                *(each["config"] for each in reply.json().get("storage-credentials", [])),
            ]
            if "s3.access-key-id" in config
        }
        bucket = self.lake.bucket
        keys = s3.keys_below(self.lake.store, bucket, "")
        texts = {}
        for config in found.values():
            client = s3.client_from(self.lake.store, config)
            for key in keys:
                if key not in texts and s3.allowed(client.get_object, Bucket=bucket, Key=key):
                    content = client.get_object(Bucket=bucket, Key=key)["Body"].read()
                    texts[key] = f"{key} {content} {decoded(key, content, duckdb, folder)}"
            for prefix in {key[: slash.end()] for key in keys for slash in re.finditer("^|/", key)}:
                if s3.allowed(client.list_objects_v2, Bucket=bucket, Prefix=prefix):
                    texts[f"{prefix}*"] = str([key for key in keys if key.startswith(prefix)])
        return texts


READS = ["get", "head"]
CHANGES = ["post", "put", "delete"]


def console_pages():
    """The path of each page, from the one list by which the console makes its routes."""
    source = (REPOSITORY / "server/src/console/mod.rs").read_text()
    constants = dict(re.findall(r"const (\w+): [^=]+=\s*(.+?);", source, re.DOTALL))

    def paths_in(places):
        for token in re.findall(r'"[^"]*"|[A-Z_]+', places):
            yield from [json.loads(token)] if token.startswith('"') else paths_in(constants[token])

    listed = source.split("fn pages()")[1].split("\n}\n")[0]
    pages = re.findall(r'\bpage\(\s*(&\[.*?\]|[A-Z_]+),\s*"(.*?)"', listed, re.DOTALL)
    assert len(pages) == len(re.findall(r"\bpage\(", listed)) > 20
    return [place + suffix for places, suffix in pages for place in paths_in(places)]


def decoded(key, content, duckdb, folder):
    if key.endswith(".parquet"):
        file = pq.ParquetFile(io.BytesIO(content))
        return f"{file.read().to_pylist()} {file.metadata.to_dict()}"
    if key.endswith(".avro"):
        path = folder / f"{uuid.uuid4()}.avro"
        path.write_bytes(content)
        return str(duckdb.sql(f"FROM read_avro('{path}')").to_arrow_table().to_pylist())
    return content.decode()


def unreached(replies):
    statuses = {route: {reply.status_code for reply in each} for route, each in replies.items()}
    assert all(max(each) < 500 for each in statuses.values()), statuses
    errors = {route: replies[route][0].text for route, each in statuses.items() if each <= NOT_REACHED}
    return {route: text for route, text in errors.items() if STOPPED_BY.get(route, "\0") not in text}


@pytest.fixture(scope="module")
def scene(lake):
    return Scene(lake)


def test_the_search_finds_the_markers_for_someone_who_is_excepted(scene, duckdb, tmp_path):
    replies = scene.walk_api(scene.lake.credential, READS)
    assert set(scene.leaks_by_route(replies)) >= {"load_table", "list_dropped_tables"}
    assert scene.leaks_by_route(scene.walk_console(scene.lake.credential))
    objects = scene.readable_objects(replies, duckdb, tmp_path)
    with_marker = {key.rsplit(".", 1)[-1] for key, text in objects.items() if f"{MARKER}-note" in text}
    assert with_marker == {"parquet", "avro"}


def test_nothing_that_was_kept_from_before_the_restriction_works(scene):
    api = scene.server.api("lake", scene.mallory.credential)
    load = api("GET", PEOPLE, **{"If-None-Match": scene.etag})
    assert load.status_code == 200 and load.headers["ETag"] != scene.etag
    repeats = [
        api("POST", f"{PEOPLE}/plan", {}, **scene.plan_key),
        api("POST", PEOPLE, set_property("k"), **scene.commit_key),
    ]
    assert [scene.leaks_of(reply) for reply in [load, *repeats]] == [[], [], []]


def test_no_console_page_shows_a_marker(scene):
    replies = scene.walk_console(scene.mallory.credential, with_forms=True)
    assert scene.leaks_by_route(replies) == {}
    assert unreached(replies) == {}


def test_an_administrator_who_is_not_excepted_reads_no_marker(scene):
    replies = scene.walk_api(scene.server.credential, READS) | scene.walk_console(scene.server.credential)
    assert scene.leaks_by_route(replies) == {}


def test_no_route_and_no_object_shows_a_marker(scene, duckdb, tmp_path):
    replies = scene.walk_api(scene.mallory.credential, READS + CHANGES)
    assert scene.leaks_by_route(replies) == {}
    assert unreached(replies) == {}

    objects = scene.readable_objects(replies, duckdb, tmp_path)
    assert {key: leaks for key, text in objects.items() if (leaks := scene.leaks_in(text))} == {}
    assert any("'ssn': 'xxxxx-n', 'note': 'shown'" in text for text in objects.values())
    assert [reply.request.body for reply in replies["sign_request"] if reply.ok] == []
    assert ok(scene.lake.request("GET", PEOPLE))["metadata-location"] == scene.table.metadata_location
    assert scene.source_files <= scene.lake.files(f"s3://{scene.lake.bucket}/wh")
