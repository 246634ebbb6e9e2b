from datetime import UTC, datetime, timedelta

import pytest

from racekit.durations import seconds_until, spelled


@pytest.mark.parametrize(
    ("when", "words"),
    [(0.25, "0.25 s"), (90, "90 s"), (timedelta(minutes=5), "5 min"), (timedelta(3), "3 d")],
)
def test_a_delay_is_spelled_in_a_unit_that_suits_it(when, words):
    assert spelled(seconds_until(when)) == words


def test_only_a_time_with_a_zone_has_a_length():
    assert spelled(seconds_until(datetime.now(UTC) + timedelta(hours=6))) == "6 h"
    assert seconds_until(datetime(2040, 1, 1)) is None
