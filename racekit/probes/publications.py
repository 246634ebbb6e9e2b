"""What a queue's probe reports: a job handed over, and a job run."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from racekit.probes import stream, units
from racekit.probes.units import Unit

if TYPE_CHECKING:
    from racekit.probes.links import Link


class Route(NamedTuple):
    """The way that a message takes: a broker's own client, and no library of jobs."""

    library: str
    packages: tuple[str, ...]
    """Those that the client's own code is in."""
    also_data: bool = False
    """Libraries keep plain data this way too, as in a Redis list."""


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
    turns: Callable[[], list[Turn]] | None = None
    """For a chain or the like: its jobs, each with those that it waits for."""
    category: Literal["job", "mail", "http", "cache", "handover"] = "job"
    delayed: bool = False
    delay: float | None = None
    """For how many seconds it is delayed, if the call says."""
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
    forwards: bool = False
    """Its library may hand this same job to another one, whose enqueue is then no second job."""
    error: BaseException | None = None
    suppressed: bool = False
    """Set by a listener: the library is not to be called, since the job has been seen to."""
    postponed: bool = False
    """The call only registered a commit callback, so it published nothing."""
    route: Route | None = None
    """Set for a message, whose name is its destination and which has no body to run here."""


@dataclass(eq=False)
class Turn:
    """A job of a chain, which a worker publishes once all the jobs in `after` have succeeded."""

    job: Publication
    after: Sequence[Turn] = ()
    feed: Callable[[Publication, list[Any]], Publication] | None = None
    """Gives the job with their results among its arguments, if it takes them."""


class JobBatch(Publication):
    """Several jobs that one call publishes. Those that a generator yields join during the call."""

    __slots__ = ("_ids", "_unsent")

    def __init__(self, library: str, parts: Iterable[Publication], unnamed: str = "group") -> None:
        super().__init__(library, unnamed, parts=list(parts))
        self.delayed = bool(self.parts) and self.parts[0].delayed
        self.delay = self.parts[0].delay if self.parts else None
        self._ids = {part.job_id for part in self.parts if part.job_id}
        self._unsent: defaultdict[str, deque[Publication]] = defaultdict(deque)
        for part in self.parts:
            waiting = self._unsent[part.job]
            if not part.job_id:
                waiting.append(part)
        self.job = ", ".join(self._unsent) or unnamed

    def add(self, sent: Publication) -> None:
        """Each layer of a library may report the same job."""
        if sent.job_id in self._ids:
            return
        if sent.job_id:
            self._ids.add(sent.job_id)
        if waiting := self._unsent[sent.job]:
            part = waiting.popleft()
            part.job_id, part.args, part.kwargs = sent.job_id, sent.args, sent.kwargs
        else:
            self.parts.append(sent)
            self.job = ", ".join(self._unsent)


_in_progress: ContextVar[Publication | None] = ContextVar("racekit_publication", default=None)


in_progress: Callable[[], Publication | None] = _in_progress.get


class publishing:
    """A `with` block around a library's enqueue call, which tells the listeners of it.

    An enqueue inside the block is a part of the same publication. Every enqueue passes here, so
    this is a class, which costs less than a generator.
    """

    __slots__ = ("_publication", "_token")

    def __init__(self, publication: Publication) -> None:
        self._publication = publication
        self._token: Token[Publication | None] | None = None

    def __enter__(self) -> Publication:
        publication = self._publication
        if outer := _in_progress.get():
            if publication.category == "job":
                outer.parts.append(publication)
            # A job that a mail backend or an HTTP hook enqueues is still reported by itself, as
            # it would be if mail and HTTP were not watched.
            if outer.category == "job" or publication.category != "job":
                return publication
        for listener in stream.listeners:
            listener.before_publish(publication)
        self._token = _in_progress.set(publication)
        return publication

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._token is None:
            return
        if error is not None:
            self._publication.error = error
        _in_progress.reset(self._token)
        for listener in stream.listeners:
            listener.after_publish(self._publication)


@contextmanager
def setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    """Give a context variable a value for a block, or for each call of a decorated function."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def apart() -> Any:
    """The block is no part of the enqueue call that is in progress, if there is one."""
    return setting(_in_progress, None)


@contextmanager
def running_job(job: Publication, attempt: int = 1) -> Iterator[Unit]:
    """Wrap a job's body, on a worker or in an eager mode: it is no part of its enqueuer's work."""
    with apart(), units.running(Unit("job", job, attempt)) as unit:
        yield unit


def names_job(pattern: str, job: str) -> bool:
    """Whether a user's pattern is the job's whole name, its last parts, or a wildcard match."""
    return job == pattern or fnmatchcase(job, pattern) or job.endswith(f".{pattern}")
