"""The page of `racekit matrix`. A cell links to its timeline, which shows once it is the target."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from racekit.findings import Kind
from racekit.lab.isolation import Isolation
from racekit.lab.matrix import Cell
from racekit.lab.outcomes import is_unexplained
from racekit.reports import explanations
from racekit.reports import matrix as terminal
from racekit.reports.html.markup import Content, Markup, labelled, scrolling, tag
from racekit.reports.html.page import Tone, banner, page
from racekit.reports.html.run import finding_banner, story_timeline
from racekit.text import count
from racekit.wording import KINDS

_TONES = {"clean": Tone.GOOD} | dict.fromkeys(("latent", "dup-out", terminal.UNDECIDED), Tone.DOUBT)


def as_html(cells: Sequence[Cell], isolation: Isolation) -> str:
    anchors = {id(cell): f"cell-{number}" for number, cell in enumerate(cells, 1)}
    schedules = count(sum(cell.outcome.schedules for cell in cells), "schedule")
    body: Content = [
        (labelled(title, advice) for title, advice in terminal.recommendations(cells)),
        (_table(scenario, rows, anchors) for scenario, rows in terminal.tables(cells).items()),
        tag("p", terminal.LEGEND, class_="muted"),
        (tag("p", note) for note in terminal.notes(cells)),
        tag("dl", ((tag("dt", kind), tag("dd", words.meaning)) for kind, words in KINDS.items())),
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


def _table(scenario: str, rows: terminal.Rows, anchors: dict[int, str]) -> Content:
    headings = ["strategy", *(cell.fault.name for cell in next(iter(rows.values())))]
    head = tag("thead", tag("tr", (tag("th", heading, scope="col") for heading in headings)))
    body = (
        tag("tr", tag("th", name, scope="row"), (_link(cell, anchors[id(cell)]) for cell in row))
        for name, row in rows.items()
    )
    grid = tag("table", head, tag("tbody", body), class_="matrix")
    return tag("h2", scenario), scrolling(scenario, grid)


def _link(cell: Cell, anchor: str) -> Markup:
    words = terminal.words(cell)
    if not cell.outcome.applies:
        return tag("td", words, title=cell.outcome.not_applicable, class_="muted")
    tone = _TONES.get(words[0], Tone.BAD)
    return tag("td", tag("a", ", ".join(words), href=f"#{anchor}", id=f"to-{anchor}", class_=tone))


def _detail(cell: Cell, anchor: str, isolation: Isolation) -> Iterator[Content]:
    yield tag("a", "Back to the table", href=f"#to-{anchor}")
    yield tag("h2", f"{cell.scenario}: strategy {cell.strategy}, fault {cell.fault.name}")
    worst = cell.story.subject if cell.story else None
    if doubt := terminal.doubt_about(cell):
        yield banner(Tone.DOUBT, "inconclusive", doubt)
    if worst and worst.kind and not is_unexplained(worst):
        yield finding_banner(worst, explanations.what_happened(worst))
    elif cell.story and not doubt:
        yield banner(Tone.GOOD, "clean", explanations.clean(worst))
    if cell.story:
        yield story_timeline(cell.story, [cell.fault], isolation)
    else:
        yield tag("p", "No schedule of this cell could be replayed.")
    tally = cell.outcome.tally
    kinds = "".join(f", {kind} in {tally[kind]:,}" for kind in Kind if tally[kind])
    yield tag("p", f"{count(cell.outcome.schedules, 'schedule')} run{kinds}.")
    yield tag("pre", terminal.command(cell))
