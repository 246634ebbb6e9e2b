"""What the steps of a script's trial touch, down to the row where that can be known."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from uuid import UUID
from weakref import WeakKeyDictionary

from racekit.lab.scheduling.footprints import JOB_TABLE, Reach
from racekit.lab.scheduling.rows import PlainTable, Rows, plain_table
from racekit.lab.scheduling.scheduler import Scheduler
from racekit.lab.scheduling.steps import EVERYTHING
from racekit.lab.script_trial.judge import Record
from racekit.lab.script_trial.runtime import ScriptPlayer, ScriptRuntime
from racekit.lab.setup.environment import Environment
from racekit.probes.links import Statement

_rows: WeakKeyDictionary[ScriptRuntime, Rows] = WeakKeyDictionary()
_tables: WeakKeyDictionary[Environment, dict[str, PlainTable | None] | None] = WeakKeyDictionary()
"""None once the script has been seen to alter its tables, since their keys may then change."""


def narrowed(player: ScriptPlayer, statement: Statement, reach: Reach) -> Reach:
    trial = player.trial
    if reach.alters_schema:
        _tables[trial.env] = None
    # An altered session may have a search path or temporary tables of its own.
    if reach.opaque or not reach.reads or reach.reads & JOB_TABLE or player.session.altered:
        return reach
    touched = _rows_of(trial).touched(statement.sql, statement.params, player.actor.name)
    if touched is None:
        return reach
    reads, locks = touched
    # The judge looks at the job's own row after any statement on that row's table.
    if player.record and player.record.watch.tables & reach.names:
        reads |= awaited(trial, player.record)
    return replace(reach, reads=reads, locks=locks)


def awaited(trial: ScriptRuntime, record: Record) -> int:
    """The rows whose commit the job depends on."""
    mask = 0
    for change, watch in zip(record.job.changes, record.watch.watches, strict=True):
        name = ".".join(f'"{part}"' for part in change.table.split("."))
        key = dict(zip(change.keys, record.args[change.argument - 1 :], strict=False))
        whole = trial.env.catalog.bit(watch.table)
        mask |= (_rows_of(trial).named(name, key) or 0) & whole or whole
    return mask


def likeness(publisher: ScriptPlayer, record: Record, *delivery: Hashable) -> Hashable:
    """Equal for two jobs that nothing but their ids can tell apart, and None if unknown.

    Jobs with different arguments are never alike, since their code can branch on them.
    """
    if any(type(argument) not in (int, str, UUID) for argument in record.args):
        return None
    circumstances = publisher.actor.name, id(record.requested_in), record.committed
    return record.job.function, record.args, circumstances, delivery


def _rows_of(trial: ScriptRuntime) -> Rows:
    if trial not in _rows:
        env = trial.env
        steered = isinstance(trial.scheduler, Scheduler)
        table = partial(_table, env) if steered else lambda name: None
        _rows[trial] = Rows(table, partial(_mask, env))
    return _rows[trial]


def _table(env: Environment, name: str) -> PlainTable | None:
    if (tables := _tables.setdefault(env, {})) is None:
        return None
    if name not in tables:
        with env.observer.lock:
            tables[name] = plain_table(env.observer.pgconn, name)
    return tables[name]


def _mask(env: Environment, table: str) -> int:
    mask = env.catalog.bit(table)
    return EVERYTHING if mask & JOB_TABLE else mask
