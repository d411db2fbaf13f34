"""Tests the validation of replies in support/specification.py, and applies it to the Rust tests'
replies.

The other Python tests have their replies validated as they run.
"""

import json
import os

import pytest

from support import specification
from support.server import Server


@pytest.mark.rust_replies
def test_the_replies_that_the_rust_tests_saw_are_valid():
    with open(os.environ["NUNATAK_TEST_REPLIES"]) as lines:
        exchanges = [json.loads(line) for line in lines]
    assert len(exchanges) > 1000
    assert {found for exchange in exchanges for found in specification.problems(*exchange)} == set()


@pytest.mark.parametrize(
    ("status", "body"),
    [(200, {"status": "completed"}), (200, {"status": "ready"}), (404, {"message": "gone"}), (201, {})],
)
def test_a_wrong_reply_is_caught(status, body):
    path = "/v1/c/namespaces/n/tables/t/plan"
    assert len(specification.problems("POST", path, status, json.dumps(body))) >= len(
        specification.documents()
    )


def test_replies_are_seen_here_and_through_the_relay(tmp_path):
    with Server(tmp_path) as server, specification.watching(server.uri) as relayed:
        before = specification.validated["GET /api/catalog/v1/config"]
        server.config("default")
        server.uri = relayed
        server.config("default")
    assert specification.validated["GET /api/catalog/v1/config"] == before + 3
