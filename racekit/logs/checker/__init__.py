"""The one checker. The rules are in the .sql files; this runs them and collects the results."""

from __future__ import annotations

from collections.abc import Sequence

from racekit.events import Site
from racekit.findings import Certainty, Finding, Kind
from racekit.logs.analysis import Analysis, Doubt, FileCoverage
from racekit.logs.checker.examples import examples
from racekit.logs.engine import Database, sql


def check(database: Database, files: Sequence[FileCoverage]) -> Analysis:
    _settle_transactions(database)
    for step in ("jobs", "old_reads", "verdicts"):
        database.execute(sql(f"checker/{step}"))
    jobs_by_doubt = database.execute(
        "SELECT doubt, count(*) FROM verdicts GROUP BY doubt ORDER BY doubt"
    ).fetchall()
    names = [file.file for file in files]
    findings = _findings(database, names)
    return Analysis(
        files=files,
        jobs=sum(jobs for _, jobs in jobs_by_doubt),
        findings=list(findings.values()),
        examples=examples(database, findings, names),
        undecided={Doubt(doubt): jobs for doubt, jobs in jobs_by_doubt if doubt},
    )


def _settle_transactions(database: Database) -> None:
    database.execute("CREATE TABLE undone (scope TEXT, transaction TEXT, since INT8, until INT8)")
    # Most logs need no savepoint stack, and planning one is slow.
    if database.execute("SELECT 1 FROM events WHERE kind = 'rollback-to' LIMIT 1").fetchall():
        database.execute(sql("checker/savepoints"))
    database.execute(sql("checker/fates"))


def _findings(database: Database, names: Sequence[str]) -> dict[int, Finding]:
    """By the number that the `evidence` table knows them by."""
    if not database.execute("SELECT 1 FROM verdicts WHERE kind IS NOT NULL LIMIT 1").fetchall():
        return {}
    rows = database.execute(sql("checker/findings")).fetchall()
    return {
        number: Finding(
            Kind(kind),
            Certainty(certainty),
            job,
            job_id,
            entity,
            effect_lost,
            tuple(Site(names[file], line) for file, line in sites),
        )
        for number, kind, certainty, job, job_id, entity, effect_lost, sites in rows
    }
