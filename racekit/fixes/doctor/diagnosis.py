"""From measurements or a projection to what is wrong, its remedy, and where each job belongs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from racekit.findings import ExitStatus
from racekit.fixes.doctor.measure import Measurements
from racekit.fixes.doctor.vacuum import Autovacuum, Projection

# Rules of thumb: from about here, a claim spends longer on dead rows than on its job.
MANY_DEAD, MANY_FINISHED = 100_000, 10_000


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "problem", "unknown"]
    finding: str
    remedy: str | None = None


@dataclass(frozen=True)
class Placement:
    job: str
    atomic: bool | None
    """Whether it must not exist if the write that caused it rolls back."""
    answer: Literal["table", "broker", "either", "depends"]
    reason: str


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    projection: Projection
    checks: list[Check]
    placements: list[Placement]

    @property
    def status(self) -> ExitStatus:
        statuses = {check.status for check in self.checks}
        if "problem" in statuses:
            return ExitStatus.FOUND
        return ExitStatus.INCONCLUSIVE if "unknown" in statuses else ExitStatus.NOTHING_FOUND


def vacuum_checks(
    load: Projection, settings: Autovacuum, table: str, dead_now: float = 0
) -> Iterator[Check]:
    rule = f"{settings.threshold:,.0f} + {settings.scale_factor * 100:g}% of {load.rows:,.0f} rows"
    trigger = f"Autovacuum starts at {load.trigger:,.0f} dead tuples ({rule})."
    fixed = "autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000"
    tune = f"ALTER TABLE {table} SET ({fixed})"
    if not settings.enabled:
        remedy = f"Set autovacuum = on, and: ALTER TABLE {table} RESET (autovacuum_enabled)"
        yield Check("trigger", "problem", "Autovacuum is off for this table.", remedy)
        return
    high = load.trigger > MANY_DEAD
    yield Check("trigger", "problem" if high else "ok", trigger, tune if high else None)
    if dead_now > max(MANY_DEAD, 2 * (load.peak_dead or 0), load.trigger) and not load.outruns:
        # What is there counts for more than a projection from a few quiet seconds.
        finding = f"There are {dead_now:,.0f} dead tuples, more than this churn explains."
        remedy = f"End whatever holds vacuum back, then: VACUUM (VERBOSE) {table}"
        yield Check("vacuum", "problem", finding, remedy)
        return
    if not load.dead_per_second:
        return
    if load.peak_dead is None:
        finding = (
            f"Dead tuples outrun autovacuum, which clears about {load.capacity:,.0f} a second."
        )
        remedy = f"ALTER TABLE {table} SET (autovacuum_vacuum_cost_delay = 0)"
        yield Check("vacuum", "problem", finding, remedy)
        return
    many = load.peak_dead > MANY_DEAD
    remedy = tune if high else "Lower autovacuum_naptime, to 5s for example."
    finding = f"Dead tuples peak at about {load.peak_dead:,.0f} between autovacuum's runs."
    yield Check("vacuum", "problem" if many else "ok", finding, remedy if many else None)


def churn_check(jobs_per_second: float, dead_per_second: float) -> Check:
    if not (jobs_per_second or dead_per_second):
        remedy = "Run this under load, or for more --seconds, or project with --rate."
        return Check("churn", "unknown", "Nothing was written while the doctor watched.", remedy)
    rates = f"{jobs_per_second:,.1f} new jobs and {dead_per_second:,.1f} dead tuples a second."
    return Check("churn", "ok", rates)


def retention_check(finished: float, unclear: float | None = 0) -> Check:
    finding = f"{finished:,.0f} finished rows are kept in the table."
    if finished > MANY_FINISHED:
        remedy = (
            "Delete each row as it finishes, or move it to a history table partitioned by time."
        )
        return Check("retention", "problem", f"{finding} They raise the trigger.", remedy)
    if unclear is None:
        finding = "Row-level security may hide finished rows from this role."
        return Check("retention", "unknown", finding, "Connect as a role that sees every row.")
    if finished + unclear > MANY_FINISHED:
        finding = f"Cannot tell whether {unclear:,.0f} rows are finished."
        remedy = "Count the finished rows yourself: the doctor does not know how they are marked."
        return Check("retention", "unknown", finding, remedy)
    if unclear:
        finding = f"At most {finished + unclear:,.0f} finished rows are kept in the table."
    return Check("retention", "ok", finding)


def index_check(found: Measurements) -> Check:
    claim = found.claim
    if claim is None:
        remedy = "Pass the workers' query with --claim."
        return Check("index", "unknown", "Cannot tell how workers find the next job.", remedy)
    if claim.is_served:
        return Check("index", "ok", f"An index serves the claim: {claim.sql}")
    remedy = "Index the columns of the claim's ORDER BY, with its WHERE as the predicate."
    if claim.is_served is None:
        finding = "The claim filters a whole index, which is slow if most rows fail its WHERE."
        return Check("index", "unknown", finding, remedy)
    finding = f"No index serves the claim: {claim.sql}"
    if claim.index:
        finding += ". If yours differs, pass --claim."
        # PostgreSQL cannot index a partitioned table concurrently.
        how = "CONCURRENTLY ON" if found.busiest.name == found.table else "ON"
        remedy = f"CREATE INDEX {how} {found.table} {claim.index}"
    return Check("index", "problem", finding, remedy)


def table_checks(found: Measurements) -> Iterator[Check]:
    yield retention_check(found.finished_rows, found.unclear_rows)
    yield index_check(found)
    for holder in found.holders:
        age = "" if holder["seconds"] is None else f", for {holder['seconds']:,.0f} s so far"
        finding = f"Vacuum is held back by {holder['who']}{age}."
        yield Check("transactions", "problem", finding, f"If it is not needed: {holder['remedy']}")
    if found.hidden_holders and not found.holders:
        pids = ", ".join(map(str, found.hidden_holders))
        finding = f"Sessions of other roles hold vacuum back, and their age is hidden: {pids}."
        yield Check("transactions", "unknown", finding, "Connect as a member of pg_read_all_stats.")
    elif not found.holders:
        yield Check("transactions", "ok", "No old transaction holds vacuum back.")


def place(jobs: Mapping[str, bool | None], load: Projection) -> list[Placement]:
    """Atomicity first, vacuum second."""
    otherwise: Literal["broker", "either", "depends"] = "either"
    because = "autovacuum keeps up, and the table is one thing fewer to run"
    if load.capacity and load.dead_per_second > load.capacity:
        otherwise, because = "broker", "dead tuples outrun autovacuum as it is set"
    elif load.peak_dead is None or load.peak_dead > MANY_DEAD:
        because = "but a table only with the remedies above, or dead tuples pile up"
    elif not load.dead_per_second:
        otherwise, because = "depends", "no dead tuples were made while the doctor watched"
    rest = "unknown" if otherwise == "depends" else otherwise
    placements = []
    for job, atomic in (jobs or {"any job": None}).items():
        if atomic:
            placements.append(
                Placement(job, True, "table", "only a table can roll back with the write")
            )
        elif atomic is None:
            reason = f"table if it must not exist after a rollback, otherwise {rest}: {because}"
            placements.append(Placement(job, None, "depends", reason))
        else:
            placements.append(Placement(job, False, otherwise, because))
    return placements
