"""How many commits one table takes from many writers, on a store that needs 50 ms for each call."""

import contextlib
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import CommitFailedException

from client import Client, Failed, Measurement, Request, log_in
from lab import CATALOG, Lab, Nunatak, new_folder
from report import Effort, print_table
from support.servers import s3, upstreams
from support.slow_proxy import SlowProxy
from support.tables import ARROW_SCHEMA, ids_in, rows
from tables import SCHEMA, Table, new_namespace
from workloads import SHORT_HISTORY, check_counted, counting_writers

DELAY_SECONDS = 0.05
WRITERS = 64
APPENDERS = 32
APPENDS_EACH = 3
MERGING = {"nunatak.merge-appends": "true"}
NO_RETRIES = {"commit.retry.num-retries": "0"}
Row = list[str | float]


def keys_for(lab: Lab) -> dict[str, str]:
    """Clients get the store's own keys, as they have to with the reference server."""
    for_java = {"s3.path-style-access": "true", "client.region": "us-east-1"}
    return {**s3.owners_io_settings(lab.s3_endpoint), **for_java}


def commits(client: Client, writers: int, seconds: int) -> Measurement:
    table = Table.create(client, new_namespace(client), "t", SHORT_HISTORY)
    measured = client.in_order(counting_writers(table, writers, seconds), seconds)
    check_counted(client, table, measured.requests)
    return measured


def java_appends(
    client: Client, connection: dict[str, str], properties: dict[str, str], effort: Effort
) -> Row:
    """Returns the appends that were accepted and refused, and those accepted in a second."""
    namespace = new_namespace(client)
    body = {"name": "t", "schema": SCHEMA, "properties": properties}
    client.send(Request("POST", f"namespaces/{namespace}/tables", body))
    seconds = 5 * effort.seconds
    classpath = ":".join(f"{upstreams.jars(name)}/*" for name in ("rest", "rest-backends"))
    # One process stands for many, each of which would have threads of its own to read manifests.
    command = ["java", "-Diceberg.worker.num-threads=128", "-classpath", classpath]
    command += [str(Path(__file__).with_name("AppendCounter.java")), f"{namespace}.t"]
    command += [str(APPENDERS), str(seconds), str(seconds), *map("=".join, connection.items())]
    with upstreams.process_options(new_folder(), {}) as options:
        finished = subprocess.run(command, check=True, text=True, **options | {"stdout": subprocess.PIPE})
    measured, accepted, refused = map(int, finished.stdout.split())
    metadata = client.send(Request("GET", f"namespaces/{namespace}/tables/t"))["metadata"]
    (head,) = [
        each for each in metadata["snapshots"] if each["snapshot-id"] == metadata["current-snapshot-id"]
    ]
    if int(head["summary"]["total-records"]) != accepted:
        raise Failed(f"{accepted} appends were accepted, and the table has {head['summary']}")
    return [f"{accepted:,}", f"{refused:,}", measured / seconds]


def pyiceberg_appends(nunatak: Nunatak, connection: dict[str, str], properties: dict[str, str]) -> Row:
    catalog = load_catalog("bench", **connection)
    name = f"{new_namespace(nunatak.client())}.t"
    table = catalog.create_table(name, ARROW_SCHEMA, properties=properties)

    def append(row: int) -> bool:
        try:
            catalog.load_table(name).append(rows(row))
        except CommitFailedException:
            return False
        return True

    with ThreadPoolExecutor(APPENDERS) as pool:
        outcomes = list(pool.map(append, range(APPENDERS * APPENDS_EACH)))
    if ids_in(table) != [row for row, is_accepted in enumerate(outcomes) if is_accepted]:
        raise Failed("the table does not have exactly the rows that were accepted")
    return [str(outcomes.count(True)), str(outcomes.count(False)), ""]


def appends(lab: Lab, nunatak: Nunatak, effort: Effort) -> Iterator[Row]:
    uri = nunatak.server.uri
    connection = keys_for(lab) | {"uri": uri, "warehouse": CATALOG, "token": log_in(uri, nunatak.credential)}
    for title, merging in (("Nunatak", {}), ("Nunatak, merging", MERGING)):
        yield [title, "PyIceberg", "0", *pyiceberg_appends(nunatak, connection, merging | NO_RETRIES)]
    merged = java_appends(nunatak.client(), connection, MERGING | NO_RETRIES, effort)
    yield ["Nunatak, merging", "Java", "0", *merged]
    with lab.reference() as reference:
        retried = java_appends(Client(reference.uri), keys_for(lab) | {"uri": reference.uri}, {}, effort)
        yield ["Reference", "Java", "4", *retried]


def many_writers(lab: Lab, effort: Effort) -> None:
    with contextlib.closing(SlowProxy(lab.s3_endpoint)) as proxy, proxy.slowed(DELAY_SECONDS):
        slow_lab = Lab(proxy.url)
        with slow_lab.nunatak() as nunatak:
            runs = {
                count: partial(commits, nunatak.client(), count, effort.seconds) for count in (1, WRITERS)
            }
            measured = effort.compare(runs)
            print_table(
                "Commits to one table, on a store with 50 ms a call",
                ["Writers", "Commits a second", "Ratio", "p50 ms", "p99 ms"],
                (
                    [
                        str(count),
                        each.per_second,
                        each.per_second / measured[1].per_second,
                        each.p50_ms,
                        each.p99_ms,
                    ]
                    for count, each in measured.items()
                ),
            )
            print_table(
                f"{APPENDERS} appenders on one table, on that store",
                ["Catalog", "Client", "Retries", "Accepted", "Refused", "Appends a second"],
                appends(slow_lab, nunatak, effort),
            )
