"""Whether time and memory grow in proportion to the input, and whether other requests wait meanwhile."""

import json
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from client import Client, Json, Request, download, exchange
from lab import CATALOG, Lab, Nunatak
from report import Effort, print_table
from support.console import signed_in
from support.large_bodies import TABLE_UPDATES, VIEW_VERSION, column, compact, numbered
from tables import Table, creation, new_namespace, removal

Work = Callable[[], object]
# A case sets its input up through one server, and returns what makes the work for another.
Case = Callable[[Client, int], Callable[[Nunatak], Work]]


@dataclass(frozen=True)
class Cost:
    milliseconds: float
    megabytes: float
    probe_ms: float


def repeated(template: object, count: int) -> list[Json]:
    return [json.loads(numbered(compact(template), number)) for number in range(1, count + 1)]


def sending(request: Request) -> Callable[[Nunatak], Work]:
    """The body is encoded beforehand, and the reply is not parsed, so that Python's time stays out."""
    body = None if request.body is None else compact(request.body).encode()

    def for_server(nunatak: Nunatak) -> Work:
        client = nunatak.client()
        return partial(download, request.method, f"{client.base}/{request.path}", body, client.headers)

    return for_server


def commit_of(kind: str) -> Case:
    def case(client: Client, count: int) -> Callable[[Nunatak], Work]:
        namespace = new_namespace(client)
        create = {"name": "t", "schema": {"fields": [column("id", "long", 1)]}}
        client.send(Request("POST", f"namespaces/{namespace}/tables", create))
        group = TABLE_UPDATES[kind]
        updates = [update for each in repeated(group, count // len(group)) for update in each]
        return sending(Request("POST", f"namespaces/{namespace}/tables/t", {"updates": updates}))

    return case


def view_versions(client: Client, count: int) -> Callable[[Nunatak], Work]:
    views = f"namespaces/{new_namespace(client)}/views"
    client.send(Request("POST", views, {"name": "v", "schema": {"fields": []}, "view-version": VIEW_VERSION}))
    updates = repeated({"action": "add-view-version", "view-version": VIEW_VERSION}, count)
    return sending(Request("POST", f"{views}/v", {"updates": updates}))


def wide_table(client: Client, count: int) -> Callable[[Nunatak], Work]:
    body = {"name": "t", "schema": {"fields": repeated(column(), count)}}
    return sending(Request("POST", f"namespaces/{new_namespace(client)}/tables", body))


def transaction(client: Client, count: int) -> Callable[[Nunatak], Work]:
    namespace = new_namespace(client)
    updates = repeated(TABLE_UPDATES["properties"][0], 1)
    changes = []
    for number in range(count):
        client.send(creation(namespace, f"t{number}"))
        changes.append({"identifier": {"namespace": [namespace], "name": f"t{number}"}, "updates": updates})
    return sending(Request("POST", "transactions/commit", {"table-changes": changes}))


def with_history(client: Client, count: int) -> Table:
    return Table.create(client, new_namespace(client), "t", count)


def expiry(client: Client, count: int) -> Callable[[Nunatak], Work]:
    return sending(with_history(client, count).commit([removal(number) for number in range(1, count)]))


def load(client: Client, count: int) -> Callable[[Nunatak], Work]:
    return sending(with_history(client, count).load())


def console_page(client: Client, count: int) -> Callable[[Nunatak], Work]:
    table = with_history(client, count)

    def for_server(nunatak: Nunatak) -> Work:
        console = f"{nunatak.server.origin}/console"
        browser = signed_in(console, nunatak.server.credential)
        return lambda: browser.get(f"{console}/catalogs/{CATALOG}/{table.path}").raise_for_status()

    return for_server


# Each case has its name, and a size that is already large for real tables.
CASES: list[tuple[str, int, Case]] = [
    *(
        (f"A commit's updates of {kind}", 1000, commit_of(kind))
        for kind in TABLE_UPDATES
        if kind != "removals of snapshots"
    ),
    ("A commit's view versions", 1000, view_versions),
    ("A new table's columns", 10_000, wide_table),
    ("A transaction's tables", 100, transaction),
    ("Snapshots that a commit removes", 3000, expiry),
    ("Snapshots of a loaded table", 3000, load),
    ("Snapshots of a table in the console", 3000, console_page),
]


def cost_of(nunatak: Nunatak, for_server: Callable[[Nunatak], Work]) -> Cost:
    """Does the work on a new process with nothing cached, while another client probes that process."""
    with nunatak.replica(jobs="none") as fresh:
        work = for_server(fresh)
        # The first request that reaches the store sets up its client.
        client = fresh.client()
        client.send(creation(new_namespace(client), "first"))
        # This resets the process's peak to what it has now.
        Path(f"/proc/{fresh.server.process.pid}/clear_refs").write_text("5")
        idle = fresh.memory_mb("VmRSS")
        done = threading.Event()
        waits = []

        def probe() -> None:
            while True:
                asked = time.perf_counter()
                exchange("GET", f"{fresh.server.origin}/health/live", None, {})
                waits.append(time.perf_counter() - asked)
                if done.wait(0.005):
                    return

        prober = threading.Thread(target=probe)
        prober.start()
        began = time.perf_counter()
        try:
            work()
            elapsed = time.perf_counter() - began
        finally:
            done.set()
            prober.join()
        return Cost(elapsed * 1000, fresh.memory_mb("VmHWM") - idle, max(waits) * 1000)


def linearity(lab: Lab, effort: Effort) -> None:
    with lab.nunatak() as nunatak:
        nunatak.server.grant(CATALOG, "user", "VIEW_FULL_METADATA")
        client = nunatak.client()

        def median_cost(case: Case, size: int) -> Cost:
            costs = [cost_of(nunatak, case(client, size)) for _ in range(effort.rounds)]
            return Cost(
                statistics.median(cost.milliseconds for cost in costs),
                statistics.median(cost.megabytes for cost in costs),
                max(cost.probe_ms for cost in costs),
            )

        def rows() -> Iterator[list[str | float]]:
            for name, usual, case in CASES:
                size = max(2, usual // effort.shrink)
                small = median_cost(case, size)
                large = median_cost(case, 10 * size)
                times = [small.milliseconds, large.milliseconds, large.milliseconds / small.milliseconds]
                yield [name, f"{size:,}", *times, small.megabytes, large.megabytes, large.probe_ms]

        header = ["What grows", "Size", "ms", "ms at 10×", "Ratio", "MB", "MB at 10×", "Slowest probe, ms"]
        print_table("Time and memory at ten times the size", header, rows())
