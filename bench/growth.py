"""How Nunatak's speed changes with the numbers of tables, snapshots and replicas."""

import contextlib
import itertools
import statistics
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from client import Measurement, Request, exchange, log_in
from lab import CATALOG, Lab, Nunatak
from report import Effort, print_table
from support.servers.postgres import psql
from tables import Table, creation, new_namespace, removal
from workloads import SHORT_HISTORY, Workloads, check_counted, counting_writers

NAMESPACES = [f"n{number}" for number in range(10)]


class SeededCatalog:
    """A Nunatak whose database was filled by `seed.sql`, which is far quicker than the API."""

    def __init__(self, nunatak: Nunatak, tables: int, principals: int, seconds: int) -> None:
        self.nunatak = nunatak
        self.client = nunatak.client()
        self.seconds = seconds
        self.as_root = {"Authorization": f"Bearer {nunatak.server.token()}"}
        self.new_names = (f"t{number}-new" for number in itertools.count())
        for namespace in NAMESPACES:
            self.client.send(Request("POST", "namespaces", {"namespace": [namespace]}))
        Table.create(self.client, NAMESPACES[0], "template", SHORT_HISTORY)
        sizes = [f"--set=tables={tables}", f"--set=principals={principals}"]
        psql(nunatak.database, *sizes, "--file", Path(__file__).with_name("seed.sql"))

        secret = nunatak.credential.partition(":")[2]
        tokens = [log_in(nunatak.server.uri, f"p{person}:{secret}") for person in range(principals)]
        self.loads = [
            Request(
                "GET",
                f"namespaces/n{number % 10}/tables/t{number}",
                headers={"Authorization": f"Bearer {token}"},
            )
            for nth in range(10)
            for person, token in enumerate(tokens)
            for number in [(person * 100 + nth) * 7919 % tables]
        ]
        self.pages = [page for namespace in NAMESPACES for page in self._pages_of(namespace)]

    def _pages_of(self, namespace: str) -> Iterator[Request]:
        """Eight full pages, spread evenly over the namespace."""
        listing = f"namespaces/{namespace}/tables?pageToken="
        step = len(self.client.send(Request("GET", listing.partition("?")[0]))["identifiers"]) // 10
        token = ""
        for _ in range(8):
            yield Request("GET", f"{listing}{token}&pageSize=100")
            token = self.client.send(Request("GET", f"{listing}{token}&pageSize={step}"))["next-page-token"]

    def load(self, connections: int = 1) -> Measurement:
        return self.client.loop(self.loads, connections, self.seconds)

    def list_page(self) -> Measurement:
        return self.client.loop(self.pages, 1, self.seconds)

    def create(self) -> Measurement:
        """Creates only a few tables, so that the smaller catalog stays small."""
        names = itertools.islice(self.new_names, 300)
        return self.client.in_order([[creation(NAMESPACES[0], name) for name in names]], self.seconds)

    def commit(self) -> Measurement:
        return Workloads(self.client, self.seconds).commit(1, SHORT_HISTORY)

    def change_one_role(self) -> None:
        for method in ("PUT", "POST"):
            url = f"{self.nunatak.server.origin}/api/management/v1/catalogs/{CATALOG}/catalog-roles/p0/grants"
            exchange(method, url, b'{"grant": {"type": "catalog", "privilege": "VIEW_LIST"}}', self.as_root)

    def change_every_role(self) -> None:
        """Makes the worst kind of change, as if all the readers shared the role that changes."""
        versions = "UPDATE catalog_roles SET grants_version = grants_version + 1"
        psql(
            self.nunatak.database,
            "--command",
            f"UPDATE server_state SET access_epoch = access_epoch + 1; {versions}",
        )

    def load_during(self, change: Callable[[], None]) -> Measurement:
        done = threading.Event()

        def change_grants() -> None:
            while not done.wait(1):
                change()

        with ThreadPoolExecutor() as pool:
            changing = pool.submit(change_grants)
            try:
                return self.load(32)
            finally:
                done.set()
                changing.result()


def tables(lab: Lab, effort: Effort) -> None:
    sizes = [max(1000, 10_000 // effort.shrink), 1_000_000 // effort.shrink]
    principals = 1000 // effort.shrink
    with contextlib.ExitStack() as stack:
        small, large = (
            SeededCatalog(stack.enter_context(lab.nunatak()), size, principals, effort.seconds)
            for size in sizes
        )

        def row(name: str, measure: Callable[[SeededCatalog], Measurement]) -> list[str | float]:
            before, after = effort.compare({0: partial(measure, small), 1: partial(measure, large)}).values()
            return [name, before.p50_ms, after.p50_ms, after.p50_ms / before.p50_ms]

        measures = {
            "Load": SeededCatalog.load,
            "List page": SeededCatalog.list_page,
            "Create": SeededCatalog.create,
            "Commit": SeededCatalog.commit,
        }
        header = ["One client", *(f"{size:,} tables" for size in sizes), "Ratio"]
        print_table(
            "Median milliseconds as the catalog grows", header, itertools.starmap(row, measures.items())
        )

        loads = effort.compare(
            {
                "None": partial(large.load, 32),
                "To one role, each second": partial(large.load_during, large.change_one_role),
                "To every role, each second": partial(large.load_during, large.change_every_role),
            }
        )
        print_table(
            f"Loads by {principals:,} principals among {sizes[1]:,} tables",
            ["Grant changes", "Loads a second", "p50 ms", "p99 ms"],
            ([name, each.per_second, each.p50_ms, each.p99_ms] for name, each in loads.items()),
        )


def snapshots(lab: Lab, effort: Effort) -> None:
    def measure(nunatak: Nunatak, history: int) -> list[float]:
        client = nunatak.client()
        namespace = new_namespace(client)
        streamed, *expired = (
            Table.create(client, namespace, f"t{n}", history) for n in range(1 + effort.rounds)
        )
        with nunatak.replica() as fresh:
            writer = fresh.client()
            idle = fresh.memory_mb("VmRSS")
            commits = writer.in_order([streamed.streaming_commits(200)], effort.seconds)
            memory = fresh.memory_mb("VmHWM") - idle
        # An expiry has one update for each snapshot, as Java sends it.
        expiries = [table.commit([removal(n + 1) for n in range(history // 2)]) for table in expired]
        expiry = statistics.median(client.in_order([[request]], 2).p50_ms for request in expiries)
        return [commits.bytes_each / 1e6, commits.p50_ms, memory, expiry]

    histories = [2000 // effort.shrink, 20_000 // effort.shrink]
    with lab.nunatak() as nunatak:
        short, long = (measure(nunatak, history) for history in histories)
    names = [
        "Metadata, MB",
        "Commit, median ms",
        "Peak memory above idle, MB",
        "Expiring half in one commit, ms",
    ]
    print_table(
        "As one table's history grows",
        ["", *(f"{history:,} snapshots" for history in histories), "Ratio"],
        (
            [name, before, after, after / before]
            for name, before, after in zip(names, short, long, strict=True)
        ),
    )


def replicas(lab: Lab, effort: Effort) -> None:
    """32 writers on one table, half of them at each of two replicas. A single refusal fails the run."""
    with lab.nunatak() as first, first.replica() as second, ThreadPoolExecutor() as pool:
        clients = [first.client(), second.client()]
        table = Table.create(clients[0], new_namespace(clients[0]), "t", SHORT_HISTORY)
        scripts = counting_writers(table, 32, effort.seconds)
        running = [
            pool.submit(client.in_order, scripts[n::2], effort.seconds) for n, client in enumerate(clients)
        ]
        measured = [each.result() for each in running]
        check_counted(clients[0], table, sum(each.requests for each in measured))
    print_table(
        "32 writers on one table, through two replicas",
        ["Replica", "Commits a second", "p50 ms", "p99 ms"],
        ([str(n + 1), each.per_second, each.p50_ms, each.p99_ms] for n, each in enumerate(measured)),
    )
