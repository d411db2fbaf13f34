"""Nothing in a managed catalog can take over the folder of an external catalog's table."""

import json
import uuid

import pytest

from support.backends import on_backends
from support.cli import run_command
from support.payloads import SCHEMA, VIEW_VERSION
from support.processes import wait_until
from support.replies import ok, refusal
from support.stand_ins import glue
from support.tables import ARROW_SCHEMA, files_of, ids_in, local_path, new_table, rows, table_with_history

TABLES = "namespaces/ns/tables"
BACKENDS = ["hive4", "glue", "jdbc-sqlite", "nessie", "hadoop-files", "reference-rest"]


@pytest.fixture
def intruder(backend, federating_server):
    """A user who may do anything in a managed catalog on the backend's warehouse.

    docs/moving-off-hive.md sets up such a catalog.
    """
    federating_server.create_catalog(
        "lake", f"{backend.base}/lake-{federating_server.folder.parent.name}", allowedLocations=[backend.base]
    )
    federating_server.hold_no_drops("lake")
    federating_server.create_tables("lake", own=None)
    return federating_server.api(
        "lake", federating_server.create_user("lake", "intruder", "CATALOG_MANAGE_CONTENT")
    )


def updating(*updates):
    return {"requirements": [], "updates": list(updates)}


def ways_to_take(api, folder, file):
    """Tries each request that could claim `folder`, and yields its name and its reply."""
    table = {"name": "new", "schema": SCHEMA}
    view = table | {"view-version": VIEW_VERSION}
    relocation = {"action": "set-location", "location": folder}
    staged = [
        {"action": "add-schema", "schema": SCHEMA},
        {"action": "set-current-schema", "schema-id": -1},
        {"action": "add-spec", "spec": {"fields": []}},
        {"action": "set-default-spec", "spec-id": -1},
        {"action": "add-sort-order", "sort-order": {"order-id": 0, "fields": []}},
        {"action": "set-default-sort-order", "sort-order-id": -1},
        relocation,
    ]
    api("POST", "namespaces/ns/views", view | {"name": "own_view"})
    yield "create", api("POST", TABLES, table | {"location": folder})
    yield "stage", api("POST", TABLES, table | {"location": folder, "stage-create": True})
    yield (
        "staged commit",
        api("POST", f"{TABLES}/new", {"requirements": [{"type": "assert-create"}], "updates": staged}),
    )
    yield "move", api("POST", f"{TABLES}/own", updating(relocation))
    for key in ("write.data.path", "write.metadata.path"):
        yield key, api("POST", TABLES, table | {"properties": {key: folder}})
        yield (
            key,
            api("POST", f"{TABLES}/own", updating({"action": "set-properties", "updates": {key: folder}})),
        )
    yield "view", api("POST", "namespaces/ns/views", view | {"location": folder})
    yield "move a view", api("POST", "namespaces/ns/views/own_view", updating(relocation))
    generic = {"name": "new", "format": "parquet", "base-location": folder}
    yield "generic", api("POST", "namespaces/ns/generic-tables", generic)
    yield "register", api("POST", "namespaces/ns/register", {"name": "new", "metadata-location": file})
    yield (
        "replace",
        api("POST", "namespaces/ns/register", {"name": "own", "metadata-location": file, "overwrite": True}),
    )


@on_backends(*BACKENDS)
def test_every_way_to_an_external_tables_folder_is_closed(federating_server, ns, intruder):
    theirs = table_with_history(federating_server, "ext", f"{ns}.t")
    before = files_of(theirs)
    location = theirs.location()
    for folder in (location, f"{location}/data", location.rsplit("/", 1)[0]):
        for way, reply in ways_to_take(intruder, folder, theirs.metadata_location):
            assert refusal(reply)[0] == 403 and "overlaps" in reply.text, (way, folder, reply.text)
            assert "ext" not in reply.json()["error"]["message"].split()

    ok(intruder("POST", "namespaces", {"namespace": ["inside"], "properties": {"location": location}}))
    assert intruder("POST", "namespaces/inside/tables", {"name": "new", "schema": SCHEMA}).status_code == 403
    assert files_of(theirs) == before and ids_in(theirs) == [3]


@on_backends("hive4", "jdbc-sqlite")
def test_an_import_takes_the_folder_and_its_purge_waits_for_the_source_to_let_go(
    federating_server, ns, intruder
):
    tables = [table_with_history(federating_server, "ext", f"{ns}.{name}") for name in ("kept", "released")]
    arguments = ["import", "--from", "ext", "--to", "lake", "--namespace", ns]
    run_command(federating_server, *arguments)
    ok(intruder("DELETE", f"namespaces/{ns}/tables/kept?purgeRequested=true"))
    ok(federating_server.api("ext")("POST", f"namespaces/{ns}/tables/kept/unregister"))
    run_command(federating_server, *arguments, "--release")
    ok(intruder("DELETE", f"namespaces/{ns}/tables/released?purgeRequested=true"))
    wait_until("the purge has run", lambda: not files_of(tables[1]))
    assert len(files_of(tables[0], "*.parquet")) == 3


@on_backends("jdbc-sqlite")
def test_an_external_tables_write_path_is_its_folder_too(backend, federating_server, ns, intruder):
    path = f"{backend.base}/{ns}-data"
    new_table(federating_server, "ext", f"{ns}.t", properties={"write.data.path": path}).append(rows(1))
    assert intruder("POST", TABLES, {"name": "new", "schema": SCHEMA, "location": path}).status_code == 403
    ok(intruder("POST", TABLES, {"name": "new", "schema": SCHEMA, "location": f"{path}2"}))


@on_backends("jdbc-sqlite")
def test_a_registered_file_gets_no_folder_by_naming_it_in_its_history(federating_server, ns, intruder):
    theirs = table_with_history(federating_server, "ext", f"{ns}.t")
    mine = ok(intruder("POST", f"{TABLES}/own/unregister"))
    forged = local_path(mine["metadata-location"]).with_name("00001-forged.metadata.json")
    log = [{"timestamp-ms": mine["metadata"]["last-updated-ms"], "metadata-file": theirs.metadata_location}]
    forged.write_text(json.dumps(mine["metadata"] | {"metadata-log": log}))
    ok(intruder("POST", "namespaces/ns/register", {"name": "own", "metadata-location": forged.as_uri()}))
    # A purge in the external catalog is called off if a managed table holds the folder.
    theirs.catalog.purge_table(f"{ns}.t")
    wait_until("the purge has run", lambda: not files_of(theirs))


@on_backends("jdbc-sqlite")
def test_a_dropped_table_does_not_get_back_a_folder_that_an_external_table_has_taken(
    backend, federating_server, ns, intruder
):
    federating_server.manage("PUT", "catalogs/lake", {"properties": {"nunatak.drop-hold": "1h"}})
    run_command(federating_server, "import", "--from", "ext", "--to", "lake", "--namespace", ns)
    location = f"{backend.base}/{ns}-contested"
    ok(intruder("POST", TABLES, {"name": "t", "schema": SCHEMA, "location": location}))
    ok(intruder("DELETE", f"{TABLES}/t"))
    new_table(federating_server, "ext", f"{ns}.t", location=location)
    assert "has its location now" in run_command(federating_server, "undrop", "lake.ns.t", status=5)


@on_backends("glue")
def test_a_folder_is_not_given_out_while_the_catalog_that_may_have_it_is_down(backend, ns, intruder):
    with backend.proxy.inject("lose-request", b"AWSGlue"):
        chosen = intruder(
            "POST", TABLES, {"name": "a", "schema": SCHEMA, "location": f"{backend.base}/{ns}-x"}
        )
        assert chosen.status_code == 503
        ok(intruder("POST", TABLES, {"name": "b", "schema": SCHEMA}))


@on_backends("glue")
def test_a_folder_is_not_given_out_while_a_federated_databases_source_refuses(stack, backend, ns, intruder):
    broken = glue.error("FederationSourceException", FederationSourceErrorCode="InvalidCredentialsException")
    backend.stand_in.refusals["GetTables", ns] = broken
    stack.callback(backend.stand_in.refusals.clear)
    table = {"name": "a", "schema": SCHEMA, "location": f"{backend.base}/{ns}.db/theirs"}
    assert intruder("POST", TABLES, table).status_code == 503


@on_backends("jdbc-sqlite", "reference-rest")
def test_a_folder_that_an_external_table_has_left_or_keeps_only_data_in_is_still_its_own(
    backend, federating_server, ns, intruder
):
    apart = {"write.metadata.path": f"{backend.base}/{ns}-metadata"}
    made_up = f"{backend.base}/{ns}-{uuid.uuid4().hex}"
    table_with_history(federating_server, "ext", f"{ns}.apart", location=made_up, properties=apart)
    moved = table_with_history(federating_server, "ext", f"{ns}.moved")
    move = updating({"action": "set-location", "location": f"{backend.base}/{ns}-moved"})
    ok(federating_server.api("ext")("POST", f"namespaces/{ns}/tables/moved", move))
    for folder in (made_up, moved.location()):
        for way, reply in ways_to_take(intruder, folder, moved.metadata_location):
            assert reply.status_code == 403, (way, folder, reply.text)


@on_backends("glue")
def test_a_table_outside_its_catalogs_allowed_locations_is_not_given_out_either(
    backend, federating_server, ns
):
    theirs = backend.direct().create_table(
        f"{ns}.t", ARROW_SCHEMA, (federating_server.warehouse / "theirs").as_uri()
    )
    federating_server.create_tables("default")
    body = {"name": "new", "metadata-location": theirs.metadata_location}
    assert federating_server.api("default")("POST", "namespaces/ns/register", body).status_code == 403
    with backend.proxy.inject("lose-request", b"AWSGlue"):
        assert federating_server.api("default")("POST", "namespaces/ns/register", body).status_code == 503


@on_backends("glue")
def test_a_purge_spares_a_table_that_another_external_catalog_has_too(backend, federating_server, ns):
    jdbc = {
        "connectionType": "JDBC",
        "uri": f"jdbc:sqlite:{federating_server.folder}/other.db",
        "remoteCatalogName": "other",
    }
    federating_server.create_catalog("other", backend.base, jdbc)
    theirs = table_with_history(federating_server, "other", f"{ns}.t")
    before = files_of(theirs)
    backend.direct().register_table(f"{ns}.t", theirs.metadata_location)
    ok(federating_server.api("ext")("DELETE", f"namespaces/{ns}/tables/t?purgeRequested=true"))
    wait_until("the purge has ended", lambda: federating_server.metric("nunatak_jobs_total"))
    assert files_of(theirs) == before
