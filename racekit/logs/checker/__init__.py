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
    database: Database, files: Sequence[FileCoverage], options: Options, notices: Sequence[str]
) -> Analysis:
    def run(*steps: str) -> None:
        for step in steps:
            database.execute(sql(f"checker/{step}"))

    if options.timezone:
        _apply_timezone(database, options.timezone)
    run("order")
    if exists(database, "files WHERE partly_timed"):
        run("untimed")
    database.execute("CREATE TABLE ambiguous (job_key UBIGINT)")
    if exists(database, "events WHERE job_guess = 'entity'"):
        run("unnamed")
    notices = [*notices, *attribute_statements(database)]
    run("triage")
    find_speeds(database)
    run("focus")

    names = [file.file for file in files]
    ((jobs, unexamined),) = database.execute(
        "SELECT count(*), count(*) FILTER (NOT published AND job_key NOT IN (FROM focus)) "
        "FROM overview"
    ).fetchall()
    undecided = Counter({Doubt.NO_ENQUEUE: unexamined})
    findings: dict[int, Finding] = {}
    if examined := exists(database, "focus"):
        run("steps")
        if exists(database, "steps WHERE kind = 'rollback-to'"):
            run("savepoints")
        run("fates", "jobs", "links", "clocks", "readings", "facts", "deferral", "verdicts")
        doubts = "SELECT doubt, count(*) FROM verdicts WHERE doubt IS NOT NULL GROUP BY ALL"
        undecided.update({Doubt(d): n for d, n in database.execute(doubts).fetchall()})
        findings = _findings(database, names)
    selection, found = options.selection, len(findings)
    if selection:
        findings = {number: one for number, one in findings.items() if selection.keeps(one)}
    return Analysis(
        files=files,
        jobs=jobs,
        findings=list(findings.values()),
        examples=examples(database, findings, names),
        undecided={doubt: undecided[doubt] for doubt in Doubt if undecided[doubt]},
        notices=[*notices, *about_clocks(database, names, compared=examined)],
        filtered_out=found - len(findings),
        selection_matches=not selection or bool(findings) or selection.matches_a_job(database),
        durations=durations(database) if options.measure else (),
        start_gaps=start_gaps(database, findings) if options.measure else (),
    )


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
