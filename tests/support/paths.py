"""The folders of the repository that tests read, so that no test depends on how deep its file lies."""

from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
REPOSITORY = TESTS.parent
DOCS = REPOSITORY / "docs"
