"""Runs a script's `@scenario.check` on what a trial left behind."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from copy import copy

import psycopg

from racekit.errors import RacekitError
from racekit.lab.scenario import Message, describe, failure
from racekit.lab.script_trial.runtime import failed_on_data
from racekit.lab.setup.environment import Environment

# No state of the rows explains these. A missing row does explain a TypeError or an IndexError.
_MISTAKES = (NameError, ImportError, RacekitError, psycopg.errors.ReadOnlySqlTransaction)


def run_checks(env: Environment, sent: Sequence[Message]) -> Exception | None:
    """What the first check that fails raised."""
    for check in env.script.scenario.checks:
        session = env.borrow("check")
        db = session.connection
        try:
            db.execute("SET TRANSACTION READ ONLY")
            result = check(db, [copy(message) for message in sent])
            if result is not None and not result:
                return AssertionError(f"{check.__name__} returned {result!r}")
        except Exception as error:
            bad_sql = isinstance(error, psycopg.ProgrammingError) and not failed_on_data(error)
            if bad_sql or isinstance(error, _MISTAKES):
                raise failure(env.script.path, "the check cannot run", error) from None
            return error
        finally:
            if not db.closed:
                db.rollback()
            env.give_back(session)
    return None


def in_words(env: Environment, error: Exception) -> str:
    """The check's own message, or else its line."""
    if isinstance(error, AssertionError) and str(error):
        return str(error).partition("\n")[0]
    path = env.script.path
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
    if not frames:
        return describe(error)
    what = frames[-1].line if isinstance(error, AssertionError) else describe(error)
    return f"{what} ({path.name}:{frames[-1].lineno})"
