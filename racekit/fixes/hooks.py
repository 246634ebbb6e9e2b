"""Ways to say when, built on `after_commit`: by a transaction, a model's change or a row's."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from racekit.errors import RacekitError
from racekit.fixes import deferral, tracking
from racekit.fixes.deferral import after_commit
from racekit.fixes.queue import clients
from racekit.probes import registry

Callback = TypeVar("Callback", bound=Callable[[Any], object])

_ANY: Any = object()


class OpenTransaction:
    """A block that is open. Hand it to code that should not need to know the connection."""

    def __init__(self, using: object) -> None:
        if (commit := deferral.coming_commit(using)) is None:
            raise RacekitError("no transaction is open. Call this inside the transaction block.")
        self._commit = commit

    def after_commit(self, fn: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
        """Run `fn` if this block's work commits, whatever becomes of blocks inside it."""
        if self._commit.has_passed:
            raise RacekitError("this transaction has ended, so nothing can wait for its commit.")
        self._commit.hold(deferral.bind(fn, args, kwargs))


def current_transaction(using: object = None) -> OpenTransaction:
    """The innermost open block, on `using` or in this thread or task."""
    return OpenTransaction(using)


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


class RowChange:
    """A block, sync or async, inside a psycopg transaction. It locks the row at its start.

    If `column` of that row has become `to` by its end, `call(key)` runs after the commit. Code
    that has already loaded the row can pass the value as `was`, which saves the first query.
    """

    def __init__(
        self,
        using: Any,
        table: str,
        key: object,
        column: str,
        *,
        to: object,
        call: Callable[[Any], object],
        was: object = _ANY,
        key_column: str = "id",
    ) -> None:
        self._using, self._params = using, [to, key]
        self._known = None if was is _ANY else [was == to]
        self._callback = deferral.bind(call, [key], {})
        self._query = (
            f"SELECT {_quoted(column)} IS NOT DISTINCT FROM %s FROM "
            f"{'.'.join(map(_quoted, table.split('.')))} WHERE {_quoted(key_column)} = %s "
            "FOR NO KEY UPDATE"
        )

    def __enter__(self) -> None:
        tracking.link_of(self._using)
        self._begin(*self._known or [clients.value(self._using, self._query, self._params)])

    def __exit__(self, error_type: object, *_: object) -> None:
        if self._may_have_changed(error_type):
            self._end(clients.value(self._using, self._query, self._params))

    async def __aenter__(self) -> None:
        tracking.link_of(self._using)
        self._begin(*self._known or [await clients.avalue(self._using, self._query, self._params)])

    async def __aexit__(self, error_type: object, *_: object) -> None:
        if self._may_have_changed(error_type):
            self._end(await clients.avalue(self._using, self._query, self._params))

    def _begin(self, already: object) -> None:
        if (commit := deferral.coming_commit(self._using)) is None:
            raise RacekitError("RowChange must be inside a transaction.")
        self._already, self._commit = bool(already), commit

    def _may_have_changed(self, error_type: object) -> bool:
        if error_type is None and self._commit.has_passed:
            raise RacekitError("the transaction ended inside RowChange. Commit after its block.")
        return error_type is None and not self._already

    def _end(self, reached: object) -> None:
        if reached:
            deferral.defer(self._callback, self._using)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""').replace("%", "%%") + '"'
