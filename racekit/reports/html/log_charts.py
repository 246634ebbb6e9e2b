"""The three bar charts of `racekit analyze`. Each fits any width, and has a table too."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from racekit.logs.analysis import Durations, LogFinding
from racekit.reports.html.markup import Markup, table, tag

_MOST_BARS = 48
_ROUND_SECONDS = (1, 5, 15, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, 86400, 7 * 86400)
_GAP_EDGES = (1_000, 3_000, 10_000, 30_000, 100_000, 300_000, 1_000_000)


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


def over_time(findings: Sequence[LogFinding]) -> Markup:
    timed = [
        (int(f.evidence.time.timestamp()), bool(f.effect_lost)) for f in findings if f.evidence.time
    ]
    if not timed:
        return tag("p", "The findings have no times to plot.", class_="muted")
    first, last = min(timed)[0], max(timed)[0]
    least = (last - first) // _MOST_BARS + 1
    width = next((seconds for seconds in _ROUND_SECONDS if seconds >= least), least)
    counts = Counter((second // width, lost) for second, lost in timed)
    slots = range(first // width, last // width + 1)
    bars = [Bar(f"from {_utc(n * width)}", counts[n, False], counts[n, True]) for n in slots]
    ticks = [_utc(slots.start * width), _utc(slots.stop * width)]
    title = "Findings over time, UTC"
    if untimed := len(findings) - len(timed):
        title += f" ({untimed:,} have no time)"
    return bar_chart(title, bars, ticks, plain="others", marked="effect missing")


def start_gaps(gaps: Sequence[int]) -> Markup:
    if not gaps:
        return tag("p", "No finding has times for both its start and its commit.", class_="muted")
    names = [
        f"under {_duration(_GAP_EDGES[0])}",
        *(f"{_duration(low)} to {_duration(high)}" for low, high in pairwise(_GAP_EDGES)),
        f"over {_duration(_GAP_EDGES[-1])}",
    ]
    counts = Counter((gap < 0, bisect_right(_GAP_EDGES, abs(gap))) for gap in gaps)
    before = [Bar(f"{name} before", 0, counts[True, n]) for n, name in enumerate(names)]
    after = [Bar(f"{name} after", counts[False, n], 0) for n, name in enumerate(names)]
    middle = _duration(_GAP_EDGES[len(_GAP_EDGES) // 2])
    return bar_chart(
        "Gap between a finding's job start and its commit",
        before[::-1] + after,
        ["earlier", f"-{middle}", "commit", f"+{middle}", "later"],
        plain="started after",
        marked="started before",
    )


def durations(measured: Durations) -> Markup:
    shortest, longest = min(measured.bins), max(measured.bins)
    # Neighbouring bins are merged where a wide spread would leave each bar too thin to see.
    merged = (longest - shortest) // _MOST_BARS + 1
    starts = range(shortest, longest + 1, merged)
    bars = []
    for start in starts:
        jobs = {n: measured.bins.get(n, 0) for n in range(start, start + merged)}
        fast = sum(number for n, number in jobs.items() if measured.is_too_fast(n))
        label = f"{_duration(measured.edge(start))} to {_duration(measured.edge(start + merged))}"
        bars.append(Bar(label, sum(jobs.values()) - fast, fast))
    end = starts[-1] + merged
    ticks = [_duration(measured.edge(n)) for n in (shortest, (shortest + end) / 2, end)]
    limit = f", under {_duration(measured.fast_below)}" if measured.fast_below else ""
    return bar_chart(measured.job, bars, ticks, plain="usual", marked=f"too fast{limit}")


def _utc(second: int) -> str:
    return f"{datetime.fromtimestamp(second, UTC):%Y-%m-%d %H:%M:%S}"


def _duration(microseconds: float) -> str:
    if microseconds < 999_500:
        return f"{microseconds / 1e3:.3g} ms"
    return f"{microseconds / 1e6:.3g} s" if microseconds < 1e8 else f"{microseconds / 1e6:,.0f} s"
