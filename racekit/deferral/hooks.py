"""Hooks that run after a commit: on one block, on a change of a model, or on a change of a row."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from racekit.deferral import clients, tracking, waiting
from racekit.errors import RacekitError

Callback = TypeVar("Callback", bound=Callable[[Any], object])

_ANY: Any = object()
_SAVE_TABLE_PARAMETERS = ("raw", "cls", "force_insert", "force_update", "using", "update_fields")
# SQLite has no row locks. This takes its one write lock, and changes nothing.
_SQLITE_LOCK = "UPDATE {table} SET {column} = {column} WHERE 0"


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
    tracking.keep_probes()

    def register(callback: Callback) -> Callback:
        # Wrapped, or after_commit would refuse a coroutine function in the middle of a save.
        connect(model, field, to, partial(_counts, to=to, was=was), lambda key: callback(key))
        return callback

    return register


def _counts(old: list[object], *, to: object, was: object) -> bool:
    """Whether reaching `to` from here is the change. `old` is empty for a new row."""
    return old != [to] if was is _ANY else old == [was]


def _on_django_change(model: Any, name: str, to: object, counts: Any, callback: Any) -> None:
    from django.db import connections, transaction

    mark = f"_racekit_change_{id(counts)}"

    def inherited(method: str) -> Any:
        own = vars(model).get(method)
        return own or (lambda self, *a, **k: getattr(super(model, self), method)(*a, **k))

    save_table, save_base = inherited("_save_table"), inherited("save_base")

    def stored_value(instance: Any, field: Any, using: str) -> list[object]:
        """Locked, so that of two requests that race, the second sees what the first wrote."""
        if instance.pk is None:
            return []
        connection = connections[using]
        if connection.vendor == "sqlite":
            table, column = map(
                connection.ops.quote_name, (field.model._meta.db_table, field.column)
            )
            with connection.cursor() as cursor:
                cursor.execute(_SQLITE_LOCK.format(table=table, column=column))
        row = field.model._base_manager.using(using).filter(pk=instance.pk).order_by()
        # The UPDATE's own lock. A stronger one would block inserts that refer to the row.
        row = row.select_for_update(no_key=connection.features.has_select_for_no_key_update)
        return list(row.values_list(field.attname, flat=True))

    def _save_table(instance: Any, *args: Any, **kwargs: Any) -> Any:
        call = dict(zip(_SAVE_TABLE_PARAMETERS, args, strict=False)) | kwargs
        field, update_fields = instance._meta.get_field(name), call.get("update_fields")
        # A model that inherits from another is saved one table at a time.
        is_saved = call["cls"] is field.model._meta.concrete_model and (
            update_fields is None or {field.name, field.attname} & set(update_fields)
        )
        if call.get("raw") or not is_saved or getattr(instance, field.attname) != to:
            return save_table(instance, *args, **kwargs)
        # The block holds the lock until the UPDATE. It ends before any post_save receiver runs.
        with transaction.atomic(call["using"], savepoint=False):
            is_the_change = counts(stored_value(instance, field, call["using"]))
            result = save_table(instance, *args, **kwargs)
        if is_the_change:
            vars(instance)[mark] = call["using"]
        return result

    def _save_base(instance: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return save_base(instance, *args, **kwargs)
        finally:
            # Also if a post_save receiver raised, since the row may be committed all the same.
            if using := vars(instance).pop(mark, None):
                waiting.after_commit(callback, instance.pk, using=using)

    _save_base.alters_data = True  # type: ignore[attr-defined]
    if not model._meta.abstract:
        model._meta.get_field(name)
    model._save_table, model.save_base = _save_table, _save_base


def _on_sqlalchemy_change(model: Any, name: str, to: object, counts: Any, callback: Any) -> None:
    from sqlalchemy import event, inspect, select

    stored: WeakKeyDictionary[Any, list[object]] = WeakKeyDictionary()

    def stored_value(mapper: Any, connection: Any, state: Any) -> list[object]:
        """Locked, so that of two requests that race, the second sees what the first wrote."""
        column = mapper.columns[name]
        if connection.dialect.name == "sqlite":
            names = connection.dialect.identifier_preparer
            table, quoted = names.format_table(column.table), names.format_column(column)
            connection.exec_driver_sql(_SQLITE_LOCK.format(table=table, column=quoted))
        row = [key == value for key, value in zip(mapper.primary_key, state.identity, strict=True)]
        query = select(column).select_from(mapper.persist_selectable).where(*row)
        # The UPDATE's own lock. A stronger one would block inserts that refer to the row.
        return list(connection.scalars(query.with_for_update(key_share=True)))

    def is_set(state: Any) -> bool:
        return list(state.attrs[name].history.added) == [to]

    def before_update(mapper: Any, connection: Any, instance: Any) -> None:
        if is_set(state := inspect(instance)):
            stored[state] = stored_value(mapper, connection, state)

    def flushed(mapper: Any, connection: Any, instance: Any, *, inserted: bool) -> None:
        state = inspect(instance)
        # A listener that ran after ours may have set the value. Then only the loaded one is known.
        old = stored.pop(state, list(state.attrs[name].history.deleted) or [None])
        reached = state.dict.get(name, _ANY) == to if inserted else is_set(state)
        if reached and counts([] if inserted else old):
            key = mapper.primary_key_from_instance(instance)
            waiting.after_commit(
                callback, key[0] if len(key) == 1 else tuple(key), using=state.session
            )

    # Makes SQLAlchemy load an expired value before it is replaced.
    event.listen(getattr(model, name), "set", lambda *_: None, active_history=True, propagate=True)
    event.listen(model, "before_update", before_update, propagate=True)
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
        self._callback = waiting.bind(call, [key], {})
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
        if (commit := waiting.coming_commit(self._using)) is None:
            raise RacekitError("RowChange must be inside a transaction.")
        self._already, self._commit = bool(already), commit

    def _may_have_changed(self, error_type: object) -> bool:
        if error_type is None and self._commit.has_passed:
            raise RacekitError("the transaction ended inside RowChange. Commit after its block.")
        return error_type is None and not self._already

    def _end(self, reached: object) -> None:
        if reached:
            waiting.defer(self._callback, self._using)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""').replace("%", "%%") + '"'


class OpenTransaction:
    """A block that is open. Hand it to code that should not need to know the connection."""

    def __init__(self, using: object) -> None:
        if (commit := waiting.coming_commit(using)) is None:
            raise RacekitError("no transaction is open. Call this inside the transaction block.")
        self._commit = commit

    def after_commit(self, fn: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
        """Run `fn` if this block's work commits, whatever becomes of blocks inside it."""
        if self._commit.has_passed:
            raise RacekitError("this transaction has ended, so nothing can wait for its commit.")
        self._commit.hold(waiting.bind(fn, args, kwargs))


def current_transaction(using: object = None) -> OpenTransaction:
    """The innermost open block, on `using` or in this thread or task."""
    return OpenTransaction(using)
