"""Compares what a soak left behind with what its producers committed."""

from collections import Counter

from benchmarks.soaking.traffic import RELAY_EVERY


def audit(db, jobs, runs, aimed_at):
    """Counts of each kind of fault. `runs` and `aimed_at` hold pairs of a role and a number."""
    expected = {("work", n) for n in range(jobs)}
    expected |= {("relay", n) for n in range(0, jobs, RELAY_EVERY)}
    effects = Counter(db.execute("SELECT role, n FROM effects"))
    history = Counter(db.execute("SELECT queue, payload FROM racekit_history"))
    ((unfinished,),) = db.execute(
        "SELECT (SELECT count(*) FROM racekit_jobs) + (SELECT count(*) FROM racekit_dead_jobs)"
    )
    return {
        "effects lost": len(expected - effects.keys()),
        "effects repeated": effects.total() - len(effects),
        "rolled-back jobs run": len((runs.keys() | effects.keys()) - expected),
        "jobs not once in the history": sum(history[job] != 1 for job in expected),
        "jobs waiting or dead": unfinished,
        # Such a fault proved nothing, or else lost its job.
        "interrupted jobs not run again": sum(runs[job] < 2 for job in aimed_at),
    }
