"""A stand-in for Google's token services and for Cloud Storage.

One address serves the login of a service account, impersonation, the token exchange that narrows a
token to a folder, and one bucket named `bucket`. The bucket enforces each token's access boundary,
so a test can tell what a vended token may do.
"""

import contextlib
import json
import re
import threading
import uuid
from urllib.parse import parse_qsl, unquote, urlsplit

import google.auth.jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from support.stand_ins.http import stand_in

KEY = rsa.generate_private_key(65537, 2048)
PEM = serialization.Encoding.PEM


class Google:
    """The state of the stand-in.

    `tokens` maps each issued token to its account and its access boundary rule, if it has one.
    `exchanges` holds the form of each token exchange, and `objects` holds the bucket's contents.
    """

    def __init__(self):
        self.objects = {}
        self.tokens = {}
        self.exchanges = []
        self.lock = threading.Lock()

    def issue(self, account, rule=None):
        token = f"ya29.{uuid.uuid4().hex}"
        self.tokens[token] = (account, rule)
        return token

    def answer(self, request, body):
        url = urlsplit(request.path)
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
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
            form = dict(parse_qsl(body.decode()))
            self.exchanges.append(form)
            (rule,) = json.loads(form["options"])["accessBoundary"]["accessBoundaryRules"]
            reply = {"access_token": self.issue(self.tokens[form["subject_token"]][0], rule)}
        else:
            with self.lock:
                return self.storage(
                    request, unquote(url.path), dict(parse_qsl(url.query)), body, self.tokens[bearer][1]
                )
        return 200, {}, json.dumps(reply).encode()

    def storage(self, request, path, query, body, rule):
        method = request.command
        key = path.removeprefix("/bucket").removeprefix("/")
        if rule:
            folder = re.search("/objects/(.*?)'", rule["availabilityCondition"]["expression"])[1]
            if not key.startswith(folder) or (
                method != "GET" and "Viewer" in rule["availablePermissions"][0]
            ):
                return 403, {}, b"<Code>AccessDenied</Code>"
        if not key:
            return 200, {}, self.listing(query.get("prefix", ""), query.get("delimiter"))
        if method == "PUT":
            if request.headers.get("x-goog-if-generation-match") == "0" and key in self.objects:
                return 412, {}, b"<Code>PreconditionFailed</Code>"
            source = unquote(request.headers.get("x-goog-copy-source", "")).removeprefix("bucket/")
            self.objects[key] = self.objects[source] if source else body
        if key not in self.objects:
            return 404, {}, b""
        content = self.objects.pop(key) if method == "DELETE" else self.objects[key]
        headers = {
            "ETag": f'"{hash(content)}"',
            "x-goog-generation": "1",
            "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT",
        }
        return 200, headers, content if method in ("GET", "HEAD") else b""

    def listing(self, prefix, delimiter):
        names = [name for name in self.objects if name.startswith(prefix)]
        deeper = {name for name in names if delimiter and "/" in name.removeprefix(prefix)}
        file = "<Contents><Key>{}</Key><Size>1</Size>"
        file += "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
        entries = [file.format(name) for name in names if name not in deeper]
        folders = {name[: name.index("/", len(prefix)) + 1] for name in deeper}
        entries += [f"<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>" for folder in folders]
        return f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()


@contextlib.contextmanager
def google_stand_in():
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
