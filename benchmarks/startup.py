"""How long `racekit --help` takes, against a Python that does nothing."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

ROUNDS = 30
COMMANDS = {
    "python -c pass": [sys.executable, "-c", "pass"],
    "racekit --help": [Path(sys.executable).with_name("racekit"), "--help"],
}


def seconds(command: list[str | Path]) -> float:
    started = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    rounds = [[seconds(command) for command in COMMANDS.values()] for _ in range(ROUNDS)]
    bare, helped = map(statistics.median, zip(*rounds, strict=True))
    print(f"python -c pass: {bare * 1e3:.0f} ms")
    print(f"racekit --help: {helped * 1e3:.0f} ms, {helped / bare:.1f} times as long")
