"""One guarded run of a test suite, whichever runner drives it."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from racekit.guard import baseline, exports
from racekit.guard.guard import Guard
from racekit.guard.results import Results, Violation
from racekit.guard.summary import Summary, summarise, update_baseline
from racekit.output import write_text


@dataclass(frozen=True)
class Options:
    mode: str = "fail"
    baseline: str | None = None
    update_baseline: bool = False
    json: str | None = None
    sarif: str | None = None
    html: str | None = None


class Run:
    def __init__(self, guard: Guard, options: Options) -> None:
        self.guard, self.options = guard, options
        self.results = Results()
        self.skipped_some = False
        default = guard.project.root / guard.settings.baseline
        self._baseline = Path(options.baseline).absolute() if options.baseline else default
        self._exports = [
            (Path(file).absolute(), export)
            for file, export in ((options.json, exports.as_json), (options.sarif, exports.as_sarif))
            if file
        ]
        self.html_file = Path(options.html).absolute() if options.html else None
        """The runner writes it, since `reports` is a layer above this one."""
        self._known = baseline.read(self._baseline)

    def failing(self, results: Results) -> list[Violation]:
        if self.options.mode == "report" or self.options.update_baseline:
            return []
        violations = results.violations.values()
        return [v for v in violations if not v.allowed_because and v.path not in self._known]

    def finish(self, *, complete: bool) -> Summary:
        summary = summarise(self.guard, self.results, self._known)
        if self.options.update_baseline:
            # A skipped test may be the only one that reaches an entry.
            unproven = {e for e, fate in summary.gone.items() if fate == baseline.NOT_REACHED}
            kept = self._known if not complete else unproven if self.skipped_some else set()
            update_baseline(summary, self._baseline, self._known, kept)
        for path, export in self._exports:
            write_text(path, json.dumps(export(summary), indent=2) + "\n")
        return summary
