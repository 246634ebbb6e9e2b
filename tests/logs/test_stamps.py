from datetime import UTC, datetime

import duckdb
import pytest

from racekit.errors import RacekitError
from racekit.logs.stamps import stamp_columns

SECOND = int(datetime(2025, 3, 14, 15, 4, 5, tzinfo=UTC).timestamp())
SPELLINGS = {
    "2025-03-14T15:04:05.250000Z": (250_000, True, 1),
    "2025-03-14T15:04:05.250000999Z": (250_000, True, 1),
    "2025-03-14 15:04:05,250": (250_000, False, 1000),
    "2025-03-14 15:04:05.250 UTC": (250_000, True, 1000),
    "2025-03-14T11:34:05-03:30": (0, True, 1_000_000),
    "2025-03-14 16:04:05 +0100": (0, True, 1_000_000),
    "2025-03-14 17:04:05.25+02": (250_000, True, 10_000),
    "2025-03-14 08:04:05.250 PDT": (250_000, True, 1000),
    "2025-03-14 15:04:05.250 IST": (250_000, False, 1000),
    "2025/03/14 15:04:05": (0, False, 1_000_000),
    "14.03.2025 15:04:05,250": (250_000, False, 1000),
    "3/14/2025 3:04:05 PM": (0, False, 1_000_000),
    "14/Mar/2025:16:04:05 +0100": (0, True, 1_000_000),
    "Mar 14, 2025 @ 15:04:05.250": (250_000, False, 1000),
    "Fri, 14 March 2025 15:04:05 GMT": (0, True, 1_000_000),
    "Fri Mar 14 15:04:05 UTC 2025": (0, True, 1_000_000),
    f"{SECOND}": (0, True, 1_000_000),
    f"{SECOND}.250001": (250_001, True, 1),
    f"{SECOND}250": (250_000, True, 1000),
    f"{SECOND}250001": (250_001, True, 1),
    f"{SECOND}250001000": (250_001, True, 1),
}


def parse(text, examples, **options):
    columns = stamp_columns("text", examples, **options)
    return duckdb.execute(f"SELECT {columns} FROM (SELECT ? AS text)", [text]).fetchone()


@pytest.mark.parametrize("text", SPELLINGS)
def test_spelling_alone_and_among_others(text):
    fraction, zoned, resolution = SPELLINGS[text]
    for others in ([], ["2020-01-01T00:00:00.000+09:00"] * 2):
        assert parse(text, [*others, text]) == (SECOND * 10**6 + fraction, zoned, resolution)


def test_what_is_no_time_has_no_stamp():
    assert parse("soon", ["soon"])[0] is None


def test_day_or_month_first_is_not_guessed():
    text = "01/02/1970 00:00:00"
    with pytest.raises(RacekitError, match="day or its month first"):
        parse(text, [text])
    assert parse(text, [text], day_first=False)[0] == 86_400 * 10**6
