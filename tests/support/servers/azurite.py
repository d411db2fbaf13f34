"""Runs Azurite, Microsoft's emulator of Azure Storage, with a stand-in for the Entra ID login.

Azurite takes OAuth tokens only over TLS, so each run has a certificate authority of its own, which
the server and the test must trust. `IDENTITIES` has the two ways in which a catalog can log in.
"""

import base64
import contextlib
import json
import os
import time
import uuid
from urllib.parse import parse_qsl

import trustme
from azure.storage.blob import BlobServiceClient

from support.processes import free_port, running
from support.stand_ins.http import stand_in

ACCOUNT = "lakeaccount"
ACCOUNT_KEY = base64.b64encode(b"a key for tests").decode()
HOST = f"{ACCOUNT}.dfs.core.windows.net"
TENANT = str(uuid.UUID(int=1))
IDENTITIES = {
    "delegation": {"clientId": "app", "clientSecret": "app-secret"},
    "key": {"accountKey": ACCOUNT_KEY},
}


def entra_token():
    """Makes an access token. Azurite reads its claims and does not check its signature."""
    now = int(time.time())
    claims = {"aud": "https://storage.azure.com", "iss": f"https://sts.windows.net/{TENANT}/", "tid": TENANT}
    claims |= {"oid": str(uuid.UUID(int=2)), "iat": now - 60, "nbf": now - 60, "exp": now + 3600}
    parts = (
        base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=")
        for part in ({"alg": "HS256"}, claims)
    )
    return b".".join([*parts, b"c2ln"]).decode()


def log_in(request, body):
    if (
        request.path != f"/{TENANT}/oauth2/v2.0/token"
        or dict(parse_qsl(body.decode()))["client_secret"] != "app-secret"
    ):
        # Entra ID does not quote the secret, but a gateway in front of it might.
        words = f"AADSTS7000215: Invalid client secret provided: {body.decode()}\r\nTrace ID: 1"
        return 401, {}, json.dumps({"error": "invalid_client", "error_description": words}).encode()
    return 200, {}, json.dumps({"access_token": entra_token(), "expires_in": 3600}).encode()


@contextlib.contextmanager
def running_azurite(folder):
    """Yields a dict with the blob `endpoint`, the `login` address, and the path of the `ca` certificate."""
    port = free_port()
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    command = [
        f"{os.environ['NODE_PATH']}/.bin/azurite-blob",
        "--blobHost",
        "127.0.0.1",
        "--blobPort",
        str(port),
    ]
    command += ["--oauth", "basic", "--cert", "server.pem", "--key", "server.pem", "--silent"]
    command += ["--inMemoryPersistence", "--skipApiVersionCheck", "--disableTelemetry"]
    environment = os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}
    with running(command, port, cwd=folder, env=environment), stand_in(log_in) as login:
        yield {
            "endpoint": f"https://127.0.0.1:{port}/{ACCOUNT}",
            "login": login,
            "ca": str(folder / "ca.pem"),
        }


def service(azurite, credential):
    return BlobServiceClient(azurite["endpoint"], credential, connection_verify=azurite["ca"])


def new_container(azurite):
    return service(azurite, {"account_name": ACCOUNT, "account_key": ACCOUNT_KEY}).create_container(
        uuid.uuid4().hex
    )
