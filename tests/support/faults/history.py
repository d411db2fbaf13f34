"""Checks what clients were told during a fault run against what the tables' files say happened.

Each write has a unique id. It stores that in the table property `write`, and in one of many other
properties, where a later write of the same group does not hide it. A table's chain of metadata files
therefore shows which writes took effect, and in what order. `violations` compares those chains with
the outcome and the timing of every write and read.
"""

import collections
import dataclasses
import graphlib


@dataclasses.dataclass
class Write:
    id: int
    tables: tuple
    began: float
    ended: float = None
    # The outcome is `acknowledged`, `refused` or `unknown`.
    outcome: str = "unknown"
    # The write required this snapshot to be current. None means that it had no requirement.
    required: int = None


@dataclasses.dataclass
class Read:
    table: str
    began: float
    ended: float
    file: str
    write: int


@dataclasses.dataclass
class Version:
    """One metadata file, with the last write that is in it."""

    file: str
    write: int
    snapshot: int
    # These are the other writes of its group. All take effect at one instant.
    earlier: frozenset = frozenset()

    @property
    def writes(self):
        return [*self.earlier, self.write]


def violations(writes, reads, versions):
    """Yields each broken guarantee as (kind, details). `versions` has each table's files, oldest first."""
    # For each write and table, these are the positions in the table's chain that the write made.
    places = collections.defaultdict(lambda: collections.defaultdict(list))
    for table, chain in versions.items():
        for place, version in enumerate(chain[1:], 1):
            for id in version.writes:
                places[id][table].append(place)
    for write in writes:
        yield from _of_write(write, places[write.id], versions)
    applied = [write for write in writes if places[write.id]]
    yield from (("invented", id) for id in set(places) - {write.id for write in writes})
    # Each of these writes moves the branch that it has a requirement on, so no two can be in one group.
    requiring = {write.id for write in writes if write.required is not None}
    for chain in versions.values():
        rivals = (requiring.intersection(version.writes) for version in chain)
        yield from (("requirement ignored", ids) for ids in rivals if len(ids) > 1)
    yield from _out_of_order(applied, reads, versions)


def _of_write(write, places, versions):
    if write.outcome == "acknowledged" and not places:
        yield "lost", write
    if write.outcome == "refused" and places:
        yield "applied though refused", write
    if places and set(places) != set(write.tables):
        yield "half-applied", write
    for table, own in places.items():
        if len(own) > 1:
            yield "duplicated", write
        if write.required is not None and versions[table][own[0] - 1].snapshot != write.required:
            yield "requirement ignored", write


def _out_of_order(applied, reads, versions):
    """Checks that the run is linearizable, which it is if the graph of "happened before" has no
    cycle.

    The files give each table's order, and put every read between two writes. The clock orders the
    operations that did not overlap.
    """
    after = collections.defaultdict(list)
    for chain in versions.values():
        for version in chain[1:]:
            for id in version.earlier:
                after[id].append(version.write)
        for earlier, later in zip(chain[1:], chain[2:], strict=False):
            after[earlier.write] += later.writes
    # An unknown outcome may take effect at any later time.
    spans = [(w.id, w.began, w.ended if w.outcome == "acknowledged" else None) for w in applied]
    by_file = {version.file: place for chain in versions.values() for place, version in enumerate(chain)}
    for number, read in enumerate(reads):
        chain = versions[read.table]
        place = by_file.get(read.file)
        node = ("read", number)
        if place is None or chain[place].write != read.write:
            yield "read of a version that is not in the table's history", read
            continue
        if place:
            after[chain[place].write].append(node)
        after[node] += [id for version in chain[place + 1 : place + 2] for id in version.writes]
        spans.append((node, read.began, read.ended))

    # Time is modelled as a chain of instants, so that each operation needs only two edges.
    instants = sorted({at for _, *ends in spans for at in ends if at is not None})
    for earlier, later in zip(instants, instants[1:], strict=False):
        after["at", earlier].append(("at", later))
    for node, began, ended in spans:
        after["at", began].append(node)
        after[node] += [] if ended is None else [("at", ended)]
    try:
        graphlib.TopologicalSorter(after).prepare()
    except graphlib.CycleError as error:
        cycle = [node for node in error.args[1] if isinstance(node, int) or node[0] == "read"]
        yield "stale or reordered", [node if isinstance(node, int) else reads[node[1]] for node in cycle[:6]]
