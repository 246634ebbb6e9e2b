"""Gives each finding its fix, and gathers the edits by file."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from racekit.rule.project import Project
from racekit.scan.fixing import advice
from racekit.scan.fixing.fitting import Fit, Fitter
from racekit.scan.fixing.results import Fix, Left, Written
from racekit.scan.fixing.rewriting import INSTALL, Rewrite
from racekit.scan.fixing.routes import Routes
from racekit.scan.fixing.source import Source
from racekit.scan.fixing.writer import Edit
from racekit.scan.results import DatabaseLayer, Scan, ScanFinding

_IMPORTS_RACEKIT = re.compile(rb"^(import|from) racekit\b", re.MULTILINE)
_STARTS_RACEKIT = re.compile(rb"^[ \t]*racekit\.install\(\)", re.MULTILINE)
_MOVED = "The call is no longer where the scan saw it. Run racekit scan again."
_GUESSED = (
    "Only its name says that this call is an enqueue. If it is one, name its function under "
    "`enqueue` in [tool.racekit], or make it wait for the commit by hand."
)
_TOO_DEEP = "The code is nested too deeply to edit. Make the call wait for the commit by hand."
_NEEDS_RACEKIT = (
    "The call cannot simply move below a commit. Return what the job needs to the code that "
    "commits, and enqueue there, after the commit. Or make racekit a dependency, call "
    f"{INSTALL} at start-up, and use racekit.after_commit."
)
_ADDS_INSTALL = (
    f"It needs {INSTALL}, which --fix adds below the imports. If this module is not imported at "
    "start-up, move that line to one that is."
)


class Plan:
    def __init__(self, project: Project, scan: Scan, findings: Sequence[ScanFinding]) -> None:
        self._project, self._scan, self._findings = project, scan, findings
        self._routes = Routes(project, scan)
        self._fitter = Fitter(self._routes)
        # A finding is mutable, and so has no hash.
        self._fixes: dict[int, Fix] = {}
        self._edits: dict[int, Edit] = {}
        self._needing_install: list[Edit] = []
        for finding in findings:
            self._fixes[id(finding)] = self._fix(finding)
        self._rewrites = self._rewritten()

    def fix_for(self, finding: ScanFinding) -> Fix:
        """For one of the findings that were planned."""
        return self._fixes[id(finding)]

    def diff(self) -> str:
        """For `git apply` or `patch -p1` in the project's root.

        Print it as `diff.encode("utf-8", "surrogateescape")`, which gives each file's own bytes.
        """
        return "".join(line for name, new in self._rewrites.items() for line in new.diff(name))

    def write(self, inside: Path) -> Written:
        refusals = {name: rewrite.write(inside) for name, rewrite in self._rewrites.items()}
        written = Written(files=[name for name, refusal in refusals.items() if not refusal])
        for finding in self._findings:
            fix = self.fix_for(finding)
            if reason := refusals[fix.replacement.file] if fix.replacement else fix.words:
                written.left.append(Left(finding, reason))
            else:
                written.fixed.append(finding)
        return written

    def _fix(self, finding: ScanFinding) -> Fix:
        evidence = finding.evidence
        django = evidence.transaction.layer is DatabaseLayer.DJANGO
        if code := advice.same_connection_call(evidence.library, django=django):
            return Fix(None, f"{advice.STORE_WITH_THE_WRITES} {code}")
        fit = self._fit(finding)
        if (edit := fit.edit) is None:
            return Fix(None, fit.words)
        words, uses_racekit = fit.words, fit.deferred and not django
        test_change = advice.UNDER_TEST_CASE if django else advice.UNDER_A_WRAPPER
        test_change = test_change if fit.deferred else ""
        if uses_racekit and not self._files_with_racekit:
            return Fix(None, _NEEDS_RACEKIT, "", self._fitter.replacement(edit, _NEEDS_RACEKIT))
        if fit.needs_review:
            words = (
                f"This does more than put the call off, so check it and make it by hand. {words}"
            )
            return Fix(None, words, test_change, self._fitter.replacement(edit, words))
        if uses_racekit and not any(map(_STARTS_RACEKIT.search, self._files_with_racekit)):
            self._needing_install.append(edit)
            words = f"{words} {_ADDS_INSTALL}".strip()
        self._edits[id(finding)] = edit
        return Fix(self._fitter.replacement(edit, words), words, test_change)

    def _fit(self, finding: ScanFinding) -> Fit:
        if finding.evidence.calls[-1].guessed:
            return Fit(None, _GUESSED)
        try:
            route = self._routes.of(finding)
            return self._fitter.fit(route) if route else Fit(None, _MOVED)
        except RecursionError:
            return Fit(None, _TOO_DEEP)

    @cached_property
    def _files_with_racekit(self) -> list[bytes]:
        """The text of each of the application's files that always imports it."""
        texts = []
        for file in self._scan.files:
            with suppress(OSError):
                if _IMPORTS_RACEKIT.search(text := (self._project.root / file).read_bytes()):
                    texts.append(text)
        return texts

    def _rewritten(self) -> dict[str, Rewrite]:
        by_file: dict[Source, dict[Edit, list[int]]] = defaultdict(lambda: defaultdict(list))
        for finding, edit in self._edits.items():
            by_file[edit.source][edit].append(finding)
        rewrites = {}
        for source, edits in sorted(by_file.items(), key=lambda entry: entry[0].file):
            rewrite = Rewrite(source, list(edits), self._needing_install)
            for edit, reason in rewrite.dropped.items():
                self._fixes.update(dict.fromkeys(edits[edit], Fix(None, reason)))
            if len(rewrite.dropped) < len(edits):
                rewrites[self._routes.shown(source.file)] = rewrite
        return rewrites


def plan(project: Project, scan: Scan, findings: Sequence[ScanFinding]) -> Plan:
    """`findings` are those to fix. An edit must also be safe for the scan's others."""
    return Plan(project, scan, findings)
