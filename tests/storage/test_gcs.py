"""GCS against a stand-in for Google's services. What we send is compared with Google's own library."""

import json
import types
from urllib.parse import parse_qsl, unquote

import google.auth.jwt
import google.oauth2.credentials
import pytest
from google.auth import downscoped

from support.processes import wait_until
from support.replies import statuses
from support.server import Server
from support.stand_ins.google_cloud import google_stand_in

TABLE = "namespaces/ns/tables/t"


@pytest.fixture
def cloud():
    with google_stand_in() as google:
        yield google


def exchange_by_googles_library(source_token, role, expression):
    sent = {}

    def capture(url, body, **_):
        sent.update(parse_qsl(body.decode()))
        return types.SimpleNamespace(status=200, data=b'{"access_token": "t", "expires_in": 1}')

    resource = "//storage.googleapis.com/projects/_/buckets/bucket"
    rule = downscoped.AccessBoundaryRule(
        resource, [f"inRole:roles/storage.{role}"], downscoped.AvailabilityCondition(expression)
    )
    source = google.oauth2.credentials.Credentials(source_token)
    source.refresh = lambda _: None
    downscoped.Credentials(source, downscoped.CredentialAccessBoundary([rule])).refresh(capture)
    return sent


def test_a_token_is_downscoped_as_googles_library_does_it(tmp_path, cloud):
    with Server(tmp_path, allow_hosts="127.0.0.1") as server:
        own = {"credentials": {"serviceAccountKey": cloud.key_file}, "gcsServiceAccount": "lake@example.iam"}
        server.create_catalog("lake", "gs://bucket/wh", **cloud.storage_config, **own)
        server.create_tables("lake", t="gs://bucket/wh/it's")
        expression = (
            r"resource.name.startsWith('projects/_/buckets/bucket/objects/wh/it\'s/') || "
            r"api.getAttribute('storage.googleapis.com/objectListPrefix', '').startsWith('wh/it\'s/')"
        )
        for privilege, role in (("TABLE_READ_DATA", "objectViewer"), ("TABLE_WRITE_DATA", "objectUser")):
            api = server.api("lake", server.create_user("lake", privilege, privilege))
            config = api("GET", TABLE, delegation="vended-credentials").json()["config"]
            assert cloud.tokens[config["gcs.oauth2.token"]][0] == "lake@example.iam"
            assert config["gcs.oauth2.token-expires-at"] == "4102444800000"
            assert config["gcs.oauth2.refresh-credentials-endpoint"] == f"v1/lake/{TABLE}/credentials"

            ours = cloud.exchanges[-1]
            theirs = exchange_by_googles_library(ours["subject_token"], role, expression)
            assert json.loads(ours.pop("options")) == json.loads(unquote(theirs.pop("options")))
            assert ours == theirs


def test_the_standard_key_file_serves_tables_a_check_and_a_purge(tmp_path, cloud):
    (tmp_path / "key.json").write_text(cloud.key_file)
    chain = {"GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "key.json")}
    with Server(tmp_path, variables=chain, allow_hosts="127.0.0.1", cache_size=0) as server:
        server.create_catalog("lake", "gs://bucket/wh", **cloud.storage_config)
        server.create_tables("lake", t=None)
        (stored,) = cloud.objects.values()
        assert server.api("lake")("GET", TABLE).json()["metadata"] == json.loads(stored)
        assert statuses(server.check_storage("lake")) == "passed passed passed passed passed passed"
        server.hold_no_drops("lake")
        server.api("lake")("DELETE", f"{TABLE}?purgeRequested=true")
        wait_until("the bucket is empty", lambda: not cloud.objects)
