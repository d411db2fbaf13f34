"""The tables that the workloads use. They have metadata only: a catalog reads no data file or manifest."""

import time
import uuid
from dataclasses import dataclass

from client import Client, Json, Request

TYPES = ["long", "string", "timestamptz", "double"]
SCHEMA = {
    "type": "struct",
    "schema-id": 0,
    "fields": [
        {"id": n, "name": f"column_{n}", "type": TYPES[n % 4], "required": False} for n in range(1, 21)
    ],
}
SNAPSHOTS_PER_COMMIT = 500


def snapshot_id(number: int) -> int:
    return 4_000_000_000_000_000_000 + number


def summary(number: int) -> dict[str, str]:
    """A snapshot summary of the size that Spark writes for an append."""
    added = {"data-files": 3, "records": 90_000 + number % 977, "files-size": 7_000_000 + number * 31}
    totals = {f"total-{key}": count * number for key, count in added.items()}
    totals |= dict.fromkeys(["total-delete-files", "total-position-deletes", "total-equality-deletes"], 0)
    counts = {f"added-{key}": count for key, count in added.items()} | totals | {"changed-partition-count": 1}
    writer = {"engine-name": "spark", "engine-version": "4.1.0", "app-id": "application_1760000000000_0007"}
    return {"operation": "append"} | writer | {key: str(count) for key, count in counts.items()}


def creation(namespace: str, name: str) -> Request:
    body = {"name": name, "schema": SCHEMA, "properties": {"format-version": "2"}}
    return Request("POST", f"namespaces/{namespace}/tables", body)


def new_namespace(client: Client) -> str:
    name = f"bench_{uuid.uuid4().hex[:12]}"
    client.send(Request("POST", "namespaces", {"namespace": [name]}))
    return name


@dataclass(frozen=True)
class Table:
    path: str
    location: str
    history: int

    @classmethod
    def create(cls, client: Client, namespace: str, name: str, history: int) -> "Table":
        location = client.send(creation(namespace, name))["metadata"]["location"]
        table = cls(f"namespaces/{namespace}/tables/{name}", location, history)
        for done in range(0, history, SNAPSHOTS_PER_COMMIT):
            client.send(table.commit(table._appends(done + 1, min(done + SNAPSHOTS_PER_COMMIT, history))))
        return table

    def load(self, headers: dict[str, str] | None = None) -> Request:
        return Request("GET", self.path, headers=headers or {})

    def commit(
        self, updates: list[Json], *requirements: Json, headers: dict[str, str] | None = None
    ) -> Request:
        return Request("POST", self.path, {"requirements": requirements, "updates": updates}, headers or {})

    def streaming_commits(self, count: int, headers: dict[str, str] | None = None) -> list[Request]:
        """Commits that each add a snapshot and expire the oldest, so that the metadata keeps its size."""
        return [
            self.commit(
                [*self._appends(number, number), removal(number - self.history)],
                {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": snapshot_id(number - 1)},
                headers=headers,
            )
            for number in range(self.history + 1, self.history + 1 + count)
        ]

    def commits_held(self, client: Client) -> int:
        return int(client.send(self.load())["metadata"]["last-sequence-number"]) - self.history

    def _appends(self, first: int, last: int) -> list[Json]:
        added = [{"action": "add-snapshot", "snapshot": self._snapshot(n)} for n in range(first, last + 1)]
        branch = {"ref-name": "main", "type": "branch", "snapshot-id": snapshot_id(last)}
        return [*added, {"action": "set-snapshot-ref", **branch}]

    def _snapshot(self, number: int) -> Json:
        parent = {"parent-snapshot-id": snapshot_id(number - 1)} if number > 1 else {}
        return parent | {
            "snapshot-id": snapshot_id(number),
            "sequence-number": number,
            "timestamp-ms": time.time_ns() // 1_000_000,
            "manifest-list": f"{self.location}/metadata/snap-{snapshot_id(number)}-1-{uuid.uuid4()}.avro",
            "summary": summary(number),
            "schema-id": 0,
        }


def removal(number: int) -> Json:
    return {"action": "remove-snapshots", "snapshot-ids": [snapshot_id(number)]}
