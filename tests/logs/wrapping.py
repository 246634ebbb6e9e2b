"""Puts lines inside each wrapper, as the real collector writes them."""

import csv
import io
import json
from datetime import UTC, datetime

TIME = datetime(2026, 3, 1, 12, 0, 5, 123456, tzinfo=UTC)
NANOSECONDS = "2026-03-01T12:00:05.123456789Z"
MICROSECONDS = int(TIME.timestamp()) * 1_000_000 + TIME.microsecond


def prefixed(prefix):
    return lambda lines: [prefix + line for line in lines]


def docker(lines, size=16384):
    return [
        json.dumps({"log": f"{line}\n"[at : at + size], "stream": "stdout", "time": NANOSECONDS})
        for line in lines
        for at in range(0, len(line) + 1, size)
    ]


def cri(lines, size=16384):
    return [
        f"{NANOSECONDS} stdout {'P' if line[at + size :] else 'F'} {line[at : at + size]}"
        for line in lines
        for at in range(0, len(line) or 1, size)
    ]


def rsyslog(lines):
    escaped = (line.replace("\x1b", "#033").replace("\t", "#011") for line in lines)
    return [f"2026-03-01T13:00:05.123456+01:00 box-1 shop[71]: {line}" for line in escaped]


def journal_json(lines):
    envelope = {"__REALTIME_TIMESTAMP": str(MICROSECONDS), "_HOSTNAME": "box-1", "_PID": "71"}
    return [
        json.dumps({**envelope, "MESSAGE": list(line.encode()) if "\x1b" in line else line})
        for line in lines
    ]


def json_export(lines):
    envelope = {"@timestamp": TIME.isoformat(), "host": {"name": "box-1"}, "service": "shop"}
    return [json.dumps({**envelope, "message": line}) for line in lines]


def csv_export(lines):
    """The header makes every line's number one higher."""
    text = io.StringIO()
    rows = [(MICROSECONDS // 1000, line, "box-1") for line in lines]
    csv.writer(text, lineterminator="\n").writerows([("timestamp", "message", "Host"), *rows])
    return text.getvalue().splitlines()


compose = prefixed("\x1b[36mweb-1     | \x1b[0m")
timestamps = prefixed(f"{NANOSECONDS} ")
WRAPPERS = {
    "docker": docker,
    "cri": cri,
    "kubectl --timestamps": timestamps,
    "kubectl --prefix": prefixed(f"[pod/web-7d9f/app] {NANOSECONDS} "),
    "compose": compose,
    "compose -t": lambda lines: compose(timestamps(lines)),
    "journal short": prefixed("Mar  1 12:00:05 box-1 bundle[71]: "),
    "journal short-iso": prefixed("2026-03-01T12:00:05+0000 box-1 bundle[71]: "),
    "journal json": journal_json,
    "rsyslog": rsyslog,
    "rfc 3164": prefixed("<134>Mar  1 12:00:05 box-1 shop: "),
    "rfc 5424": prefixed('<134>1 2026-03-01T12:00:05.123Z box-1 shop 71 - [meta a="b]"] '),
    "heroku": prefixed("2026-03-01T12:00:05.123456+00:00 app[web.1]: "),
    "heroku drain": prefixed("83 <190>1 2026-03-01T12:00:05.123456+00:00 host app web.1 - "),
    "json export": json_export,
    "csv export": csv_export,
    "cri in a json export": lambda lines: json_export(cri(lines)),
    "docker in syslog": lambda lines: rsyslog(docker(lines)),
}
