"""The result of `racekit run`, for the terminal and as JSON."""

from __future__ import annotations

import linecache
import shlex
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.text import Text

from racekit.events import Site
from racekit.findings import JSON_SCHEMA, Certainty, Kind
from racekit.lab.faults import NONE, Fault
from racekit.lab.isolation import Isolation
from racekit.lab.outcomes import Outcome, Story, Verdict
from racekit.lab.scripts import Script
from racekit.lab.strategies import Strategy
from racekit.reports import explanations
from racekit.reports.console import count, plain
from racekit.reports.timeline import timeline


@dataclass(frozen=True)
class RunReport:
    script: Script
    strategy: Strategy
    faults: list[Fault]
    isolation: Isolation
    server: str
    mode: str
    """`enumeration`, `search`, `replay` or `free`."""
    outcome: Outcome
    story: Story | None

    @property
    def fault(self) -> str:
        return ",".join(fault.name for fault in self.faults)


def as_json(report: RunReport) -> dict[str, object]:
    outcome, story = report.outcome, report.story
    return {
        "schema": JSON_SCHEMA,
        "scenario": report.script.name,
        "strategy": report.strategy.name,
        "fault": report.fault,
        "isolation": report.isolation,
        "mode": report.mode,
        "applies": outcome.applies,
        "schedules": outcome.schedules,
        "exhausted": outcome.exhausted and report.mode == "enumeration",
        "anomalies": outcome.anomalies,
        "counts": outcome.tally,
        "findings": [
            {
                "kind": witness.verdict.kind,
                "certainty": Certainty.PROVEN,
                "effect_lost": witness.verdict.effect_lost,
                "replay": witness.token and str(witness.token),
                "job": witness.verdict.job,
                "job_id": witness.verdict.job_id,
                "entity": witness.verdict.entity,
            }
            for witness in outcome.witnesses
            if witness.verdict.kind
        ],
        "inconclusive": _doubts(report),
        "timeline": [
            {"lane": m.lane, "text": m.text, "committed": m.committed, "culprit": m.culprit}
            for m in (story.moments if story else ())
        ],
    }


def show(report: RunReport, console: Console) -> None:
    outcome, story = report.outcome, report.story
    settings = [f"strategy {report.strategy.name}", f"fault {report.fault}"]
    if report.isolation is not Isolation.READ_COMMITTED:
        settings.append(report.isolation)
    console.print(plain(report.script.name, "bold") + f": {', '.join(settings)}")
    if story:
        console.print()
        console.print(timeline(story.moments, entity=story.subject.entity if story.subject else ""))
    console.print()
    worst = story.subject if story else outcome.witnesses[0].verdict if outcome.witnesses else None
    # A harmless verdict from a search that broke off would bury the reason.
    buries = outcome.problem and not outcome.anomalies
    if worst and worst.kind and not worst.unexplained and not buries:
        _show_finding(report, worst, console)
    elif not _doubts(report):
        console.print(Text("clean", "bold green") + ": " + explanations.clean(worst))
    for doubt in _doubts(report):
        console.print(Text("inconclusive", "bold yellow") + ": " + plain(doubt))
    if outcome.schedules:
        console.print(_coverage(report))
        console.print(plain(f"Server: {report.server}."))
    if story:
        console.print(
            Text("Replay: ", "bold") + _command(report, "--replay", story.token), soft_wrap=True
        )


def _show_finding(report: RunReport, verdict: Verdict, console: Console) -> None:
    harmless = verdict.kind is Kind.LATENT
    title = f"{verdict.kind}, effect lost" if verdict.effect_lost else f"{verdict.kind}"
    sentences = explanations.what_happened(verdict)
    if verdict.kind is Kind.PHANTOM and report.strategy.name != "inline":
        sentences += " A rollback cannot take a job back from its queue."
    elif verdict.kind in (Kind.EARLY, Kind.PHANTOM, Kind.LOST) or (
        verdict.kind is Kind.DUPLICATE and report.strategy.polled_by
    ):
        sentences += f" {report.strategy.why_it_fails}"
    console.print(Text(title, "bold yellow" if harmless else "bold red") + ": " + plain(sentences))
    console.print()
    sites = {"begin": verdict.opened_at, "enqueue": verdict.enqueued_at, "read": verdict.read_at}
    for label, site in sites.items():
        if site:
            console.print(_source_line(label, site), no_wrap=True, overflow="ellipsis")
    console.print()
    console.print(Text("Fix: ", "bold") + plain(explanations.fix(verdict)))
    better = explanations.strategy_to_try(verdict)
    if better not in (None, report.strategy.name) and len(report.faults) == 1:
        fault = () if report.faults == [NONE] else ("--fault", report.fault)
        command = _command(report, "--strategy", better, *fault)
        console.print(Text("Try it: ", "bold") + command, soft_wrap=True)


def _source_line(label: str, site: Site) -> Text:
    code = linecache.getline(site.file, site.line).strip()
    where = f"{Path(site.file).name}:{site.line}"
    return Text(f"  {label:8}", "bold") + plain(where, "cyan") + "  " + plain(code)


def _doubts(report: RunReport) -> list[str]:
    outcome, doubts = report.outcome, []
    if outcome.problem:
        doubts.append(str(outcome.problem))
    elif not outcome.applies:
        doubts.append(f"This cannot apply: {outcome.not_applicable}.")
    elif not outcome.exhausted and not outcome.anomalies:
        doubts.append(
            "No harm showed, but unsteered runs prove nothing: leave out --free to try every order."
            if report.mode == "free"
            else "No harm showed in this sample, which proves nothing. Try more --samples."
            if report.mode == "search"
            else "No harm showed before the search reached its limit. Raise --max-schedules."
        )
    unexplained = (w.verdict for w in outcome.witnesses if w.verdict.unexplained)
    if not outcome.anomalies and (verdict := next(unexplained, None)):
        doubts.append(explanations.unexplained(verdict))
    return doubts


def _coverage(report: RunReport) -> str:
    outcome = report.outcome
    if report.mode == "replay":
        return "This is one schedule, replayed."
    kinds = ", ".join(f"{kind} in {outcome.tally[kind]:,}" for kind in Kind if outcome.tally[kind])
    if report.mode == "search":
        shrunk = " The failure above is the smallest that was found." * bool(outcome.anomalies)
        return f"A sample of {count(outcome.schedules, 'case')}, not every order.{shrunk}"
    if report.mode == "free":
        rate = f"{outcome.harmful:,} of {count(outcome.schedules, 'unsteered run')}"
        share = outcome.harmful / outcome.schedules
        return f"The bug showed in {rate} ({share:.1%})" + (f": {kinds}." if kinds else ".")
    tried = count(outcome.schedules, "distinct order")
    extent = f"Exhaustive search, {tried}" if outcome.exhausted else f"Not exhaustive, {tried}"
    return f"{extent}: {kinds or ('no finding' if _doubts(report) else 'all clean')}."


def _command(report: RunReport, *options: object) -> Text:
    return plain(shlex.join(["racekit", "run", report.script.name, *map(str, options)]))
