"""Findings as SARIF, with each field that GitHub's code scanning requires."""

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
from racekit.rule.project import Place
from racekit.text import printable
from racekit.wording import AFTER_COMMIT, AFTER_COMMIT_LEAVES_OPEN, KINDS

# In a message, square brackets make a link and braces a placeholder.
_ESCAPES = str.maketrans({"\\": "\\\\", "[": r"\[", "]": r"\]", "{": "{{", "}": "}}"})

Json = dict[str, object]


class Step(NamedTuple):
    place: Place
    words: str


class Rule(NamedTuple):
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


UNSAFE = Rule(
    "enqueue-in-transaction",
    "error",
    "A job is published before its transaction commits",
    "A worker can run the job before the writes are visible, or for writes that roll back.",
    f"{AFTER_COMMIT} The result's message has the fix for its line. {AFTER_COMMIT_LEAVES_OPEN}",
)
LOST = Rule(
    "lost-job",
    "error",
    "A write commits, and its job is never published",
    "The commit callback that would have published the job was dropped.",
    f"The result's message says what dropped it. {KINDS[Kind.LOST].fix}",
)


def advice(name: str) -> Rule:
    return Rule(
        name,
        "note",
        f"Advice: {name.replace('-', ' ')}",
        "Code around an enqueue is risky, though no test saw it go wrong.",
        "The result's message says what the risk is, and what to change. It fails no test.",
    )


class Log:
    def __init__(self, root: Path) -> None:
        self._root = root
        # Code hosts match paths from the top of the repository, which may be above pytest's root.
        self._top = next((up for up in (root, *root.parents) if (up / ".git").exists()), root)
        self._repeats: Counter[str] = Counter()
        self._rules = {UNSAFE.id: UNSAFE}
        self._results: list[Json] = []

    def add(
        self,
        rule: Rule,
        words: str,
        place: Place,
        identity: Sequence[str],
        *,
        level: str | None = None,
        opener: Step | None = None,
        calls: Sequence[Step] = (),
    ) -> None:
        """`identity` holds no line number, so that an alert survives moved code.

        `calls` lead from the transaction down to the enqueue.
        """
        self._rules[rule.id] = rule
        digest = hashlib.sha256("\n".join(identity).encode(errors="replace")).hexdigest()
        self._repeats[digest] += 1
        result: Json = {
            "ruleId": rule.id,
            "level": level or rule.level,
            "message": _message(words),
            "locations": [self._location(place)],
            "partialFingerprints": {
                # GitHub reads only this one.
                "primaryLocationLineHash": f"{digest[:16]}:{self._repeats[digest]}",
                "racekitPath/v1": digest,
            },
        }
        if opener:
            result["relatedLocations"] = [self._step(opener) | {"id": 1}]
            calls = [opener._replace(words=f"Opened by {opener.words}"), *calls]
        if calls:
            steps = [{"location": self._step(call)} for call in calls]
            result["codeFlows"] = [{"threadFlows": [{"locations": steps}]}]
        self._results.append(result)

    def as_json(self, verdict: str, warnings: Sequence[str], *, successful: bool) -> Json:
        notices = [("note", verdict), *(("warning", words) for words in warnings)]
        invocation = {
            "executionSuccessful": successful,
            "toolExecutionNotifications": [
                {"level": level, "message": _message(words)} for level, words in notices
            ],
        }
        rules = [rule.as_json() for rule in self._rules.values()]
        run = {
            "tool": {"driver": {"name": "racekit", "rules": rules}},
            "invocations": [invocation],
            "columnKind": "unicodeCodePoints",
            "results": self._results,
        }
        return {
            "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
            "version": "2.1.0",
            "runs": [run],
        }

    def _step(self, step: Step) -> Json:
        return self._location(step.place) | {"message": _message(step.words)}

    def _location(self, place: Place) -> Json:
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


def _message(words: str) -> dict[str, str]:
    return {"text": printable(words).translate(_ESCAPES)}
