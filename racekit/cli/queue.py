"""`racekit queue`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from racekit.cli.database import connected
from racekit.cli.options import AsJson, Dsn, print_json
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
UntilEmpty = Annotated[bool, Option("--until-empty", help="Stop when no job is due.")]


@app.command()
def install(
    dsn: Dsn = None,
    sql: Annotated[bool, Option("--sql", help="Print the SQL, for your own migrations.")] = False,
) -> None:
    """Create or upgrade the tables. It is safe to run again."""
    from racekit.fixes.queue import schema

    if sql:
        typer.echo(schema.schema_sql(), nl=False)
        return
    with connected(dsn) as connection:
        state = "now" if schema.install(connection) else "already"
    typer.echo(f"The job table is {state} at version {schema.VERSION}.")


@app.command()
def work(
    handlers: Target,
    dsn: Dsn = None,
    queue: Queue = "default",
    batch_size: BatchSize = 1,
    max_failures: MaxFailures = 25,
    until_empty: UntilEmpty = False,
) -> None:
    """Run jobs. MODULE:NAME is a dict of task names and handlers, or one handler for all."""
    target = _load(handlers)
    if not (callable(target) or isinstance(target, Mapping)):
        raise RacekitError(f"{handlers} must be a dict of task names and functions, or a function.")
    named = target if isinstance(target, Mapping) else {handlers: target}
    if not named:
        raise RacekitError(f"{handlers} has no handlers, so every job would fail.")
    for name, handler in named.items():
        _require_handler(name, handler)
    _work(dsn, target, until_empty, queue=queue, batch_size=batch_size, max_failures=max_failures)


@app.command()
def relay(
    broker: Target,
    dsn: Dsn = None,
    queue: Queue = "default",
    batch_size: BatchSize = 1,
    max_failures: MaxFailures = 25,
    until_empty: UntilEmpty = False,
) -> None:
    """Publish jobs. MODULE:NAME is a Celery app, an RQ queue, a Dramatiq broker or a function."""
    from racekit.fixes.queue.outbox import relay_to

    try:
        handler = relay_to(_load(broker))
    except TypeError as error:
        raise RacekitError(f"{error}.") from None
    _require_handler(broker, handler)
    _work(dsn, handler, until_empty, queue=queue, batch_size=batch_size, max_failures=max_failures)


@app.command()
def status(dsn: Dsn = None, json: AsJson = False) -> None:
    """Count each queue's jobs, and list the dead ones."""
    from racekit.fixes.queue import upkeep
    from racekit.reports import queue as report

    with _installed(dsn) as connection:
        queues = upkeep.queues(connection)
        dead = upkeep.dead_jobs(connection, None if json else report.DEAD_SHOWN)
    if json:
        print_json({"schema": JSON_SCHEMA, "queues": queues, "dead": dead})
    else:
        report.show(queues, dead)


@app.command()
def requeue(
    ids: Annotated[list[int] | None, Argument(metavar="ID...", show_default=False)] = None,
    everything: Annotated[bool, Option("--all", help="Every dead job.")] = False,
    dsn: Dsn = None,
) -> None:
    """Give dead jobs a fresh start."""
    from racekit.fixes.queue import upkeep

    if bool(ids) == everything:
        raise RacekitError("give job ids or --all. `racekit queue status` lists the dead jobs.")
    with _installed(dsn) as connection:
        revived = upkeep.requeue(connection, ids or None)
    typer.echo(f"Requeued: {len(revived):,}.")
    if unknown := ", ".join(map(str, sorted(set(ids or ()) - set(revived)))):
        raise RacekitError(f"no dead job has the id {unknown}. See `racekit queue status`.")


@app.command()
def prune(
    keep_months: Annotated[int, Option(min=0, max=1200, help="Whole months before this one.")],
    dsn: Dsn = None,
) -> None:
    """Drop old history, and forget old message ids."""
    from racekit.fixes.queue import upkeep

    with _installed(dsn) as connection:
        partitions, message_ids = upkeep.prune(connection, keep_months)
    typer.echo(f"Dropped: {', '.join(partitions) or 'no partition'}. Message ids: {message_ids:,}.")


@contextmanager
def _installed(dsn: str | None) -> Iterator[Connection[Any]]:
    from racekit.fixes.queue import schema

    with connected(dsn) as connection:
        schema.require(connection)
        yield connection


def _load(target: str) -> Any:
    import pkgutil
    import sys

    # As other workers' commands do, so that the project need not be installed.
    sys.path.insert(0, "")
    try:
        return pkgutil.resolve_name(target)
    except Exception as error:
        raise RacekitError(
            f"cannot load {target}: {type(error).__name__}: {error}. Name it as in "
            "shop.jobs:handlers, from the directory that has the package."
        ) from None


def _require_handler(name: str, handler: Any) -> None:
    """Found out later, this mistake would use up every job's attempts."""
    import inspect

    try:
        # A decorator may supply arguments, so only the outermost signature counts.
        inspect.signature(handler, follow_wrapped=False).bind(None)
    except TypeError:
        raise RacekitError(f"{name} must be a function that takes one argument, the job.") from None
    except ValueError:
        pass  # Some built-in functions have no signature.


def _work(dsn: str | None, handlers: Any, until_empty: bool, **options: Any) -> None:
    import logging

    from psycopg.conninfo import make_conninfo

    from racekit.fixes.queue.worker import Worker

    if not options["queue"]:
        raise RacekitError("--queue is empty, and no job can be in a queue without a name.")
    with _installed(dsn) as connection:
        # Just where this connection went, whatever PG variables the handlers see.
        info = connection.info
        where: dict[str, Any] = {
            "host": info.host,
            "port": info.port,
            "dbname": info.dbname,
            "user": info.user,
        }
        conninfo = (
            make_conninfo(dsn or "") if "," in (dsn or "") else make_conninfo(dsn or "", **where)
        )
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s %(message)s")
    typer.echo(f"Working on the queue {options['queue']}.", err=True)
    Worker(conninfo, handlers, **options).run(until_empty=until_empty)
