"""Stand-ins for what Azurite lacks: real directories, and OneLake's limits on delegation keys."""

import base64
import re
from datetime import datetime, timedelta
from pathlib import PurePosixPath
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

import requests


class Directories:
    """Stands in front of Azurite, and gives one container a hierarchical namespace.

    `paths` holds the directories. Each comes with its first file, and stays until the Data Lake API
    deletes it.
    """

    def __init__(self, azurite):
        self.azurite = azurite
        self.paths = set()

    def answer(self, request, body):
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query))
        # The path starts with the account and the container.
        path = "/".join(unquote(url.path).split("/")[3:])
        if path in self.paths and request.command == "HEAD":
            return 200, {"x-ms-resource-type": "directory"}, b""
        if path in self.paths and request.command == "DELETE":
            assert query == {"recursive": "false"}
            if any(other.startswith(f"{path}/") for other in self.paths):
                return 409, {}, b'{"error": {"code": "DirectoryNotEmpty"}}'
            self.paths.remove(path)
            return 200, {}, b""
        if request.command == "PUT":
            self.paths |= {str(parent) for parent in PurePosixPath(path).parents} - {"."}

        origin = self.azurite["endpoint"].rsplit("/", 1)[0]
        options = {"data": body, "headers": dict(request.headers), "verify": self.azurite["ca"]}
        reply = requests.request(request.command, origin + request.path, **options)
        content = reply.content
        if "delimiter" in query:
            content = self.with_directories(reply.text, query.get("prefix", "")).encode()
        kept = ("etag", "last-modified", "content-type", "content-range", "x-ms-error-code")
        return (
            reply.status_code,
            {name: reply.headers[name] for name in kept if name in reply.headers},
            content,
        )

    def with_directories(self, listing, prefix):
        listing = re.sub("<BlobPrefix>.*?</BlobPrefix>", "", listing).replace("<Blobs/>", "<Blobs></Blobs>")
        children = [path for path in self.paths if re.fullmatch(f"{re.escape(prefix)}[^/]+", path)]
        entries = "".join(f"<BlobPrefix><Name>{escape(path)}/</Name></BlobPrefix>" for path in children)
        return listing.replace("<Blobs>", f"<Blobs>{entries}")


def delegation_keys(request, body):
    """Answers Get User Delegation Key. On OneLake a key may last an hour."""
    if "userdelegationkey" not in request.path:
        return 200, {}, b"<EnumerationResults><Blobs/></EnumerationResults>"
    start, expiry = re.search("<Start>(.*)</Start><Expiry>(.*)</Expiry>", body.decode()).groups()
    span = datetime.fromisoformat(expiry.removesuffix("Z")) - datetime.fromisoformat(start.removesuffix("Z"))
    if "onelake" in request.headers["Host"] and span > timedelta(hours=1):
        return 400, {}, b"<Error><Code>InvalidXmlNodeValue</Code></Error>"
    fields = {"SignedOid": "o", "SignedTid": "t", "SignedStart": start, "SignedExpiry": expiry}
    fields |= {
        "SignedService": "b",
        "SignedVersion": "2024-11-04",
        "Value": base64.b64encode(b"key").decode(),
    }
    key = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
    return 200, {}, f"<UserDelegationKey>{key}</UserDelegationKey>".encode()
