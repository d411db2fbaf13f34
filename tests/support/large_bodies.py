"""Makes large request bodies from small ones, in every shape that the small one has.

A small body is a *template*. In it, a text that holds `#` is one that users choose, and the number
`ID` is an id. Each *shape* lets one part of the template grow: such a text, a list, or an object,
which gains members or one unknown member with many values. Where a part is repeated, each
repetition gets a number of its own in place of `#` and `ID`.

Bodies are built as text, because Python would take longer over their values than the server does.
"""

import json
from dataclasses import dataclass

ID = 7_777_777
GAP = "\0"
# These take the most memory for their length, as values of an unknown member.
UNKNOWN_VALUES = {"numbers": "0", "objects": '{"a":0}', "nested lists": "[[[[0]]]]"}


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def numbered(text, number):
    return text.replace("#", f"{number:07}").replace(str(ID), str(1_000_000 + number))


def count_values(text):
    """Counts as the server does. No text in a template holds one of these characters."""
    return sum(map(text.count, ",[{"))


@dataclass(frozen=True)
class Shape:
    name: str
    before: str
    part: str
    after: str
    separator: str = ","

    def body(self, count):
        """The body with `count` repetitions of the part."""
        if self.part == numbered(self.part, 0):
            middle = (self.part + self.separator) * (count - 1) + self.part
        else:
            middle = self.separator.join(numbered(self.part, number) for number in range(count))
        return (numbered(self.before, 0) + middle + numbered(self.after, 0)).encode()

    def largest_count(self, max_bytes, max_values):
        one, two = (self.body(count).decode() for count in (1, 2))
        counts = [(max_bytes - len(one)) // (len(two) - len(one))]
        if values_each := count_values(two) - count_values(one):
            counts.append((max_values - count_values(one)) // values_each)
        return 1 + min(counts)


def shapes(template, wrap=lambda part: part, path=""):
    """Yields every shape of a template. `wrap` puts a changed part into the whole body."""

    def shape(name, with_gap, part, separator=",", gap=None):
        before, after = compact(wrap(with_gap)).split(gap or compact(GAP))
        return Shape(f"{path or '/'}: {name}", before, part, after, separator)

    if isinstance(template, str) and "#" in template:
        yield shape("text", template + GAP, "x", "", gap=compact(GAP).strip('"'))
    elif isinstance(template, list) and template:
        yield shape("items", [GAP], compact(template)[1:-1])
        for index, item in enumerate(template):
            yield from shapes(
                item,
                lambda part, index=index: wrap([*template[:index], part, *template[index + 1 :]]),
                f"{path}/{index}",
            )
    elif isinstance(template, dict):
        yield shape("members", template | {GAP: 0}, '"k#":"v"', gap=f"{compact(GAP)}:0")
        # An object of texts that users choose is a map, and takes no other values.
        if not any("#" in key for key in template):
            for name, value in UNKNOWN_VALUES.items():
                yield shape(f"unknown {name}", template | {"unknown": [GAP]}, value)
        for key, value in template.items():
            yield from shapes(value, lambda part, key=key: wrap(template | {key: part}), f"{path}/{key}")


def column(name="c#", column_type="int", column_id=ID):
    return {"id": column_id, "name": name, "type": column_type, "required": False}


SCHEMA = {"fields": [column("id", "long", 1), column("s", {"type": "struct", "fields": [column()]}, 2)]}
VIEW_VERSION = {
    "version-id": 1,
    "timestamp-ms": 1,
    "schema-id": 0,
    "summary": {},
    "default-namespace": [],
    "representations": [{"type": "sql", "dialect": "spark", "sql": "select #"}],
}
SNAPSHOT = {"snapshot-id": ID, "timestamp-ms": 1, "manifest-list": "m#", "summary": {"k#": "v"}}
STATISTICS = {
    "snapshot-id": ID,
    "statistics-path": "s",
    "file-size-in-bytes": 1,
    "file-footer-size-in-bytes": 1,
    "blob-metadata": [{"type": "t", "snapshot-id": 1, "sequence-number": 1, "fields": [1]}],
}
BUCKET = {"source-id": 1, "transform": "bucket[1#]"}
ORDER = {"direction": "asc", "null-order": "nulls-first"}

# Each entry is the updates that make one more object of a kind, for a table whose column 1 is `id`.
TABLE_UPDATES = {
    "schemas": [
        {"action": "add-schema", "schema": {"fields": [column("id", "long", 1), column()]}},
        {"action": "set-current-schema", "schema-id": -1},
    ],
    "specs": [{"action": "add-spec", "spec": {"fields": [{"name": "p#"} | BUCKET]}}],
    "sort orders": [{"action": "add-sort-order", "sort-order": {"fields": [BUCKET | ORDER]}}],
    "snapshots and tags": [
        {"action": "add-snapshot", "snapshot": SNAPSHOT},
        {"action": "set-snapshot-ref", "ref-name": "r#", "type": "tag", "snapshot-id": ID},
    ],
    "removals of snapshots": [{"action": "remove-snapshots", "snapshot-ids": [ID]}],
    "statistics": [{"action": "set-statistics", "statistics": STATISTICS}],
    "keys": [
        {"action": "add-encryption-key", "encryption-key": {"key-id": "k#", "encrypted-key-metadata": ""}}
    ],
    "properties": [
        {"action": "set-properties", "updates": {"k#": "v#"}},
        {"action": "remove-properties", "removals": ["gone#"]},
    ],
}
