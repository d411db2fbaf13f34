"""Measures Nunatak beside its peers, or any Iceberg REST catalog. docs/performance.md gives the method."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from client import Client, Failed, Measurement, log_in
from report import Effort, print_table
from workloads import BY_NAME, Workloads

STUDIES = ["tables", "snapshots", "replicas", "federation", "cache", "start", "planning", "compaction"]
STUDIES += ["sorting", "browsing", "inspection", "slow_store", "many_writers", "linearity", "soak"]
STUDIES += ["restrictions"]


def throughput(catalogs: dict[str, Client], names: list[str], effort: Effort) -> None:
    """Runs the named workloads on each catalog, and compares the first catalog with the others."""
    on = {name: Workloads(client, effort.seconds, effort.shrink) for name, client in catalogs.items()}
    subject, *peers = on

    def measure(name: str, catalog: str) -> Measurement | None:
        try:
            return BY_NAME[name](on[catalog])
        except Failed as failure:
            if catalog == subject:
                raise
            print(f"{catalog} has no figure for this round of {name}: {failure}", file=sys.stderr)
            return None

    def rows() -> Iterator[list[str | float]]:
        for name in names:
            measured = effort.compare({key: partial(measure, name, key) for key in on})
            if not (own := measured.get(subject)):
                continue
            row: list[str | float] = [
                f"`{name}`",
                own.bytes_each / 1000,
                own.per_second,
                own.p50_ms,
                own.p99_ms,
            ]
            for other in map(measured.get, peers):
                row += [other.per_second, own.per_second / other.per_second] if other else ["", ""]
            yield row

    header = ["Workload", "KB each", subject, "p50 ms", "p99 ms"]
    print_table("Requests a second", header + [title for peer in peers for title in (peer, "Ratio")], rows())


def in_the_lab(names: list[str], effort: Effort, lakekeeper: Path | None) -> None:
    """Starts Nunatak and its peers, and runs the named workloads and studies on them."""
    # These modules are imported only here, so that a catalog that is already running can be
    # measured with no Python packages installed.
    import footprint
    import growth
    from browsing import browsing
    from compaction import compaction, sorting
    from inspection import inspection
    from lab import Lab
    from linearity import linearity
    from many_writers import many_writers
    from planning import planning
    from restrictions import restrictions
    from slow_store import slow_store
    from soak import soak

    with Lab.open() as lab:
        if workloads := [name for name in names if name in BY_NAME]:
            with contextlib.ExitStack() as stack:
                catalogs = {"Nunatak": stack.enter_context(lab.nunatak()).client()}
                if lakekeeper:
                    catalogs["Lakekeeper"] = stack.enter_context(lab.lakekeeper(lakekeeper.resolve()))
                catalogs["Reference"] = Client(stack.enter_context(lab.reference()).uri)
                throughput(catalogs, workloads, effort)
        studies = [growth.tables, growth.snapshots, growth.replicas, browsing, inspection]
        studies += [slow_store, many_writers, linearity, soak, planning, compaction, sorting, restrictions]
        for study in [*studies, footprint.federation, footprint.cache, footprint.start]:
            if study.__name__ in names:
                study(lab, effort)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser("bench/run", description=__doc__)
    parser.add_argument(
        "uri", nargs="?", help="a running catalog, as clients name it; it keeps the tables made"
    )
    parser.add_argument("--warehouse", help="with a URI")
    parser.add_argument(
        "--credential", default=os.environ.get("NUNATAK_CREDENTIAL"), help="ID:SECRET, or NUNATAK_CREDENTIAL"
    )
    parser.add_argument("--token", help="a bearer token, in place of a credential")
    parser.add_argument("--lakekeeper", type=Path, metavar="BINARY", help="without a URI: also start this")
    parser.add_argument(
        "--only", help=f"some of {', '.join(BY_NAME)}, and without a URI {', '.join(STUDIES)}"
    )
    parser.add_argument("--seconds", type=positive, default=5, help="of each measurement (5)")
    parser.add_argument("--rounds", type=positive, default=3, help="of which the median is given (3)")
    parser.add_argument(
        "--shrink", type=positive, default=1, help="divide the sizes by this, for a trial run"
    )
    options = parser.parse_args()

    known = [*BY_NAME, *([] if options.uri else STUDIES)]
    names = [name.strip() for name in options.only.split(",")] if options.only else known
    if unknown := [name for name in names if name not in known]:
        parser.error(f"--only takes {', '.join(known)}; not {', '.join(unknown)}")
    effort = Effort(options.seconds, options.rounds, options.shrink)
    try:
        if options.uri:
            token = options.token or (options.credential and log_in(options.uri, options.credential))
            throughput({"Catalog": Client(options.uri, options.warehouse, token)}, names, effort)
        else:
            in_the_lab(names, effort, options.lakekeeper)
    except Failed as failure:
        sys.exit(f"bench/run: {failure}")


if __name__ == "__main__":
    main()
