"""What a row of the table of findings opens: its timeline, and its lines as the logs have them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from racekit.errors import RacekitError
from racekit.events import Site
from racekit.logs.analysis import TRACES, Analysis, Example, surely_hit
from racekit.logs.files import STANDARD_INPUT, LogFile
from racekit.reports import analysis as terminal
from racekit.reports.html.markup import Content, Markup, Tone, banner, tag
from racekit.reports.html.timeline import timeline

BUDGET = 10_000_000
"""The bytes that all of one page's templates may take."""

_LONGEST_LINE = 1_000
_COLOUR = re.compile(r"\x1b\[[\d;]{0,20}m")
_UNREAD = "(not quoted, since this log could not be read a second time)"
_WITHHELD = "(not quoted, since spans may hold the values of parameters)"


def story(example: Example, files: list[str]) -> Content:
    finding = example.finding
    tone = Tone.BAD if surely_hit(finding) else Tone.DOUBT
    details = tag("p", terminal.details(finding), class_="muted")
    return (
        banner(tone, terminal.title(finding), terminal.meaning(finding), details),
        timeline(terminal.with_short_sites(example.moments, files), finding.kind),
    )


def templates(analysis: Analysis) -> list[Markup]:
    """One for each finding that fits the budget, named by its place among the findings."""
    places = {id(finding): place for place, finding in enumerate(analysis.findings)}
    files = [file.file for file in analysis.files]
    names = terminal.short_names(files)
    cited = [site for one in analysis.timelines for site in one.finding.evidence.lines]
    with_spans = {file.file for file in analysis.files if TRACES in file.formats}
    texts = _read(site for site in cited if site.file not in with_spans)
    texts.update({site: _WITHHELD for site in cited if site.file in with_spans})
    kept, left = [], BUDGET
    for example in analysis.timelines:
        lines = tag("pre", _quoted(example, names, texts), class_="quoted")
        content = story(example, files), tag("h3", "Log lines"), lines
        template = tag("template", content, id=f"finding-{places[id(example.finding)]}")
        if (size := len(template.encode())) <= left:
            kept.append(template)
            left -= size
    return kept


def _quoted(
    example: Example, names: Mapping[str, str], texts: Mapping[Site, str]
) -> Iterator[Markup]:
    for site in example.finding.evidence.lines:
        yield tag("span", tag("b", f"{names[site.file]}:{site.line}"), texts.get(site, _UNREAD))


def _read(sites: Iterable[Site]) -> dict[Site, str]:
    """The analysis keeps no line's text, so each log is read again, up to the last line wanted."""
    wanted: dict[str, set[int]] = {}
    for site in sites:
        wanted.setdefault(site.file, set()).add(site.line)
    texts = {}
    for name, numbers in wanted.items():
        # A log that was rotated away meanwhile must not cost the reader the whole page.
        with suppress(RacekitError, OSError):
            for number, text in _lines(name, numbers) if _is_stored(name) else ():
                cut = " (cut short)" if len(text) > _LONGEST_LINE else ""
                texts[Site(name, number)] = _COLOUR.sub("", text[:_LONGEST_LINE]) + cut
    return texts


def _is_stored(name: str) -> bool:
    """Whether it is a file or in an archive. Opening a pipe again could wait for ever."""
    path = Path(name)
    return name != STANDARD_INPUT and any(one.is_file() for one in (path, *path.parents))


def _lines(name: str, numbers: set[int]) -> Iterator[tuple[int, str]]:
    left = sorted(numbers, reverse=True)
    for before, block in LogFile(name).blocks():
        if left[-1] > before + block.count("\n") + 1:
            continue
        lines = block.split("\n")
        while left and left[-1] <= before + len(lines):
            number = left.pop()
            yield number, lines[number - before - 1]
        if not left:
            return
