"""How restrictions are managed, what they follow, and the life of a cleaned table. It uses local files."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
import requests
from pyiceberg.catalog import load_catalog
from pyiceberg.types import DateType, LongType

from support.jobs import run_job
from support.payloads import SCHEMA, catalog_body, set_property
from support.processes import wait_until
from support.replies import ok, refusal
from support.restrictions import SOURCE_SNAPSHOT, comparison, table_path
from support.server import Server
from support.stand_ins.http import stand_in
from support.tables import files_below, files_of, local_path, new_table

PEOPLE = pa.schema(
    [pa.field("id", pa.int32(), nullable=False), ("region", pa.string()), ("ssn", pa.string())]
)
IN_EU = comparison("eq", "region", "eu")
HIDE_SSN = {"column": "ssn", "action": "show-last-4"}
ANAS_ROWS = [(1, "eu", "nnn-nn-0001")]


def people(*ids):
    """Odd ids are in Europe."""
    regions = ["eu" if id % 2 else "us" for id in ids]
    return pa.table([ids, regions, [f"123-45-{id:04}" for id in ids]], schema=PEOPLE)


class Office:
    """The table `ns.t` with the ids 1 and 2, which root writes and Ana has every content privilege on."""

    def __init__(self, server, catalog="default"):
        self.server = server
        self.catalog = catalog
        self.table = new_table(server, catalog, schema=PEOPLE)
        self.table.append(people(1, 2))
        self.credential = server.create_user(catalog, "ana", "CATALOG_MANAGE_CONTENT")
        self.ana = server.api(catalog, self.credential)
        self.root = server.api(catalog)

    def path(self, rest, table="ns.t"):
        return f"catalogs/{self.catalog}/{table_path(table)}/{rest}"

    def restrict(self, name="r", **body):
        body = body or {"rowFilter": IN_EU, "masks": [HIDE_SSN]}
        return self.server.manage(
            "PUT", self.path(f"restrictions/{name}"), {"except": ["catalog_admin"]} | body
        )

    def view_as(self, principal="ana"):
        return self.server.manage("GET", self.path(f"view-as?principal={principal}"))

    def load(self, table="ns.t", catalog=None, server=None):
        server = server or self.server
        api = server.api(catalog or self.catalog, self.credential)
        wait_until("the cleaned table is there", lambda: api("GET", table_path(table)).status_code != 503)
        token = server.token(self.credential)
        return load_catalog("ana", uri=server.uri, token=token, warehouse=catalog or self.catalog).load_table(
            table
        )

    def rows(self, *arguments, **options):
        return sorted(
            tuple(row.values()) for row in self.load(*arguments, **options).scan().to_arrow().to_pylist()
        )

    def await_current(self):
        wait_until("the cleaned table is current", lambda: self.view_as()["cleanedTable"]["isCurrent"])

    def cleaned_files(self):
        return {file for file in files_below(self.server.warehouse) if "/_cleaned-" in str(file)}

    def import_into(self, target, role="readers", **options):
        """Imports the table into a new catalog, in which Ana reads through `role`."""
        server = self.server
        server.create_catalog(
            target, (server.warehouse / target).as_uri(), allowedLocations=[server.warehouse.as_uri()]
        )
        server.manage("POST", f"catalogs/{target}/catalog-roles", {"catalogRole": {"name": role}})
        server.grant(target, role, "TABLE_READ_DATA")
        server.manage("PUT", f"principal-roles/ana/catalog-roles/{target}", {"catalogRole": {"name": role}})
        imports = f"catalogs/{target}/imports"
        job = server.manage("POST", imports, {"from": self.catalog} | options)["id"]
        wait_until("the import ends", lambda: server.manage("GET", f"{imports}/{job}")["state"] == "finished")

    def set_properties(self, properties):
        path = f"catalogs/{self.catalog}"
        self.server.manage(
            "PUT", path, {"properties": self.server.manage("GET", path)["properties"] | properties}
        )


@pytest.fixture
def office(server):
    return Office(server)


@pytest.fixture
def on_sqlite(sqlite_server):
    return Office(sqlite_server)


def test_a_restriction_is_set_shown_audited_and_lifted(office):
    server = office.server
    created = office.restrict()
    assert created["warnings"][0].startswith("Nothing is enforced")
    assert created == server.manage("GET", office.path("restrictions/r"))
    assert server.manage("GET", office.path("restrictions")) == {"restrictions": [created]}
    assert [
        each["name"] for each in server.manage("GET", "catalogs/default/restricted-tables")["tables"]
    ] == ["t"]
    assert office.rows() == ANAS_ROWS

    view = office.view_as()
    assert (view["mayRead"], view["rowFilter"], view["masks"]) == (True, IN_EU, [HIDE_SSN])
    snapshot = office.table.current_snapshot().snapshot_id
    assert view["cleanedTable"]["sourceSnapshotId"] == snapshot
    assert office.load().properties[SOURCE_SNAPSHOT] == str(snapshot)
    assert not office.view_as("root").get("restrictions")

    server.manage("DELETE", office.path("restrictions/r"))
    assert len(office.rows()) == 2
    wait_until("the cleaned table has gone", lambda: not office.cleaned_files())
    actions = [record["action"] for record in server.manage("GET", "audit?catalog=default")["records"]]
    assert {"put-restriction", "delete-restriction"} <= set(actions)
    assert server.try_to_manage("DELETE", office.path("restrictions/r")).status_code == 404


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"rowFilter": comparison("eq", "nope", 1)}, "nope"),
        ({"rowFilter": comparison("eq", "id", "one")}, "one"),
        ({"rowFilter": {"type": "like", "term": "id"}}, "like"),
        ({"rowFilter": "region = 'eu'"}, "Invalid row filter"),
        ({"masks": [{"column": "id", "action": "show-last-4"}]}, "whose type is int"),
        ({"masks": [{"column": "id", "action": "replace-with-null"}]}, "is required"),
        ({"masks": [{"column": "ssn", "action": "hide"}]}, "show-last-4"),
        ({"masks": [HIDE_SSN, HIDE_SSN | {"column": "SSN"}]}, "cover the same values"),
        ({"rowFilter": comparison("lt", "born", 20260101)}, "ISO 8601"),
        ({"except": ["nobody"]}, "nobody"),
        ({"row_filter": IN_EU}, "row_filter"),
    ],
)
def test_a_restriction_that_cannot_work_is_refused_and_the_earlier_one_stays(on_sqlite, body, cause):
    office = on_sqlite
    office.table.update_schema().add_column("born", DateType()).commit()
    earlier = office.restrict()
    reply = office.server.try_to_manage("PUT", office.path("restrictions/r"), body)
    assert reply.status_code in (400, 404) and cause in reply.json()["error"]["message"], reply.text
    assert office.server.manage("GET", office.path("restrictions/r")) == earlier


def test_all_filters_hold_and_the_mask_that_shows_less(on_sqlite):
    office = on_sqlite
    office.table.append(people(3, 5))
    office.restrict()
    office.restrict("s", rowFilter=comparison("gt", "id", 1), masks=[HIDE_SSN | {"action": "show-first-4"}])
    assert office.rows() == [(3, "eu", "nnn-nn-nnnn"), (5, "eu", "nnn-nn-nnnn")]
    office.restrict("t", masks=[HIDE_SSN | {"action": "replace-with-null"}])
    assert office.rows() == [(3, "eu", None), (5, "eu", None)]


def test_a_role_that_is_deleted_and_made_again_is_not_excepted(office):
    server = office.server
    office.restrict(rowFilter=IN_EU, **{"except": ["catalog_admin", "ana"]})
    assert len(office.rows()) == 2
    server.manage("DELETE", "catalogs/default/catalog-roles/ana")
    server.manage("DELETE", "principal-roles/ana")
    server.create_role("default", "ana")
    server.grant("default", "ana", "TABLE_READ_DATA")
    server.manage("PUT", "principals/ana/principal-roles", {"principalRole": {"name": "ana"}})
    assert len(office.rows()) == 1


def test_a_renamed_column_stays_hidden_and_a_dropped_one_closes_the_table(on_sqlite):
    office = on_sqlite
    office.restrict()
    with office.table.update_schema() as schema:
        schema.rename_column("ssn", "number").rename_column("region", "area").update_column("id", LongType())
    assert office.rows() == ANAS_ROWS
    renamed = office.server.manage("GET", office.path("restrictions/r"))
    assert (renamed["rowFilter"]["term"], renamed["masks"][0]["column"]) == ("area", "number")

    office.table.update_schema().delete_column("area").commit()
    # A new column of the old name is another column.
    office.table.update_schema().add_column("area", office.table.schema().find_type("number")).commit()
    for path in (table_path("ns.t"), f"{table_path('ns.t')}/credentials"):
        reply = office.ana("GET", path)
        assert reply.status_code == 403 and "has been dropped" in reply.text, reply.text
    assert "Restriction r no longer fits" in office.view_as()["closedBecause"]
    ok(office.root("GET", table_path("ns.t")))


def test_restrictions_follow_a_rename_and_an_undrop_but_not_a_name(office):
    office.restrict()
    source, destination = ({"namespace": ["ns"], "name": name} for name in ("t", "u"))
    ok(office.root("POST", "tables/rename", {"source": source, "destination": destination}))
    assert office.rows("ns.u") == ANAS_ROWS

    ok(office.root("DELETE", table_path("ns.u")))
    restore = "catalogs/default/namespaces/ns/dropped-tables/u/restore"
    assert office.server.try_to_manage("POST", restore, {}, office.credential).status_code == 403
    registration = {"name": "mine", "metadata-location": office.table.metadata_location}
    assert office.ana("POST", "namespaces/ns/register", registration).status_code == 403
    office.server.manage("POST", restore, {})
    assert office.rows("ns.u") == ANAS_ROWS

    ok(office.root("DELETE", table_path("ns.u")))
    new_table(office.server, name="ns.u", schema=PEOPLE).append(people(1, 2))
    assert len(office.rows("ns.u")) == 2


def external_office(server, kind):
    folder = server.warehouse / "old"
    folder.mkdir(parents=True)
    connections = {
        "HADOOP": {"warehouse": folder.as_uri()},
        "JDBC": {"uri": f"jdbc:sqlite:{server.warehouse}/old.db", "remoteCatalogName": "old"},
    }
    server.create_catalog("old", folder.as_uri(), {"connectionType": kind} | connections[kind])
    return Office(server, "old")


def create_route(server, name, target):
    routed = {"connectionType": "ROUTED", "defaultCatalog": target}
    server.manage("POST", "catalogs", {"name": name, "type": "EXTERNAL", "connectionConfigInfo": routed})


@pytest.mark.parametrize("kind", ["HADOOP", "JDBC"])
def test_a_restriction_holds_in_an_external_catalog_through_a_route_and_after_an_import(server, kind):
    office = external_office(server, kind)
    office.restrict()
    assert office.rows() == ANAS_ROWS
    assert ok(office.root("GET", "namespaces"))["namespaces"] == [["ns"]]
    assert refusal(office.ana("POST", table_path("ns.t"), set_property("k")))[0] == 403
    office.table.append(people(3, 4))
    wait_until("the append is shown", lambda: len(office.rows()) == 2)

    create_route(server, "all", "old")
    assert office.rows(catalog="all") == office.rows()

    office.import_into("new")
    assert office.rows(catalog="new") == [*ANAS_ROWS, (3, "eu", "nnn-nn-0003")]


@pytest.mark.parametrize("read_only", [True, False])
def test_an_imported_copy_gets_the_restrictions_that_its_source_gets_later(server, read_only):
    office = external_office(server, "HADOOP")
    office.import_into("new", readOnly=read_only)
    create_route(server, "all", "new")
    for row_filter, ids in [(IN_EU, [1]), (comparison("eq", "id", 2), [2])]:
        body = {"rowFilter": row_filter, "except": ["catalog_admin"]}
        # The route leads to the source only while the copy is read-only.
        catalog = "all" if read_only else "old"
        server.manage("PUT", f"catalogs/{catalog}/{table_path('ns.t')}/restrictions/r", body)
        for catalog in ("old", "new", "all"):
            assert [id for id, *_ in office.rows(catalog=catalog)] == ids, catalog


@pytest.mark.parametrize("source", ["managed", "external"])
def test_an_import_does_not_except_other_people_whose_role_has_the_same_name(server, source):
    office = Office(server) if source == "managed" else external_office(server, "JDBC")
    server.manage("POST", f"catalogs/{office.catalog}/catalog-roles", {"catalogRole": {"name": "hr"}})
    office.restrict(rowFilter=IN_EU, **{"except": ["catalog_admin", "hr"]})
    office.import_into("new", role="hr", sourceEntries="remove")
    assert len(office.rows(catalog="new")) == 1
    assert server.manage("GET", f"catalogs/new/{table_path('ns.t')}/restrictions/r")["except"] == [
        "catalog_admin"
    ]


def test_an_upstream_that_ignores_case_or_loses_a_reply_opens_nothing(tmp_path, database, stack):
    (tmp_path / "upstream").mkdir()
    upstream = stack.enter_context(Server(tmp_path / "upstream"))
    base = (upstream.warehouse / "up").as_uri()
    body = catalog_body("up", base)
    body["properties"]["nunatak.case-sensitive"] = "false"
    upstream.manage("POST", "catalogs", {"catalog": body})
    upstream.grant("up", "catalog_admin", "CATALOG_MANAGE_CONTENT")

    def relay(request, body):
        reply = requests.request(
            request.command, upstream.origin + request.path, data=body, headers=request.headers
        )
        is_lost = request.path.endswith("/rename") and reply.ok
        return 504 if is_lost else reply.status_code, {}, reply.content

    login = {"authenticationType": "BEARER", "bearerToken": upstream.token()}
    uri = f"{stack.enter_context(stand_in(relay))}/api/catalog"
    connection = {"connectionType": "ICEBERG_REST", "uri": uri, "remoteCatalogName": "up"}
    server = stack.enter_context(Server(tmp_path, database, allow_hosts="127.0.0.1", allow_paths=tmp_path))
    server.create_catalog("ext", base, connection | {"authenticationParameters": login})
    office = Office(server, "ext")
    new_table(server, "ext", "ns.other", PEOPLE).append(people(1, 2))
    office.restrict()
    for name in ("ns.T", "NS.t"):
        ok(office.root("GET", table_path(name)))
        assert "use that spelling" in office.ana("GET", table_path(name)).text

    def rename_to(name, old="t"):
        source, destination = ({"namespace": ["ns"], "name": each} for each in (old, name))
        return office.root(
            "POST", "tables/rename", {"source": source, "destination": destination}
        ).status_code

    assert rename_to("u", old="T") == 403
    assert rename_to("other") == 409
    assert len(office.rows("ns.other")) == 2
    assert [rename_to("u"), rename_to("u")] == [500, 404]
    assert office.rows("ns.u") == ANAS_ROWS
    (left_behind,) = server.manage("GET", office.path("restrictions"))["restrictions"]
    assert "does not exist" in left_behind["warnings"][0]


def test_repeats_of_an_external_rename_that_race_lose_no_restriction(server):
    office = external_office(server, "JDBC")
    office.restrict()
    names = [{"namespace": ["ns"], "name": name} for name in ["t", *(f"t{number}" for number in range(30))]]
    with ThreadPoolExecutor(3) as pool:
        for source, destination in itertools.pairwise(names):
            bodies = [{"source": source, "destination": destination}] * 3
            replies = list(pool.map(lambda body: office.root("POST", "tables/rename", body), bodies))
            assert sum(reply.ok for reply in replies) == 1
            assert server.manage("GET", office.path("restrictions", f"ns.{destination['name']}"))[
                "restrictions"
            ]


def test_an_earlier_table_is_not_restored_into_a_restricted_tables_folder(office):
    ok(office.root("DELETE", table_path("ns.t")))
    (earlier,) = office.server.manage("GET", "catalogs/default/dropped-tables")["dropped"]
    new_table(office.server, schema=PEOPLE, location=office.table.location()).append(people(1, 2))
    office.restrict()
    ok(office.root("DELETE", table_path("ns.t")))
    restore = "catalogs/default/namespaces/ns/dropped-tables/t/restore"
    assert not office.server.try_to_manage("POST", restore, {"id": earlier["id"]}, office.credential).ok


def test_no_policy_lets_a_restricted_caller_maintain_the_table(office):
    office.restrict()
    ok(office.ana("POST", "namespaces", {"namespace": ["own"]}))
    policy = "namespaces/own/policies/p"
    content = {"content": '{"enable": false}'}
    ok(
        office.ana(
            "POST", "namespaces/own/policies", {"name": "p", "type": "system.snapshot-expiry"} | content
        )
    )
    ok(office.ana("PUT", f"{policy}/mappings", {"target": {"type": "namespace", "path": ["own"]}}))
    ok(office.ana("PUT", policy, content | {"current-policy-version": 0}))
    for kind, path in [("catalog", []), ("namespace", ["ns"]), ("table-like", ["ns", "t"])]:
        attachment = {"target": {"type": kind, "path": path}}
        assert office.ana("PUT", f"{policy}/mappings", attachment).status_code == 403
        ok(office.root("PUT", f"{policy}/mappings", attachment))
        assert office.ana("PUT", policy, content | {"current-policy-version": 1}).status_code == 403
        assert office.ana("POST", f"{policy}/mappings", attachment).status_code == 403
        assert office.ana("DELETE", f"{policy}?detach-all=true").status_code == 403
        ok(office.root("POST", f"{policy}/mappings", attachment))


def test_a_failed_job_does_not_name_its_file_to_a_restricted_auditor(on_sqlite):
    office = on_sqlite
    office.restrict()
    office.server.grant("default", "ana", "CATALOG_MANAGE_ACCESS")
    lost = local_path(office.table.current_snapshot().manifest_list)
    lost.unlink()
    assert run_job(office.server, {"operation": "compact"})["state"] == "failed"
    for trail in ("catalogs/default/audit", "catalogs/default/events"):
        assert lost.name in office.server.try_to_manage("GET", trail).text
        shown = office.server.try_to_manage("GET", trail, credential=office.credential).text
        assert "fail-maintenance" in shown and lost.name not in shown


def test_a_dropped_column_that_comes_back_has_its_values(on_sqlite):
    office = on_sqlite
    office.restrict(rowFilter=IN_EU)
    office.table.update_schema().delete_column("ssn").commit()
    assert office.rows() == [(1, "eu")]
    ok(
        office.root(
            "POST", table_path("ns.t"), {"updates": [{"action": "set-current-schema", "schema-id": 0}]}
        )
    )
    office.await_current()
    assert office.rows() == [(1, "eu", "123-45-0001")]


def test_a_plan_outlasts_a_commit_to_the_source(on_sqlite):
    office = on_sqlite
    office.restrict()
    request = {"snapshot-id": office.load().current_snapshot().snapshot_id}
    plan = ok(office.ana("POST", f"{table_path('ns.t')}/plan", request))
    office.table.append(people(3))
    office.await_current()
    assert ok(office.ana("GET", f"{table_path('ns.t')}/plan/{plan['plan-id']}")) == plan
    again = ok(office.ana("POST", f"{table_path('ns.t')}/plan", request))
    assert again["file-scan-tasks"] == plan["file-scan-tasks"] != []


def test_only_what_changed_is_rewritten_and_replaced_files_go(office):
    def data_files():
        return {local_path(task.file.file_path) for task in office.load().scan().plan_files()}

    office.set_properties({"nunatak.cleaned.keep-replaced": "1s"})
    office.restrict()
    (first,) = data_files()
    office.table.append(people(3, 4))
    # No load orders this refresh.
    office.await_current()
    (second,) = data_files() - {first}
    office.table.append(people(6))
    office.table.delete("id <= 2")
    office.await_current()
    assert data_files() == {second}

    source_files = files_of(office.table)
    wait_until("the replaced file has gone", lambda: not first.exists())
    assert office.rows() == [(3, "eu", "nnn-nn-0003")] and files_of(office.table) == source_files


def test_callers_with_the_same_rules_share_a_cleaned_table_which_goes_when_unused(on_sqlite):
    office = on_sqlite
    office.restrict()
    bob = office.server.api("default", office.server.create_user("default", "bob", "TABLE_READ_DATA"))
    location = office.load().location()
    assert ok(bob("GET", table_path("ns.t")))["metadata"]["location"] == location
    taken = office.root("POST", "namespaces/ns/tables", {"name": "x", "schema": SCHEMA, "location": location})
    assert taken.status_code == 403

    office.set_properties({"nunatak.cleaned.keep-unused": "1s"})
    # A commit makes the server look at the cleaned table sooner than it otherwise would.
    office.table.append(people(4))
    wait_until("the cleaned table has gone", lambda: not office.cleaned_files())
    office.set_properties({"nunatak.cleaned.keep-unused": "1h"})
    assert office.rows() == ANAS_ROWS


def test_a_cleaned_table_whose_files_are_lost_is_made_anew(on_sqlite):
    office = on_sqlite
    office.restrict()
    office.load()
    for file in office.cleaned_files():
        file.unlink()
    office.table.append(people(3))
    wait_until("the append is shown", lambda: office.view_as().get("cleanedTable", {}).get("isCurrent", True))
    assert [id for id, *_ in office.rows()] == [1, 3]


def test_a_table_that_cannot_be_cleaned_is_closed_and_only_an_administrator_learns_why(on_sqlite):
    office = on_sqlite
    office.restrict()
    (file,) = files_of(office.table, "*.parquet")
    file.write_bytes(b"damaged")
    reply = wait_until(
        "the job has failed",
        lambda: "view-as" in (text := office.ana("GET", table_path("ns.t")).text) and text,
    )
    assert file.name not in reply and file.name in office.view_as()["cleanedTable"]["problem"]
    office.table.overwrite(people(1, 2))
    assert office.rows() == ANAS_ROWS


@pytest.mark.postgres
def test_new_rules_hold_on_every_replica_before_their_table_is_ready(tmp_path):
    folders = [tmp_path / name for name in ("front", "worker")]
    for folder in folders:
        folder.mkdir()
    with Server(folders[0], "postgres", jobs="none") as front:
        shared = {"database_url": front.database_url, "secret_key": "k" * 32, "allow_paths": front.warehouse}
        office = Office(front)
        with Server(folders[1], credential=front.credential, **shared) as worker:
            assert len(office.rows(server=worker)) == 2
            office.restrict()
            assert office.rows(server=worker) == office.rows() == ANAS_ROWS

        # No replica runs jobs now. The data may lag, but the rules may not.
        office.table.append(people(3))
        assert office.rows() == ANAS_ROWS
        office.restrict(rowFilter=False)
        reply = office.ana("GET", table_path("ns.t"))
        assert reply.status_code == 503 and int(reply.headers["Retry-After"]) > 0


def test_a_dropped_catalog_leaves_no_cleaned_files(server):
    server.create_catalog("brief", (server.warehouse / "brief").as_uri())
    office = Office(server, "brief")
    office.restrict()
    office.load()
    server.hold_no_drops("brief")
    for path in (table_path("ns.t"), "namespaces/ns"):
        ok(office.root("DELETE", path))
    server.manage("DELETE", "catalogs/brief/catalog-roles/ana")
    server.manage("DELETE", "catalogs/brief")
    wait_until("the cleaned table has gone", lambda: not office.cleaned_files())
    assert files_of(office.table, "*.parquet")
