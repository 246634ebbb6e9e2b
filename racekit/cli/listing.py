"""`racekit list`."""

from __future__ import annotations

from racekit.cli.options import AsJson, print_json
from racekit.findings import JSON_SCHEMA


def list_all(json: AsJson = False) -> None:
    """Describe the bundled scenarios, and the strategies, faults and pause points."""
    from racekit.lab import faults, pauses, scripts, strategies
    from racekit.reports.console import print_sections

    sections = {
        "scenarios": {name: scripts.load(name).summary for name in scripts.bundled()},
        "strategies": {name: s.__doc__ or "" for name, s in strategies.STRATEGIES.items()},
        "faults": {name: fault.summary for name, fault in faults.FAULTS.items()},
        "pause_points": pauses.POINTS,
    }
    if json:
        print_json({"schema": JSON_SCHEMA, **sections})
    else:
        print_sections(sections)
