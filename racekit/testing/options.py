"""The options that pytest and `manage.py test` share. Every pytest run loads this module."""

from __future__ import annotations

MODES = ("fail", "report")

OPTIONS: dict[str, dict[str, object]] = {
    "--racekit-prove": {"action": "store_true", "help": "Run each flagged job, to show the harm."},
    "--racekit-mode": {"choices": MODES, "help": "report fails no test."},
    "--racekit-json": {"metavar": "FILE", "help": "Write the results as JSON."},
    "--racekit-sarif": {"metavar": "FILE", "help": "Write the results as SARIF."},
    "--racekit-html": {"metavar": "FILE", "help": "Write a self-contained HTML report."},
    "--racekit-baseline": {"metavar": "FILE", "help": "Default: racekit-baseline.json."},
    "--racekit-update-baseline": {
        "action": "store_true",
        "help": "Record today's findings, so that only new ones fail.",
    },
}
