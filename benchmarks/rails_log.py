"""Lines a second through `racekit analyze`, on copies of a real Rails debug log.

Two thirds of its jobs are faulty, so the checker and the report work far harder than in production.
"""

import argparse
import json
import re
import resource
import subprocess
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

from timing import medians

SAMPLE = Path(__file__).parents[1] / "tests/logs/samples/rails_debug_text/production.log"
FRESH = re.compile(
    r"(?P<minute>\d{4}-\d\d-\d\d[T ]\d\d:\d\d)"
    r"|(?P<uuid>\b[0-9a-f]{8}(?=-[0-9a-f]{4}-))"
    r"|(?P<key>(?:(?<=id\", )|(?<=arguments: )|(?<='id'=)|(?<=/orders/)|(?<=\"id\"=>\"))\d+)"
)


def inflate(path, lines):
    """Each copy has its own minutes, request ids, job ids and row keys."""
    text = SAMPLE.read_text(encoding="utf-8")
    pieces = FRESH.split(text)
    copies = max(lines // text.count("\n"), 1)
    with path.open("w", encoding="utf-8") as log:
        for copy in range(copies):
            fresh, later = list(pieces), timedelta(minutes=2 * copy)
            minutes = {
                old: (datetime.fromisoformat(old) + later).isoformat(old[10], "minutes")
                for old in set(filter(None, pieces[1::4]))
            }
            fresh[1::4] = [minutes.get(old) for old in pieces[1::4]]
            fresh[2::4] = [old and f"{int(old, 16) ^ copy:08x}" for old in pieces[2::4]]
            fresh[3::4] = [old and str(int(old) + 10_000 * copy) for old in pieces[3::4]]
            log.write("".join(filter(None, fresh)))
    return copies


def analyze(path):
    command = [sys.executable, "-m", "racekit", "analyze", str(path), "--json"]
    return subprocess.run(command, capture_output=True, check=False).stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "production.log")
        copies = inflate(path, arguments.lines)
        report = json.loads(analyze(path))
        if len(report["findings"]) != copies * len(json.loads(analyze(SAMPLE))["findings"]):
            sys.exit("The copies do not give the sample's findings.")
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds = medians(arguments.rounds, racekit=lambda: analyze(path))["racekit"]
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / arguments.rounds
    lines, jobs = report["summary"]["lines"], report["summary"]["jobs"]
    print(f"{lines:,} lines, {jobs:,} jobs, {len(report['findings']):,} findings")
    print(f"{seconds:.2f} s ({cpu:.2f} s of CPU): {lines / seconds:,.0f} lines a second")


if __name__ == "__main__":
    main()
