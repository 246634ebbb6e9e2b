"""What the reader of a report must know about the logs' clocks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from racekit.logs.engine import Database

_SKEWED = """
    SELECT worker_file, publisher_file, wrong_zone, shift / 1e6 FROM clocks
    WHERE wrong_zone OR behind ORDER BY abs(shift) DESC, 1, 2 LIMIT 5
"""
_UNORDERED = """
    SELECT worker_file, publisher_file FROM clocks WHERE incomparable ORDER BY ALL LIMIT 1
"""
_APART = """
    SELECT a.file, b.file FROM files AS a, files AS b
    WHERE a.zoneless AND NOT b.zoneless AND NOT b.untimed AND NOT EXISTS (
        FROM files AS c
        -- No two zones are as little as ten minutes apart.
        WHERE NOT c.zoneless AND c.first_stamp <= a.last_stamp + 6e8
            AND a.first_stamp <= c.last_stamp + 6e8
    )
    ORDER BY ALL LIMIT 1
"""
_ZONE_ADVICE = "Give the zone of times that name none with --timezone, as in Europe/Berlin."


def about_clocks(database: Database, names: Sequence[str], *, compared: bool) -> Iterator[str]:
    for pair in database.execute(_UNORDERED).fetchall() if compared else []:
        yield (
            f"Lines in {' and '.join(dict.fromkeys(names[file] for file in pair))} have no times, "
            "so a job's reads cannot be placed before or after its commit. Add a timestamp to "
            "the log's format."
        )
    skewed = database.execute(_SKEWED).fetchall() if compared else []
    for worker, publisher, wrong_zone, seconds in skewed:
        if wrong_zone:
            yield (
                f"{names[worker]} and {names[publisher]} are {abs(seconds) / 3600:g} h apart, so a "
                f"time zone is missing, and nothing that compares them is proven. {_ZONE_ADVICE}"
            )
        else:
            yield (
                f"Clock skew: jobs in {names[worker]} start up to {-seconds:.3g} s before "
                f"{names[publisher]} enqueues them, so nothing that compares the two is proven."
            )
    if not any(wrong_zone for _, _, wrong_zone, _ in skewed):
        for zoneless, zoned in database.execute(_APART).fetchall():
            yield (
                f"{names[zoneless]} names no time zone. Read as UTC, it does not overlap "
                f"{names[zoned]}. {_ZONE_ADVICE}"
            )
