"""How long `racekit --help` takes, against a Python that does nothing."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from timing import medians


def quietly(*command):
    return partial(subprocess.run, command, stdout=subprocess.DEVNULL, check=True)


if __name__ == "__main__":
    racekit = Path(sys.executable).with_name("racekit")
    times = medians(30, bare=quietly(sys.executable, "-c", "pass"), help=quietly(racekit, "--help"))
    print(f"python -c pass: {times['bare'] * 1e3:.0f} ms")
    print(f"racekit --help: {times['help'] * 1e3:.0f} ms")
    print(f"ratio: {times['help'] / times['bare']:.1f}")
