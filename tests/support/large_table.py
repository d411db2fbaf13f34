"""Builds a table of many files for scan planning, quickly.

Planning reads only manifests, so the data files are never written. The table is partitioned by day,
and `create` writes one manifest for each day. Files are numbered, and a file's name and column
bounds follow from its number, so a test knows which files a filter must find.
"""

import datetime
import struct
import time

from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestWriterV2,
    write_manifest_list,
)
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyiceberg.transforms import IdentityTransform
from pyiceberg.typedef import Record
from pyiceberg.types import DateType, LongType, NestedField

ROWS_PER_FILE = 1000
NUMBERS = {1: "id"} | {number: f"measure{number}" for number in range(3, 11)}
SCHEMA = Schema(
    NestedField(2, "day", DateType()), *(NestedField(id, name, LongType()) for id, name in NUMBERS.items())
)
SPEC = PartitionSpec(PartitionField(2, 1000, IdentityTransform(), "day"))


class DeleteManifestWriter(ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES


def day(number):
    """The date that lies this many days after 1970-01-01."""
    return str(datetime.date(1970, 1, 1) + datetime.timedelta(number))


def data_file(table, number, days):
    """Describes a data file whose ids start at `number * ROWS_PER_FILE`, in the partition `days`."""
    ids = [table.schema().find_field(name).field_id for name in NUMBERS.values()]
    lower, upper = (struct.pack("<q", number * ROWS_PER_FILE + offset) for offset in (0, ROWS_PER_FILE - 1))
    return DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=f"{table.location()}/data/day={day(days)}/{number:08}.parquet",
        file_format=FileFormat.PARQUET,
        partition=Record(days),
        record_count=ROWS_PER_FILE,
        file_size_in_bytes=50_000,
        column_sizes=dict.fromkeys(ids, 5000),
        value_counts=dict.fromkeys(ids, ROWS_PER_FILE),
        null_value_counts=dict.fromkeys(ids, 0),
        lower_bounds=dict.fromkeys(ids, lower),
        upper_bounds=dict.fromkeys(ids, upper),
        split_offsets=[4],
    )


def equality_delete(table, number, days):
    return DataFile.from_args(
        content=DataFileContent.EQUALITY_DELETES,
        file_path=f"{table.location()}/data/delete-{number}.parquet",
        file_format=FileFormat.PARQUET,
        partition=Record(days),
        record_count=1,
        file_size_in_bytes=500,
        equality_ids=[table.schema().find_field("id").field_id],
    )


def commit(table, manifests, writer_class=ManifestWriterV2):
    """Adds a snapshot with a new manifest for each list of files."""
    number = table.metadata.next_sequence_number()
    parent = table.current_snapshot()
    folder = f"{table.location()}/metadata"
    written = []
    for place, files in enumerate(manifests):
        output = table.io.new_output(f"{folder}/{number}-m{place}.avro")
        with writer_class(table.spec(), table.schema(), output, number, "deflate") as writer:
            for file in files:
                writer.add(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=file))
        written.append(writer.to_manifest_file())
    output = table.io.new_output(f"{folder}/snap-{number}.avro")
    parent_id = parent and parent.snapshot_id
    with write_manifest_list(2, output, number, parent_id, number, "deflate") as writer:
        writer.add_manifests(written + (parent.manifests(table.io) if parent else []))
    snapshot = Snapshot(
        snapshot_id=number,
        parent_snapshot_id=parent_id,
        sequence_number=number,
        timestamp_ms=int(time.time() * 1000),
        manifest_list=output.location,
        summary=Summary(Operation.APPEND if writer_class is ManifestWriterV2 else Operation.DELETE),
        schema_id=table.metadata.current_schema_id,
    )
    head = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=number)
    table.catalog.commit_table(table, (), (AddSnapshotUpdate(snapshot=snapshot), head))
    table.refresh()


def create(catalog, name, manifests, files_in_each):
    catalog.create_namespace_if_not_exists(name.partition(".")[0])
    table = catalog.create_table(name, SCHEMA, partition_spec=SPEC)
    commit(
        table,
        (
            [data_file(table, days * files_in_each + n, days) for n in range(files_in_each)]
            for days in range(manifests)
        ),
    )
    return table
