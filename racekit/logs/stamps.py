"""Timestamps, as SQL expressions for a reader's SELECT."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from racekit.errors import RacekitError

ISO = (
    r"\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?"
    r"(?: ?(?:Z|UTC|GMT|[+-]\d\d:?(?:\d\d)?))?"
)
"""Finds a timestamp in a line's prefix."""

# CST and IST each name several zones, so they count as none and --timezone settles them.
_HOURS_EAST = {
    **dict.fromkeys(("Z", "UTC", "GMT", "WET"), 0),
    "BST": 1,
    "WEST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "SAST": 2,
    "EEST": 3,
    "MSK": 3,
    "HKT": 8,
    "SGT": 8,
    "AWST": 8,
    "JST": 9,
    "KST": 9,
    "AEST": 10,
    "AEDT": 11,
    "NZST": 12,
    "NZDT": 13,
    "BRT": -3,
    "EDT": -4,
    "EST": -5,
    "CDT": -5,
    "MDT": -6,
    "MST": -7,
    "PDT": -7,
    "PST": -8,
    "AKDT": -8,
    "AKST": -9,
    "HST": -10,
}
_PARTS = (
    r"^(.*?)(?:^|[T\s:_])(\d\d?):(\d\d):(\d\d)(?:[.,](\d+))?\s?([AaPp][Mm])?\s?"
    r"([A-Z]{1,5})?\s?(?:([+-])(\d\d?):?(\d\d)?)?(?:.*?(\d{4})$)?"
)
_PART_NAMES = [
    *("date", "hour", "minute", "second", "fraction", "half"),
    *("zone", "sign", "hours", "minutes", "year"),
]
_DATES = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y", "%Y %b %d", "%Y%m%d")
_COMMON = re.compile(
    r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,](\d{1,9}))?)( ?(?:(Z|UTC)|([+-]\d\d):?(\d\d)?))?"
)
_EPOCH = re.compile(r"\d{9,19}(\.\d+)?([eE]\+?\d+)?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)[-/.](\d{4}|\d\d)\b")
_YEARLESS = re.compile(r"[A-Za-z]{3} +\d\d? \d\d:\d\d:[\d.,]+")


def stamp_columns(text: str, examples: Iterable[str], day_first: bool | None = None) -> str:
    """`... AS stamp, ... AS zoned, ... AS resolution` for the SQL expression `text`.

    `examples` are some of its values, from which the quickest parser that fits is chosen.
    """
    values = [example.strip() for example in examples if example]
    columns = _any_spelling(text, values, day_first)
    if any(map(_EPOCH.fullmatch, values)):
        is_number = f"try_cast({text} AS DOUBLE) > 1e8"
        columns = _either(is_number, _epoch(text), columns)
    matches = [match for match in map(_COMMON.fullmatch, values) if match]
    layouts = Counter((match.end(), match[3]) for match in matches)
    if layouts:
        (length, zone), _ = layouts.most_common(1)[0]
        usual = next(match for match in matches if (match.end(), match[3]) == (length, zone))
        fits = f"strlen({text}) = {length} AND ends_with({text}, '{zone or ''}')"
        columns = _either(f"{fits} AND {text} LIKE '____-__-%'", _like(text, usual), columns)
    return "{} AS stamp, {} AS zoned, {} AS resolution".format(*columns)


def _either(condition: str, quick: Sequence[str], general: Sequence[str]) -> list[str]:
    return [
        f"CASE WHEN {condition} THEN {one} ELSE {other} END"
        for one, other in zip(quick, general, strict=True)
    ]


def _like(text: str, example: re.Match[str]) -> list[str]:
    """A plain cast: one to TIMESTAMPTZ goes through ICU, and is many times slower."""
    local, fraction, zone, _, hours, minutes = example.groups("")
    east = int(hours or 0) * 60 + int(hours[:1] + (minutes or "0"))
    if zone not in {"", "Z"}:
        text = f"left({text}, {len(local)})"
    if "," in local:
        text = f"replace({text}, ',', '.')"
    return [
        f"epoch_us(try_cast({text} AS TIMESTAMP)) - ({east * 60_000_000})",
        str(bool(zone)),
        str(10 ** max(6 - len(fraction), 0)),
    ]


def _epoch(text: str) -> list[str]:
    number = f"try_cast({text} AS DOUBLE)"
    unit = (
        f"CASE WHEN {number} < 1e11 THEN 1e6 WHEN {number} < 1e14 THEN 1e3 "
        f"WHEN {number} < 1e17 THEN 1 ELSE 1e-3 END"
    )
    stamp = f"try_cast({number} * {unit} AS BIGINT)"
    resolution = (
        f"CASE WHEN {stamp} % 1000 <> 0 THEN 1 "
        f"WHEN {number} < 1e11 AND NOT contains({text}, '.') THEN 1000000 ELSE 1000 END"
    )
    return [stamp, "true", resolution]


def _any_spelling(text: str, examples: Sequence[str], day_first: bool | None) -> list[str]:
    words = (
        "trim(regexp_replace(p.date || ' ' || p.year, "
        r"'(?i)(\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|\bat\b|\W)+', ' ', 'g'))"
    )
    day = f"try_strptime({words}, {[*_year_last(examples, day_first), *_DATES]})"
    if any(map(_YEARLESS.fullmatch, examples)):
        now = datetime.now(UTC)
        this_year = f"try_strptime({words} || ' {now.year}', '%b %d %Y')"
        ahead = f"({this_year} > DATE '{now.date()}' + 1)::INTEGER"
        day = f"coalesce({day}, {this_year} - to_years({ahead}))"
    hour = "if(p.half = '', p.hour::INT, p.hour::INT % 12 + if(p.half ILIKE 'pm', 12, 0))"
    named = f"{list(_HOURS_EAST.values())}[list_position({list(_HOURS_EAST)}, p.zone)]"
    east = (
        "if(p.sign <> '', (p.sign || '1')::INT * (p.hours::INT * 60 + ('0' || p.minutes)::INT), "
        f"60 * coalesce({named}, 0))"
    )
    seconds = f"({hour} * 60 + p.minute::BIGINT - {east}) * 60 + p.second::INT"
    parts = f"[regexp_extract({text}, '{_PARTS}', {_PART_NAMES})]"
    return [
        f"list_transform({parts}, lambda p: CASE WHEN p.hour <> '' THEN {column} END)[1]"
        for column in (
            f"epoch_us({day}) + ({seconds}) * 1000000 + rpad(p.fraction, 6, '0')::INT",
            f"p.sign <> '' OR list_contains({list(_HOURS_EAST)}, p.zone)",
            "(10 ** greatest(6 - length(p.fraction), 0))::INT",
        )
    ]


def _year_last(examples: Sequence[str], day_first: bool | None) -> list[str]:
    dates = [match for match in map(_YEAR_LAST.match, examples) if match]
    if not dates:
        return []
    if day_first is None:
        if any(int(date[1]) > 12 or date[2] == "." for date in dates):
            day_first = True
        elif any(int(date[3]) > 12 for date in dates) or all(d[1] == d[3] for d in dates):
            day_first = False
        else:
            raise RacekitError(
                f"the date in {dates[0].string!r} may have its day or its month first. Export the "
                "log with ISO 8601 times, or put day_first = true or false in a --mapping file."
            )
    year = "%Y" if len(dates[0][4]) == 4 else "%y"
    return [f"%d %m {year}" if day_first else f"%m %d {year}"]
