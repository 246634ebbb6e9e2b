"""What must not matter to a verdict, tried on real logs."""

import json
import os
import re
from collections import defaultdict
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from racekit.findings import Certainty
from racekit.logs import analyze

SAMPLES = Path(__file__).with_name("samples")
CASES = sorted(truth.parent.name for truth in SAMPLES.glob("*/truth.json"))
NOISE = (
    b"",
    b"Puma starting in cluster mode...",
    b'10.0.0.1 - - [31/Dec/2026:04:37:52 +0000] "GET /health HTTP/1.1" 200 2',
    b'{"event": "cache_warmed", "keys": 12, "timestamp": "2026-12-31T04:34:17.000000Z"}',
    b"level=info msg=heartbeat uptime=31",
    b"I, [2026-12-31T04:37:25.000000 #1]  INFO -- : Rendered layout (Duration: 1.2ms)",
    b"[2026-12-31 04:33:50,000: INFO/MainProcess] mingle: all alone",
)
STAMP = re.compile(rb"(\d{4}-\d\d-\d\d)([T ])(\d\d:\d\d:\d\d)([.,])(\d+)(Z| UTC)?")
REQUEST_ID = re.compile(rb'(?:-- : (?:\[ActiveJob\] )?\[|"request_id": ")([0-9a-f-]{36})')

# Each example is a whole analysis, so there are few, and none is shrunk.
seeded = settings(
    max_examples=int(os.environ.get("RACEKIT_LOG_EXAMPLES", "3")),
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
    phases=[Phase.generate],
)
cases = st.sampled_from(CASES)
randoms = st.randoms(use_true_random=True)


def logs(case):
    paths = sorted(path for path in (SAMPLES / case).iterdir() if path.name != "truth.json")
    return [path.read_bytes() for path in paths]


def verdicts(contents):
    with TemporaryDirectory() as directory:
        for number, content in enumerate(contents):
            Path(directory, f"{number:02}").write_bytes(content)
        findings = analyze([Path(directory)]).findings
    return {one.job_id: (one.kind, one.certainty, one.entity, one.effect_lost) for one in findings}


@cache
def expected(case):
    found = verdicts(logs(case))
    assert found
    return found


@seeded
@given(cases, randoms)
def test_rotating_shuffling_and_repeating_files(case, random):
    parts = []
    for content in logs(case):
        lines = content.splitlines(keepends=True)
        cut = random.randrange(1, len(lines))
        parts += [b"".join(lines[:cut]), b"".join(lines[cut:])]
    parts.append(random.choice(parts))
    random.shuffle(parts)
    assert verdicts(parts) == expected(case)


@seeded
@given(st.sampled_from([case for case in CASES if "rails" in case or "causal" in case]), randoms)
def test_interleaving_requests(case, random):
    def interleaved(content):
        """Each request's lines keep their order, and take places of other requests' lines."""
        lines, requests, places = content.splitlines(), defaultdict(list), []
        for place, line in enumerate(lines):
            if request := REQUEST_ID.search(line):
                requests[request[1]].append(line)
                places.append((place, request[1]))
        turns = sorted(places, key=lambda turn: turn[0] + random.uniform(0, 60))
        for (place, _), (_, request) in zip(places, turns, strict=True):
            lines[place] = requests[request].pop(0)
        return b"\n".join(lines)

    assert verdicts(map(interleaved, logs(case))) == expected(case)


@seeded
@given(cases, randoms)
def test_adding_noise(case, random):
    def noisy(content):
        lines = content.splitlines()
        for _ in range(random.randrange(len(lines))):
            lines.insert(random.randrange(len(lines)), random.choice(NOISE))
        return b"\n".join(lines)

    assert verdicts(map(noisy, logs(case))) == expected(case)


@settings(seeded, max_examples=3 * seeded.max_examples)
@given(cases, randoms)
def test_cutting_never_makes_a_safe_job_proven(case, random):
    def cut(content):
        start, end = sorted(random.randrange(len(content)) for _ in range(2))
        return random.choice([content, content[start:], content[:end], content[start:end]])

    jobs = json.loads((SAMPLES / case / "truth.json").read_text())["jobs"]
    safe = {job["job_id"] for job in jobs if job["label"] == "safe"}
    found = verdicts(map(cut, logs(case)))
    assert {job for job in safe & set(found) if found[job][1] is Certainty.PROVEN} == set()


@pytest.mark.parametrize(
    "case", ["rails_debug_json", "django_celery", "pg_log_statement", "structlog_causal"]
)
def test_dirty_files(case):
    def dirty(content):
        lines = content.splitlines()
        lines[::3] = [b"\x1b[1;32m" + line + b"\x1b[0m" for line in lines[::3]]
        lines[1::5] = [line[:9] + b"\xff" + line[9:] + b"\xc3" for line in lines[1::5]]
        return b"\xef\xbb\xbf" + b"\r\n".join([*lines, lines[-1][:30]])

    assert verdicts(map(dirty, logs(case))) == expected(case)


def _two_hours_east(stamp):
    time = datetime.fromisoformat(f"{stamp[1].decode()} {stamp[3].decode()}") + timedelta(hours=2)
    return time.isoformat(stamp[2].decode()).encode() + stamp[4] + stamp[5] + b"+02:00"


SPELLINGS = {
    "offset": _two_hours_east,
    "T and Z": rb"\1T\3.\5Z",
    "space": lambda stamp: b"%s %s.%s%s" % (stamp[1], stamp[3], stamp[5], stamp[6] or b""),
}


@pytest.mark.parametrize(
    ("case", "spelling"),
    [
        ("rails_debug_text", "offset"),
        ("django_celery", "T and Z"),
        ("pg_min_duration", "offset"),
        ("structlog_causal", "space"),
    ],
)
def test_other_spellings_of_timestamps(case, spelling):
    assert verdicts(STAMP.sub(SPELLINGS[spelling], log) for log in logs(case)) == expected(case)
