"""Each thing that can be wrong with a jobs table, and its remedy."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from racekit.doctor.measure import Measurements
from racekit.doctor.vacuum import MANY_DEAD, Autovacuum, Projection

_MANY_FINISHED = 10_000
_HOT = "HOT updates are left out, since what they leave is cleared with no vacuum."
_LIMIT = f"The doctor's limit is {MANY_DEAD:,}."
_TUNE = (
    "ALTER TABLE {} SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000)"
)
_DELETE = "Delete finished rows, or move them to a history table partitioned by time."
_PASS_CLAIM = "Pass the workers' query with --claim."


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "problem", "unknown"]
    finding: str
    remedy: str | None = None


def churn(jobs_per_second: float, dead_per_second: float) -> Check:
    if not (jobs_per_second or dead_per_second):
        remedy = "Run this under load, or with a longer --watch, or project with --rate."
        finding = f"No new jobs or dead tuples were seen while the doctor watched. {_HOT}"
        return Check("churn", "unknown", finding, remedy)
    rates = f"{jobs_per_second:,.1f} new jobs and {dead_per_second:,.1f} dead tuples a second."
    return Check("churn", "ok", rates if dead_per_second else f"{rates} {_HOT}")


def trigger(load: Projection, settings: Autovacuum, table: str) -> Check:
    if not settings.enabled:
        remedy = f"Set autovacuum = on, and: ALTER TABLE {table} RESET (autovacuum_enabled)"
        return Check("trigger", "problem", "Autovacuum is off for this table.", remedy)
    if load.trigger < settings.trigger(load.rows):
        rule = "inserts set it off first"
    elif load.trigger == settings.max_threshold:
        rule = "autovacuum_vacuum_max_threshold"
    else:
        rule = (
            f"{settings.threshold:,.0f} + {settings.scale_factor * 100:g}% of {load.rows:,.0f} rows"
        )
    finding = f"Autovacuum starts at {load.trigger:,.0f} dead tuples ({rule})."
    if load.trigger > MANY_DEAD:
        return Check("trigger", "problem", f"{finding} {_LIMIT}", _TUNE.format(table))
    return Check("trigger", "ok", finding)


def vacuum(
    load: Projection, settings: Autovacuum, table: str, dead_now: float = 0
) -> Iterator[Check]:
    """Whether autovacuum keeps up. Other checks report it if it is off, or no tuples die."""
    if not settings.enabled:
        return
    if load.peak_dead is None:
        finding = f"Dead tuples outrun autovacuum's estimated {load.capacity:,.0f} a second."
        remedy = f"ALTER TABLE {table} SET (autovacuum_vacuum_cost_delay = 0)"
        yield Check("vacuum", "problem", finding, remedy)
    elif dead_now > max(MANY_DEAD, 2 * load.peak_dead, load.trigger):
        # The doctor may have watched a few quiet seconds, so the present count overrules them.
        finding = f"There are {dead_now:,.0f} dead tuples, more than this churn explains. {_LIMIT}"
        remedy = f"End whatever holds vacuum back, then: VACUUM (VERBOSE) {table}"
        yield Check("vacuum", "problem", finding, remedy)
    elif load.dead_per_second:
        finding = f"Dead tuples peak at about {load.peak_dead:,.0f} between vacuums. {_LIMIT}"
        if load.peak_dead <= MANY_DEAD:
            yield Check("vacuum", "ok", finding)
        elif load.trigger > MANY_DEAD / 2:
            yield Check("vacuum", "problem", finding, _TUNE.format(table))
        else:
            yield Check(
                "vacuum", "problem", finding, "Lower autovacuum_naptime, to 5s for example."
            )


def bounded_retention(finished: float, load: Projection, settings: Autovacuum) -> Check:
    """The check for finished rows that are deleted in the end. They only delay autovacuum."""
    finding = f"{finished:,.0f} finished rows are kept in the table."
    raised_by = load.trigger - settings.trigger(max(load.rows - finished, 0))
    if raised_by > MANY_DEAD:
        finding += f" They raise the trigger by {raised_by:,.0f}."
        return Check("retention", "problem", finding, _DELETE)
    return Check("retention", "ok", finding)


def retention(found: Measurements, load: Projection) -> Check:
    rows = found.census
    bounded = bounded_retention(rows.finished, load, found.busiest.autovacuum)
    if bounded.status == "problem":
        return bounded
    # Dropping a partition counts no deletions.
    if rows.finished > _MANY_FINISHED and not (found.deleted_rows or found.is_partitioned):
        finding = f"{bounded.finding} The statistics count no deletion, so it grows without bound."
        return Check("retention", "problem", finding, _DELETE)
    if rows.has_hidden_rows:
        finding = "Row-level security may hide finished rows from this role."
        return Check("retention", "unknown", finding, "Connect as a role that sees every row.")
    if rows.finished > found.deleted_rows:
        finding = f"{bounded.finding} Fewer were ever deleted, so it may grow without bound."
        return Check("retention", "unknown", finding, f"If nothing removes them yet: {_DELETE}")
    if rows.unclear > _MANY_FINISHED or rows.finished + rows.unclear > found.deleted_rows:
        finding = f"Cannot tell whether {rows.unclear:,} rows are finished."
        remedy = "Count the finished rows yourself: the doctor does not know how they are marked."
        return Check("retention", "unknown", finding, remedy)
    if rows.unclear:
        finding = f"At most {rows.finished + rows.unclear:,} finished rows are kept in the table."
        return Check("retention", "ok", finding)
    return bounded


def index(found: Measurements) -> Check:
    claim = found.claim
    if claim is None:
        return Check("index", "unknown", "Cannot tell how workers find the next job.", _PASS_CLAIM)
    named = f"{claim.whose} claim: {claim.sql}"
    if claim.whose is None:
        named = f"this guess at the claim: {claim.sql}. If yours differs, pass --claim."
    if claim.is_served:
        return Check("index", "ok", f"An index serves {named}")
    remedy = "Index the columns of the claim's ORDER BY, with its WHERE as the predicate."
    if claim.is_served is None and claim.whose is None:
        finding = "An index finds the waiting jobs, but not by priority, as workers may want them."
        return Check("index", "unknown", finding, _PASS_CLAIM)
    if claim.is_served is None:
        finding = "The claim filters a whole index, which is slow if most rows fail its WHERE."
        return Check("index", "unknown", finding, remedy)
    if claim.index:
        # PostgreSQL cannot index a partitioned table concurrently.
        remedy = f"CREATE INDEX {'ON' if found.is_partitioned else 'CONCURRENTLY ON'} {claim.index}"
    return Check("index", "problem", f"No index serves {named}", remedy)


def transactions(found: Measurements) -> Iterator[Check]:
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
