"""Unpacks the server's replies. A reply of the wrong kind fails the test and shows its body."""


def statuses(check):
    """The statuses of the steps from `Server.check`, as one string such as "passed failed skipped"."""
    return " ".join(step["status"] for step in check.values())


def refusal(reply):
    """Requires an error reply, and returns its HTTP status and its Iceberg error type."""
    assert not reply.ok, reply.text
    return reply.status_code, reply.json()["error"]["type"]


def ok(reply):
    """Requires a successful reply, and returns its JSON body, or None if it has no body."""
    assert reply.ok, reply.text
    return reply.json() if reply.content else None
