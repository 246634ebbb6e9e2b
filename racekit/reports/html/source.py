"""A few lines of source, with one of them marked."""

from __future__ import annotations

import linecache
import textwrap
from pathlib import Path

from racekit.reports.html.markup import Markup, tag

_CONTEXT = 2


def excerpt(title: str, shown_as: str, file: Path, line: int) -> Markup:
    first = max(line - _CONTEXT, 1)
    code = textwrap.dedent("".join(linecache.getlines(str(file))[first - 1 : line + _CONTEXT]))
    lines = [
        tag("mark" if number == line else "span", text, data_line=number)
        for number, text in enumerate(code.rstrip().split("\n"), first)
    ]
    return tag(
        "figure",
        tag("figcaption", tag("b", title), " ", tag("code", f"{shown_as}:{line}")),
        tag("pre", lines) if code else tag("p", "The source could not be read."),
        class_="source",
    )
