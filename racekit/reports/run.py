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

    @property
    def worst(self) -> Verdict | None:
        if self.story:
            return self.story.subject
        return self.outcome.witnesses[0].verdict if self.outcome.witnesses else None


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
        "inconclusive": doubts_about(report),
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
    if finding := finding_of(report):
        _show_finding(report, finding, console)
    elif not doubts_about(report):
        console.print(Text("clean", "bold green") + ": " + explanations.clean(report.worst))
    for doubt in doubts_about(report):
        console.print(Text("inconclusive", "bold yellow") + ": " + plain(doubt))
    if outcome.schedules:
        console.print(coverage(report))
        console.print(plain(f"Server: {report.server}."))
    if story:
        replay = command(report, "--replay", story.token)
        console.print(Text("Replay: ", "bold") + plain(replay), soft_wrap=True)


def finding_of(report: RunReport) -> Verdict | None:
    worst = report.worst
    # A harmless verdict from a search that broke off would bury the reason.
    buries = report.outcome.problem and not report.outcome.anomalies
    return worst if worst and worst.kind and not worst.unexplained and not buries else None


def account(report: RunReport, verdict: Verdict) -> str:
    sentences = explanations.what_happened(verdict)
    if verdict.kind is Kind.PHANTOM and report.strategy.name != "inline":
        sentences += " A rollback cannot take a job back from its queue."
    elif verdict.kind in (Kind.EARLY, Kind.PHANTOM, Kind.LOST) or (
        verdict.kind is Kind.DUPLICATE and report.strategy.polled_by
    ):
        sentences += f" {report.strategy.why_it_fails}"
    return sentences


def sites(verdict: Verdict) -> dict[str, Site]:
    named = {"begin": verdict.opened_at, "enqueue": verdict.enqueued_at, "read": verdict.read_at}
    return {label: site for label, site in named.items() if site}


def command_to_try(report: RunReport, verdict: Verdict) -> str | None:
    better = explanations.strategy_to_try(verdict)
    if better in (None, report.strategy.name) or len(report.faults) != 1:
        return None
    fault = () if report.faults == [NONE] else ("--fault", report.fault)
    return command(report, "--strategy", better, *fault)


def _show_finding(report: RunReport, verdict: Verdict, console: Console) -> None:
    style = "bold yellow" if verdict.kind is Kind.LATENT else "bold red"
    console.print(Text(explanations.title(verdict), style) + ": " + plain(account(report, verdict)))
    console.print()
    for label, site in sites(verdict).items():
        console.print(_source_line(label, site), no_wrap=True, overflow="ellipsis")
    console.print()
    console.print(Text("Fix: ", "bold") + plain(explanations.fix(verdict)))
    if better := command_to_try(report, verdict):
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


def coverage(report: RunReport) -> str:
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
    return f"{extent}: {kinds or ('no finding' if doubts_about(report) else 'all clean')}."


def command(report: RunReport, *options: object) -> str:
    return shlex.join(["racekit", "run", report.script.name, *map(str, options)])
