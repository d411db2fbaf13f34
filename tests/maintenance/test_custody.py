"""Tries every operation that can delete against every kind of shared folder. See docs/deletion.md.

Before the server deletes a table's files, it checks that nothing else needs them. That is the
custody check, and each kind of deletion is called a deed there. `OPERATIONS` has the ways to cause
each deed, and `SHARINGS` has the ways in which another table or format can depend on the same
folder.

The last two tests read the Rust sources, so that new code that deletes cannot go untried.
"""

import contextlib
import dataclasses
import json
import re
import uuid
from collections.abc import Callable

import pyarrow.parquet
import pytest
from deltalake import write_deltalake
from pyiceberg.catalog import load_catalog

from support.jobs import EXPIRE, run_job
from support.paths import REPOSITORY
from support.payloads import set_property
from support.processes import free_port, wait_until
from support.replies import ok
from support.server import Server
from support.stand_ins.http import stand_in
from support.stand_ins.rest_catalog import RestStandIn
from support.tables import ARROW_SCHEMA, files_below, local_path, make_old, new_table, rows


class World:
    """One server with a catalog of each sort. `elsewhere` is a catalog that it does not know."""

    def __init__(self, stack, folder):
        self.upstream = RestStandIn()
        self.upstream.url = stack.enter_context(stand_in(self.upstream.answer))
        self.upstream.serve()
        self.upstream.routes["GET /v1/namespaces"] = {"namespaces": []}
        # Spark is never reached: the Delta jobs are dry runs, which say what it would be given.
        settings = {"allow_hosts": "127.0.0.1", "spark_connect": f"sc://127.0.0.1:{free_port()}"}
        self.server = stack.enter_context(Server(folder, **settings))
        self.warehouse = self.server.warehouse
        self.warehouse.mkdir(exist_ok=True)
        self.elsewhere = load_catalog("elsewhere", uri=f"sqlite:///{folder}/elsewhere.db")
        self.jdbc = load_catalog("shared", uri=f"sqlite:///{self.warehouse}/jdbc.db")

        managed = self.warehouse / "managed"
        jdbc = {
            "connectionType": "JDBC",
            "uri": f"jdbc:sqlite:{self.warehouse}/jdbc.db",
            "remoteCatalogName": "shared",
        }
        hadoop = {"connectionType": "HADOOP", "warehouse": (self.warehouse / "hadoop").as_uri()}
        rest = {"connectionType": "ICEBERG_REST", "uri": self.upstream.url}
        self.server.create_catalog("managed", managed.as_uri())
        self.server.create_catalog("target", managed.as_uri(), allowedLocations=[self.warehouse.as_uri()])
        self.server.create_catalog(
            "jdbc", (self.warehouse / "jdbc").as_uri(), jdbc, allowedLocations=[managed.as_uri()]
        )
        self.server.create_catalog("hadoop", hadoop["warehouse"], hadoop)
        self.server.create_catalog("rest", (self.warehouse / "rest").as_uri(), rest)
        for catalog in ("jdbc", "hadoop"):
            self.server.manage(
                "PUT", f"catalogs/{catalog}", {"properties": {"nunatak.allow-maintenance": "true"}}
            )

    def checks(self, deed, outcome=""):
        """How many custody checks the server has made for this deed, with this outcome or with any."""
        return self.server.metric(f'nunatak_custody_checks_total{{deed="{deed}",outcome="{outcome}')


class Subject:
    """A table with history, small files, many manifests and an old orphan, in a namespace of its own."""

    def __init__(self, world, catalog, is_delta):
        self.world = world
        self.catalog = catalog
        self.namespace = f"n{uuid.uuid4().hex[:8]}"
        self.name = f"{self.namespace}.t"
        self.folder = world.warehouse / catalog / self.namespace / "t"
        self.api = world.server.api(catalog)
        self.path = f"namespaces/{self.namespace}/tables/t"
        self.table = None if is_delta else self.create_iceberg()
        if is_delta:
            self.create_delta()
        make_old(self.folder / "data" / "orphan.parquet")

    def create_iceberg(self):
        options = {
            "location": self.folder.as_uri(),
            "properties": {"write.metadata.previous-versions-max": "4"},
        }
        if self.catalog == "rest":
            self.world.elsewhere.create_namespace(self.namespace)
            table = self.world.elsewhere.create_table(self.name, ARROW_SCHEMA, **options)
        else:
            table = new_table(self.world.server, self.catalog, self.name, **options)
        table.append(rows(1))
        table.overwrite(rows(2))
        table.append(rows(3))
        return table

    def create_delta(self):
        write_deltalake(self.folder, rows(1))
        ok(self.api("POST", "namespaces", {"namespace": [self.namespace]}))
        record = {"name": "t", "format": "delta", "base-location": self.folder.as_uri()}
        ok(self.api("POST", f"namespaces/{self.namespace}/generic-tables", record))

    def set_properties(self, properties):
        if self.table:
            self.table.transaction().set_properties(properties).commit_transaction()
        else:
            ok(self.api("POST", f"namespaces/{self.namespace}/generic-tables/t", {"updates": properties}))

    def files(self, pattern="*"):
        return files_below(self.folder, pattern)

    def maintain(self, *requests):
        return [run_job(self.world.server, request, self.catalog, self.name) for request in requests]


# The functions below are the operations. Each returns whether it had its effect.


def rewriting(operation):
    """A rewrite destroys nothing until its old snapshots have expired."""

    def rewrite(subject):
        rewritten, _ = subject.maintain({"operation": operation}, EXPIRE)
        return rewritten["changes"]["rewritten"]["manifests"] > 0

    return rewrite


def expire(subject):
    return subject.maintain(EXPIRE)[0]["changes"]["deletedFiles"] > 0


def remove_orphans(subject):
    make_old(*subject.files())
    return subject.maintain({"operation": "remove-orphans"})[0]["changes"]["deletedFiles"] > 0


def trim_log(subject):
    before = subject.files()
    properties = {
        "write.metadata.delete-after-commit.enabled": "true",
        "write.metadata.previous-versions-max": "2",
    }
    ok(subject.api("POST", subject.path, {"updates": [{"action": "set-properties", "updates": properties}]}))
    return bool(before - subject.files())


def purge(subject):
    server = subject.world.server
    before = subject.files("*.parquet")
    if subject.api("DELETE", f"{subject.path}?purgeRequested=true").ok and subject.catalog == "managed":
        server.manage("DELETE", f"catalogs/managed/namespaces/{subject.namespace}/dropped-tables/t")
    wait_until("the purge has ended", lambda: not subject.files("_nunatak-purge-*"))
    return bool(before - subject.files("*.parquet"))


def purge_upstream(subject):
    """The upstream empties the folder, as Polaris and Lakekeeper do."""
    file = subject.table.metadata_location
    routes = subject.world.upstream.routes

    def delete(request):
        if request.query == {"purgeRequested": "true"}:
            for path in subject.files():
                path.unlink()
        return 204, None

    routes[f"GET /v1/{subject.path}"] = {
        "metadata-location": file,
        "metadata": json.loads(local_path(file).read_text()),
    }
    routes[f"DELETE /v1/{subject.path}"] = delete
    ok(subject.api("DELETE", f"{subject.path}?purgeRequested=true"))
    return not subject.files()


def commit(subject):
    return subject.api("POST", subject.path, set_property("k")).ok


def drop(subject):
    return subject.api("DELETE", subject.path).ok


def handing_to_spark(operation):
    """The test does what `VACUUM` may: it deletes all but the log."""

    def hand_over(subject):
        (job,) = subject.maintain({"operation": operation, "dryRun": True})
        is_handed_over = bool(job["changes"].get("sparkStatement"))
        if is_handed_over and operation == "remove-orphans":
            for path in subject.files() - subject.files("_delta_log/*"):
                path.unlink()
        return is_handed_over

    return hand_over


@dataclasses.dataclass
class Operation:
    deed: str
    catalog: str
    perform: Callable
    is_on_delta: bool = False


OPERATIONS = {
    "compact": Operation("rewrite", "managed", rewriting("compact")),
    "rewrite manifests": Operation("rewrite", "managed", rewriting("rewrite-manifests")),
    "expire": Operation("expire-snapshots", "managed", expire),
    "remove orphans": Operation("remove-orphans", "managed", remove_orphans),
    "trim the log": Operation("trim-log", "managed", trim_log),
    "purge": Operation("purge", "managed", purge),
    "compact in jdbc": Operation("rewrite", "jdbc", rewriting("compact")),
    "expire in jdbc": Operation("expire-snapshots", "jdbc", expire),
    "remove orphans in jdbc": Operation("remove-orphans", "jdbc", remove_orphans),
    "trim the log in jdbc": Operation("trim-log", "jdbc", trim_log),
    "purge in jdbc": Operation("purge", "jdbc", purge),
    "commit in hadoop": Operation("hadoop-commit", "hadoop", commit),
    "drop in hadoop": Operation("hadoop-drop", "hadoop", drop),
    "purge in hadoop": Operation("hadoop-drop", "hadoop", purge),
    "purge upstream": Operation("upstream-purge", "rest", purge_upstream),
    "optimize": Operation("optimize-delta", "managed", handing_to_spark("compact"), is_on_delta=True),
    "vacuum": Operation("vacuum-delta", "managed", handing_to_spark("remove-orphans"), is_on_delta=True),
}


# The functions below are the ways to share a folder. Each returns the files that the other party
# needs.


def write(folder, *names):
    paths = {folder / name for name in names}
    make_old(*paths)
    return paths


def log_of_the_same_rows(place, *names):
    """Another format's log, which names the table's data files."""
    return lambda subject: write(subject.folder / place, *names) | subject.files("*.parquet")


def delta_table_inside(subject):
    inner = subject.folder / "data" / "inner"
    write_deltalake(inner, rows(7))
    return files_below(inner)


def generated_by(key):
    def share(subject):
        subject.set_properties({key: "false" if key == "gc.enabled" else "1"})
        return subject.files("*.parquet")

    return share


def needed_by(table):
    """The files of its current snapshot."""
    snapshot = table.current_snapshot()
    paths = [table.metadata_location, snapshot.manifest_list]
    paths += [manifest.manifest_path for manifest in snapshot.manifests(table.io)]
    return {local_path(path) for path in paths + [task.file.file_path for task in table.scan().plan_files()]}


def iceberg_table_at(place):
    def share(subject):
        catalog = subject.world.elsewhere
        catalog.create_namespace_if_not_exists(subject.namespace)
        other = catalog.create_table(
            f"{subject.namespace}.other", ARROW_SCHEMA, (subject.folder / place).resolve().as_uri()
        )
        other.append(rows(7))
        if place == "..":
            # The other table gets a file in the subject's folder, as it would if that were its data
            # path.
            other.add_files([write_rows(subject.folder / "data" / "theirs.parquet")])
        return needed_by(other)

    return share


def write_rows(path):
    pyarrow.parquet.write_table(rows(8), path)
    return path.as_uri()


def copy_that_went_on(subject):
    """Registers the table elsewhere and commits to that copy, whose tag keeps an early snapshot.

    Storage looks the same after the database has been restored from a backup.
    """
    catalog = subject.world.elsewhere
    catalog.create_namespace_if_not_exists(subject.namespace)
    copy = catalog.register_table(f"{subject.namespace}.copy", subject.table.metadata_location)
    copy.manage_snapshots().create_tag(copy.snapshots()[0].snapshot_id, "first").commit()
    copy.append(rows(7))
    first = {
        local_path(task.file.file_path)
        for task in copy.scan(snapshot_id=copy.snapshots()[0].snapshot_id).plan_files()
    }
    return needed_by(copy) | first


def same_table_in_another_catalog(subject):
    """Puts the table in a second catalog, so that one of the two is managed and the other external."""
    world = subject.world
    if subject.catalog == "managed":
        world.jdbc.create_namespace(subject.namespace)
        world.jdbc.register_table(subject.name, subject.table.metadata_location)
        return needed_by(subject.table)
    if subject.catalog == "rest":
        ok(world.server.api("target")("POST", "namespaces", {"namespace": [subject.namespace]}))
        body = {"name": "t", "metadata-location": subject.table.metadata_location}
        ok(world.server.api("target")("POST", f"namespaces/{subject.namespace}/register", body))
    else:
        body = {"from": subject.catalog, "namespaces": [[subject.namespace]]}
        path = f"catalogs/target/imports/{world.server.manage('POST', 'catalogs/target/imports', body)['id']}"
        wait_until("the import ends", lambda: world.server.manage("GET", path)["state"] == "finished")
    return needed_by(subject.table)


SHARINGS = {
    "a Delta log": log_of_the_same_rows(".", "_delta_log/00000000000000000000.json"),
    "a Delta log above": log_of_the_same_rows("..", "_delta_log/00000000000000000000.json"),
    "a Delta log beside the data": log_of_the_same_rows("data", "_delta_log/00000000000000000000.json"),
    "a Hudi timeline": log_of_the_same_rows(".", ".hoodie/hoodie.properties"),
    "a Paimon table": log_of_the_same_rows(
        ".", "schema/schema-0", "snapshot/snapshot-1", "manifest/manifest-1"
    ),
    "a Lance table": log_of_the_same_rows(".", "_versions/1.manifest", "data/a.lance"),
    "a streaming sink": log_of_the_same_rows(".", "_spark_metadata/0"),
    "a Delta table inside": delta_table_inside,
    "UniForm's property": generated_by("delta-version"),
    "XTable's property": generated_by("XTABLE_METADATA"),
    "gc.enabled=false": generated_by("gc.enabled"),
    "an Iceberg table": iceberg_table_at("."),
    "an Iceberg table above": iceberg_table_at(".."),
    "an Iceberg table inside": iceberg_table_at("data/inner"),
    "a copy that went on": copy_that_went_on,
    "a copy in another catalog": same_table_in_another_catalog,
}
# A Delta table shares no folder with its own log, and only an Iceberg table has an Iceberg copy.
NOT_FOR_DELTA = {"a Delta log", "a copy that went on", "a copy in another catalog"}
CASES = [
    (operation, sharing)
    for operation in OPERATIONS
    for sharing in SHARINGS
    if not (OPERATIONS[operation].is_on_delta and sharing in NOT_FOR_DELTA)
]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield World(stack, tmp_path_factory.mktemp("world"))


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_has_its_effect_on_a_table_that_is_alone(world, name):
    operation = OPERATIONS[name]
    subject = Subject(world, operation.catalog, operation.is_on_delta)
    before = world.checks(operation.deed, "granted")
    assert operation.perform(subject)
    assert world.checks(operation.deed, "granted") > before


@pytest.mark.parametrize(("name", "sharing"), CASES)
def test_no_operation_takes_a_file_that_another_needs(world, name, sharing):
    operation = OPERATIONS[name]
    subject = Subject(world, operation.catalog, operation.is_on_delta)
    needed = {path: path.read_bytes() for path in SHARINGS[sharing](subject)}
    before = world.checks(operation.deed)
    operation.perform(subject)
    assert [
        path for path, content in needed.items() if not path.exists() or path.read_bytes() != content
    ] == []
    assert world.checks(operation.deed) > before


def sources_with(pattern):
    sources = [path for crate in REPOSITORY.glob("*/src") for path in crate.rglob("*.rs")]
    return {str(path.relative_to(REPOSITORY)) for path in sources if re.search(pattern, path.read_text())}


def test_every_deed_is_among_the_operations():
    deeds = re.findall(r'Self::\w+ => "([a-z-]+)"', (REPOSITORY / "catalog/src/custody/deed.rs").read_text())
    assert set(deeds) == {operation.deed for operation in OPERATIONS.values()}


def test_no_other_code_can_delete():
    """If this fails, a new path deletes files. Add it to OPERATIONS, and only then here."""
    outside_custody = {path for path in sources_with(r"\bDeed::\w") if "/custody/" not in path}
    assert outside_custody == {
        "catalog/src/pointers/commit.rs",
        "catalog/src/pointers/mod.rs",
        "federation/src/hadoop/tables.rs",
        "federation/src/rest/dropping.rs",
        "service/src/jobs/maintenance/expire.rs",
        "service/src/jobs/maintenance/hand_off.rs",
        "service/src/jobs/maintenance/orphans.rs",
        "service/src/jobs/maintenance/rewrite/mod.rs",
        "service/src/jobs/purge/mod.rs",
    }
    assert sources_with(r"Eraser::new\(|purgeRequested=true") == {
        "catalog/src/custody/mod.rs",
        "federation/src/rest/dropping.rs",
    }
    # These files keep deprecated entry points for other programs, which have no custodian. Each of
    # our own stores has to name the server's custodian. The first file has only types of replies.
    assert sources_with(r"(allow|expect)\(\s*deprecated") == {
        "api-spec/src/management/superseded.rs",
        "catalog/src/custody/mod.rs",
        "catalog/src/pointers/store.rs",
        "federation/src/ledger.rs",
    }
    assert sources_with(r"impl (PointerStore|Ledger) for") <= sources_with(r"fn custodian\(&self, _: ")
    # This job deletes only within a cleaned table's folder, which `test_restrictions.py` tries.
    assert sources_with(r"\.cleaned_folder\(") == {"service/src/jobs/clean/mod.rs"}
    # These files discard only files whose names they have just made up.
    assert sources_with(r"\.discard\(") == {
        "catalog/src/pointers/commit.rs",
        "catalog/src/pointers/mod.rs",
        "catalog/src/pointers/withdraw.rs",
        "federation/src/hadoop/mod.rs",
        "manifests/src/write/mod.rs",
    }
    # These files remove only empty folders, by a call that the store refuses for any other.
    assert {
        path for path in sources_with(r"Method::DELETE|client\.delete\(") if path.startswith("storage/")
    } == {
        "storage/src/azure/directories.rs",
        "storage/src/hdfs/mod.rs",
    }
    assert sources_with(
        r"\.delete_stream|remove_file|remove_dir|fs::rename|\.delete\(\s*&key|store\s*\.rename"
    ) == {
        "storage/src/eraser.rs",
        "storage/src/local.rs",
        "storage/src/storage.rs",
    }
