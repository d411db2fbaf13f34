"""Whether memory, threads and open files stay flat over a million mixed requests, with jobs running."""

import contextlib
import itertools
import random
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from client import Client, Failed, Request
from lab import CATALOG, Lab, Nunatak
from report import Effort, print_table
from support.jobs import EXPIRE, run_job
from support.tables import ids_in, new_table, rows
from tables import Table, new_namespace
from workloads import GZIP, LONG_HISTORY, SHORT_HISTORY, VENDED

REQUESTS = 1_000_000
STAGES = 10
TABLES = 100
JOBS = [{"operation": "compact", "minInputFiles": 2}, {"operation": "rewrite-manifests"}, EXPIRE]
JOBS += [{"operation": "remove-orphans"}]


def mixed_requests(client: Client, shrink: int) -> list[Request]:
    """Requests that can be repeated for ever. About one in fifty is a commit."""
    namespace = new_namespace(client)
    tables = [Table.create(client, namespace, f"t{n}", SHORT_HISTORY) for n in range(TABLES // shrink + 1)]
    long_history = Table.create(client, namespace, "long", LONG_HISTORY // shrink)
    report = {"report-type": "scan-report", "metrics": {"result-data-files": {"value": 3}}}
    requests = [
        long_history.load(GZIP),
        long_history.commit([{"action": "set-properties", "updates": {"k": "v"}}]),
    ]
    for table in tables:
        requests += [table.load(), table.load(GZIP), table.load(VENDED)] * 12
        requests += [Request("GET", f"{table.path}?snapshots=refs")] * 4
        requests += [
            Request("GET", f"namespaces/{namespace}/tables"),
            Request("GET", f"namespaces/{namespace}"),
        ] * 4
        requests += [Request("POST", f"{table.path}/metrics", report)]
        requests += [table.commit([{"action": "set-properties", "updates": {"k": "v"}}])]
    random.Random(1).shuffle(requests)
    return requests


class Churn:
    """Creates, fills, plans, maintains and purges one real table after another."""

    def __init__(self, nunatak: Nunatak) -> None:
        self.server = nunatak.server
        self.stop = threading.Event()
        self.jobs = 0

    def run(self) -> None:
        self.server.hold_no_drops(CATALOG)
        for number in itertools.count():
            if self.stop.is_set():
                return
            name = f"churn.t{number}"
            table = new_table(self.server, CATALOG, name)
            for row in range(3):
                table.append(rows(row))
            api = self.server.api(CATALOG)
            api("POST", f"namespaces/churn/tables/t{number}/plan", {}).raise_for_status()
            for request in JOBS:
                job = run_job(self.server, request, CATALOG, name)
                if job["state"] != "finished":
                    raise Failed(f"a job failed: {job}")
            if ids_in(table) != [0, 1, 2]:
                raise Failed(f"{name} has lost rows")
            table.catalog.purge_table(name)
            self.jobs += len(JOBS) + 1


@contextlib.contextmanager
def churning(nunatak: Nunatak) -> Iterator[Churn]:
    churn = Churn(nunatak)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(churn.run)
        try:
            yield churn
        finally:
            churn.stop.set()
        running.result()


def soak(lab: Lab, effort: Effort) -> None:
    # A cache keeps old versions until it is full. A small one fills early, so that any later growth
    # is a leak.
    with lab.nunatak(memory_limit="512MB", cache_size="16MB") as nunatak, churning(nunatak) as churn:
        nunatak.server.grant(CATALOG, "user", "NAMESPACE_READ_PROPERTIES")
        requests = mixed_requests(nunatak.client(), effort.shrink)
        process = Path(f"/proc/{nunatak.server.process.pid}")

        def stages() -> Iterator[list[str | float]]:
            sent = 0
            for stage in range(1, STAGES + 1):
                began = time.perf_counter()
                sent_before = sent
                while sent == sent_before or sent < REQUESTS // effort.shrink * stage // STAGES:
                    sent += nunatak.client().loop(requests, 32, effort.seconds, warm_up=False).requests
                rate = (sent - sent_before) / (time.perf_counter() - began)
                reserved = nunatak.server.metric("nunatak_memory_reserved_bytes") / 2**20
                counts = [str(len(list((process / part).iterdir()))) for part in ("task", "fd")]
                memory = [nunatak.memory_mb("VmRSS"), nunatak.memory_mb("VmHWM"), reserved]
                yield [f"{sent:,}", f"{churn.jobs:,}", rate, *memory, *counts]

        header = ["Requests", "Jobs", "Requests a second", "Resident MB", "Peak MB", "Reserved MB"]
        print_table("A soak under a limit of 512 MB", [*header, "Threads", "Open files"], stages())
