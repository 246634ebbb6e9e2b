"""A fix, and what came of writing it, as plain data."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field
from typing import NamedTuple

from racekit.scan.results import ScanFinding


@dataclass
class Replacement:
    """The lines that a fix replaces, and what takes their place."""

    file: str
    line: int
    end_line: int
    text: str
    """With its indentation."""
    imports: list[str]
    words: str

    @property
    def code(self) -> str:
        return textwrap.dedent(self.text)


@dataclass(frozen=True)
class Fix:
    replacement: Replacement | None
    """What `--fix` writes. None where no rewrite is safe."""
    words: str = ""
    """With no replacement: why not, and what to do there. Else the replacement's own words."""
    test_change: str = ""
    """What the tests will need once the fix is in."""
    suggestion: Replacement | None = None
    """In place of a replacement: an edit for a person to check and make. `words` says why."""


class Left(NamedTuple):
    finding: ScanFinding
    reason: str


@dataclass
class Written:
    files: list[str] = field(default_factory=list)
    """Those that were changed, named from the project's root."""
    fixed: list[ScanFinding] = field(default_factory=list)
    left: list[Left] = field(default_factory=list)
