"""The result of `racekit run`, for the terminal and as JSON."""

from __future__ import annotations

import linecache
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.text import Text

from racekit.events import Site
from racekit.findings import JSON_SCHEMA, Kind
from racekit.lab.faults import NONE, Fault
from racekit.lab.isolation import Isolation
from racekit.lab.outcomes import LabFinding, SearchResult, Story, is_unexplained
from racekit.lab.plan import Mode
from racekit.lab.scheduling.tokens import APPLICATION
from racekit.lab.strategies import Strategy
from racekit.reports import explanations
from racekit.reports.console import plain, timeline
from racekit.text import count

_NOT_EXHAUSTED = {
    Mode.FREE: (
        "No harm showed, but unsteered runs prove nothing: leave out --free to try every order."
    ),
    Mode.SEARCH: "No harm showed in this sample, which proves nothing. Try more --samples.",
    Mode.ENUMERATION: "No harm showed before the search reached its limit. Raise --max-schedules.",
}


@dataclass(frozen=True)
class RunReport:
    scenario: str
    strategy: Strategy | None
    """None for an application, which has its own way to enqueue and its own isolation level."""
    faults: list[Fault]
    isolation: Isolation | None
    server: str
    mode: Mode
    outcome: SearchResult
    story: Story | None

    @property
    def fault(self) -> str:
        return ",".join(fault.name for fault in self.faults)

    @property
    def strategy_name(self) -> str:
        return self.strategy.name if self.strategy else APPLICATION

    @property
    def worst(self) -> LabFinding | None:
        if self.story:
            return self.story.subject
        return self.outcome.witnesses[0].finding if self.outcome.witnesses else None


def as_json(report: RunReport) -> dict[str, object]:
    outcome, story = report.outcome, report.story
    return {
        "schema": JSON_SCHEMA,
        "scenario": report.scenario,
        "strategy": report.strategy_name,
        "fault": report.fault,
        "isolation": report.isolation,
        "mode": report.mode,
        "applies": outcome.applies,
        "schedules": outcome.schedules,
        "exhausted": outcome.exhausted and outcome.applies and report.mode is Mode.ENUMERATION,
        "sampled": outcome.sampled,
        "stopped_at_finding": outcome.stopped_at_finding,
        "interrupted": outcome.interrupted,
        "anomalies": outcome.anomalies,
        "counts": outcome.tally,
        "findings": [
            witness.finding.as_json()
            | {
                "replay": witness.token and str(witness.token),
                "failed_check": witness.finding.evidence.failed_check,
            }
            for witness in outcome.witnesses
            if witness.finding.kind
        ],
        "inconclusive": doubts_about(report),
        "timeline": [moment.as_json() for moment in (story.moments if story else ())],
    }


def show(report: RunReport, console: Console) -> None:
    outcome, story = report.outcome, report.story
    settings = [f"strategy {report.strategy_name}", f"fault {report.fault}"]
    if report.isolation and report.isolation is not Isolation.READ_COMMITTED:
        settings.append(report.isolation)
    console.print(plain(report.scenario, "bold") + f": {', '.join(settings)}")
    if story:
        console.print()
        entity = story.subject.entity if story.subject else None
        console.print(timeline(story.moments, entity=entity, show_sites=report.strategy is None))
    console.print()
    if finding := finding_of(report):
        _show_finding(report, finding, console)
    elif not doubts_about(report):
        console.print(Text("clean", "bold green") + ": " + clean(report))
    for doubt in doubts_about(report):
        console.print(Text("inconclusive", "bold yellow") + ": " + plain(doubt))
    if outcome.schedules:
        console.print(coverage(report))
        console.print(plain(f"Server: {report.server}."))
    token = story.schedule.token if story else None
    if outcome.interrupted and outcome.witnesses:
        token = outcome.witnesses[0].token
    if token:
        replay = command(report, "--replay", token)
        console.print(Text("Replay: ", "bold") + plain(replay), soft_wrap=True)


def finding_of(report: RunReport) -> LabFinding | None:
    worst = report.worst
    # If the search broke off, a merely latent finding would distract from the reason why.
    buries = report.outcome.problem and not report.outcome.anomalies
    return worst if worst and worst.kind and not is_unexplained(worst) and not buries else None


def clean(report: RunReport) -> str:
    return explanations.clean(report.worst) if report.strategy else explanations.APP_IS_CLEAN


def account(report: RunReport, finding: LabFinding) -> str:
    if report.strategy is None:
        return explanations.what_happened_in_app(finding)
    sentences = explanations.what_happened(finding)
    if finding.kind is Kind.PHANTOM and report.strategy.name != "inline":
        sentences += " A rollback cannot take a job back from its queue."
    elif finding.kind in (Kind.EARLY, Kind.PHANTOM, Kind.LOST) or (
        finding.kind is Kind.DUPLICATE and report.strategy.polled_by
    ):
        sentences += f" {report.strategy.why_it_fails}"
    return sentences


def sites(finding: LabFinding) -> dict[str, Site]:
    named = {"begin": finding.opened_at, "enqueue": finding.site, "read": finding.evidence.read_at}
    return {label: site for label, site in named.items() if site}


def command_to_try(report: RunReport, finding: LabFinding) -> str | None:
    _, better = explanations.fix(finding)
    if report.strategy is None or better in (None, report.strategy.name) or len(report.faults) != 1:
        return None
    options = ["--strategy", better]
    if report.faults != [NONE]:
        options += ["--fault", report.fault]
    if report.isolation and report.isolation is not Isolation.READ_COMMITTED:
        options += ["--isolation", report.isolation]
    return command(report, *options)


def _show_finding(report: RunReport, finding: LabFinding, console: Console) -> None:
    style = "bold yellow" if finding.kind is Kind.LATENT else "bold red"
    console.print(Text(explanations.title(finding), style) + ": " + plain(account(report, finding)))
    console.print()
    for label, site in sites(finding).items():
        console.print(_source_line(label, site), no_wrap=True, overflow="ellipsis")
    if sites(finding):
        console.print()
    console.print(Text("Fix: ", "bold") + plain(explanations.fix(finding)[0]))
    if better := command_to_try(report, finding):
        console.print(Text("Try it: ", "bold") + plain(better), soft_wrap=True)


def _source_line(label: str, site: Site) -> Text:
    code = linecache.getline(site.file, site.line).strip()
    where = f"{Path(site.file).name}:{site.line}"
    return Text(f"  {label:8}", "bold") + plain(where, "cyan") + "  " + plain(code)


def doubts_about(report: RunReport) -> list[str]:
    outcome, doubts = report.outcome, []
    if outcome.problem:
        doubts.append(str(outcome.problem))
    elif not outcome.applies:
        doubts.append(f"This cannot apply: {outcome.not_applicable}.")
    elif outcome.interrupted and not outcome.anomalies:
        doubts.append("No harm showed before you interrupted the run, which proves nothing.")
    elif outcome.stopped_at_finding and not outcome.anomalies:
        doubts.append("The search stopped at the kind that --expect names, so harm may remain.")
    elif not outcome.exhausted and not outcome.anomalies:
        doubts.append(_NOT_EXHAUSTED[report.mode])
    unexplained = (w.finding for w in outcome.witnesses if is_unexplained(w.finding))
    if not outcome.anomalies and (finding := next(unexplained, None)):
        doubts.append(explanations.unexplained(finding))
    return doubts


def coverage(report: RunReport) -> str:
    outcome = report.outcome
    if report.mode is Mode.REPLAY:
        return "This is one schedule, replayed."
    kinds = ", ".join(f"{kind} in {outcome.tally[kind]:,}" for kind in Kind if outcome.tally[kind])
    if report.mode is Mode.SEARCH:
        shrunk = " The failure above is the smallest that was found." if outcome.anomalies else ""
        if outcome.interrupted:
            shrunk = " It was interrupted."
        return f"A sample of {count(outcome.schedules, 'case')}, not every order.{shrunk}"
    if report.mode is Mode.FREE:
        rate = f"{outcome.harmful:,} of {count(outcome.schedules, 'unsteered run')}"
        share = outcome.harmful / outcome.schedules
        return f"The bug showed in {rate} ({share:.1%})" + (f": {kinds}." if kinds else ".")
    tried = count(outcome.schedules, "distinct order")
    extent = f"Exhaustive search, {tried}" if outcome.exhausted else f"Not exhaustive, {tried}"
    if kinds and outcome.without_finding:
        kinds += f", no finding in {outcome.without_finding:,}"
    summary = kinds or ("no finding" if doubts_about(report) else "all clean")
    return " ".join([f"{extent}: {summary}.", *_remarks(outcome)])


def _remarks(outcome: SearchResult) -> Iterator[str]:
    if outcome.tally.total() + outcome.without_finding > outcome.schedules:
        yield "An order counts under each kind that one of its jobs had."
    if outcome.sampled:
        yield f"A sample of {count(outcome.sampled, 'likely or random order')} showed nothing more."
    if outcome.stopped_at_finding:
        yield "The search stopped at this finding, so other orders may have other kinds."
    if outcome.interrupted:
        yield "The search was interrupted."


def command(report: RunReport, *options: object) -> str:
    return shlex.join(["racekit", "run", report.scenario, *map(str, options)])
