"""A scan as text. It uses only the standard library, as the scan must."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from racekit.findings import Certainty, ExitStatus
from racekit.reports import source_text as text
from racekit.reports.source_text import joined, section, wrapped
from racekit.rule import comments
from racekit.rule.project import Place
from racekit.scan import fixing
from racekit.scan.fixing import Fix, Plan, Written
from racekit.scan.results import Call, Rule, ScanFinding
from racekit.scan.summary import ScanSummary
from racekit.text import count, printable
from racekit.wording import AFTER_COMMIT_LEAVES_OPEN

GROUPS = {
    Certainty.LIKELY: "Likely: the source shows the transaction, or a faulty commit callback",
    Certainty.SUSPECT: "Suspect: it depends on a caller, or on what the source does not show",
}
NO_REWRITE, BY_HAND = "Not rewritten", "To check and make by hand"
_SUSPECTS_IN_FULL = 3
_FAULTY_CALLBACKS = {
    Rule.CALLBACK_CALLED: "{} is published at once: its commit callback is called, not passed",
    Rule.LOOP_VARIABLE: "each commit callback for {} will see the loop's last value",
    Rule.WRONG_ALIAS: "{} waits for the commit of another database than its write's",
}


class FixRun(NamedTuple):
    """What `--fix` did, before the scan that is reported."""

    plan: Plan
    written: Written

    @property
    def test_changes(self) -> list[str]:
        changes = (self.plan.fix_for(finding).test_change for finding in self.written.fixed)
        return list(filter(None, dict.fromkeys(changes)))

    @property
    def refusals(self) -> list[tuple[ScanFinding, str]]:
        """The fixes that were planned and not written. The others' reasons are in the report."""
        return [(one, why) for one, why in self.written.left if self.plan.fix_for(one).replacement]


@dataclass
class ScanReport:
    summary: ScanSummary
    fixed: FixRun | None = None

    @cached_property
    def plan(self) -> Plan:
        return fixing.plan(self.summary.project, self.summary.scan, self.summary.new)

    @cached_property
    def _other_plan(self) -> Plan:
        """Apart, so that `--diff` leaves out what the baseline holds."""
        return fixing.plan(self.summary.project, self.summary.scan, self.summary.known)

    @cached_property
    def _known(self) -> set[int]:
        return set(map(id, self.summary.known))

    def fix_for(self, finding: ScanFinding) -> Fix:
        if finding.evidence.allowed_because:
            return Fix(None)
        return (self._other_plan if id(finding) in self._known else self.plan).fix_for(finding)

    @property
    def fixable(self) -> int:
        return sum(bool(self.fix_for(finding).replacement) for finding in self.summary.new)


def headline(finding: ScanFinding) -> str:
    if words := _FAULTY_CALLBACKS.get(finding.evidence.rule):
        return f"{text.label(finding)}: {words.format(text.job_name(finding.job))}"
    return text.headline(finding)


def site_of(finding: ScanFinding) -> Place:
    return finding.evidence.calls[-1].place


def by_site(findings: Iterable[ScanFinding]) -> list[list[ScanFinding]]:
    """The paths to each line that enqueues, in the scan's order, which has the worst first."""
    sites: dict[Place, list[ScanFinding]] = {}
    for finding in findings:
        sites.setdefault(site_of(finding), []).append(finding)
    return list(sites.values())


def has_an_opener(finding: ScanFinding) -> bool:
    """A faulty callback is a finding even where the source shows no transaction."""
    return bool(finding.opened_at) or finding.evidence.rule not in _FAULTY_CALLBACKS


def opened_by(finding: ScanFinding) -> str:
    transaction = finding.evidence.transaction
    return transaction.words + (f", at {transaction.opened_at}" if transaction.opened_at else "")


def step(call: Call) -> str:
    through = f", through {call.through}" if call.through else ""
    guessed = " (guessed: its target was chosen by name)" if call.guessed else ""
    return f"in {call.place.function}{through}{guessed}"


def other_path(finding: ScanFinding) -> str:
    guessed = any(call.guessed for call in finding.evidence.calls)
    return f"Also opened by {opened_by(finding)}" + (" (with a guessed step)" if guessed else "")


def describe(finding: ScanFinding, report: ScanReport) -> str:
    """All that is known of one finding."""
    return joined([*_site([finding], report, everything=True), *_caveats([finding], report)])


def _site(paths: Sequence[ScanFinding], report: ScanReport, *, everything: bool) -> Iterator[str]:
    (worst, *others), project = paths, report.summary.project
    site = site_of(worst)
    yield headline(worst)
    yield f"  Enqueued at {site} in {site.function} ({worst.evidence.library})"
    yield f"    {textwrap.shorten(project.quote(site), 2 * text.WIDTH, placeholder=' ...')}"
    yield from _path(worst, "Opened", everything=everything)
    shown = others if everything else others[: text.PATHS_SHOWN]
    for other in shown:
        if everything:
            yield from _path(other, "Also opened", everything=True)
        else:
            yield wrapped(other_path(other))
    if len(others) > len(shown):
        yield text.more_paths(len(others) - len(shown))
    fixes = {joined(_fix(report.fix_for(one))): one for one in reversed([worst, *shown])}
    for fix, one in sorted(fixes.items(), key=lambda pair: pair[1] is not worst):
        if len(fixes) > 1:
            yield wrapped(f"For the path from {opened_by(one)}:")
        yield fix


def _path(finding: ScanFinding, verb: str, *, everything: bool) -> Iterator[str]:
    seen = finding.evidence
    if has_an_opener(finding):
        yield wrapped(f"{verb} by {opened_by(finding)}")
    if len(seen.calls) > 1 or seen.calls[0].guessed:
        yield from (f"    -> {call.place} {step(call)}" for call in seen.calls)
    if everything and seen.written_at:
        yield f"  Written at {seen.written_at}"
    yield from map(wrapped, seen.notes)
    if everything:
        yield f"  If this is intended: {text.allow_entry(seen.path)}"


def _fix(fix: Fix) -> Iterator[str]:
    if fix.replacement:
        yield from text.edit("Fix", fix.replacement)
        return
    yield wrapped(f"{NO_REWRITE}: {fix.words}")
    if fix.suggestion:
        is_said = fix.suggestion.words in fix.words
        yield from text.edit(
            BY_HAND, replace(fix.suggestion, words="") if is_said else fix.suggestion
        )


def _caveats(findings: Sequence[ScanFinding], report: ScanReport) -> Iterator[str]:
    changes = [report.fix_for(finding).test_change for finding in findings]
    changes += report.fixed.test_changes if report.fixed else []
    return text.caveats(changes, [AFTER_COMMIT_LEAVES_OPEN])


def _group(report: ScanReport, certainty: Certainty, *, everything: bool) -> Iterator[str]:
    if not (sites := by_site(report.summary.new_of(certainty))):
        return
    yield f"== {GROUPS[certainty]} ==\n"
    most = text.SITES_IN_FULL if certainty is Certainty.LIKELY else _SUSPECTS_IN_FULL
    in_full = sites if everything else sites[:most]
    for paths in in_full:
        yield joined(_site(paths, report, everything=everything)) + "\n"
    if rest := sites[len(in_full) :]:
        entries = [f"  {site_of(worst)}  {text.job_name(worst.job)}" for worst, *_ in rest]
        yield from section(text.more_sites(len(rest)), entries, everything=everything)


def lines(report: ScanReport, *, everything: bool) -> Iterator[str]:
    """Long lists and details are cut unless `everything` is asked for."""
    summary = report.summary
    for certainty in GROUPS:
        yield from _group(report, certainty, everything=everything)
    if summary.new or (report.fixed and report.fixed.written.fixed):
        yield joined(["With these fixes:", *_caveats(summary.new, report)]) + "\n"
    if everything:
        known = [f"  {one.site}  {headline(one)}" for one in summary.known]
        yield from section("In the baseline", known, everything=True)
        allowed = [f"  {one.site}  {one.evidence.allowed_because}" for one in summary.allowed]
        yield from section("Allowed", allowed, everything=True)
    yield from _ending(report, everything=everything)
    if steps := list(next_steps(report)):
        yield joined(["Next:", *map(wrapped, steps)])


def _ending(report: ScanReport, *, everything: bool) -> Iterator[str]:
    for title, entries in lists(report).items():
        yield from section(title, list(map(wrapped, entries)), everything=everything)
    yield from map(printable, changes(report))
    yield printable(coverage(report.summary))
    yield printable(verdict(report.summary))


def about_the_diff(report: ScanReport, *, everything: bool) -> Iterator[str]:
    """What goes beside a diff, which has standard output to itself."""
    new = report.summary.new
    fixes = ((finding, report.fix_for(finding)) for finding in new)
    left = dict.fromkeys(f"{one.site}: {fix.words}" for one, fix in fixes if not fix.replacement)
    yield from section(NO_REWRITE, list(map(wrapped, left)), everything=everything)
    if report.fixable:
        yield joined(["With these fixes:", *_caveats(new, report)]) + "\n"
    yield from _ending(report, everything=everything)
    if new:
        yield f"No source was changed. --fix would mend {report.fixable:,} of {len(new):,}."


def lists(report: ScanReport) -> dict[str, list[str]]:
    """The lists that end a report in any format, by their titles."""
    summary, fixed = report.summary, report.fixed
    return {
        "Rewritten": list(fixed.written.files) if fixed else [],
        "Not written": [f"{one.site}: {why}" for one, why in (fixed.refusals if fixed else ())],
        "Warnings": warnings(summary),
        text.BASELINE_GONE: list(map(text.baseline_entry, summary.gone)),
        text.NOT_OBSERVED: not_observed(summary),
    }


def warnings(summary: ScanSummary) -> list[str]:
    return [
        f"The comment at {comment.site} allows nothing that the scan found. Remove it, unless "
        "the guard needs it."
        if comment.reason
        else comment.without_a_reason
        for comment in summary.idle_comments
    ]


def not_observed(summary: ScanSummary) -> list[str]:
    entries = [f"{file}: {reason}" for file, reason in summary.scan.unread]
    if summary.is_rails:
        entries.append(
            "This is a Rails application, and the scan reads only Python. Run `racekit init "
            "rails`, your tests, and then `racekit analyze log/test.log`."
        )
    elif not summary.has_files:
        entries.append(
            f"There is no Python file to scan in {summary.scope.path}. Tests, migrations, hidden "
            "folders and virtual environments are left out. Name the application's folder."
        )
    elif not summary.scan.enqueues:
        entries.append(f"No enqueue was seen. {text.NAME_THE_ENQUEUE}")
    return entries


def changes(report: ScanReport) -> Iterator[str]:
    if report.fixed:
        written = report.fixed.written
        fixed, files = count(len(written.fixed), "finding"), count(len(written.files), "file")
        yield f"Fixed {fixed} in {files}." + (" Then scanned again." if written.files else "")
    if report.summary.baseline_change:
        yield report.summary.baseline_change


def coverage(summary: ScanSummary, *, with_root: bool = True) -> str:
    scan, root = summary.scan, summary.scope.root
    unread = len({each.file for each in scan.unread}.intersection(scan.files))
    read = f"{len(scan.files) - unread:,} of " if unread else ""
    # The report names its files from there.
    where = f" in {root}" if with_root and root != Path.cwd() else ""
    files, enqueues = count(len(scan.files), "file"), count(len(scan.enqueues), "enqueue")
    return f"Read {read}{files}{where}, and saw {enqueues}."


def verdict(summary: ScanSummary) -> str:
    parts = []
    for certainty in GROUPS:
        if findings := summary.new_of(certainty):
            sites = len(by_site(findings))
            at = f" at {count(sites, 'site')}" if sites < len(findings) else ""
            new = "new " if summary.known else ""
            parts.append(count(len(findings), f"{new}{certainty} finding") + at)
    if not parts:
        nothing = "no new finding" if summary.known else "no finding"
        parts.append(nothing + ("" if summary.saw_everything else " in what was observed"))
    others = {
        "in the baseline": len(summary.known),
        "allowed": len(summary.allowed),
        "elsewhere in the project": summary.elsewhere,
    }
    parts += [f"{number:,} {where}" for where, number in others.items() if number]
    if summary.exit_status is ExitStatus.INCONCLUSIVE:
        parts[0] = f"inconclusive: {parts[0]}"
    words = ", ".join(parts)
    return f"{words[0].upper()}{words[1:]}."


def next_steps(report: ScanReport) -> Iterator[str]:
    if not report.summary.new:
        if report.fixed and report.fixed.written.files:
            yield "Review the changes, then confirm them with `pytest --racekit`."
        return
    if report.fixable and not report.fixed:
        yield (
            f"Add --diff to see the fix for {report.fixable:,} of {len(report.summary.new):,}, "
            "and --fix to write it."
        )
    yield "`pytest --racekit-prove` runs the jobs that your tests reach, to show the harm."
    yield f"Mark an intended one with `{comments.EXAMPLE}`, or accept all with --update-baseline."
