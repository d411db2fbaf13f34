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

from support.stand_ins import bucket
from support.stand_ins.http import stand_in

KEY = rsa.generate_private_key(65537, 2048)
SERVER = "server@example.iam"
PEM = serialization.Encoding.PEM


class Google:
    """The state of the stand-in.

    `tokens` maps each issued token to its account and its access boundary rule, if it has one.
    `exchanges` holds the form of each token exchange, and `objects` holds the bucket's contents.
    `logins` holds the form of each login with a refresh token or with an external account.
    The metadata service's token has `instance_seconds` left.
    """

    def __init__(self):
        self.objects = {}
        self.tokens = {}
        self.exchanges = []
        self.logins = []
        self.instance_seconds = 3000
        self.lock = threading.Lock()

    def issue(self, account, rule=None):
        token = f"ya29.{uuid.uuid4().hex}"
        self.tokens[token] = (account, rule)
        return token

    def answer(self, request, body):
        url = urlsplit(request.path)
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        form = dict(parse_qsl(body.decode(errors="replace")))
        if url.path == "/computeMetadata/v1/instance/service-accounts/default/token":
            assert request.headers["Metadata-Flavor"] == "Google"
            reply = {"access_token": self.issue(SERVER), "expires_in": self.instance_seconds}
        elif url.path.endswith("/token") and ("refresh_token" in form or "audience" in form):
            self.logins.append(form)
            reply = {"access_token": self.issue(SERVER), "expires_in": "3599"}
        elif url.path == "/token":
            public_key = KEY.public_key().public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
            claims = google.auth.jwt.decode(form["assertion"], public_key, clock_skew_in_seconds=5)
            reply = {"access_token": self.issue(claims["iss"]), "expires_in": 3599}
        elif found := re.fullmatch("/v1/projects/-/serviceAccounts/(.*):generateAccessToken", url.path):
            assert self.tokens[bearer][0] == SERVER
            # More than an hour needs an organization policy. The words are ours.
            if int(json.loads(body)["lifetime"].removesuffix("s")) > 3600:
                error = {"code": 400, "status": "INVALID_ARGUMENT", "message": "The lifetime is too long."}
                return 400, {}, json.dumps({"error": error}).encode()
            reply = {"accessToken": self.issue(found[1]), "expireTime": "2100-01-01T00:00:00Z"}
        elif url.path == "/v1/token":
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
        if request.headers.get("x-goog-if-generation-match") == "0" and key in self.objects:
            return 412, {}, b"<Code>PreconditionFailed</Code>"
        source = unquote(request.headers.get("x-goog-copy-source", "")).removeprefix("bucket/")
        return bucket.answer(self.objects, method, key, query, self.objects[source] if source else body)


@contextlib.contextmanager
def google_stand_in():
    google = Google()
    with stand_in(google.answer) as google.url:
        private_key = KEY.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ).decode()
        key_file = {
            "type": "service_account",
            "client_email": SERVER,
            "private_key": private_key,
        }
        google.key_file = json.dumps(key_file | {"private_key_id": "1", "token_uri": f"{google.url}/token"})
        google.storage_config = dict.fromkeys(("endpoint", "stsEndpoint", "iamEndpoint"), google.url) | {
            "storageType": "GCS"
        }
        yield google
