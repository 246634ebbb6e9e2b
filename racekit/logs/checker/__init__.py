"""The checker: turns the table `events` into findings, by running the .sql files in this order.

    placement      gives each event a time and a job
    attribution    gives logged SQL to the jobs that ran it
    candidates     sets aside the jobs that are plainly safe
    transactions   finds what became of each write and enqueue
    jobs, links    sum up each job's own lines, and tie it to the write that it needs
    clocks         finds which clocks can be compared
    readings       finds when each job started and what it saw, against that write's commit
    facts          gathers all this in one row for each job
    verdicts       picks a kind, from verdicts_exact or from exposure and verdicts_timed
    traced         holds the verdicts on spans to what their traces can bear

Times are in microseconds. A column named `something_id` holds the `id` of a candidate event.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from racekit.logs.analysis import Analysis, Doubt, FileCoverage
from racekit.logs.checker.results import (
    about_clocks,
    durations,
    examples,
    languages,
    mark_selected,
    read_findings,
    seen,
    start_gaps,
    timelines,
    undecided_jobs,
)
from racekit.logs.checker.speeds import find_speeds
from racekit.logs.engine import Database, exists, find_zone, sql
from racekit.logs.options import AnalysisOptions

_ROUNDS = 3
_LOOSE_STATEMENTS = "events WHERE complete AND kind = 'read' AND job_key IS NULL AND seq IS NULL"
_JOBS_WITHOUT_ENQUEUE = """
    events WHERE kind = 'finish'
    AND job_key NOT IN (SELECT job_key FROM events WHERE kind = 'published' AND job_key IS NOT NULL)
"""
_ATTRIBUTED = """
    CREATE TABLE attributed (
        job_key UBIGINT,
        -- It succeeded without writing. NULL unless jobs of its class are seen to write.
        cut_short BOOLEAN,
        -- The logs show others' transactions on its table, so that no overlap means something.
        watched BOOLEAN,
        contested BOOLEAN
    )
"""


def check(
    database: Database,
    files: Sequence[FileCoverage],
    options: AnalysisOptions,
    notices: Sequence[str],
    unseen: Counter[Doubt],
) -> Analysis:
    """`notices` and `unseen` are what the readers have to say beside their events."""
    names, selection = [file.file for file in files], options.selection
    if options.timezone:
        database.execute(sql("checker/placement:timezone"), [find_zone(database, options.timezone)])
    _place_events(database)
    notices = [*notices, *_attribute_statements(database)]
    examined = _judge(database)
    if exists(database, "traced_jobs"):
        _run(database, "traced:rows")
    found = read_findings(database, names) if examined else {}
    findings = {
        number: one for number, one in found.items() if not selection or selection.keeps(one)
    }
    if selection:
        mark_selected(database, selection)
    doubts = _doubts(examined=examined, filtered=bool(selection))
    counts = database.execute(f"SELECT doubt, count(*) FROM ({doubts}) GROUP BY 1").fetchall()
    undecided = unseen + Counter({Doubt(doubt): jobs for doubt, jobs in counts})
    listed = options.list_undecided and counts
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
        timelines=timelines(database, findings, names) if options.measure else (),
        languages=languages(database),
        undecided_jobs=undecided_jobs(database, doubts, names) if listed else (),
        seen=seen(database) if findings or undecided else frozenset(),
    )


def _run(database: Database, *steps: str) -> None:
    for step in steps:
        database.execute(sql(f"checker/{step}"))


def _place_events(database: Database) -> None:
    """Gives every event a time, and each line of a job its job."""
    _run(database, "placement:files")
    if exists(database, "files WHERE partly_timed"):
        _run(database, "placement:untimed")
    database.execute("CREATE TABLE ambiguous (job_key UBIGINT)")
    if exists(database, "events WHERE job_guess = 'entity'"):
        _run(database, "placement:unnamed")


def _judge(database: Database) -> bool:
    """Makes the table `verdicts` and returns True, unless every job is plainly safe."""
    _run(database, "candidates:overview")
    find_speeds(database)
    _run(database, "candidates:jobs")
    if not exists(database, "candidate_jobs"):
        return False
    _run(database, "candidates:events", "transactions:steps")
    if exists(database, "steps WHERE kind = 'rollback-to'"):
        _run(database, "transactions:savepoints")
    traced = exists(database, "traced_jobs")
    if traced:
        _run(database, "traced:symptoms")
    _run(database, "transactions:commit_outcomes", "jobs", "links", "clocks", "readings", "facts")
    if traced:
        _run(database, "traced:facts")
    _run(database, "verdicts:grades")
    if exists(database, "jobs WHERE exact"):
        _run(database, "verdicts_exact")
    if exists(database, "jobs WHERE NOT exact"):
        _run(database, "exposure", "verdicts_timed")
    if traced:
        _run(database, "traced:grades")
    _run(database, "verdicts:verdicts")
    if traced:
        _run(database, "traced:verdicts")
    return True


def _doubts(*, examined: bool, filtered: bool) -> str:
    """A query for the undecided jobs."""
    doubts = (
        f"SELECT job_key, '{Doubt.NO_ENQUEUE}' AS doubt, true AS at_risk FROM overview "
        "WHERE NOT published AND job_key NOT IN (FROM candidate_jobs) "
        "UNION ALL SELECT job_key, doubt, at_risk FROM traced_jobs "
        f"WHERE doubt <> '{Doubt.NO_ENQUEUE}' AND job_key NOT IN (FROM candidate_jobs)"
    )
    if examined:
        doubts += " UNION ALL SELECT job_key, doubt, at_risk FROM verdicts WHERE doubt IS NOT NULL"
    return f"FROM ({doubts}) SEMI JOIN selected USING (job_key)" if filtered else doubts


def _attribute_statements(database: Database) -> list[str]:
    """Joins logged SQL to jobs by time, where no id links them, in the table `attributed`.

    Returns what the user should know if nothing was joined.
    """
    database.execute(_ATTRIBUTED)
    if not exists(database, _LOOSE_STATEMENTS):
        return []
    if not exists(database, "events WHERE job_key IS NOT NULL"):
        _run(database, "attribution:statements")
        ((reads,),) = database.execute(sql("checker/attribution:exposed_reads")).fetchall()
        return [
            f"These logs show SQL but name no jobs. {reads:,} {'read' if reads == 1 else 'reads'} "
            "of a row came while another connection held an uncommitted write to it; a job that "
            "ran early and a harmless status poll look alike. Add the worker's log to tell."
        ]
    if not exists(database, _JOBS_WITHOUT_ENQUEUE):
        return []
    _run(database, "attribution:statements", "attribution:fits")
    for _ in range(_ROUNDS):
        _run(database, "attribution:round")
    _run(database, "attribution:apply")
    if exists(database, "attributed") or exists(database, "events WHERE kind = 'published'"):
        return []
    return [
        "No SQL could be joined to the worker's jobs, so they are judged by symptoms. A join "
        "needs the worker's own statements, a pid or thread on each, and timestamps in "
        "milliseconds from clocks that agree. If the zones differ, give --timezone."
    ]
