"""Reads the checker's tables into what a report shows: findings, examples, charts and notices."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from racekit.events import EventKind, Site
from racekit.findings import Certainty, Finding, Kind, Moment, rank
from racekit.logs.analysis import (
    DURATION_STEP,
    Doubt,
    Durations,
    Example,
    LogEvidence,
    LogFinding,
    Seen,
    Signal,
    UndecidedJob,
)
from racekit.logs.engine import Database, exists, sql
from racekit.logs.options import Selection

MOST_TIMELINES = 5_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_KINDS = {kind.value: kind for kind in EventKind}

_SKEWED = """
    SELECT worker_file, publisher_file, wrong_zone, shift / 1e6 FROM clocks
    WHERE wrong_zone OR behind ORDER BY abs(shift) DESC, 1, 2 LIMIT 5
"""
_UNORDERED = """
    SELECT worker_file, publisher_file FROM clocks WHERE incomparable ORDER BY ALL LIMIT 1
"""
_APART = """
    SELECT a.file, b.file FROM files AS a, files AS b
    WHERE a.zoneless AND NOT b.zoneless AND NOT b.untimed AND NOT EXISTS (
        FROM files AS c
        -- No two zones are as little as ten minutes apart.
        WHERE NOT c.zoneless AND c.first_stamp <= a.last_stamp + 6e8
            AND a.first_stamp <= c.last_stamp + 6e8
    )
    ORDER BY ALL LIMIT 1
"""
_ZONE_ADVICE = "Give the zone of times that name none with --timezone, as in Europe/Berlin."


def read_findings(database: Database, names: Sequence[str]) -> dict[int, LogFinding]:
    """Each finding, by the number that the `evidence` table knows it by."""
    if not exists(database, "verdicts WHERE kind IS NOT NULL"):
        return {}
    findings = {}
    for row in database.execute(sql("checker/results:findings")).fetchall():
        number, kind, certainty, job, job_id, entity, lost, rescued, stamp, *rest = row
        at_risk, needs, site, opened_at, files, lines, trace_id = rest
        cited = tuple(Site(names[file], line) for file, line in zip(files, lines, strict=True))
        evidence = LogEvidence(cited, rescued, _time(stamp), needs and Signal(needs), trace_id)
        source = _source_line(site), _source_line(opened_at)
        findings[number] = Finding(
            Kind(kind), Certainty(certainty), job, evidence, job_id, entity, lost, *source, at_risk
        )
    return findings


def _source_line(text: str | None) -> Site | None:
    file, _, line = (text or "").rpartition(":")
    return Site(file, int(line)) if file and line.isdecimal() else None


def undecided_jobs(database: Database, doubts: str, names: Sequence[str]) -> list[UndecidedJob]:
    """`doubts` is a query for each undecided job's `job_key`, `doubt` and `at_risk`."""
    rows = database.execute(sql("checker/results:undecided", doubts=doubts)).fetchall()
    return [
        UndecidedJob(
            job, job_id, entity, Doubt(doubt), _time(stamp), Site(names[file], line), trace
        )
        for job, job_id, entity, doubt, stamp, (file, line), trace in rows
    ]


def seen(database: Database) -> frozenset[Seen]:
    (row,) = database.execute(sql("checker/results:seen")).fetchall()
    return frozenset(what for what, there in zip(Seen, row, strict=True) if there)


def languages(database: Database) -> frozenset[str]:
    rows = database.execute("SELECT DISTINCT language FROM traced_jobs").fetchall()
    return frozenset(language for (language,) in rows if language)


def _time(stamp: int | None) -> datetime | None:
    return None if stamp is None else _EPOCH + timedelta(microseconds=stamp)


def mark_selected(database: Database, selection: Selection) -> None:
    """Fills the table `selected` with the jobs that the filters cannot rule out."""
    since = selection.since or datetime.min.replace(tzinfo=UTC)
    until = selection.until or datetime.max.replace(tzinfo=UTC)
    parameters = {
        "since": int(since.timestamp() * 1e6),
        "until": int(until.timestamp() * 1e6),
        "jobs": [job.lower() for job in selection.jobs],
        "entities": [entity.lower() for entity in selection.entities],
    }
    database.execute(sql("checker/results:selected"), parameters)


def examples(
    database: Database, findings: Mapping[int, LogFinding], names: Sequence[str]
) -> list[Example]:
    """The clearest finding of each kind, with its timeline."""
    clearest: dict[Kind | None, int] = {}
    for number in sorted(findings, key=lambda number: _obscurity(findings[number])):
        clearest.setdefault(findings[number].kind, number)
    return _told(database, findings, [clearest[kind] for kind in Kind if kind in clearest], names)


def timelines(
    database: Database, findings: Mapping[int, LogFinding], names: Sequence[str]
) -> list[Example]:
    """As many findings as a page can hold, the clearest first, each with its timeline."""
    numbers = sorted(findings, key=lambda number: _obscurity(findings[number]))
    return _told(database, findings, numbers[:MOST_TIMELINES], names)


def _told(
    database: Database,
    findings: Mapping[int, LogFinding],
    numbers: Sequence[int],
    names: Sequence[str],
) -> list[Example]:
    if not numbers:
        return []
    moments: dict[int, list[Moment]] = {number: [] for number in numbers}
    rows = database.execute(sql("checker/results:moments"), [list(moments)]).fetchall()
    for number, lane, kind, text, file, line, culprit in rows:
        site = Site(names[file], line)
        moments[number].append(Moment(lane, _KINDS.get(kind), text, site=site, culprit=culprit))
    return [Example(findings[number], story) for number, story in moments.items()]


def _obscurity(finding: LogFinding) -> tuple[bool, int, bool, int]:
    lines = len(finding.evidence.lines)
    return not finding.at_risk, rank(finding.certainty), not finding.effect_lost, lines


def durations(database: Database) -> list[Durations]:
    rows = database.execute(sql("checker/results:durations"), [DURATION_STEP]).fetchall()
    return [Durations(job, bins, fast_below) for job, bins, fast_below in rows]


def start_gaps(database: Database, findings: Collection[int]) -> list[int]:
    if not findings:
        return []
    rows = database.execute(sql("checker/results:start_gaps")).fetchall()
    return [gap for number, gap in rows if number in findings]


def about_clocks(database: Database, names: Sequence[str], *, compared: bool) -> Iterator[str]:
    """What the user must know about the logs' clocks. `compared` is whether `clocks` exists."""
    unordered, skewed = [], []
    if compared:
        unordered = database.execute(_UNORDERED).fetchall()
        skewed = database.execute(_SKEWED).fetchall()
    for pair in unordered:
        yield (
            f"Lines in {' and '.join(dict.fromkeys(names[file] for file in pair))} have no times, "
            "so a job's reads cannot be placed before or after its commit. Add a timestamp to "
            "the log's format."
        )
    for worker, publisher, wrong_zone, seconds in skewed:
        if wrong_zone:
            yield (
                f"{names[worker]} and {names[publisher]} are {abs(seconds) / 3600:g} h apart, so a "
                f"time zone is missing, and nothing that compares them is proven. {_ZONE_ADVICE}"
            )
        else:
            yield (
                f"Clock skew: jobs in {names[worker]} start up to {-seconds:.3g} s before "
                f"{names[publisher]} enqueues them, so nothing that compares the two is proven."
            )
    if not any(wrong_zone for _, _, wrong_zone, _ in skewed):
        for zoneless, zoned in database.execute(_APART).fetchall():
            yield (
                f"{names[zoneless]} names no time zone. Read as UTC, it does not overlap "
                f"{names[zoned]}. {_ZONE_ADVICE}"
            )
