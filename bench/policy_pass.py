"""How long a policy's pass over many empty tables takes."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

from client import Failed
from lab import CATALOG, Nunatak
from support.replies import ok
from support.servers.postgres import query
from tables import creation, new_namespace

CREATORS = 32
GIVE_UP_AFTER_SECONDS = 600


def policy_pass_seconds(nunatak: Nunatak, tables: int, slow_store: AbstractContextManager[object]) -> float:
    """The time from attaching a policy until each of its new, empty tables has a finished job.

    The policy is applied by a new replica, so no table is cached. Its settings are the defaults,
    except that it looks for due jobs every second. The given server must apply no policies itself.
    `slow_store` is entered once the tables have been made.
    """
    client = nunatak.client()
    namespace = new_namespace(client)
    names = [f"t{number:07}" for number in range(tables)]
    with ThreadPoolExecutor(CREATORS) as pool:
        list(pool.map(client.send, (creation(namespace, name) for name in names)))

    with slow_store, nunatak.replica(maintenance_interval="12s") as cold:
        api = cold.server.api(CATALOG)
        policies = f"namespaces/{namespace}/policies"
        content = json.dumps({"enable": True})
        ok(api("POST", policies, {"name": "p", "type": "system.data-compaction", "content": content}))
        started = time.monotonic()
        ok(api("PUT", f"{policies}/p/mappings", {"target": {"type": "namespace", "path": [namespace]}}))
        finished = f"""
            SELECT count(DISTINCT m.tabular_id)
            FROM maintenance AS m
            JOIN tabulars AS t ON t.id = m.tabular_id
            JOIN namespaces AS n ON n.id = t.namespace_id
            WHERE n.path = '{namespace}' AND m.job::json ->> 'state' = 'finished'"""
        while int(query(nunatak.database, finished)) < tables:
            if time.monotonic() - started > GIVE_UP_AFTER_SECONDS:
                raise Failed(f"a policy has not got through {tables} tables in {GIVE_UP_AFTER_SECONDS} s")
            time.sleep(0.25)
        seconds = time.monotonic() - started
        ok(api("DELETE", f"{policies}/p?detach-all=true"))
    return seconds
