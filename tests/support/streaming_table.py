"""Builds the long history of a streaming writer, quickly.

Each commit adds one data file, one manifest and one manifest list. When a list has 150 manifests,
the oldest hundred are merged into one, and every tenth merge also compacts their data files. The
files are encoded here and handed over in bulk, because PyIceberg would take hours. Data files have
one byte, since nothing reads them.
"""

import io
import json
import struct
import tarfile
import time
import uuid
import zlib
from dataclasses import dataclass

from support.replies import ok
from support.servers import s3
from support.tables import local_path

MOST_MANIFESTS = 150
MERGED_AT_ONCE = 100
MERGES_PER_COMPACTION = 10
FILES_IN_ARCHIVE = 2000
EXISTING, ADDED, DELETED = range(3)
COLUMNS = range(1, 6)
SCHEMA = {
    "type": "struct",
    "fields": [{"id": id, "name": f"c{id}", "type": "long", "required": False} for id in COLUMNS],
}


def long(number):
    zigzag = number << 1
    encoded = bytearray()
    while zigzag > 0x7F:
        encoded.append(zigzag & 0x7F | 0x80)
        zigzag >>= 7
    return bytes([*encoded, zigzag])


def sized(content):
    return long(len(content)) + content


def record(name, *fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"field-id": id, "name": name, "type": type} for id, name, type in fields],
    }


def by_column(id, name, key_id, type):
    pair = record(f"k{key_id}", (key_id, "key", "int"), (key_id + 1, "value", type))
    return id, name, {"type": "array", "logicalType": "map", "items": pair}


DATA_FILE = record(
    "r2",
    (134, "content", "int"),
    (100, "file_path", "string"),
    (101, "file_format", "string"),
    (102, "partition", record("r102")),
    (103, "record_count", "long"),
    (104, "file_size_in_bytes", "long"),
    by_column(108, "column_sizes", 117, "long"),
    by_column(109, "value_counts", 119, "long"),
    by_column(110, "null_value_counts", 121, "long"),
    by_column(125, "lower_bounds", 126, "bytes"),
    by_column(128, "upper_bounds", 129, "bytes"),
)
ENTRY = record(
    "manifest_entry",
    (0, "status", "int"),
    (1, "snapshot_id", "long"),
    (3, "sequence_number", "long"),
    (4, "file_sequence_number", "long"),
    (2, "data_file", DATA_FILE),
)
ROW = record(
    "manifest_file",
    (500, "manifest_path", "string"),
    (501, "manifest_length", "long"),
    (502, "partition_spec_id", "int"),
    (517, "content", "int"),
    (515, "sequence_number", "long"),
    (516, "min_sequence_number", "long"),
    (503, "added_snapshot_id", "long"),
    (504, "added_files_count", "int"),
    (505, "existing_files_count", "int"),
    (506, "deleted_files_count", "int"),
    (512, "added_rows_count", "long"),
    (513, "existing_rows_count", "long"),
    (514, "deleted_rows_count", "long"),
)
STATISTICS = b"".join(
    long(len(COLUMNS)) + b"".join(long(id) + value for id in COLUMNS) + long(0)
    for value in (long(8), long(1), long(0), *[sized(struct.pack("<q", 7))] * 2)
)
MARKER = bytes(range(16))


def avro_header(schema):
    header = {b"avro.schema": json.dumps(schema).encode(), b"avro.codec": b"deflate"}
    pairs = b"".join(sized(key) + sized(value) for key, value in header.items())
    return b"Obj\x01" + long(len(header)) + pairs + long(0) + MARKER


MANIFEST_HEADER = avro_header(ENTRY)
LIST_HEADER = avro_header(ROW)


def avro_file(header, records):
    blocks = [records[start : start + 300] for start in range(0, len(records), 300)]
    # Avro's deflate has neither zlib's header nor its checksum.
    return header + b"".join(
        long(len(block)) + sized(zlib.compress(b"".join(block), 1)[2:-4]) + MARKER for block in blocks
    )


@dataclass(frozen=True)
class DataFile:
    path: str
    # This is the file's entry in a manifest, without the status.
    encoded: bytes


@dataclass(frozen=True)
class Manifest:
    path: str
    live: list[DataFile]
    # This is the manifest's row in a list.
    encoded: bytes


class History:
    """The snapshots of a table, and the content of their `files` by path."""

    def __init__(self, location):
        self.location = location
        self.files = {}
        self.snapshots = []
        self.manifests = []

    def next_id(self):
        return len(self.snapshots) + 1

    def data_file(self):
        path = f"{self.location}/data/00000-0-{uuid.uuid4()}-00001.parquet"
        self.files[path] = b"x"
        described = long(0) + sized(path.encode()) + sized(b"PARQUET") + long(1) + long(1) + STATISTICS
        return DataFile(path, long(self.next_id()) * 3 + described)

    def manifest(self, added, existing=(), deleted=()):
        path = f"{self.location}/metadata/{uuid.uuid4()}-m0.avro"
        groups = {ADDED: added, EXISTING: existing, DELETED: deleted}
        entries = [long(status) + file.encoded for status, files in groups.items() for file in files]
        self.files[path] = avro_file(MANIFEST_HEADER, entries)
        counts = [len(files) for files in groups.values()]
        numbers = [len(self.files[path]), 0, 0, self.next_id(), 1, self.next_id(), *counts, *counts]
        return Manifest(path, [*added, *existing], sized(path.encode()) + b"".join(map(long, numbers)))

    def add_snapshot(self, operation, manifests):
        id = self.next_id()
        path = f"{self.location}/metadata/snap-{id}-1-{uuid.uuid4()}.avro"
        self.manifests = manifests
        self.files[path] = avro_file(LIST_HEADER, [manifest.encoded for manifest in manifests])
        total = str(sum(len(manifest.live) for manifest in manifests))
        summary = {"operation": operation, "flink.job-id": "0" * 32, "total-delete-files": "0"}
        summary |= dict.fromkeys(["total-data-files", "total-records", "total-files-size"], total)
        summary |= dict.fromkeys(["added-data-files", "added-records", "added-files-size"], "1")
        snapshot = {"snapshot-id": id, "sequence-number": id, "manifest-list": path, "summary": summary}
        self.snapshots.append(snapshot | ({"parent-snapshot-id": id - 1} if id > 1 else {}))

    def stream(self, commits):
        merges = 0
        for _ in range(commits):
            added = [self.data_file()]
            if len(self.manifests) < MOST_MANIFESTS:
                self.add_snapshot("append", [self.manifest(added), *self.manifests])
                continue
            staying = self.manifests[: -MERGED_AT_ONCE - 1]
            old = [file for manifest in self.manifests[len(staying) :] for file in manifest.live]
            if merges % MERGES_PER_COMPACTION == 0:
                self.add_snapshot("replace", [*staying, self.manifest(added, deleted=old)])
            else:
                self.add_snapshot("append", [*staying, self.manifest(added, existing=old)])
            merges += 1

    def needed_by_the_last_snapshot(self):
        data = {file.path for manifest in self.manifests for file in manifest.live}
        return data | {manifest.path for manifest in self.manifests} | {self.snapshots[-1]["manifest-list"]}

    def write_locally(self):
        for path, content in self.files.items():
            local_path(path).parent.mkdir(parents=True, exist_ok=True)
            local_path(path).write_bytes(content)

    def write_to_minio(self, endpoint):
        """Sends the files in a few archives, which MinIO unpacks."""
        files = list(self.files.items())
        for start in range(0, len(files), FILES_IN_ARCHIVE):
            archive = io.BytesIO()
            with tarfile.open(fileobj=archive, mode="w") as tar:
                for path, content in files[start : start + FILES_IN_ARCHIVE]:
                    member = tarfile.TarInfo(path.split("/", 3)[3])
                    member.size = len(content)
                    member.mtime = int(time.time()) - 1
                    tar.addfile(member, io.BytesIO(content))
            s3.client(endpoint).put_object(
                Bucket=self.location.split("/")[2],
                Key="files.tar",
                Body=archive.getvalue(),
                Metadata={"snowball-auto-extract": "true"},
            )

    def left_in_minio(self, endpoint):
        """Those of the history's files that the store still has."""
        _, _, bucket, prefix = self.location.split("/", 3)
        pages = s3.client(endpoint).get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        stored = {f"s3://{bucket}/{item['Key']}" for page in pages for item in page.get("Contents", [])}
        return stored & self.files.keys()

    def commit(self, api, name, at_once=2000):
        """Adds the snapshots to the table `ns.NAME`, a minute apart and ending now."""
        now_ms = int(time.time() * 1000)
        for start in range(0, len(self.snapshots), at_once):
            updates = []
            for snapshot in self.snapshots[start : start + at_once]:
                id = snapshot["snapshot-id"]
                dated = snapshot | {"timestamp-ms": now_ms - 60_000 * (self.next_id() - id)}
                updates.append({"action": "add-snapshot", "snapshot": dated})
            head = {"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": id}
            ok(api("POST", f"namespaces/ns/tables/{name}", {"requirements": [], "updates": [*updates, head]}))


def new_history(api, name, **fields):
    """Creates the empty table `ns.NAME`. `fields` go into the request."""
    api("POST", "namespaces", {"namespace": ["ns"]})
    created = ok(api("POST", "namespaces/ns/tables", {"name": name, "schema": SCHEMA, **fields}))
    return History(created["metadata"]["location"])
