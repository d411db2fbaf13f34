"""Prints the functions that a first start runs, which `server/build.rs` gathers in one part of the binary.

It needs Valgrind, and takes a release build with its symbols. docs/performance.md gives the commands.
"""

import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

from footprint import ready_server

# The background tasks make their first round in this time.
IDLE_SECONDS = 5
# The hash at the end of a name changes from one build to the next, so it is left out.
FUNCTION = re.compile(r"^c?fn=\(\d+\) (_ZN.*17h)[0-9a-f]{16}E", re.MULTILINE)


def main() -> None:
    valgrind = shutil.which("valgrind")
    if not valgrind or len(sys.argv) != 2:
        sys.exit("usage: start_functions.py BINARY, with Valgrind installed")
    tracer = [valgrind, "--quiet", "--tool=callgrind", "--demangle=no", "--callgrind-out-file=calls"]
    with tempfile.TemporaryDirectory() as folder:
        with ready_server([*tracer, str(Path(sys.argv[1]).resolve())], Path(folder)):
            time.sleep(IDLE_SECONDS)
        names = set(FUNCTION.findall(Path(folder, "calls").read_text()))
    if not names:
        sys.exit("start_functions.py: the binary has no symbols, so build it with strip = false")
    print(*sorted(names), sep="\n")


if __name__ == "__main__":
    main()
