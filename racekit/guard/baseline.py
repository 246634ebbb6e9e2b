"""Known findings, kept in the repository so that only new ones fail."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path

from racekit.errors import RacekitError
from racekit.guard.results import Results
from racekit.output import write_text
from racekit.probes.stacks import Stack
from racekit.rule.call_paths import A_TEST, CallPath, function_and_caller, name_of
from racekit.rule.project import Project

VERSION = 1
SEEN_SAFE, DEFERRED, NOT_REACHED = "seen safe", "deferred but never run", "not reached"
ANY_JOB = "*"
"""In a path: the job of a commit callback whose code does not show it."""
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
    """Only the entry's own path can show it safe. The same line may be safe for another caller."""
    paths = {entry, entry._replace(job=ANY_JOB)}
    if not paths.isdisjoint(results.safe):
        return SEEN_SAFE
    return NOT_REACHED if paths.isdisjoint(results.deferred) else DEFERRED


def paths_through(job: str, calls: Stack, openers: list[str], project: Project) -> list[CallPath]:
    """The entries that an enqueue by these calls, inside these openers' transactions, stands for.

    A function on its stack that has no transaction open may have had one, and been mended.
    """
    function, caller = function_and_caller(calls, project)
    on_the_stack = {name_of(code, project) for code, _ in calls} - {A_TEST}
    return [CallPath(job, function, caller, name) for name in (*on_the_stack, *openers)]
