"""Sees to it that a session fixture is set up and torn down in the same database.

Most of them outlast the proofs, and so keep to the user's database. One that a rerun cannot use as
it is ends before the proofs, and each rerun then sets it up and tears it down on its own copy.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pytest

from racekit.events import EventKind
from racekit.probes import stream
from racekit.probes.links import Link
from racekit.probes.transactions import Transaction
from racekit.prove.databases import vendor_of

_NO_PARAMETER = object()


@dataclass(eq=False)
class _SetUp(stream.Listener):
    request: Any
    value: object = None
    transactions: list[Transaction] = field(default_factory=list)

    def on_boundary(self, kind: EventKind, link: Link, savepoint: str | None) -> None:
        if link.transaction and kind is EventKind.BEGIN:
            self.transactions.append(link.transaction)

    def suits(self, name: str, test: pytest.Item) -> bool:
        given = getattr(self.request, "param", _NO_PARAMETER)
        return getattr(getattr(test, "callspec", None), "params", {}).get(name, given) is given

    @property
    def holds_on_to_the_database(self) -> bool:
        """By a transaction, which no copy shows, or by a connection that cannot be moved."""
        is_async = type(self.value).__name__ == "AsyncConnection"
        is_bare = vendor_of(self.value) is not None
        return is_async or is_bare or not all(each.ended for each in self.transactions)


class SessionFixtures:
    def __init__(self) -> None:
        self._set_up: dict[Any, _SetUp] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, Any]:
        if request.scope != "session":
            return (yield)
        set_up = self._set_up[fixturedef] = _SetUp(request)
        with stream.listening(set_up):
            set_up.value = yield
        return set_up.value

    def endings_before(self, tests: Sequence[pytest.Item]) -> list[Callable[[], None]]:
        """The teardowns that must come before these tests are run again on a copy."""
        return [
            partial(fixture.finish, set_up.request)
            for fixture, set_up in reversed(self._set_up.items())
            if set_up.holds_on_to_the_database
            or not all(set_up.suits(fixture.argname, test) for test in tests)
        ]

    @contextmanager
    def ending_new_ones(self, session: Any) -> Iterator[None]:
        """Tear down all that the block has set up, even after Ctrl-C, while the copy is there."""
        earlier, self._set_up = self._set_up, {}
        try:
            yield
        finally:
            new, self._set_up = self._set_up, earlier
            endings = [partial(each.finish, new[each].request) for each in reversed(new)]
            for end in [partial(session._setupstate.teardown_exact, session), *endings]:
                with suppress(Exception, pytest.fail.Exception):
                    end()
