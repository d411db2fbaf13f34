"""Repeats measurements, and prints them as Markdown tables."""

import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from client import Measurement

Key = TypeVar("Key")


@dataclass(frozen=True)
class Effort:
    """How much to measure: the seconds of each measurement, and the number of rounds."""

    seconds: int
    rounds: int
    # The numbers of tables, principals and snapshots are divided by this, for a trial run.
    shrink: int

    def compare(self, candidates: Mapping[Key, Callable[[], Measurement | None]]) -> dict[Key, Measurement]:
        """Returns each candidate's median round. They take turns, so that a slow spell of the
        machine hits all.
        """
        rounds = [{key: measure() for key, measure in candidates.items()} for _ in range(self.rounds)]
        taken = {key: [found for each in rounds if (found := each[key])] for key in candidates}
        return {key: median_of(measured) for key, measured in taken.items() if measured}


def median_of(measured: list[Measurement]) -> Measurement:
    rate = statistics.median_low(each.per_second for each in measured)
    return next(each for each in measured if each.per_second == rate)


def figure(value: float) -> str:
    if value >= 100:
        return f"{value:,.0f}"
    if value >= 10:
        return f"{value:.1f}"
    return f"{value:.2f}"


def print_table(title: str, header: list[str], rows: Iterable[list[str | float]]) -> None:
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(
            f"| {' | '.join(cell if isinstance(cell, str) else figure(cell) for cell in row)} |", flush=True
        )
