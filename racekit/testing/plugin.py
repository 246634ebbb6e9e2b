"""The pytest entry point. Every pytest run loads it, so it imports nothing until asked."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from racekit.testing.options import OPTIONS

if TYPE_CHECKING:
    from racekit.postgres.server import Scratch, Server
    from racekit.prove.real_worker import RealWorker
    from racekit.testing.enqueued import EnqueuedJobs
    from racekit.testing.watching import Watching

_GUARD_FIXTURES = {"no_enqueue_in_transaction", "enqueued_jobs", "race", "real_worker"}
_OPTIONS: dict[str, dict[str, Any]] = {
    "--racekit": {"action": "store_true", "help": "Fail tests that enqueue inside a transaction."},
    **OPTIONS,
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("racekit", "jobs enqueued before their transaction commits")
    for flag, details in _OPTIONS.items():
        group.addoption(flag, **details)
    parser.addini("racekit", "Turn the racekit guard on.", type="bool", default=False)
    parser.addini("racekit_mode", "fail or report.", default="fail")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Iterator[None]:
    # Before conftest files and Django's set-up can open a connection or copy a function.
    if _is_asked_for(early_config, early_config.known_args_namespace):
        _watching(early_config)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "racekit_allow(reason, job=None): this test's unsafe enqueues are intended."
    )
    if _is_asked_for(config, config.option):
        _watching(config).report_on_everything()


def pytest_collection_finish(session: pytest.Session) -> None:
    if any(_GUARD_FIXTURES.intersection(getattr(i, "fixturenames", ())) for i in session.items):
        _watching(session.config)
    if any("race" in getattr(item, "fixturenames", ()) for item in session.items):
        from racekit.prove.confinement.jobs import note_temporary_folders

        note_temporary_folders()


@pytest.fixture
def no_enqueue_in_transaction(request: pytest.FixtureRequest) -> None:
    """Fail this test if it publishes a job inside a transaction that writes."""
    _seeing_every_enqueue(request.config).strict = True


@pytest.fixture
def enqueued_jobs(request: pytest.FixtureRequest) -> Iterator[EnqueuedJobs]:
    """The jobs that this test publishes, with assertions about when."""
    from racekit.testing.enqueued import EnqueuedJobs

    with EnqueuedJobs(_seeing_every_enqueue(request.config).guard) as jobs:
        yield jobs


@pytest.fixture
def race(request: pytest.FixtureRequest) -> Callable[..., int]:
    """`race(action, check)` runs a request and its jobs in every order, and checks each."""
    from functools import partial

    from racekit.prove.race import race

    return partial(race, _watching(request.config).guard.project)


@pytest.fixture
def real_worker(request: pytest.FixtureRequest) -> Iterator[Callable[..., RealWorker]]:
    """`real_worker("celery", "-A", "shop", "worker")` makes each enqueue wait for that worker."""
    from contextlib import ExitStack

    from racekit.prove.real_worker import real_worker

    _seeing_every_enqueue(request.config)
    with ExitStack() as stack:

        def start(
            *command: str, env: dict[str, str] | None = None, timeout: float = 60
        ) -> RealWorker:
            return stack.enter_context(real_worker(command, env or {}, timeout))

        yield start


@pytest.fixture(scope="session")
def _racekit_server() -> Iterator[Server]:
    from contextlib import ExitStack

    from racekit.postgres.sources import NoServerError, open_server

    with ExitStack() as stack:
        try:
            server = stack.enter_context(open_server())
        except NoServerError as error:
            pytest.skip(str(error))
        yield server


@pytest.fixture
def racekit_postgres(_racekit_server: Server) -> Iterator[Scratch]:
    """A fresh, empty database: `.connect()` for psycopg, `.conninfo` for other clients."""
    with _racekit_server.scratch() as scratch:
        yield scratch


@pytest.fixture(scope="session")
def racekit_shared_postgres(_racekit_server: Server) -> Iterator[Scratch]:
    """Like `racekit_postgres`, but one database for the whole run, to migrate only once."""
    with _racekit_server.scratch() as scratch:
        yield scratch


def _is_asked_for(config: pytest.Config, options: object) -> bool:
    if any(getattr(options, flag[2:].replace("-", "_"), None) for flag in _OPTIONS):
        return True
    try:
        return bool(config.getini("racekit"))
    except (TypeError, ValueError):
        raise pytest.UsageError("In pytest's configuration, racekit is true or false.") from None


def _watching(config: pytest.Config) -> Watching:
    from racekit.testing.watching import Watching

    return Watching.of(config)


def _seeing_every_enqueue(config: pytest.Config) -> Watching:
    watching = _watching(config)
    watching.guard.require_every_enqueue_seen()
    return watching
