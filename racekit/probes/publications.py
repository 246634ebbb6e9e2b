"""What a queue's probe reports: a job handed over, and a job run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from racekit.probes import stream, units
from racekit.probes.units import Unit

if TYPE_CHECKING:
    from racekit.probes.links import Link


@dataclass(eq=False, slots=True)
class Publication:
    """One call that makes work visible to a worker. A batch or a canvas is one publication."""

    library: str
    job: str
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    function: Callable[..., Any] | None = None
    """The job's body, if this process has it."""
    task: object = None
    """The library's own object for the job, by which a test may name it."""
    job_id: str | None = None
    """Set before the `publishing` block ends, if the library gives one."""
    client: object = None
    """The app, queue or broker that would take it. Needed only behind a mock."""
    result: object = None
    """What the enqueue call returned."""
    parts: list[Publication] = field(default_factory=list)
    """The single jobs of a batch or a canvas."""
    category: Literal["job", "mail", "http"] = "job"
    delayed: bool = False
    withheld: bool = False
    """This call showed it to no worker: it is a chain's later job, or was declined as a repeat."""
    wants_retry: bool = False
    """For a job that is running: it asked to run again, by other means than raising."""
    mocked: bool = False
    stand_in: bool = False
    """A backend for tests took it, so production's may store it in the database instead."""
    stored_by: Literal["write", "statement"] | None = None
    """For a queue that may be a table: whether a write, or any statement, inside the call is
    the job's INSERT. The connection that carries it decides whether the job commits with it."""
    carriers: tuple[Link, ...] = ()
    """The connections and sessions on which such a statement has stored the job."""
    would_use: Callable[[Link], bool] | None = None
    """For such a queue behind a mock: whether the real call would have used this connection."""
    error: BaseException | None = None
    suppressed: bool = False
    """Set by a listener: the library is not to be called, since the job has been seen to."""
    postponed: bool = False
    """The call only registered a commit callback, so it published nothing."""


_in_progress: ContextVar[Publication | None] = ContextVar("racekit_publication", default=None)


in_progress: Callable[[], Publication | None] = _in_progress.get


@contextmanager
def publishing(publication: Publication) -> Iterator[Publication]:
    """Wrap the library's enqueue call. Calls below it are part of the same publication."""
    if outer := _in_progress.get():
        if publication.category == "job":
            outer.parts.append(publication)
        # A job from a mail backend or a response hook is the same whether or not those are watched.
        if outer.category == "job" or publication.category != "job":
            yield publication
            return
    for listener in stream.listeners:
        listener.before_publish(publication)
    token = _in_progress.set(publication)
    try:
        yield publication
    except BaseException as error:
        publication.error = error
        raise
    finally:
        _in_progress.reset(token)
        for listener in stream.listeners:
            listener.after_publish(publication)


@contextmanager
def apart() -> Iterator[None]:
    """The block is no part of the enqueue call that is in progress, if there is one."""
    token = _in_progress.set(None)
    try:
        yield
    finally:
        _in_progress.reset(token)


@contextmanager
def running_job(job: Publication, attempt: int = 1) -> Iterator[Unit]:
    """Wrap a job's body, on a worker or in an eager mode: it is no part of its enqueuer's work."""
    with apart(), units.running(Unit("job", job, attempt)) as unit:
        yield unit
