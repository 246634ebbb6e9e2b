"""The reference run: each job after its enqueuer has ended. A script must be right there first."""

from __future__ import annotations

from racekit.lab.faults import Injector
from racekit.lab.messages import failure
from racekit.lab.scenario import ScriptError
from racekit.lab.scheduling.search import one_at_a_time
from racekit.lab.script_trial.judge import Record
from racekit.lab.script_trial.trial import Conditions, Results, ScriptTrial
from racekit.lab.setup.environment import Environment
from racekit.lab.strategies import Strategy


def reference_results(env: Environment, timeout: float) -> Results:
    trial = ScriptTrial(env, Conditions(Strategy(), timeout), Injector(), one_at_a_time)
    trial.run()
    path = env.script.path
    if trial.request_error:
        raise failure(path, "the request failed", trial.request_error)
    if not trial.judge.records:
        raise ScriptError(
            f"{path.name}: the request enqueued no job, so there is nothing to race. Call "
            "enqueue(job, key) where the application hands the job to its queue."
        )
    for record in trial.judge.records:
        if record.error and record.committed:
            raise failure(path, f"{record.job.name} failed even after the commit", record.error)
        if complaint := _mismatch(record, written=trial.judge.was_written(record)):
            raise ScriptError(f"{path.name}: {complaint}")
    # No job could read an old state, so every order would pass for clean.
    if not any(map(trial.judge.was_written, trial.judge.records)):
        first = trial.judge.records[0]
        raise ScriptError(
            f"{path.name}: {first.job.name} depends on {first.entity} becoming "
            f"{first.watch.needed}, but it is so from the start, and nothing is left to "
            "race. Name in depends_on what the request changes."
        )
    return trial.results


def _mismatch(record: Record, *, written: bool) -> str | None:
    name, entity = record.job.name, record.entity
    if not record.committed and not written:
        return (
            f"{name} depends on {entity} becoming {record.watch.needed}, but that row stayed "
            f"{' and '.join(sorted(record.old_states))}. Check depends_on, and that the job's "
            "first argument is the row's key."
        )
    if record.effect_lost:
        return (
            f"even when it runs after the commit, {name} for {entity} does not have the effect "
            f'"{record.missing[0]}". Check the job and its effects.'
        )
    return None
