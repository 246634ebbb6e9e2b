import pytest

from benchmarks.soaking.run import soak
from racekit.lab.servers import NoServerError


def test_kills_and_a_server_crash_lose_nothing_and_repeat_no_effect(redis_url):
    try:
        figures, faults = soak(redis_url, jobs=2000, rounds=1, crashes=1, seed=1)
    except NoServerError as error:
        pytest.skip(str(error))
    assert faults == dict.fromkeys(faults, 0)
    assert (figures["jobs worked"], figures["messages relayed"]) == (2000, 400)
    assert figures["jobs and messages rolled back"] > 0
    assert figures["server recoveries"] == 1
    assert figures["jobs run again"] >= 3
    assert figures["repeats dropped by the consumer"] >= 2
