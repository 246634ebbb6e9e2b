"""Reproduce, catch and fix background jobs that run before their transaction commits."""

from __future__ import annotations

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from racekit.deferral.auto_defer import defer_enqueues, enqueue_now
    from racekit.deferral.hooks import RowChange, current_transaction, on_change
    from racekit.deferral.tracking import UnknownTransactionError, ignore_transaction, install
    from racekit.deferral.waiting import aafter_commit, after_commit
    from racekit.errors import RacekitError
    from racekit.lab.scenario import Change, Row, Scenario, Sent
    from racekit.lab.strategies.base import Strategy
    from racekit.recorder import observe, record
    from racekit.rule.allowing import allow
    from racekit.testing.blocks import UnsafeEnqueueError, no_enqueue_in_transaction

__all__ = [
    "Change",
    "RacekitError",
    "Row",
    "RowChange",
    "Scenario",
    "Sent",
    "Strategy",
    "UnknownTransactionError",
    "UnsafeEnqueueError",
    "aafter_commit",
    "after_commit",
    "allow",
    "current_transaction",
    "defer_enqueues",
    "enqueue_now",
    "ignore_transaction",
    "install",
    "no_enqueue_in_transaction",
    "observe",
    "on_change",
    "record",
]

# Loaded on first use: an application that wants one fix pays for no other part of racekit.
_HOMES = {
    "errors": ("RacekitError",),
    "deferral.auto_defer": ("defer_enqueues", "enqueue_now"),
    "deferral.hooks": ("RowChange", "current_transaction", "on_change"),
    "deferral.waiting": ("aafter_commit", "after_commit"),
    "deferral.tracking": ("UnknownTransactionError", "ignore_transaction", "install"),
    "rule.allowing": ("allow",),
    "testing.blocks": ("UnsafeEnqueueError", "no_enqueue_in_transaction"),
    "recorder": ("observe", "record"),
    "lab.strategies.base": ("Strategy",),
    "lab.scenario": ("Change", "Row", "Scenario", "Sent"),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            value = globals()[name] = getattr(import_module(f"racekit.{module}"), name)
            return value
    raise AttributeError(f"module 'racekit' has no attribute {name!r}")
