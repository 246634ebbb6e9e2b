"""Observes drivers written in C, whose classes cannot be patched, through their factories.

A probe has an empty subclass of each C class, and patches that. Once the probe is removed, the
connections that it leaves behind behave as the driver's own.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from racekit.probes import layers, questions, stream
from racekit.probes.links import POSTGRESQL, Link
from racekit.probes.patches import Function, Patches, module_namespaces

LinkOf = Callable[[Any], Link | None]
Send = Callable[[], tuple[Any, int]]
"""Calls the driver. Returns its result, and how many rows changed or else -1."""


class DriverLink(Link):
    """The link of a driver's own connection, which it must not keep alive."""

    def __init__(self, connection: Any, dialect: str = POSTGRESQL) -> None:
        super().__init__(dialect)
        self._connection = weakref.ref(connection)

    def driver_connection(self) -> Any:
        return self._connection()


def observed_factory(factory: Any, observer: type) -> Any:
    """A factory that makes what `factory` does, with `observer` just above the C class."""
    if isinstance(factory, type):
        return _combine(factory, observer)
    if not callable(factory):
        return factory

    def make(*args: Any, **kwargs: Any) -> Any:
        made = factory(*args, **kwargs)
        try:
            cls: type = type(made)
            made.__class__ = _combine(cls, observer)
        except TypeError:
            if not isinstance(made, observer):
                stream.blind_spot(
                    f"a {observer.__module__} {observer.__name__.lower()} was made by a factory "
                    "that is not a class, so its statements are not seen"
                )
        return made

    return make


@lru_cache(maxsize=256)
def _combine(cls: type, observer: type) -> type:
    if cls is observer.__base__:
        return observer
    if issubclass(cls, observer) or not issubclass(cls, observer.__bases__):
        return cls
    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    return type(cls.__name__, (cls, observer), names)


def report(link: Link, sql: str, send: Send, params: Any = None, cursor: Any = None) -> Any:
    """Report one statement, run what it released, and return the driver's result."""
    statement, rows = None, -1
    try:
        questions.ask_before(link, sql)
        statement = link.before(sql, params, cursor)
        result, rows = send()
        return result
    except BaseException as error:
        if statement:
            statement.error = error
        raise
    finally:
        if statement:
            link.after(statement, rows=rows)
        else:
            link.open_transaction()
        # Its error refers to this frame, and that cycle would keep the connection open.
        del statement
        link.run_callbacks()


def observe_control(sql: str, link_of: LinkOf, original: Function) -> Function:
    """For a method such as `commit`, which stands for the statement `sql`."""

    def observed(connection: Any, *args: Any) -> Any:
        link = layers.reporter(connection, link_of)
        if link and (sql == "BEGIN" or link.open_transaction()):
            return report(link, sql, lambda: (original(connection, *args), -1))
        return original(connection, *args)

    return observed


def observe_close(link_of: LinkOf, original: Function) -> Function:
    """For a method that may discard the transaction without a statement."""

    def observed(connection: Any, *args: Any, **kwargs: Any) -> Any:
        link = None if layers.is_owned(connection) else link_of(connection)
        if link and not link.running:
            questions.ask_before_closing(link)
        result = original(connection, *args, **kwargs)
        if link and (link.transaction or link.ready):
            link.open_transaction()
            link.run_callbacks()
        return result

    return observed


def observe_block(patches: Patches, observer: type, link_of: LinkOf) -> None:
    """Follow `with connection:`, whose transaction begins only at its first statement."""

    def entering(original: Function) -> Function:
        def enter(connection: Any) -> Any:
            result = original(connection)
            if not layers.is_owned(connection) and (link := link_of(connection)):
                link.expect_transaction()
            return result

        return enter

    def leaving(original: Function) -> Function:
        def exit_(connection: Any, *error: Any) -> Any:
            try:
                return original(connection, *error)
            finally:
                if (link := link_of(connection)) and link.upcoming:
                    link.closing()
                    link.run_callbacks()

        return exit_

    patches.wrap(observer, "__enter__", entering)
    patches.wrap(observer, "__exit__", leaving)


def report_older_connections(observer: type) -> None:
    """Only globals are searched: that is quick, and no framework keeps its connections there."""
    plain = observer.__bases__[0]
    identities = {id(plain), *map(id, plain.__subclasses__())} - {id(observer)}
    for namespace in module_namespaces():
        for name, value in namespace.copy().items():
            if id(type(value)) in identities:
                stream.blind_spot(
                    f"the connection {namespace.get('__name__')}.{name} was opened before "
                    "racekit started, so its transactions are not seen"
                )
