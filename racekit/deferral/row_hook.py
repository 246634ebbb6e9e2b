"""`RowChange`: a hook on one change of a row, for plain SQL."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from racekit.deferral import clients, tracking, waiting
from racekit.errors import RacekitError

_ANY: Any = object()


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
