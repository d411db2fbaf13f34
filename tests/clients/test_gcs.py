"""GCS against a stand-in for Google's services. What we send is compared with Google's own library."""

import json
import re
import types
import uuid
from urllib.parse import parse_qsl, unquote, urlsplit

import google.auth.jwt
import google.oauth2.credentials
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import downscoped

from server import Server, stand_in, statuses, wait_until

KEY = rsa.generate_private_key(65537, 2048)
PEM = serialization.Encoding.PEM
TABLE = "namespaces/ns/tables/t"


class Google:
    """Logins, impersonation, token exchange, and one bucket of the XML API that obeys access boundaries."""

    def __init__(self):
        self.objects, self.tokens, self.exchanges = {}, {}, []

    def issue(self, account, rule=None):
        token = f"ya29.{uuid.uuid4().hex}"
        self.tokens[token] = (account, rule)
        return token

    def answer(self, request, body):
        url, bearer = urlsplit(request.path), request.headers.get("Authorization", "").removeprefix("Bearer ")
        if url.path == "/token":
            public_key = KEY.public_key().public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
            claims = google.auth.jwt.decode(
                dict(parse_qsl(body.decode()))["assertion"], public_key, clock_skew_in_seconds=5
            )
            reply = {"access_token": self.issue(claims["iss"]), "expires_in": 3599}
        elif found := re.fullmatch("/v1/projects/-/serviceAccounts/(.*):generateAccessToken", url.path):
            assert self.tokens[bearer][0] == "server@example.iam"
            reply = {"accessToken": self.issue(found[1]), "expireTime": "2100-01-01T00:00:00Z"}
        elif url.path == "/v1/token":
            self.exchanges.append(form := dict(parse_qsl(body.decode())))
            (rule,) = json.loads(form["options"])["accessBoundary"]["accessBoundaryRules"]
            reply = {"access_token": self.issue(self.tokens[form["subject_token"]][0], rule)}
        else:
            return self.storage(
                request.command, unquote(url.path), dict(parse_qsl(url.query)), body, self.tokens[bearer][1]
            )
        return 200, {}, json.dumps(reply).encode()

    def storage(self, method, path, query, body, rule):
        key = path.removeprefix("/bucket").removeprefix("/")
        if rule:
            folder = re.search("/objects/(.*?)'", rule["availabilityCondition"]["expression"])[1]
            if not key.startswith(folder) or (
                method != "GET" and "Viewer" in rule["availablePermissions"][0]
            ):
                return 403, {}, b"<Code>AccessDenied</Code>"
        headers = {"ETag": '"e"', "x-goog-generation": "1", "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
        if not key:
            entry = "<Contents><Key>{}</Key><Size>1</Size>"
            entry += "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
            entries = "".join(entry.format(name) for name in self.objects if name.startswith(query["prefix"]))
            return 200, {}, f"<ListBucketResult>{entries}</ListBucketResult>".encode()
        if method == "PUT":
            self.objects[key] = body
        if key not in self.objects:
            return 404, {}, b""
        content = self.objects.pop(key) if method == "DELETE" else self.objects[key]
        return 200, headers, content if method == "GET" else b""


@pytest.fixture
def cloud():
    google = Google()
    with stand_in(google.answer) as google.url:
        private_key = KEY.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ).decode()
        key_file = {
            "type": "service_account",
            "client_email": "server@example.iam",
            "private_key": private_key,
        }
        google.key_file = json.dumps(key_file | {"private_key_id": "1", "token_uri": f"{google.url}/token"})
        google.storage_config = dict.fromkeys(("endpoint", "stsEndpoint", "iamEndpoint"), google.url) | {
            "storageType": "GCS"
        }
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
        server.api("lake")("DELETE", f"{TABLE}?purgeRequested=true")
        wait_until("the bucket is empty", lambda: not cloud.objects)
