"""A bar chart that fits any width, and gives its numbers as a table too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from racekit.reports.html.markup import Markup, table, tag


class Bar(NamedTuple):
    label: str
    plain: int
    marked: int
    """Drawn hatched, below the plain part."""


def bar_chart(
    title: str, bars: Sequence[Bar], ticks: Sequence[str], *, plain: str, marked: str
) -> Markup:
    """`ticks` are spread evenly from the first bar's left edge to the last one's right."""
    tallest = max(bar.plain + bar.marked for bar in bars)
    columns = (
        tag(
            "div",
            (
                tag("i", class_=style, style=f"height:{number / tallest:.1%}")
                for style, number in (("plain", bar.plain), ("marked", bar.marked))
                if number
            ),
            title=f"{bar.label}: {bar.plain + bar.marked:,}",
        )
        for bar in bars
    )
    totals = (
        ("marked", marked, sum(bar.marked for bar in bars)),
        ("plain", plain, sum(bar.plain for bar in bars)),
    )
    key = [tag("span", tag("i", class_=s), f"{name}: {n:,}") for s, name, n in totals if n]
    rows = ((b.label, f"{b.marked:,}", f"{b.plain:,}") for b in bars if b.plain or b.marked)
    return tag(
        "figure",
        tag("figcaption", tag("b", title), tag("div", key, class_="key")),
        tag("div", columns, class_="bars", data_top=f"{tallest:,}", role="img", aria_label=title),
        tag("div", (tag("span", tick) for tick in ticks), class_="ticks"),
        tag("details", tag("summary", "Numbers"), table(title, ("range", marked, plain), rows)),
        class_="chart",
    )
