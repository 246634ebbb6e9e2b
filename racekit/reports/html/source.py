"""The parts that the scan's page and the guard's share."""

from __future__ import annotations

import linecache
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from racekit.events import Site
from racekit.reports.html.markup import Content, excerpt, tag
from racekit.reports.source_text import lines_of
from racekit.rule.project import Project
from racekit.scan.fixing.results import Replacement


def side_by_side(ends: Mapping[str, Site | None], project: Project) -> Content:
    sources = (
        excerpt(title, site.file, project.root / site.file, site.line)
        for title, site in ends.items()
        if site
    )
    return tag("div", sources, class_="side-by-side")


def edit(new: Replacement, project: Project) -> Iterator[Content]:
    old = linecache.getlines(str(project.root / new.file))[new.line - 1 : new.end_line]
    yield tag("p", "Replace ", tag("code", lines_of(new)), ", which reads:")
    yield tag("pre", textwrap.dedent("".join(old)).rstrip())
    yield tag("p", "with:"), tag("pre", new.code)
    if new.imports:
        yield tag("p", "and import:"), tag("pre", "\n".join(new.imports))
    if new.words:
        yield tag("p", new.words)


def listing(title: str, entries: Sequence[Content]) -> Content:
    items = tag("ul", (tag("li", entry) for entry in entries))
    return (tag("h2", title), items) if entries else None
