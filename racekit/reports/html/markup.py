"""Builds pages and their parts, in which every string is text unless it is `Markup`."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import linecache
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import TypeAlias

from racekit.text import printable

_CONTEXT = 2


class Markup(str):
    """HTML that is already escaped. Any operation on it gives a plain string again."""


Content: TypeAlias = "str | Iterable[Content] | None"


def tag(name: str, /, *children: Content, **attributes: str | int | None) -> Markup:
    """`class_` becomes `class`, and `aria_label` `aria-label`. None and False are left out."""
    written = "".join(
        f" {key.rstrip('_').replace('_', '-')}"
        + ("" if value is True else f'="{_escaped(str(value))}"')
        for key, value in attributes.items()
        if value is not None and value is not False
    )
    closing = "" if name == "input" else f"</{name}>"
    return Markup(f"<{name}{written}>{join(children)}{closing}")


def join(content: Content) -> Markup:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return Markup(_escaped(content))
    return Markup("".join(map(join, content or ())))


def json_island(element_id: str, value: object) -> Markup:
    """Data for a script. With no `<` in it, nothing in it can end the element."""
    text = json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
    return tag("script", Markup(text), type="application/json", id=element_id)


def table(
    label: str, headings: Sequence[str], rows: Iterable[Iterable[Content]], *, stacks: bool = False
) -> Markup:
    """On a phone, each row of a table that `stacks` wraps, and each cell has its own heading."""

    def cells(row: Iterable[Content]) -> Iterator[Markup]:
        for heading, cell in zip(headings, row, strict=True):
            yield tag("td", cell, data_label=heading if stacks else None)

    head = tag("thead", tag("tr", (tag("th", heading, scope="col") for heading in headings)))
    body = tag("tbody", (tag("tr", cells(row)) for row in rows))
    return scrolling(label, tag("table", head, body, class_="stacks" if stacks else None))


def scrolling(label: str, content: Content) -> Markup:
    """A region that scrolls sideways, by keyboard too, for content too wide for a phone."""
    return tag("div", content, class_="scrolling", role="region", aria_label=label, tabindex=0)


def labelled(label: str, *content: Content) -> Markup:
    return tag("p", tag("b", f"{label}: "), content)


def definitions(meanings: Mapping[str, str]) -> Markup:
    return tag("dl", ((tag("dt", name), tag("dd", words)) for name, words in meanings.items()))


def _escaped(text: str) -> str:
    return html.escape(printable(text))


class Tone(StrEnum):
    """Each has a colour and a symbol in the style sheet."""

    BAD = "bad"
    DOUBT = "doubt"
    GOOD = "good"


def page(title: str, subtitle: str, body: Content, scripts: Sequence[str] = ()) -> str:
    script = "".join(map(_asset, ("timeline.js", *scripts)))
    return Template(_asset("page.html")).substitute(
        title=join(title),
        subtitle=join(subtitle),
        body=join(body),
        style=_asset("page.css") + _asset("timeline.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def banner(tone: Tone, title: str, *explanation: Content) -> Markup:
    return tag("div", tag("strong", title), explanation, class_=f"banner {tone}")


def excerpt(title: str, shown_as: str, file: Path, line: int, *, change: bool = False) -> Markup:
    first = max(line - _CONTEXT, 1)
    code = textwrap.dedent("".join(linecache.getlines(str(file))[first - 1 : line + _CONTEXT]))
    lines = [
        tag("mark" if number == line else "span", text, data_line=number)
        for number, text in enumerate(code.rstrip().split("\n"), first)
    ]
    return tag(
        "figure",
        tag(
            "figcaption",
            tag("b", title),
            " ",
            tag("code", f"{shown_as}:{line}"),
            tag("strong", "change this line") if change else None,
        ),
        tag("pre", lines) if code else tag("p", "The source could not be read."),
        class_="source change" if change else "source",
    )


def _asset(name: str) -> str:
    return files(__package__).joinpath("assets", name).read_text("utf-8")
