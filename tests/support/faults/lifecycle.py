"""The part of a fault run that deletes: real tables are written, maintained, dropped, purged and
restored.

At each step, every file of every live or held table has to be in storage. A held table is one that
was dropped and can still be restored. A missing file is recorded in the run's `missing_files`.
"""

import contextlib
import json
import time

from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import (
    CommitFailedException,
    RESTError,
    TableAlreadyExistsError,
    ValidationException,
)
from pyiceberg.exceptions import NoSuchTableError as NoSuchTable
from pyiceberg.io import load_file_io
from pyiceberg.table.metadata import TableMetadataUtil

from support.servers import s3
from support.tables import ARROW_SCHEMA, rows

JOBS = [
    {"operation": "compact"},
    {"operation": "rewrite-manifests"},
    {"operation": "expire-snapshots", "olderThanMs": 0},
    {"operation": "remove-orphans", "olderThanMs": 0},
]
# A write may fail with these errors because of a fault, or because of a job that runs beside it.
EXPECTED_ERRORS = (
    CommitFailedException,
    NoSuchTable,
    OSError,
    RESTError,
    TableAlreadyExistsError,
    ValidationException,
)


class LifecycleClient:
    """Takes the table `t` of one namespace through random steps, and checks every table of that name."""

    def __init__(self, run, namespace):
        self.run = run
        self.deployment = run.deployment
        self.namespace = namespace
        self.table = f"/v1/lake/namespaces/{namespace}/tables/t"
        self.managed = f"/api/management/v1/catalogs/lake/namespaces/{namespace}"
        self.io_settings = s3.owners_io_settings(self.deployment.endpoint)
        self.io = load_file_io(self.io_settings, "s3://")
        self.location = None
        # This maps each table's UUID to the last metadata file that was seen of it.
        self.last_seen = {}
        self.call("POST", "/v1/lake/namespaces", {"namespace": [namespace]})

    def call(self, method, path, body=None):
        ports = self.deployment.ports
        port = ports[self.run.counts.total() % len(ports)]
        return self.run.call(port, method, path, body)

    def step(self, random):
        status, loaded = self.call("GET", self.table)
        held = self.held()
        if status == 200:
            self.check_live(loaded)
            choices = [self.append, self.maintain, self.drop]
            (action,) = random.choices(choices, [5, 4, 2])
            action(random, loaded["metadata"])
        elif status == 404 and held and random.random() < 0.5:
            self.undrop(random.choice(held))
        elif status == 404:
            self.create(random)
        for table in held:
            self.check_held(table)
        time.sleep(0.05)

    def held(self):
        status, listing = self.call(
            "GET", f"/api/management/v1/catalogs/lake/dropped-tables?namespace={self.namespace}"
        )
        return listing["dropped"] if status == 200 else []

    def count_if(self, is_done, what):
        self.run.counts[what] += is_done

    @contextlib.contextmanager
    def catalog(self, random):
        """Yields a function that connects PyIceberg to a replica. The block may fail in expected ways."""
        with contextlib.suppress(*EXPECTED_ERRORS):
            uri = f"http://127.0.0.1:{random.choice(self.deployment.ports)}"
            yield lambda: load_catalog(
                "c", uri=uri, token=self.run.token, warehouse="lake", **self.io_settings
            )

    def create(self, random):
        """Creates the table, half of the time in its predecessor's folder, which calls off a
        waiting purge.
        """
        location = self.location if random.random() < 0.5 else None
        with self.catalog(random) as catalog:
            catalog().create_table(f"{self.namespace}.t", ARROW_SCHEMA, location).append(rows(0))
            self.count_if(True, "creates in a used folder" if location else "creates")

    def append(self, random, _):
        # Orphan removal runs with a minimum age of zero here, so it would rightly delete a file
        # that is not yet committed. No write starts while such a job may be running.
        status, listing = self.call("GET", f"{self.managed}/tables/t/maintenance")
        running = (
            [job["request"] for job in listing["jobs"] if job["state"] == "running"]
            if status == 200
            else JOBS
        )
        if all(request["operation"] != "remove-orphans" for request in running):
            with self.catalog(random) as catalog:
                table = catalog().load_table(f"{self.namespace}.t")
                random.choice([table.append, table.append, table.overwrite])(rows(random.randrange(100)))
                self.count_if(True, "writes of real files")

    def maintain(self, random, _):
        status, _ = self.call("POST", f"{self.managed}/tables/t/maintenance", random.choice(JOBS))
        self.count_if(status == 202, "maintenance jobs")

    def drop(self, random, metadata):
        is_purged = random.random() < 0.75
        self.location = metadata["location"]
        if is_purged:
            self.deployment.purge_requested.add(metadata["table-uuid"])
        status, _ = self.call("DELETE", f"{self.table}?purgeRequested={str(is_purged).lower()}")
        self.count_if(status == 204, "drops with a purge" if is_purged else "drops without")
        if is_purged and random.random() < 0.3:
            self.call("DELETE", f"{self.managed}/dropped-tables/t")

    def undrop(self, table):
        uuid = self.uuid_in(table["metadataLocation"])
        status, _ = self.call("POST", f"{self.managed}/dropped-tables/t/restore", {"id": table["id"]})
        self.count_if(status == 204, "undrops")
        if status == 204:
            self.deployment.purge_requested.discard(uuid)

    def uuid_in(self, file):
        """The table UUID in a metadata file, or None if the file is gone."""
        with contextlib.suppress(OSError), self.io.new_input(file).open() as content:
            return json.loads(content.read())["table-uuid"]

    def missing_from(self, file):
        """The first file that the metadata needs and storage lacks."""
        try:
            with self.io.new_input(file).open() as content:
                metadata = TableMetadataUtil.parse_raw(content.read().decode())
            prefix = metadata.location.split("/", 3)[3]
            stored = set(s3.keys_below(self.deployment.endpoint, self.deployment.bucket, f"{prefix}/"))
            for snapshot in metadata.snapshots:
                needed = [snapshot.manifest_list]
                for manifest in snapshot.manifests(self.io):
                    entries = manifest.fetch_manifest_entry(self.io)
                    needed += [manifest.manifest_path, *(entry.data_file.file_path for entry in entries)]
                if absent := [path for path in needed if path.split("/", 3)[3] not in stored]:
                    return absent[0]
        except OSError as error:
            return str(error)
        self.run.counts["checks of a table's files"] += 1
        return None

    def check_live(self, loaded):
        file = loaded["metadata-location"]
        uuid = loaded["metadata"]["table-uuid"]
        self.last_seen[uuid] = file
        self.deployment.tables_by_folder[loaded["metadata"]["location"]].add(uuid)
        # A later commit may have made the file unnecessary, so it counts only if the table is
        # unchanged.
        if (missing := self.missing_from(file)) and not self.deployment.was_purged_before_a_restore(file):
            status, again = self.call("GET", self.table)
            if status == 200 and again["metadata-location"] == file:
                self.run.missing_files.append(("missing from a live table", missing))

    def check_held(self, table):
        file = table["metadataLocation"]
        is_excused = self.deployment.was_purged_before_a_restore(file)
        if (missing := self.missing_from(file)) and not is_excused and table in self.held():
            self.run.missing_files.append(("missing from a held table", missing))

    def check_unpurged(self):
        """Checks that a table is gone only if its purge was requested and not called off.

        This must hold whatever a restored database has said in the meantime.
        """
        for uuid, file in self.last_seen.items():
            if (
                uuid not in self.deployment.purge_requested | self.deployment.purge_requested_at_a_restore
                and not self.uuid_in(file)
            ):
                self.run.missing_files.append(("purged without an order", file))
