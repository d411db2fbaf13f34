"""The part of a fault run that appends real files to one table, whose late appends the server merges."""

import collections
import contextlib
import itertools
import time

from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import CommitFailedException

from support.faults.lifecycle import EXPECTED_ERRORS
from support.servers import s3
from support.tables import ARROW_SCHEMA, ids_in, rows

NAME = "ns.merged"
# The appends keep pace with the run's other commits. On a busy machine they would else crowd those out.
COMMITS_FOR_AN_APPEND = 12
PROPERTIES = {
    "nunatak.merge-appends": "true",
    "commit.retry.num-retries": "0",
    "commit.manifest-merge.enabled": "true",
    "commit.manifest.min-count-to-merge": "5",
}


class MergedTable:
    def __init__(self, run):
        self.run = run
        self.ids = itertools.count()
        self.acknowledged = set()
        self.refused = set()
        self.catalog(run.deployment.ports[0]).create_table(NAME, ARROW_SCHEMA, properties=PROPERTIES)

    def catalog(self, port):
        settings = s3.owners_io_settings(self.run.deployment.endpoint)
        uri = f"http://127.0.0.1:{port}"
        return load_catalog("c", uri=uri, token=self.run.token, warehouse="lake", **settings)

    def append(self, random):
        """Loads the table twice and then appends to each copy, so that the second is always late."""
        time.sleep(0.3)
        if len(self.acknowledged) * COMMITS_FOR_AN_APPEND > self.run.counts["acknowledged"]:
            return
        with contextlib.suppress(*EXPECTED_ERRORS):
            ports = random.choices(self.run.deployment.ports, k=2)
            for table in [self.catalog(port).load_table(NAME) for port in ports]:
                id = next(self.ids)
                seen = table.metadata.current_snapshot_id
                try:
                    table.append(rows(id), snapshot_properties={"row": str(id)})
                except CommitFailedException:
                    self.refused.add(id)
                    continue
                self.acknowledged.add(id)
                (own,) = [each for each in table.snapshots() if each.summary["row"] == str(id)]
                self.run.counts["merged appends"] += own.parent_snapshot_id != seen

    def violations(self):
        """Reads every row, and so fails if a file is missing."""
        table = self.catalog(self.run.deployment.ports[0]).load_table(NAME)
        found = collections.Counter(ids_in(table))
        yield from (("lost row", id) for id in self.acknowledged - found.keys())
        yield from (("row applied though refused", id) for id in self.refused & found.keys())
        yield from (("duplicated row", id) for id, count in found.items() if count > 1)
        for snapshot in table.snapshots():
            if not table.io.new_input(snapshot.manifest_list).exists():
                yield "missing from the merged table", snapshot.manifest_list
