"""`racekit queue`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from racekit.cli.options import AsJson, Dsn, connected, print_json, seconds_of
from racekit.errors import RacekitError
from racekit.findings import JSON_SCHEMA

if TYPE_CHECKING:
    from psycopg import Connection

app = typer.Typer(
    help="Run the job table, as a queue or as an outbox.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Target = Annotated[str, Argument(metavar="MODULE:NAME", show_default=False)]
Queue = Annotated[str, Option(metavar="NAME", help="The queue to take jobs from.")]
BatchSize = Annotated[int, Option(min=1, max=100_000, help="Jobs in each transaction.")]
MaxFailures = Annotated[int, Option(min=1, help="Dead-letter a job that has raised this often.")]
TimeLimit = Annotated[
    str, Option(metavar="DURATION", help="Fail a job that runs longer. 0 means no limit.")
]
UntilEmpty = Annotated[bool, Option("--until-empty", help="Stop when no job is due.")]


@app.command()
def install(
    dsn: Dsn = None,
    sql: Annotated[bool, Option("--sql", help="Print the SQL, for your own migrations.")] = False,
    from_version: Annotated[
        int, Option(min=0, metavar="N", help="With --sql: only the upgrade from this version.")
    ] = 0,
) -> None:
    """Create or upgrade the tables. It is safe to run again."""
    from racekit.queue import schema

    if sql:
        typer.echo(schema.schema_sql(from_version), nl=False)
        return
    if from_version:
        raise RacekitError("--from-version goes with --sql. Without both, the database is asked.")
    with connected(dsn) as connection:
        state = "now" if schema.install(connection) else "already"
    typer.echo(f"The job table is {state} at version {schema.VERSION}.")


@app.command()
def work(
    target: Target,
    dsn: Dsn = None,
    queue: Queue = "default",
    batch_size: BatchSize = 1,
    max_failures: MaxFailures = 25,
    time_limit: TimeLimit = "1h",
    until_empty: UntilEmpty = False,
) -> None:
    """Run jobs. MODULE:NAME is a dict of task names and handlers, or one handler for all."""
    handlers = _load(target)
    _run_worker(target, handlers, dsn, queue, batch_size, max_failures, time_limit, until_empty)


@app.command()
def relay(
    target: Target,
    dsn: Dsn = None,
    queue: Queue = "default",
    batch_size: BatchSize = 1,
    max_failures: MaxFailures = 25,
    time_limit: TimeLimit = "1h",
    until_empty: UntilEmpty = False,
    external: Annotated[
        list[str] | None,
        Option(metavar="TASK", help="Another codebase's task, as in 'billing.*'. Repeatable."),
    ] = None,
) -> None:
    """Publish jobs. MODULE:NAME is a Celery app, an RQ queue, a Dramatiq broker or a function."""
    from racekit.queue.outbox import relay_to

    handler = _load(target, partial(relay_to, external=external or ()))
    if handler.in_memory:
        raise RacekitError(
            f"{target} keeps its messages in this process's memory, where no worker would get "
            "them. Give the relay the settings that name the real broker."
        )
    _run_worker(target, handler, dsn, queue, batch_size, max_failures, time_limit, until_empty)


@app.command()
def status(dsn: Dsn = None, json: AsJson = False) -> None:
    """Count each queue's jobs, show the longest-running one, and list the dead ones."""
    from racekit.queue import upkeep
    from racekit.reports import queue as report

    with _installed(dsn) as connection:
        queues = upkeep.queues(connection)
        running = upkeep.running_jobs(connection)
        dead = upkeep.dead_jobs(connection, None if json else report.DEAD_SHOWN)
    if json:
        print_json({"schema": JSON_SCHEMA, "queues": queues, "running": running, "dead": dead})
    else:
        report.show(queues, running, dead)


@app.command()
def requeue(
    ids: Annotated[list[int] | None, Argument(metavar="ID...", show_default=False)] = None,
    everything: Annotated[bool, Option("--all", help="Every dead job.")] = False,
    dsn: Dsn = None,
) -> None:
    """Give dead jobs a fresh start."""
    from racekit.queue import upkeep

    if bool(ids) == everything:
        raise RacekitError("give job ids or --all. `racekit queue status` lists the dead jobs.")
    with _installed(dsn) as connection:
        revived = upkeep.requeue(connection, ids or None)
    typer.echo(f"Requeued: {len(revived):,}.")
    if unknown := ", ".join(map(str, sorted(set(ids or ()) - set(revived)))):
        raise RacekitError(f"no dead job has the id {unknown}. See `racekit queue status`.")


@app.command()
def prune(
    keep: Annotated[str, Option(metavar="DURATION", help="How much history stays, as in 90d.")],
    dsn: Dsn = None,
) -> None:
    """Drop old history, and forget old message ids."""
    from racekit.queue import upkeep

    keep_seconds = seconds_of("--keep", keep)
    with _installed(dsn) as connection:
        partitions, message_ids = upkeep.prune(connection, keep_seconds)
    typer.echo(f"Dropped: {', '.join(partitions) or 'no partition'}. Message ids: {message_ids:,}.")


@contextmanager
def _installed(dsn: str | None) -> Iterator[Connection[Any]]:
    from racekit.queue import schema

    with connected(dsn) as connection:
        schema.require(connection)
        yield connection


def _run_worker(
    target: str,
    handlers: Any,
    dsn: str | None,
    queue: str,
    batch_size: int,
    max_failures: int,
    time_limit: str,
    until_empty: bool,
) -> None:
    import logging

    from racekit.queue.worker import Worker

    try:
        worker = Worker(
            partial(connected, dsn),
            handlers,
            queue=queue,
            batch_size=batch_size,
            max_failures=max_failures,
            time_limit=seconds_of("--time-limit", time_limit) or None,
        )
    except (TypeError, ValueError) as error:
        raise RacekitError(f"cannot start {target}: {error}.") from None
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s %(message)s")
    typer.echo(f"Starting on the queue {queue}.", err=True)
    worker.run(until_empty=until_empty)


def _load(target: str, as_handlers: Callable[[Any], Any] = lambda loaded: loaded) -> Any:
    import pkgutil
    import sys

    # As other workers' commands do, so that the project need not be installed.
    sys.path.insert(0, "")
    advice = " Name it as in shop.jobs:handlers, from the directory that has the package."
    try:
        loaded, advice = pkgutil.resolve_name(target), ""
        return as_handlers(loaded)
    except Exception as error:
        raise RacekitError(
            f"cannot load {target}: {type(error).__name__}: {error}.{advice}"
        ) from None
