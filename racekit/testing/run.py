"""One guarded run of a test suite, whichever runner drives it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from racekit.errors import RacekitError
from racekit.guard import baseline
from racekit.guard.guard import Guard
from racekit.guard.results import GuardFinding, Results
from racekit.guard.summary import Summary, summarise
from racekit.output import write_json, write_text
from racekit.reports import guard_exports
from racekit.reports.html.guard import as_html
from racekit.rule.baseline import Baseline, Tool


@dataclass(frozen=True)
class GuardOptions:
    mode: str = "fail"
    baseline: str | None = None
    update_baseline: bool = False
    json: str | None = None
    sarif: str | None = None
    html: str | None = None

    @classmethod
    def among(cls, parsed: Mapping[str, Any]) -> GuardOptions:
        """The guard's options among those of a runner's parsed command line."""
        given = {field.name: parsed.get(f"racekit_{field.name}") for field in fields(cls)}
        return cls(**{name: value for name, value in given.items() if value})


class GuardedRun:
    def __init__(self, guard: Guard, options: GuardOptions) -> None:
        self.guard, self.options = guard, options
        self.results = Results()
        if options.baseline:
            file, updating = _file("--racekit-baseline", options.baseline), options.update_baseline
            known = Baseline.named(file, Tool.GUARD, "--racekit-update-baseline", updating=updating)
        else:
            known = Baseline(guard.project.root / guard.settings.baseline, Tool.GUARD)
        self._known = known
        self._json = self._output("--racekit-json", options.json, ".json")
        self._sarif = self._output("--racekit-sarif", options.sarif, ".sarif", ".json")
        self._html = self._output("--racekit-html", options.html, ".html", ".htm")

    def failing(self, results: Results) -> list[GuardFinding]:
        if self.options.mode == "report" or self.options.update_baseline:
            return []
        return [
            finding for finding in results.unallowed if finding.evidence.path not in self._known
        ]

    def finish(self, *, complete: bool, skipped_some: bool) -> Summary:
        """`complete` says that the whole suite was selected, and that no test failed."""
        summary = summarise(self.guard, self.results, self._known)
        if self.options.update_baseline:
            self._update_baseline(summary, complete=complete, skipped_some=skipped_some)
        if self._json:
            write_json(self._json, guard_exports.as_json(summary))
        if self._sarif:
            write_json(self._sarif, guard_exports.as_sarif(summary))
        if self._html:
            write_text(self._html, as_html(summary))
        return summary

    def _output(self, option: str, name: str | None, *suffixes: str) -> Path | None:
        if name is None:
            return None
        path = _file(option, name)
        self._known.check_report(path, option, *suffixes)
        return path

    def _update_baseline(self, summary: Summary, *, complete: bool, skipped_some: bool) -> None:
        """Write what was found, and keep the entries that this run cannot show to be gone."""
        kept, why = set(summary.gone), "not every test ran and passed"
        if complete:
            unreached = {entry for entry in kept if summary.gone[entry] == baseline.NOT_REACHED}
            # A skipped test may be the only one that reaches an entry.
            kept = unreached if skipped_some or summary.inconclusive else set()
            why = why if skipped_some else "no enqueue was seen"
        summary.new, summary.known = [], summary.known + summary.new
        entries = kept | {finding.evidence.path for finding in summary.known}
        summary.baseline_change = self._known.replace(entries)
        if kept:
            summary.baseline_change += f" Kept {len(kept)} not found, as {why}."


def _file(option: str, name: str) -> Path:
    """An option's file as an absolute path, since tests may change the working directory."""
    if name.endswith(".py") or ".py::" in name:
        raise RacekitError(f"{option} took {name} for its file. Write {option}=FILE before it.")
    return Path(name).expanduser().absolute()
