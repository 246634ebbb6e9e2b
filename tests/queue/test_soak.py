import pytest

from benchmarks.soaking.run import soak
from racekit.postgres.sources import NoServerError


def test_kills_crashes_and_an_alarm_lose_nothing_and_repeat_no_effect(rabbitmq):
    try:
        figures, faults = soak(rabbitmq, jobs=2000, rounds=1, crashes=1, outages=1, seed=1)
    except NoServerError as error:
        pytest.skip(str(error))
    assert faults == dict.fromkeys(faults, 0)
    assert (figures["jobs worked"], figures["messages relayed"]) == (2000, 200)
    assert figures["jobs and messages rolled back"] > 0
    assert figures["server recoveries"] == 1
    assert figures["publishes that failed and were retried"] > 0
    assert figures["jobs run again"] >= 3
    assert figures["repeats dropped by the consumer"] >= 2
