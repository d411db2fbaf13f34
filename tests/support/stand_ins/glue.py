"""A stand-in for AWS Glue that is stricter than moto.

Moto stores the databases and tables. This layer in front of it adds what moto leaves out and what
Nunatak must cope with: signatures, input validation, the VersionId check, paging, throttling, resource
links, and databases that cannot be read.
"""

import json
import threading

import botocore.session
import botocore.validate
import requests

from support.stand_ins import sigv4

MODEL = botocore.session.Session().get_service_model("glue")
LISTS = {"GetDatabases": "DatabaseList", "GetTables": "TableList"}
PAGE_SIZE = 2


def error(code, message="", status=400, **fields):
    return status, {}, json.dumps({"__type": code, "Message": message} | fields).encode()


class StrictGlue:
    def __init__(self, moto):
        self.moto = moto
        self.lock = threading.RLock()
        # Each valid call is recorded as (operation, body, access key id).
        self.calls = []
        # This many of the next calls are refused with a ThrottlingException.
        self.throttled = 0
        # A test may set this to the secret keys to accept, by key id, in place of `sigv4.KEYS`.
        self.secrets = None
        # This function is called with each operation's name, before the operation runs.
        self.before = lambda _: None
        # The next calls get these answers, one each.
        self.failures = []
        # These answers are given each time, by the operation and the name of its database.
        self.refusals = {}
        # Each resource link has the name of its target. Both are (database, table).
        self.links = {}

    def forward(self, operation, body):
        """Calls moto directly, without any of the checks."""
        headers = {"X-Amz-Target": f"AWSGlue.{operation}", "Content-Type": "application/x-amz-json-1.1"}
        headers["Authorization"] = "AWS4-HMAC-SHA256 Credential=a/20260101/us-east-1/glue/aws4_request"
        return requests.post(self.moto, json.dumps(body), headers=headers)

    def answer(self, request, raw):
        operation = request.headers["X-Amz-Target"].removeprefix("AWSGlue.")
        body = json.loads(raw)
        signer = sigv4.signer_of(request, raw, self.secrets)
        if not signer or signer[1:] != ("us-east-1", "glue"):
            return error("InvalidSignatureException", f"The canonical request was {request.headers}")
        problems = botocore.validate.ParamValidator().validate(
            body, MODEL.operation_model(operation).input_shape
        )
        if problems.has_errors():
            return error("ValidationException", problems.generate_report())
        with self.lock:
            self.calls.append((operation, body, signer[0]))
            if self.throttled:
                self.throttled -= 1
                return error("ThrottlingException", "Rate exceeded")
            if self.failures:
                return self.failures.pop(0)
            if refusal := self.refusals.get((operation, body.get("DatabaseName", body.get("Name")))):
                return refusal
            self.before(operation)
            return self.execute(operation, {key: value for key, value in body.items() if key != "CatalogId"})

    def through_link(self, operation, link):
        """Reading a link gives its target's record. Deleting it deletes only the link."""
        if operation == "DeleteTable":
            del self.links[link]
            return 200, {}, b"{}"
        if operation != "GetTable":
            return error("InvalidInputException", "A resource link has no storage descriptor")
        target = dict(zip(("DatabaseName", "Name"), self.links[link], strict=True))
        record = self.forward(operation, target).json()["Table"]
        record |= {"DatabaseName": link[0], "Name": link[1], "TargetTable": target}
        return 200, {}, json.dumps({"Table": record}).encode()

    def execute(self, operation, body):
        named = (body.get("DatabaseName"), body.get("TableInput", body).get("Name"))
        if named in self.links:
            return self.through_link(operation, named)
        if operation == "UpdateTable" and "VersionId" in body:
            name = {"DatabaseName": body["DatabaseName"], "Name": body["TableInput"]["Name"]}
            current = self.forward("GetTable", name)
            if current.ok and current.json()["Table"]["VersionId"] != body["VersionId"]:
                return error("ConcurrentModificationException")
        start = int(body.pop("NextToken", 0))
        reply = self.forward(operation, body)
        if not reply.ok or operation not in LISTS:
            return reply.status_code, {}, reply.content
        items = reply.json()[LISTS[operation]]
        end = start + PAGE_SIZE
        page = {LISTS[operation]: items[start:end]} | ({"NextToken": str(end)} if end < len(items) else {})
        return 200, {}, json.dumps(page).encode()
