"""The workloads that any Iceberg REST catalog can be given.

A workload is one kind of request, sent as fast as the catalog answers. `BY_NAME` lists them under
the names that `--only` takes. A workload of commits checks afterwards that the tables hold them.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

from client import DELEGATION, Client, Failed, Measurement, Request
from tables import Table, new_namespace

SHORT_HISTORY = 10
LONG_HISTORY = 2000
GZIP = {"Accept-Encoding": "gzip"}
VENDED = {DELEGATION: "vended-credentials"}
# Commits are prepared beforehand, for this rate from all writers together.
MOST_COMMITS_PER_SECOND = 8000


class Workloads:
    def __init__(self, client: Client, seconds: int, shrink: int = 1) -> None:
        self.client = client
        self.seconds = seconds
        self.table_count = max(2, 200 // shrink)
        self.long_history = max(SHORT_HISTORY, LONG_HISTORY // shrink)

    @cached_property
    def namespace(self) -> str:
        return new_namespace(self.client)

    @cached_property
    def small_tables(self) -> list[Table]:
        return [
            Table.create(self.client, self.namespace, f"t{n}", SHORT_HISTORY) for n in range(self.table_count)
        ]

    @cached_property
    def long_table(self) -> Table:
        return Table.create(self.client, new_namespace(self.client), "t", self.long_history)

    def load(
        self, tables: list[Table], connections: int, headers: dict[str, str] | None = None
    ) -> Measurement:
        return self.client.loop([table.load(headers) for table in tables], connections, self.seconds)

    def load_vended(self) -> Measurement | None:
        """Returns None for a catalog that vends nothing, whose figure would be that of a plain load."""
        reply = self.client.send(self.small_tables[0].load(VENDED))
        return self.load(self.small_tables, 32, VENDED) if reply.get("storage-credentials") else None

    def list_pages(self, sizes: Sequence[int], headers: dict[str, str] | None = None) -> Measurement:
        path = f"{self.small_tables[0].path.rpartition('/')[0]}?pageToken=&pageSize="
        pages = [Request("GET", f"{path}{size}", headers=headers or {}) for size in sizes]
        return self.client.loop(pages, 32, self.seconds)

    def commit(self, writers: int, history: int, headers: dict[str, str] | None = None) -> Measurement:
        namespace = new_namespace(self.client)
        tables = [Table.create(self.client, namespace, f"t{n}", history) for n in range(writers)]
        each = MOST_COMMITS_PER_SECOND * self.seconds // writers
        measured = self.client.in_order(
            [table.streaming_commits(each, headers) for table in tables], self.seconds
        )
        held = [table.commits_held(self.client) for table in tables]
        if sum(held) < measured.requests:
            raise Failed(f"{measured.requests} commits were acknowledged, and the tables hold {sum(held)}")
        if each in held:
            raise Failed("a writer ran out of commits; raise MOST_COMMITS_PER_SECOND")
        return measured

    def commit_to_one_table(self) -> Measurement:
        table = Table.create(self.client, new_namespace(self.client), "t", SHORT_HISTORY)
        measured = self.client.in_order(counting_writers(table, 32, self.seconds), self.seconds)
        check_counted(self.client, table, measured.requests)
        return measured


def counting_writers(table: Table, writers: int, seconds: int) -> list[list[Request]]:
    """Commits that never conflict: each writer counts up in a property of its own."""
    counts = range(1, MOST_COMMITS_PER_SECOND * seconds // writers)
    return [
        [table.commit([{"action": "set-properties", "updates": {f"writer-{w}": str(n)}}]) for n in counts]
        for w in range(writers)
    ]


def check_counted(client: Client, table: Table, acknowledged: int) -> None:
    """Checks that the writers' counters add up to the acknowledged commits.

    A writer's next commit would hide a lost one, so this catches only gross failures.
    """
    properties = client.send(table.load())["metadata"]["properties"]
    held = sum(int(count) for key, count in properties.items() if key.startswith("writer-"))
    if held < acknowledged:
        raise Failed(f"{acknowledged} commits were acknowledged, and the table holds {held}")


BY_NAME: dict[str, Callable[[Workloads], Measurement | None]] = {
    "load": lambda on: on.load(on.small_tables, 32),
    "load-one-client": lambda on: on.load(on.small_tables, 1),
    "load-vended": Workloads.load_vended,
    "load-gzip": lambda on: on.load(on.small_tables, 32, GZIP),
    "load-long-history": lambda on: on.load([on.long_table], 8),
    "load-long-history-gzip": lambda on: on.load([on.long_table], 8, GZIP),
    "list": lambda on: on.list_pages([100]),
    "list-gzip": lambda on: on.list_pages([100], GZIP),
    # No two clients ask for the same page at the same time.
    "list-different": lambda on: on.list_pages(range(68, 133)),
    "commit": lambda on: on.commit(8, SHORT_HISTORY),
    "commit-long-history": lambda on: on.commit(2, on.long_history),
    "commit-long-history-gzip": lambda on: on.commit(2, on.long_history, GZIP),
    "commit-one-table": Workloads.commit_to_one_table,
}
