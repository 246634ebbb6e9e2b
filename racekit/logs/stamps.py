"""Timestamps, as SQL expressions for a reader's SELECT."""

from __future__ import annotations

from collections.abc import Iterable


def stamp_columns(text: str, examples: Iterable[str]) -> str:
    """`... AS stamp, ... AS zoned, ... AS resolution` for the SQL expression `text`.

    `examples` are some of its values, from which the quickest parser that fits is chosen.
    """
    zone = f"regexp_matches({text}, ':\\d\\d([.,]\\d+)? ?(Z|UTC|GMT|[+-]\\d\\d(:?\\d\\d)?)$')"
    spelled = f"replace({text}, ',', '.')"
    return f"""
        epoch_us(try_cast(if({zone}, {spelled}, {spelled} || 'Z') AS TIMESTAMPTZ)) AS stamp,
        {zone} AS zoned,
        CASE WHEN regexp_matches({text}, '[.,]\\d{{4}}') THEN 1
            WHEN regexp_matches({text}, ':\\d\\d[.,]\\d') THEN 1000 ELSE 1000000 END AS resolution
    """
