"""The result of `racekit analyze` on the log of a Rails test run, for the terminal and as JSON."""

from __future__ import annotations

from collections.abc import Iterator

from racekit.findings import ExitStatus
from racekit.guard.suite_log import SuiteLog, UnsafeSite
from racekit.reports import analysis as report
from racekit.reports import analysis_advice, analysis_exports
from racekit.reports import source_text as text
from racekit.text import count, printable

_MOST_OPENERS = 5
_AFTERWARDS = (
    "Rails appends to its log, so run `bin/rails log:clear` before the tests run again. To accept "
    "these findings, add --update-baseline."
)


def lines(log: SuiteLog) -> Iterator[str]:
    analysis = log.analysis
    new = [site for site in log.sites if site.is_new]
    for site in new:
        yield from (text.joined(_site(site)), "")
    fixes = analysis_advice.fixes(analysis, [site.finding.kind for site in new])
    for label, sentence, code, _ in (*fixes, *analysis_advice.open_questions(analysis)):
        yield printable(text.wrapped(f"{label}: {sentence}").lstrip())
        yield from (f"    {line}" for line in code)
        yield ""
    gone = [text.baseline_entry(path) for path in log.gone]
    yield from text.section("In the baseline, and not in this log", gone, everything=True)
    yield from (report.coverage(file).plain for file in analysis.files)
    if log.baseline_change:
        yield log.baseline_change
    yield _verdict(log, len(new))
    if new:
        yield _AFTERWARDS


def _site(site: UnsafeSite) -> Iterator[str]:
    finding = site.finding
    yield text.headline(finding)
    where = finding.site or "a line outside the application"
    yield f"  Enqueued at {where}, {count(len(site.enqueues), 'time')}"
    openers = list(dict.fromkeys(each.opened_at for each in site.enqueues if each.opened_at))
    yield from (f"  Opened at {opener}" for opener in openers[:_MOST_OPENERS])
    if openers[_MOST_OPENERS:]:
        yield f"  and at {count(len(openers) - _MOST_OPENERS, 'more line')}"
    yield f"  Logged at {finding.evidence.lines[0]}"


def _verdict(log: SuiteLog, new: int) -> str:
    seen = f"in {count(log.analysis.jobs, 'enqueue')} that the tests made"
    known = f" The baseline holds {count(len(log.sites) - new, 'site')}." * (len(log.sites) > new)
    if new:
        return f"{count(new, 'new finding')} {seen}.{known}"
    if log.analysis.exit_status is ExitStatus.INCONCLUSIVE:
        return f"Inconclusive: no new finding {seen}, but not all could be judged.{known}"
    return f"No new finding {seen}.{known}"


def as_json(log: SuiteLog) -> dict[str, object]:
    sites = [
        analysis_exports.finding_as_json(site.finding)
        | {
            "status": "new" if site.is_new else "baseline",
            "enqueues": len(site.enqueues),
            "paths": [path._asdict() for path in site.paths],
        }
        for site in log.sites
    ]
    return analysis_exports.as_json(log.analysis) | {
        "findings": [*sites, *map(analysis_exports.finding_as_json, log.others)],
        "baseline_gone": [path._asdict() for path in log.gone],
    }
