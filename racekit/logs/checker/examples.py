"""The clearest finding of each kind, as the rows of a timeline."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from racekit.events import EventKind, Site
from racekit.findings import Certainty, Finding, Kind, Moment
from racekit.logs.analysis import Example
from racekit.logs.engine import Database, sql

_KINDS = {kind.value: kind for kind in EventKind}


def examples(
    database: Database, findings: Mapping[int, Finding], names: Sequence[str]
) -> list[Example]:
    clearest: dict[Kind, int] = {}
    for number in sorted(findings, key=lambda number: _obscurity(findings[number])):
        clearest.setdefault(findings[number].kind, number)
    if not clearest:
        return []
    moments: dict[int, list[Moment]] = {clearest[kind]: [] for kind in Kind if kind in clearest}
    rows = database.execute(sql("checker/moments"), [list(moments)]).fetchall()
    for number, lane, kind, text, file, line, culprit in rows:
        site = Site(names[file], line)
        moments[number].append(Moment(lane, _KINDS.get(kind), text, site=site, culprit=culprit))
    return [Example(findings[number], story) for number, story in moments.items()]


def _obscurity(finding: Finding) -> tuple[int, bool, int]:
    return list(Certainty).index(finding.certainty), not finding.effect_lost, len(finding.evidence)
