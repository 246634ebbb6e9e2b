"""The frame that every report shares."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from enum import StrEnum
from importlib.resources import files
from string import Template

from racekit.reports.html.markup import Content, Markup, join, tag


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


def _asset(name: str) -> str:
    return files("racekit.reports.html").joinpath("assets", name).read_text("utf-8")
