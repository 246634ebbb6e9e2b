"""`# racekit: allow <reason>` in the source, which the scan and the guard both honour."""

from __future__ import annotations

import io
import re
import tokenize
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from racekit.events import Site
from racekit.rule.allowing import Allowance
from racekit.rule.call_paths import CallPath
from racekit.rule.project import Project

EXAMPLE = "# racekit: allow <reason>"
# Another tool's comment may stand before or after it.
_ALLOW = re.compile(r"#\s*racekit\s*:\s*allow(?![\w-])(.*?)(?=\s#\s|\s#[a-z]+\b|$)", re.IGNORECASE)
_HINT = re.compile(rb"racekit\W+allow", re.IGNORECASE)
_LAYOUT = (tokenize.NL, tokenize.INDENT, tokenize.DEDENT, tokenize.ENCODING, tokenize.ENDMARKER)


class AllowComment(NamedTuple):
    site: Site
    reason: str
    lines: range
    """Those of the statement that it is on, or just above."""

    @property
    def without_a_reason(self) -> str:
        return f"The comment at {self.site} gives no reason, so it allows nothing: `{EXAMPLE}`."


class AllowComments:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._files: dict[str, list[AllowComment]] = {}

    def in_file(self, file: str) -> list[AllowComment]:
        if file not in self._files:
            source = self._project.source_bytes(file)
            self._files[file] = list(_comments(file, source)) if _HINT.search(source) else []
        return self._files[file]

    def at(self, sites: Iterable[Site]) -> list[AllowComment]:
        found = (one for site in sites for one in self.in_file(site.file) if site.line in one.lines)
        return list(dict.fromkeys(found))


def reason_allowed(
    path: CallPath, comments: Iterable[AllowComment], allowances: Iterable[Allowance]
) -> str | None:
    reasons = [comment.reason for comment in comments if comment.reason]
    reasons += [allowance.reason for allowance in allowances if allowance.covers(path)]
    return next(iter(reasons), None)


def _comments(file: str, source: bytes) -> Iterator[AllowComment]:
    waiting: list[tuple[Site, str]] = []
    first, decorator, fresh = 0, False, True
    source = source.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    # The scan names a file that it cannot parse. The comments before the fault still count.
    with suppress(tokenize.TokenError, SyntaxError, ValueError, LookupError):
        for token in tokenize.tokenize(io.BytesIO(source).readline):
            line = token.start[0]
            if token.type == tokenize.COMMENT:
                if match := _ALLOW.search(token.string):
                    reason = match[1].strip().lstrip(":=- ")
                    given = re.search(r"\w", reason) and reason != "<reason>"
                    waiting.append((Site(file, line), reason if given else ""))
            elif token.type == tokenize.NEWLINE:
                fresh = True
                # A function's decorators and its `def` count as one statement.
                if not decorator:
                    yield from (AllowComment(*one, range(first, line + 1)) for one in waiting)
                    waiting, first = [], 0
            elif token.type not in _LAYOUT:
                if fresh:
                    first, decorator, fresh = first or line, token.string == "@", False
            elif token.type == tokenize.NL and not first and not token.line.strip():
                yield from (AllowComment(*one, range(0)) for one in waiting)
                waiting = []
    yield from (AllowComment(*one, range(0)) for one in waiting)
