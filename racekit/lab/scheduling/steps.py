"""A step of a schedule, and whether the order of two steps can matter."""

from __future__ import annotations

from typing import NamedTuple

EVERYTHING = -1
ROW_BITS = 64
_FIRST_ROW_BIT = 256


def rows_of_table(number: int) -> int:
    """The mask for all rows of a table. The bits below these are for what has no rows."""
    return ((1 << ROW_BITS) - 1) << (_FIRST_ROW_BIT + number * ROW_BITS)


class Footprint(NamedTuple):
    """Sets of tables and rows, as bit masks. They may hold too much, and never too little."""

    reads: int = 0
    locks: int = 0
    """Where the step writes, or takes or gives up a lock."""
    commits: int = 0
    """Where the step makes writes visible."""

    def conflicts(self, other: Footprint) -> bool:
        # Under MVCC a plain read cannot tell whether an uncommitted write came first.
        return bool(
            self.locks & other.locks or self.commits & other.reads or other.commits & self.reads
        )

    def union(self, other: Footprint) -> Footprint:
        return Footprint(
            self.reads | other.reads, self.locks | other.locks, self.commits | other.commits
        )


LOCAL = Footprint()


class Step(NamedTuple):
    """One operation, and the actor's Python code from there to its next operation."""

    actor: str
    label: str
    """The same in every run of a deterministic script."""
    footprint: Footprint = LOCAL
    enabled_by: int | None = None
    """The earlier step without which this one could not have been taken."""
    twin: str | None = None
    """On an actor's first step: an earlier actor that differs from it only in name."""
