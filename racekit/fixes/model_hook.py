"""`on_change`: a hook on one change of a Django or SQLAlchemy model."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from racekit.fixes.deferral import after_commit
from racekit.probes import registry

Callback = TypeVar("Callback", bound=Callable[[Any], object])

_ANY: Any = object()


def on_change(
    model: type, field: str, *, to: object, was: object = _ANY
) -> Callable[[Callback], Callback]:
    """Call the decorated function with the primary key once a save that set `field` commits.

    `model` is a Django or SQLAlchemy model. Without `was`, inserting a row with that value counts.
    """
    django = sys.modules.get("django.db.models")
    if not isinstance(model, type):
        raise TypeError(f"on_change needs the model's class, not a {type(model).__name__} object")
    if django and issubclass(model, django.Model):
        connect = _on_django_change
    elif hasattr(model, "__mapper__"):
        connect = _on_sqlalchemy_change
    else:
        raise TypeError("on_change needs a Django or SQLAlchemy model. For SQL, use RowChange.")
    for probe in registry.DATABASES:
        probe.keep()

    def register(callback: Callback) -> Callback:
        # Wrapped, or after_commit would refuse a coroutine function in the middle of a save.
        connect(model, field, to, partial(_counts, to=to, was=was), lambda key: callback(key))
        return callback

    return register


def _counts(old: list[object], *, to: object, was: object) -> bool:
    """Whether reaching `to` from here is the change. `old` is empty for a new row."""
    return old != [to] if was is _ANY else old == [was]


def _on_django_change(model: Any, name: str, to: object, counts: Any, callback: Any) -> None:
    from django.db import connections
    from django.db.models import signals

    field, mark = model._meta.get_field(name), f"_racekit_change_{id(counts)}"

    def before(instance: Any, raw: bool, using: str, update_fields: Any, **_: Any) -> None:
        if not isinstance(instance, model) or raw:
            return
        saved = update_fields is None or {field.name, field.attname} & set(update_fields)
        unreported = vars(instance).pop(mark, False)
        sets_it = saved and getattr(instance, field.attname) == to
        if not (sets_it or unreported):
            return
        # From the database, since this instance may be older than another's save.
        row = model._base_manager.using(using).filter(pk=instance.pk).order_by()
        if (connection := connections[using]).in_atomic_block:
            # The UPDATE's own lock. A stronger one would block inserts that refer to the row.
            row = row.select_for_update(no_key=connection.features.has_select_for_no_key_update)
        old = list(row.values_list(field.attname, flat=True))
        # Either that save failed, or an earlier post_save receiver is saving again.
        saving_again = unreported and old == [to]
        vars(instance)[mark] = saving_again or (sets_it and counts(old))

    def after(instance: Any, using: str, **_: Any) -> None:
        if vars(instance).pop(mark, False):
            after_commit(callback, instance.pk, using=using)

    # For every sender, since a proxy's or a subclass's signal names that class.
    signals.pre_save.connect(before, weak=False)
    signals.post_save.connect(after, weak=False)


def _on_sqlalchemy_change(model: Any, name: str, to: object, counts: Any, callback: Any) -> None:
    from sqlalchemy import event, inspect

    def flushed(mapper: Any, connection: Any, instance: Any, *, inserted: bool) -> None:
        state = inspect(instance)
        history = state.attrs[name].history
        reached = state.dict.get(name, _ANY) == to if inserted else list(history.added) == [to]
        if reached and counts([] if inserted else list(history.deleted) or [None]):
            key = mapper.primary_key_from_instance(instance)
            after_commit(callback, key[0] if len(key) == 1 else tuple(key), using=state.session)

    # Makes SQLAlchemy load an expired value before it is replaced.
    event.listen(getattr(model, name), "set", lambda *_: None, active_history=True, propagate=True)
    event.listen(model, "after_insert", partial(flushed, inserted=True), propagate=True)
    event.listen(model, "after_update", partial(flushed, inserted=False), propagate=True)
