"""Joins logged SQL to jobs by time, where no id links them."""

from __future__ import annotations

from racekit.logs.engine import Database, exists, sql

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


def attribute_statements(database: Database) -> list[str]:
    """Fills the table `attributed`, and returns what the user should know if nothing was joined."""
    database.execute(_ATTRIBUTED)
    if not exists(database, _LOOSE_STATEMENTS):
        return []
    if not exists(database, "events WHERE job_key IS NOT NULL"):
        database.execute(sql("checker/attribution:statements"))
        ((reads,),) = database.execute(sql("checker/attribution:exposed_reads")).fetchall()
        return [
            f"These logs show SQL but name no jobs. {reads:,} {'read' if reads == 1 else 'reads'} "
            "of a row came while another connection held an uncommitted write to it; a job that "
            "ran early and a harmless status poll look alike. Add the worker's log to tell."
        ]
    if not exists(database, _JOBS_WITHOUT_ENQUEUE):
        return []
    database.execute(sql("checker/attribution:statements") + sql("checker/attribution:fits"))
    for _ in range(_ROUNDS):
        database.execute(sql("checker/attribution:round"))
    database.execute(sql("checker/attribution:apply"))
    if exists(database, "attributed") or exists(database, "events WHERE kind = 'published'"):
        return []
    return [
        "No SQL could be joined to the worker's jobs, so they are judged by symptoms. A join "
        "needs the worker's own statements, a pid or thread on each, and timestamps in "
        "milliseconds from clocks that agree. If the zones differ, give --timezone."
    ]
