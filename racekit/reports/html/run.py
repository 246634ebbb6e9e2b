"""The page of `racekit run`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from racekit.findings import Kind
from racekit.lab.faults import REPLICA_LAG, Fault
from racekit.lab.isolation import Isolation
from racekit.lab.outcomes import LabFinding, Story
from racekit.reports import explanations
from racekit.reports import run as terminal
from racekit.reports.html.markup import Content, Markup, labelled, tag
from racekit.reports.html.page import Tone, banner, excerpt, page
from racekit.reports.html.timeline import timeline


def as_html(report: terminal.RunReport) -> str:
    settings = [f"Strategy {report.strategy_name}", f"fault {report.fault}", report.isolation]
    subtitle = f"{', '.join(filter(None, settings))}."
    return page(f"Run of {report.scenario}", subtitle, _parts(report))


def story_timeline(story: Story, faults: Sequence[Fault], isolation: Isolation | None) -> Markup:
    caveats = []
    if REPLICA_LAG in faults:
        caveats.append("The job reads a replica, which shows a commit only after replaying it.")
    if isolation not in (None, Isolation.READ_COMMITTED):
        caveats.append(f"Under {isolation}, a transaction sees no commit after its first query.")
    kind, entity = (story.subject.kind, story.subject.entity) if story.subject else (None, "")
    return timeline(story.moments, kind, entity=entity, caveat=" ".join(caveats))


def finding_banner(finding: LabFinding, sentences: str) -> Markup:
    tone = Tone.DOUBT if finding.kind is Kind.LATENT else Tone.BAD
    return banner(tone, explanations.title(finding), sentences)


def _parts(report: terminal.RunReport) -> Iterator[Content]:
    finding, doubts = terminal.finding_of(report), terminal.doubts_about(report)
    if finding:
        yield finding_banner(finding, terminal.account(report, finding))
    elif not doubts:
        yield banner(Tone.GOOD, "clean", terminal.clean(report))
    yield (banner(Tone.DOUBT, "inconclusive", doubt) for doubt in doubts)
    if report.story:
        yield story_timeline(report.story, report.faults, report.isolation)
    if finding:
        yield tag("h2", "Source")
        for title, site in terminal.sites(finding).items():
            yield excerpt(title, Path(site.file).name, Path(site.file), site.line)
        yield tag("h2", "Fix"), tag("p", explanations.fix(finding)[0])
        if command := terminal.command_to_try(report, finding):
            yield tag("pre", command)
    if report.outcome.schedules:
        yield tag("h2", "What was tried"), tag("p", terminal.coverage(report))
        yield labelled("Server", report.server)
    if report.story:
        yield tag("p", "To repeat the schedule above:")
        yield tag("pre", terminal.command(report, "--replay", report.story.schedule.token))
