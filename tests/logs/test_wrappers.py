import json
import re
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import pytest

from racekit.logs import analyze, engine, wrappers
from tests.logs import wrapping
from tests.logs.wrapping import WRAPPERS

SAMPLES = Path(__file__).with_name("samples")
LOGS = sorted(path for path in SAMPLES.glob("*/*") if path.name != "truth.json")
LINES = [
    'D, [2026-03-01T12:00:05.1 #7] DEBUG -- : [r1]   \x1b[1mOrder Load (0.4ms)\x1b[0m "é", 1',
    "[2026-03-01 12:00:05,217: INFO/MainProcess] Task a.b[1] received",
    "2026-03-01T12:00:05.829Z pid=19187 tid=idr INFO: start",
    "\tFROM orders",
    "receipt_job started order=4821",
]


def uncoloured(lines):
    return [re.sub(r"\x1b\[[\d;]*m", "", line) for line in lines]


@pytest.fixture(scope="module")
def unwrap():
    def unwrap(lines, columns="text", name="log"):
        text = "\n".join(lines)
        with database.cursor() as cursor:
            engine.create_block(cursor, 0, text)
            wrappers.unwrap(cursor, text, name, lines[:20])
            rows = cursor.execute(f"SELECT {columns} FROM block ORDER BY line").fetchall()
        return rows if "," in columns else [value for (value,) in rows]

    with engine.connect() as database:
        yield unwrap


@pytest.mark.parametrize("name", WRAPPERS)
def test_wrapper_comes_off(unwrap, name):
    assert unwrap(WRAPPERS[name](LINES))[-len(LINES) :] == uncoloured(LINES)


@pytest.mark.parametrize("name", [name for name in WRAPPERS if name != "compose"])
def test_wrapper_gives_its_time_and_only_a_real_host(unwrap, name):
    stamp, zoned, resolution, host = unwrap(
        WRAPPERS[name](LINES), "stamp, zoned, resolution, host"
    )[-1]
    time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=stamp)
    assert timedelta(0) <= wrapping.TIME - time.replace(year=2026) < timedelta(0, 0, resolution)
    assert zoned == (name not in ("journal short", "rfc 3164"))
    assert (host is not None) == bool(re.search("journal|syslog|rfc|export|drain", name))


@pytest.mark.parametrize("log", LOGS, ids=lambda log: f"{log.parent.name}/{log.name}")
def test_bare_log_is_left_alone(unwrap, log):
    lines = log.read_text().splitlines()
    assert unwrap(lines) == uncoloured(lines)


@pytest.mark.parametrize(
    "line",
    [
        '{"message": "job started order=1", "job_id": "j1", "event": "job_started"}',
        '{"message": "job_started", "order_id": 1}',
        "2026-03-01T12:00:05Z INFO shop.tasks: receipt_job started order=1",
        "2026-03-01T12:00:05.123Z receipt_job started order=1",
        '{"message": "order paid status=paid", "order_id": 1}',
        "INFO | receipt_job started order=1",
    ],
)
def test_an_applications_own_line_is_no_wrapper(unwrap, line):
    assert unwrap([line]) == [line]


@pytest.mark.parametrize("split", [wrapping.docker, wrapping.cri])
def test_split_line_is_rejoined_under_its_first_number(unwrap, split):
    rows = unwrap(split(["a" * 25, "short", "b" * 15], size=10), "line, text")
    assert rows == [(1, "a" * 25), (4, "short"), (5, "b" * 15)]


@pytest.mark.parametrize("mark", ",;\t")
def test_an_export_may_have_a_title_any_delimiter_and_line_breaks(unwrap, mark):
    lines = ["Exported logs", f"note{mark}message", '"two', f'lines"{mark}"{LINES[1]}"']
    assert unwrap(lines, "line, text")[-1] == (3, LINES[1])


def test_a_statements_columns_are_no_header(unwrap):
    lines = ["SELECT", "id, body, title", *["DEBUG a, b=1"] * 5]
    assert unwrap(lines) == lines


def test_containers_are_sources_and_not_hosts(unwrap):
    rows = unwrap(["web-1  | a", "worker-1  | b", "web-1  | c"], "source, host")
    assert rows[0] == rows[2] != rows[1]
    assert {host for _, host in rows} == {None}
    one, two = (unwrap(wrapping.docker(["a"]), "source", f"{c * 64}-json.log") for c in "ab")
    assert one != two


def test_only_foreign_lines_leave_a_mixed_json_log(unwrap):
    own = json.dumps({"message": "job_started", "job_id": "j1"})
    assert unwrap([own, json.dumps({"message": LINES[1]})]) == [own, LINES[1]]


def test_recorders_line_leaves_a_json_formatters_record(unwrap):
    line = '{"racekit": 1, "event": "begin"}'
    record = {"message": f"INFO {line}", "name": "racekit", "task_id": "t"}
    assert unwrap([json.dumps(record)]) == [f"INFO {line}"]


def test_two_hosts_are_two_clocks(tmp_path):
    for log, host in (("web-production.log", "box-1"), ("worker-production.log", "box-2")):
        lines = (SAMPLES / "rails_debug_json" / log).read_text().splitlines()
        (tmp_path / log).write_text("\n".join(f"Mar  1 12:00:05 {host} shop: {x}" for x in lines))

    def proven_early(*paths):
        return sum((f.kind, f.certainty) == ("early", "proven") for f in analyze(paths).findings)

    assert proven_early(tmp_path) < proven_early(SAMPLES / "rails_debug_json" / "*production.log")


@cache
def findings(directory, header_lines=0):
    return [
        (
            (found.kind, found.certainty, found.job_id, found.entity, found.effect_lost),
            [(Path(site.file).name, site.line - header_lines) for site in found.evidence.lines],
        )
        for found in analyze([directory]).findings
    ]


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("rails_debug_text", "docker"),
        ("rails_debug_text", "journal json"),
        ("rails_debug_text", "csv export"),
        ("django_celery", "compose -t"),
        ("django_celery", "json export"),
        ("pg_min_duration", "rsyslog"),
        ("structlog_causal", "kubectl --prefix"),
        ("causal_plain", "cri"),
    ],
)
def test_wrapped_log_gives_the_same_findings(tmp_path, case, name):
    for log in LOGS:
        if log.parent.name == case:
            (tmp_path / log.name).write_text(
                "\n".join(WRAPPERS[name](log.read_text().splitlines()))
            )
    assert findings(tmp_path, int(name == "csv export")) == findings(SAMPLES / case) != []
