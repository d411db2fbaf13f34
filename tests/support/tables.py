"""Small real tables, written with PyIceberg, and the files that they have on a local disk.

By default a table is `ns.t` in the catalog `default`, and has the one column `id`. A test tells
rows apart by their ids, and compares `files_of` before and after an operation to see what was
deleted.
"""

import fnmatch
import os
import time
from pathlib import Path

import pyarrow as pa
from pyiceberg.catalog import load_catalog

ARROW_SCHEMA = pa.schema({"id": pa.int64()})


def rows(*ids):
    return pa.table({"id": ids}, ARROW_SCHEMA)


def ids_in(table, **options):
    """The sorted ids in the table as it is now. `options` go to the scan."""
    return sorted(table.refresh().scan(**options).to_arrow()["id"].to_pylist())


def new_table(server, catalog="default", name="ns.t", schema=ARROW_SCHEMA, **options):
    """Creates an empty table as root, and its namespace if that is missing."""
    client = load_catalog("c", uri=server.uri, token=server.token(), warehouse=catalog)
    client.create_namespace_if_not_exists(name.split(".")[0])
    return client.create_table(name, schema, **options)


def table_with_history(*arguments, **options):
    """A new table that was overwritten twice, so that expiry has snapshots and files to remove.

    It has held the ids 1, 2 and 3 in turn, each in a data file of its own. Only 3 is left.
    """
    table = new_table(*arguments, **options)
    table.append(rows(1))
    for row in (2, 3):
        table.overwrite(rows(row))
    return table


def local_path(location):
    return Path(location.removeprefix("file:"))


def files_below(folder, pattern="*"):
    """Unlike `Path.rglob`, this passes over a folder that a running job removes meanwhile."""
    walk = os.walk(folder)
    return {Path(parent, name) for parent, _, names in walk for name in fnmatch.filter(names, pattern)}


def files_of(table, pattern="*"):
    return files_below(local_path(table.location()), pattern)


def make_old(*paths):
    """Makes the files four days old, which is old enough for orphan removal. Creates missing ones."""
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.utime(path, (time.time() - 4 * 86_400,) * 2)
