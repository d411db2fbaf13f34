"""Hooks for the whole suite: the order of the files, and the validation of every reply.

The fixtures that tests ask for by name are in `support/fixtures.py`.
"""

import os
from unittest import mock

import pytest
import requests

from support import specification

# Each new PyIceberg thread removes and re-adds the request signer that all threads share. With more
# than one worker, another thread's request could go out unsigned.
os.environ["PYICEBERG_MAX_WORKERS"] = "1"

pytest_plugins = ["support.fixtures"]


@pytest.fixture(scope="session", autouse=True)
def observed_requests():
    """Validates each reply that `requests` receives, which covers the tests' own calls and PyIceberg's."""
    send = requests.adapters.HTTPAdapter.send

    def send_and_observe(adapter, request, **options):
        reply = send(adapter, request, **options)
        if not options.get("stream"):
            specification.observe(
                request.method, request.url, reply.status_code, reply.headers, reply.content
            )
        return reply

    with mock.patch.object(requests.adapters.HTTPAdapter, "send", send_and_observe):
        yield


@pytest.fixture(autouse=True)
def valid_replies():
    """Fails a test during which a reply did not match the OpenAPI document."""
    yield
    found = set(specification.violations)
    specification.violations.clear()
    assert not found, "\n".join(sorted(found))


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that no process is left with one of them at the end."""
    slowest = [
        "java",
        "conformance",
        "memory_cap",
        "console",
        "restrictions_in_engines",
        "spark_maintenance",
        "spark",
        "maintenance",
        "faults",
        "many_writers",
        "custody",
        "recovery",
        "trino",
        "compose",
        "kubernetes",
        "flink",
        "many_large_tables",
    ]
    places = {f"test_{name}.py": place for place, name in enumerate(slowest)}
    items.sort(key=lambda item: (places.get(item.path.name, len(places)), item.path.name))


def pytest_sessionfinish(session):
    """Hands a worker process's count of validations to the main process."""
    getattr(session.config, "workeroutput", {})["validated"] = dict(specification.validated)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """Adds a finished worker's count of validations to the total."""
    specification.validated.update(getattr(node, "workeroutput", {}).get("validated", {}))


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(
        f"{specification.validated.total()} validations of replies, "
        f"against {len(specification.documents())} OpenAPI document(s)"
    )
