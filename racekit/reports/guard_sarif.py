"""A run's summary as SARIF, with each field that GitHub's code scanning requires."""

from __future__ import annotations

import hashlib
import linecache
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from racekit.findings import Kind
from racekit.guard.summary import Summary
from racekit.reports import guard_text
from racekit.rule.project import Place
from racekit.text import printable
from racekit.wording import AFTER_COMMIT, AFTER_COMMIT_LEAVES_OPEN, KINDS

# In a message, square brackets make a link and braces a placeholder.
_ESCAPES = str.maketrans({"\\": "\\\\", "[": r"\[", "]": r"\]", "{": "{{", "}": "}}"})

Json = dict[str, object]


class _Rule(NamedTuple):
    id: str
    level: str
    short: str
    full: str
    help: str

    def as_json(self) -> Json:
        return {
            "id": self.id,
            "shortDescription": _message(self.short),
            "fullDescription": _message(self.full),
            "help": _message(self.help),
            "defaultConfiguration": {"level": self.level},
        }


_UNSAFE = _Rule(
    "enqueue-in-transaction",
    "error",
    "A job is published before its transaction commits",
    "A worker can run the job before the writes are visible, or for writes that roll back.",
    f"{AFTER_COMMIT} The result's message has the fix for its line. {AFTER_COMMIT_LEAVES_OPEN}",
)
_LOST = _Rule(
    "lost-job",
    "error",
    "A write commits, and its job is never published",
    "The commit callback that would have published the job was dropped.",
    f"The result's message says what dropped it. {KINDS[Kind.LOST].fix}",
)


def _advice(name: str) -> _Rule:
    return _Rule(
        name,
        "note",
        f"Advice: {name.replace('-', ' ')}",
        "Code around an enqueue is risky, though no test saw it go wrong.",
        "The result's message says what the risk is, and what to change. It fails no test.",
    )


class _Results:
    def __init__(self, root: Path) -> None:
        self._root = root
        # Code hosts match paths from the top of the repository, which may be above pytest's root.
        self._top = next((up for up in (root, *root.parents) if (up / ".git").exists()), root)
        self._repeats: Counter[str] = Counter()
        self.rules = {_UNSAFE.id: _UNSAFE}
        self.results: list[Json] = []

    def add(self, rule: _Rule, words: str, place: Place, identity: Sequence[str]) -> Json:
        """`identity` holds no line number, so that an alert survives moved code."""
        self.rules[rule.id] = rule
        digest = hashlib.sha256("\n".join(identity).encode(errors="replace")).hexdigest()
        self._repeats[digest] += 1
        result: Json = {
            "ruleId": rule.id,
            "level": rule.level,
            "message": _message(words),
            "locations": [self.location(place)],
            "partialFingerprints": {
                # GitHub reads only this one.
                "primaryLocationLineHash": f"{digest[:16]}:{self._repeats[digest]}",
                "racekitPath/v1": digest,
            },
        }
        self.results.append(result)
        return result

    def location(self, place: Place) -> Json:
        file = self._root / place.file
        uri = quote(os.fsencode(Path(os.path.relpath(file, self._top)).as_posix()))
        line = linecache.getline(str(file), place.line).rstrip()
        region = {
            "startLine": place.line,
            "startColumn": len(line) - len(line.lstrip()) + 1,
            "endLine": place.line,
            "endColumn": len(line) + 1,
        }
        return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}


def as_sarif(summary: Summary) -> Json:
    project = summary.project
    found = _Results(project.root)
    for finding in summary.new:
        seen, rule = finding.evidence, _LOST if finding.kind is Kind.LOST else _UNSAFE
        result = found.add(rule, guard_text.describe(finding, project), seen.calls[0], seen.path)
        opener = found.location(seen.opener) | {"id": 1, "message": _message(seen.opened_by)}
        result["relatedLocations"] = [opener]
    for item in summary.advice:
        found.add(_advice(item.rule), item.message, item.site, (item.rule, item.site.name))
    invocation = {
        "executionSuccessful": not summary.inconclusive,
        "toolExecutionNotifications": [
            {"level": "note", "message": _message(guard_text.verdict(summary))}
        ],
    }
    rules = [rule.as_json() for rule in found.rules.values()]
    run = {
        "tool": {"driver": {"name": "racekit", "rules": rules}},
        "invocations": [invocation],
        "columnKind": "unicodeCodePoints",
        "results": found.results,
    }
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [run],
    }


def _message(words: str) -> dict[str, str]:
    return {"text": printable(words).translate(_ESCAPES)}
