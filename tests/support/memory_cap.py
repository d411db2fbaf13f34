"""Starts a server under a cap on its memory, and reads how much memory a process has taken."""

import contextlib
import uuid
from pathlib import Path

from support.server import Server


def memory_mb(pid, figure):
    """`VmRSS` is what a process has in memory now, and `VmHWM` the most that it has had."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields[figure].split()[0]) / 1024


@contextlib.contextmanager
def control_group(limit_bytes):
    """A new control group inside our own, as a container has. It is `None` if we may not make one."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if "memory" in own:
        parent, limit_file = f"/sys/fs/cgroup/memory{own['memory']}", "memory.limit_in_bytes"
    else:
        parent, limit_file = f"/sys/fs/cgroup{own['']}", "memory.max"
    group = Path(parent, f"nunatak-{uuid.uuid4().hex}")
    with contextlib.ExitStack() as stack:
        try:
            group.mkdir()
            stack.callback(group.rmdir)
            (group / limit_file).write_text(str(limit_bytes))
        except OSError:
            group = None
        yield group


@contextlib.contextmanager
def capped_server(folder, megabytes=512, **settings):
    """A server that must stay alive, and whose peak must stay below the cap, until the block ends.

    In a control group, the server has to find the limit itself, and the kernel kills it beyond.
    Where none can be made, the limit is a setting, and only the peak is checked.
    """
    with control_group(megabytes << 20) as group:
        if group:
            settings["launcher"] = ["/bin/sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs"]
        else:
            settings["memory_limit"] = f"{megabytes}MB"
        with Server(folder, **settings) as server:
            assert server.metric("nunatak_memory_limit_bytes") == megabytes << 20
            yield server
            assert server.process.poll() is None, "the server was killed"
            peak = memory_mb(server.process.pid, "VmHWM")
            print(f"The server's peak was {peak:.0f} MB")
            assert peak < megabytes
