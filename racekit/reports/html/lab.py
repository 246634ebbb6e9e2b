"""The pages of `racekit run` and `racekit matrix`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from racekit.findings import Kind
from racekit.lab.faults import REPLICA_LAG, Fault
from racekit.lab.isolation import Isolation
from racekit.lab.matrix import Cell
from racekit.lab.outcomes import LabFinding, Story, is_unexplained
from racekit.lab.strategies import STRATEGIES
from racekit.reports import explanations, matrix, run
from racekit.reports.html.markup import (
    Content,
    Markup,
    Tone,
    banner,
    definitions,
    excerpt,
    labelled,
    page,
    scrolling,
    tag,
)
from racekit.reports.html.timeline import timeline
from racekit.text import count
from racekit.wording import KINDS

_TONES = {"clean": Tone.GOOD} | dict.fromkeys(("latent", "dup-out", matrix.UNDECIDED), Tone.DOUBT)
# A repeat or a failed check has no one line to blame.
_TO_CHANGE: dict[Kind | None, str] = {
    Kind.STALE: "read",
    **dict.fromkeys((Kind.PHANTOM, Kind.LOST, Kind.EARLY, Kind.LATENT), "enqueue"),
}
_INTRODUCTION = (
    "Each row is a strategy: a way to hand a job to its queue. Each column is a fault: something "
    "that goes wrong meanwhile. A cell names the harm that came of any order of the steps."
)


def run_page(report: run.RunReport) -> str:
    settings = [f"Strategy {report.strategy_name}", f"fault {report.fault}", report.isolation]
    subtitle = f"{', '.join(filter(None, settings))}."
    return page(f"Run of {report.scenario}", subtitle, _parts(report))


def _story_timeline(story: Story, faults: Sequence[Fault], isolation: Isolation | None) -> Markup:
    caveats = []
    if REPLICA_LAG in faults:
        caveats.append("The job reads a replica, which shows a commit only after replaying it.")
    if isolation not in (None, Isolation.READ_COMMITTED):
        caveats.append(f"Under {isolation}, a transaction sees no commit after its first query.")
    kind, entity = (story.subject.kind, story.subject.entity) if story.subject else (None, "")
    lagging = REPLICA_LAG in faults
    return timeline(story.moments, kind, entity=entity, caveat=" ".join(caveats), lagging=lagging)


def _finding_banner(finding: LabFinding, sentences: str) -> Markup:
    tone = Tone.DOUBT if finding.kind is Kind.LATENT else Tone.BAD
    return banner(tone, explanations.title(finding), sentences)


def _parts(report: run.RunReport) -> Iterator[Content]:
    finding, doubts = run.finding_of(report), run.doubts_about(report)
    if finding:
        yield _finding_banner(finding, run.account(report, finding))
    elif not doubts:
        yield banner(Tone.GOOD, "clean", run.clean(report))
    yield (banner(Tone.DOUBT, "inconclusive", doubt) for doubt in doubts)
    if report.story:
        drawn = _story_timeline(report.story, report.faults, report.isolation)
        yield tag("div", drawn, class_="subject")
    if finding:
        yield tag("h2", "Source")
        for title, site in run.sites(finding).items():
            file, change = Path(site.file), title == _TO_CHANGE.get(finding.kind)
            yield excerpt(title, file.name, file, site.line, change=change)
        yield tag("h2", "Fix"), tag("p", explanations.fix(finding)[0])
        if to_change := run.sites(finding).get(_TO_CHANGE.get(finding.kind, "")):
            where = f"{Path(to_change.file).name}:{to_change.line}"
            yield labelled("The line to change", tag("code", where))
        if command := run.command_to_try(report, finding):
            yield tag("pre", command)
    if report.outcome.schedules:
        yield tag("h2", "What was tried"), tag("p", run.coverage(report))
        yield labelled("Server", report.server)
    if report.story:
        yield tag("p", "To repeat the schedule above:")
        yield tag("pre", run.command(report, "--replay", report.story.schedule.token))


def matrix_page(cells: Sequence[Cell], isolation: Isolation) -> str:
    """A cell links to its timeline, which shows once it is the target."""
    anchors = {id(cell): f"cell-{number}" for number, cell in enumerate(cells, 1)}
    schedules = count(sum(cell.outcome.schedules for cell in cells), "schedule")
    body: Content = [
        tag("p", _INTRODUCTION, " ", tag("a", "What the names mean", href="#names")),
        (labelled(title, advice) for title, advice in matrix.recommendations(cells)),
        (_table(scenario, rows, anchors) for scenario, rows in matrix.tables(cells).items()),
        tag("p", matrix.LEGEND, class_="muted"),
        (tag("p", note) for note in matrix.notes(cells)),
        tag("div", _names(cells), id="names"),
        (
            tag(
                "section",
                _detail(cell, anchors[id(cell)], isolation),
                id=anchors[id(cell)],
                class_="cell",
                tabindex=-1,
            )
            for cell in cells
            if cell.outcome.applies
        ),
    ]
    subtitle = f"{schedules} run under {isolation}. Choose a cell to see its worst one."
    return page("Strategies against faults", subtitle, body)


def _names(cells: Sequence[Cell]) -> Iterator[Content]:
    results = {"clean": "No order of the steps did harm."}
    results |= {str(kind): words.meaning for kind, words in KINDS.items()}
    yield tag("h2", "Strategies"), definitions({c.strategy: _summary(c.strategy) for c in cells})
    yield tag("h2", "Faults"), definitions({c.fault.name: c.fault.summary for c in cells})
    yield tag("h2", "Results"), definitions(results)


def _summary(strategy: str) -> str:
    if strategy not in STRATEGIES:
        return "Defined in the scenario's own script."
    return (STRATEGIES[strategy].__doc__ or "").partition("\n")[0]


def _table(scenario: str, rows: matrix.Rows, anchors: dict[int, str]) -> Content:
    faults = [cell.fault for cell in next(iter(rows.values()))]
    headings = (tag("th", fault.name, scope="col", title=fault.summary) for fault in faults)
    head = tag("thead", tag("tr", tag("th", "strategy", scope="col"), headings))
    body = (
        tag(
            "tr",
            tag("th", name, scope="row", title=_summary(name)),
            (_link(cell, anchors[id(cell)]) for cell in row),
        )
        for name, row in rows.items()
    )
    grid = tag("table", head, tag("tbody", body), class_="matrix")
    return tag("h2", scenario), scrolling(scenario, grid)


def _link(cell: Cell, anchor: str) -> Markup:
    words = matrix.words(cell)
    if not cell.outcome.applies:
        return tag("td", words, title=cell.outcome.not_applicable, class_="muted")
    tone = _TONES.get(words[0], Tone.BAD)
    return tag("td", tag("a", ", ".join(words), href=f"#{anchor}", id=f"to-{anchor}", class_=tone))


def _detail(cell: Cell, anchor: str, isolation: Isolation) -> Iterator[Content]:
    yield tag("a", "Back to the table", href=f"#to-{anchor}")
    yield tag("h2", f"{cell.scenario}: strategy {cell.strategy}, fault {cell.fault.name}")
    yield tag("p", _summary(cell.strategy), " ", cell.fault.summary, class_="muted")
    worst = cell.story.subject if cell.story else None
    if doubt := matrix.doubt_about(cell):
        yield banner(Tone.DOUBT, "inconclusive", doubt)
    if worst and worst.kind and not is_unexplained(worst):
        yield _finding_banner(worst, explanations.what_happened(worst))
    elif cell.story and not doubt:
        yield banner(Tone.GOOD, "clean", explanations.clean(worst))
    if cell.story:
        yield _story_timeline(cell.story, [cell.fault], isolation)
    else:
        yield tag("p", "No schedule of this cell could be replayed.")
    tally = cell.outcome.tally
    kinds = "".join(f", {kind} in {tally[kind]:,}" for kind in Kind if tally[kind])
    yield tag("p", f"{count(cell.outcome.schedules, 'schedule')} run{kinds}.")
    yield tag("pre", matrix.command(cell))
