"""Starts other programs on loopback, finds ports for them, and waits for things to happen.

Several test processes run at once on a machine that may be slow. So a port is reserved before it is
used, and a test polls for a condition where it might otherwise sleep.
"""

import atexit
import contextlib
import glob
import socket
import subprocess
import time


def wait_until(what, happened):
    """Calls `happened` until it returns a true value, and returns that. Fails after two minutes."""
    deadline = time.monotonic() + 120
    while not (outcome := happened()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return outcome


# These ports lie below the range that the kernel hands out, and below the range that tests/run
# uses.
RESERVABLE_PORTS = range(16_000, 20_000)
RESERVATIONS = contextlib.ExitStack()
atexit.register(RESERVATIONS.close)


def free_port():
    """A TCP port that no other test takes, however long it stays unused.

    The UDP port of the same number is held until this process ends, which keeps other test processes away.
    """
    for port in RESERVABLE_PORTS:
        with contextlib.suppress(OSError), contextlib.ExitStack() as reservation:
            reservation.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            RESERVATIONS.push(reservation.pop_all())
            return port
    raise OSError(f"no port in {RESERVABLE_PORTS} is free")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(command, port, **options):
    """Runs another server until the block ends."""
    with subprocess.Popen(command, **options) as process:
        try:
            wait_until(f"{command[0]} listens", lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None
            yield
        finally:
            process.kill()


def clock_ahead_by(span):
    """With these variables, libfaketime puts a process's clock ahead by a span such as `20m`."""
    (library,) = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    return {
        "LD_PRELOAD": library,
        "FAKETIME": f"+{span}",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "NO_FAKE_STAT": "1",
    }
