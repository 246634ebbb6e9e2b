"""The one checker. The rules are in the .sql files; this runs them and collects the results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from racekit.errors import RacekitError
from racekit.events import Site
from racekit.findings import Certainty, Finding, Kind
from racekit.logs.analysis import Analysis, Doubt, FileCoverage
from racekit.logs.checker.attribution import attribute_statements
from racekit.logs.checker.examples import examples
from racekit.logs.checker.measures import durations, start_gaps
from racekit.logs.checker.notices import about_clocks
from racekit.logs.checker.speeds import find_speeds
from racekit.logs.engine import Database, exists, sql
from racekit.logs.options import Options

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def check(
    database: Database,
    files: Sequence[FileCoverage],
    options: Options,
    notices: Sequence[str],
    unseen: Counter[Doubt],
) -> Analysis:
    """`notices` and `unseen` are what the readers have to say beside their events."""
    names, selection = [file.file for file in files], options.selection
    if options.timezone:
        _apply_timezone(database, options.timezone)
    _place_events(database)
    notices = [*notices, *attribute_statements(database)]
    examined = _judge(database)
    found = _findings(database, names) if examined else {}
    findings = {
        number: one for number, one in found.items() if not selection or selection.keeps(one)
    }
    if selection:
        selection.mark_jobs(database)
    undecided = unseen + _undecided(database, examined=examined, filtered=bool(selection))
    ((jobs,),) = database.execute("SELECT count(*) FROM overview").fetchall()
    matches = not selection or bool(findings) or exists(database, "selected WHERE surely")
    return Analysis(
        files=files,
        jobs=jobs,
        findings=list(findings.values()),
        examples=examples(database, findings, names),
        undecided={doubt: undecided[doubt] for doubt in Doubt if undecided[doubt]},
        notices=[*notices, *about_clocks(database, names, compared=examined)],
        filtered_out=len(found) - len(findings),
        selection_matches=matches,
        durations=durations(database) if options.measure else (),
        start_gaps=start_gaps(database, findings) if options.measure else (),
    )


def _run(database: Database, *steps: str) -> None:
    for step in steps:
        database.execute(sql(f"checker/{step}"))


def _place_events(database: Database) -> None:
    """Gives every event a time, and each line of a job its job."""
    _run(database, "order")
    if exists(database, "files WHERE partly_timed"):
        _run(database, "untimed")
    database.execute("CREATE TABLE ambiguous (job_key UBIGINT)")
    if exists(database, "events WHERE job_guess = 'entity'"):
        _run(database, "unnamed")


def _judge(database: Database) -> bool:
    """Whether any job needed a closer look, and so whether there is a table `verdicts`."""
    _run(database, "triage")
    find_speeds(database)
    _run(database, "focus")
    if not exists(database, "focus"):
        return False
    _run(database, "story", "steps")
    if exists(database, "steps WHERE kind = 'rollback-to'"):
        _run(database, "savepoints")
    _run(database, "fates", "jobs", "links", "clocks", "readings", "facts", "deferral", "verdicts")
    return True


def _undecided(database: Database, *, examined: bool, filtered: bool) -> Counter[Doubt]:
    doubts = (
        f"SELECT job_key, '{Doubt.NO_ENQUEUE}' AS doubt FROM overview "
        "WHERE NOT published AND job_key NOT IN (FROM focus)"
    )
    if examined:
        doubts += " UNION ALL SELECT job_key, doubt FROM verdicts WHERE doubt IS NOT NULL"
    only_selected = "SEMI JOIN selected USING (job_key)" if filtered else ""
    counts = database.execute(f"SELECT doubt, count(*) FROM ({doubts}) {only_selected} GROUP BY 1")
    return Counter({Doubt(doubt): jobs for doubt, jobs in counts.fetchall()})


def _apply_timezone(database: Database, zone: str) -> None:
    known = "SELECT name FROM pg_timezone_names() WHERE lower(name) = lower(?)"
    if (row := database.execute(known, [zone]).fetchone()) is None:
        raise RacekitError(f"there is no time zone {zone!r}. Name one as in Europe/Berlin or UTC.")
    database.execute(
        "UPDATE events SET stamp = epoch_us(timezone(?, make_timestamp(stamp))), zoned = true "
        "WHERE NOT zoned",
        [row[0]],
    )


def _findings(database: Database, names: Sequence[str]) -> dict[int, Finding]:
    """By the number that the `evidence` table knows them by."""
    if not exists(database, "verdicts WHERE kind IS NOT NULL"):
        return {}
    findings = {}
    for row in database.execute(sql("checker/findings")).fetchall():
        number, kind, certainty, job, job_id, entity, lost, rescued, stamp, files, lines = row
        evidence = tuple(Site(names[file], line) for file, line in zip(files, lines, strict=True))
        time = None if stamp is None else _EPOCH + timedelta(microseconds=stamp)
        findings[number] = Finding(
            Kind(kind), Certainty(certainty), job, job_id, entity, lost, evidence, rescued, time
        )
    return findings
