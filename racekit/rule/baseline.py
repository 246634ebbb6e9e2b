"""Known findings, kept in the repository so that only new ones fail."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path

from racekit.errors import RacekitError
from racekit.output import check_destination, write_text
from racekit.rule.call_paths import CallPath, may_be_one_path

VERSION = 1
_REWRITE = "Restore it from version control, or delete it and write a new one."


class Tool(StrEnum):
    GUARD = "guard"
    SCAN = "scan"
    ANALYZE = "analyze"


class Baseline:
    """The file as one tool sees it. Each honours the others' entries, and replaces only its own."""

    def __init__(self, file: Path, tool: Tool) -> None:
        self.file, self._tool = file, tool
        entries = _read(file)
        self.own = {path for path, by in entries if by == tool}
        self._others = {(path, by) for path, by in entries if by != tool}
        self._others_in: defaultdict[str, list[CallPath]] = defaultdict(list)
        for path, _ in self._others:
            self._others_in[path.function].append(path)

    @classmethod
    def named(cls, file: Path, tool: Tool, update_option: str, *, updating: bool) -> Baseline:
        """The user chose this file, so a missing one is a mistake and not an empty baseline."""
        if not (updating or file.exists()):
            raise RacekitError(
                f"there is no baseline {file}. Correct the path, or write it with {update_option}."
            )
        return cls(file, tool)

    def __contains__(self, path: CallPath) -> bool:
        others = self._others_in.get(path.function, ())
        return path in self.own or any(may_be_one_path(path, other) for other in others)

    def check_report(self, report: Path, option: str, *suffixes: str) -> None:
        """Refuse a report's file if it must not be written, as this one must not."""
        check_destination(report, option, *suffixes)
        if report.resolve() == self.file.resolve():
            raise RacekitError(f"{option} would overwrite the baseline. Name another file.")

    def replace(self, paths: Iterable[CallPath]) -> str:
        """Write the entries sorted, one on each line, so that changes merge and review well."""
        old, self.own = self.own, set(paths)
        entries = sorted(self._others | {(path, self._tool.value) for path in self.own})
        objects = (p._asdict() | ({} if by == Tool.GUARD else {"by": by}) for p, by in entries)
        lines = ",\n".join(f"    {json.dumps(entry)}" for entry in objects)
        findings = f"[\n{lines}\n  ]" if lines else "[]"
        write_text(self.file, f'{{\n  "version": {VERSION},\n  "findings": {findings}\n}}\n')
        added, removed = len(self.own - old), len(old - self.own)
        return f"Wrote {self.file.name}: {added} added, {removed} removed."


def _read(path: Path) -> set[tuple[CallPath, str]]:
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
    return {
        (CallPath(*(entry[key] for key in CallPath._fields)), str(entry.get("by", Tool.GUARD)))
        for entry in entries
    }
