"""The frame of every report, with its banners and excerpts of source."""

from __future__ import annotations

import base64
import hashlib
import linecache
import textwrap
from collections.abc import Sequence
from enum import StrEnum
from importlib.resources import files
from pathlib import Path
from string import Template

from racekit.reports.html.markup import Content, Markup, join, tag

_CONTEXT = 2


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


def _asset(name: str) -> str:
    return files(__package__).joinpath("assets", name).read_text("utf-8")
