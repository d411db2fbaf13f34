"""How long a large scan takes to plan, for a client that plans itself and for one that asks Nunatak."""

import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.expressions import AlwaysTrue, BooleanExpression
from pyiceberg.expressions.parser import parse

from client import Failed, log_in
from lab import CATALOG, Lab, Nunatak, new_folder
from report import Effort, figure, print_table
from support import large_table
from support.servers import upstreams

MANIFESTS = 500
FILES_IN_EACH = 200
TABLE = "planning.events"
# A Timing is the number of files in a plan, and the milliseconds that the plan took.
Timing = tuple[int, float]


def pyiceberg_catalog(nunatak: Nunatak, mode: str) -> Catalog:
    uri = nunatak.server.uri
    settings = {"token": log_in(uri, nunatak.credential), "scan-planning-mode": mode}
    return load_catalog(mode, uri=uri, warehouse=CATALOG, **settings)


def with_pyiceberg(
    nunatak: Nunatak, mode: str, condition: BooleanExpression, seconds: int
) -> Iterator[Timing]:
    table = pyiceberg_catalog(nunatak, mode).load_table(TABLE)
    end = time.monotonic() + seconds
    rounds = 0
    while (rounds := rounds + 1) <= 4 or time.monotonic() < end:
        start = time.perf_counter()
        files = len(list(table.scan(condition).plan_files()))
        yield files, (time.perf_counter() - start) * 1000


def with_java(nunatak: Nunatak, mode: str, condition: BooleanExpression, seconds: int) -> Iterator[Timing]:
    uri = nunatak.server.uri
    classpath = ":".join(f"{upstreams.jars(name)}/*" for name in ("rest", "rest-backends"))
    command = ["java", "-classpath", classpath, str(Path(__file__).with_name("PlanTimer.java")), uri, CATALOG]
    # Java gets three times as long as PyIceberg, because its JIT compiler has to warm up.
    command += [log_in(uri, nunatak.credential), mode, TABLE, condition.model_dump_json(), str(3 * seconds)]
    with upstreams.process_options(new_folder(), {}) as options:
        printed = subprocess.run(
            command, check=True, text=True, **options | {"stdout": subprocess.PIPE}
        ).stdout
    for files, milliseconds in map(str.split, printed.splitlines()):
        yield int(files), float(milliseconds)


def warm(timings: Iterator[Timing], files: int) -> float:
    """Checks each plan's number of files, and returns the median time of the later half of the plans."""
    taken = list(timings)
    if wrong := {found for found, _ in taken} - {files}:
        raise Failed(f"a plan had {wrong} files, not {files}")
    return statistics.median(milliseconds for _, milliseconds in taken[len(taken) // 2 :])


def planning(lab: Lab, effort: Effort) -> None:
    manifests = max(MANIFESTS // effort.shrink, 2)
    day = large_table.day(manifests // 2)
    row = manifests // 2 * FILES_IN_EACH * large_table.ROWS_PER_FILE
    scans = {
        "One row, by statistics": (parse(f"id = {row}"), 1),
        "One row of one day": (parse(f"day = '{day}' and id = {row}"), 1),
        "One day": (parse(f"day = '{day}'"), FILES_IN_EACH),
        "Everything": (AlwaysTrue(), manifests * FILES_IN_EACH),
    }

    def rows(nunatak: Nunatak) -> Iterator[list[str | float]]:
        for name, (condition, files) in scans.items():
            with nunatak.replica() as fresh:
                _, cold = next(with_pyiceberg(fresh, "server", condition, 0))
            cells: list[str | float] = [name, f"{files:,}", cold]
            for client in (with_pyiceberg, with_java):
                own, served = (
                    warm(client(nunatak, mode, condition, effort.seconds), files)
                    for mode in ("client", "server")
                )
                cells += [own, served, own / served]
            yield cells

    with lab.nunatak() as nunatak:
        large_table.create(pyiceberg_catalog(nunatak, "client"), TABLE, manifests, FILES_IN_EACH)
        header = [
            "Scan",
            "Files",
            "Cold",
            "PyIceberg",
            "with Nunatak",
            "Ratio",
            "Java",
            "with Nunatak",
            "Ratio",
        ]
        print_table("Milliseconds to plan", header, rows(nunatak))
        print(f"\nThe server's memory peaked at {figure(nunatak.memory_mb('VmHWM'))} MB.")
