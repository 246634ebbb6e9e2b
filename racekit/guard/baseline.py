"""Known findings, kept in the repository so that only new ones fail."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path

from racekit.errors import RacekitError
from racekit.guard.results import Results
from racekit.output import write_text
from racekit.rule.call_paths import CallPath

VERSION = 1
SEEN_SAFE, DEFERRED, NOT_REACHED = "seen safe", "deferred but never run", "not reached"
_REWRITE = "Restore it from version control, or delete it and write a new one."


def read(path: Path) -> set[CallPath]:
    try:
        document = json.loads(path.read_bytes())
    except FileNotFoundError:
        return set()
    except (OSError, ValueError, RecursionError) as error:
        raise RacekitError(f"cannot read the baseline {path}: {error}. {_REWRITE}") from None
    version = document.get("version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise RacekitError(f"the baseline {path} is from a newer racekit. Upgrade racekit.")
    if version != VERSION or not isinstance(entries := document.get("findings"), list):
        raise RacekitError(
            f'{path} is not a racekit baseline, which has "version": {VERSION} and a list of '
            f'"findings". {_REWRITE}'
        )
    for number, entry in enumerate(entries, 1):
        for key in CallPath._fields:
            if not (isinstance(entry, dict) and isinstance(entry.get(key), str)):
                raise RacekitError(f'finding {number} in {path} has no "{key}". {_REWRITE}')
    return {CallPath(*(entry[key] for key in CallPath._fields)) for entry in entries}


def write(path: Path, entries: Iterable[CallPath]) -> None:
    """Write the entries sorted, one on each line, so that changes merge and review well."""
    lines = ",\n".join(f"    {json.dumps(entry._asdict())}" for entry in sorted(entries))
    findings = f"[\n{lines}\n  ]" if lines else "[]"
    write_text(path, f'{{\n  "version": {VERSION},\n  "findings": {findings}\n}}\n')


def gone(entries: set[CallPath], results: Results) -> dict[CallPath, str]:
    """The entries that were not found this time, and what was seen of each."""
    found = {finding.evidence.path for finding in results.findings.values()}
    return {entry: _fate(entry, results) for entry in sorted(entries - found)}


def _fate(entry: CallPath, results: Results) -> str:
    if (entry.job, entry.function, entry.caller) in results.safe:
        return SEEN_SAFE
    if entry.function in results.released:
        return SEEN_SAFE
    return DEFERRED if entry.function in results.deferred else NOT_REACHED
