"""Reads the code blocks of the manual, so that tests can run what a reader would."""

import re

from support.paths import DOCS


def blocks(page, heading):
    """The code blocks from a heading to the next one."""
    section = re.split(rf"(?m)^#+ {re.escape(heading)}\n", (DOCS / page).read_text())[1]
    return re.findall(r"```\w+\n(.*?)```", section.split("\n## ")[0], re.DOTALL)
