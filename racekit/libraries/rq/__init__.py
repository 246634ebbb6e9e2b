"""RQ. Its other modules import the library, so each is loaded when it is first needed."""

from racekit.libraries.base import DECORATED, InSource, LibraryClass, QueueLibrary, pickled
from racekit.probes.registry import Lazy

NAME = "RQ"
_RQ = r"(django_)?rq\.(\w+\.)*"

LIBRARY = QueueLibrary(
    NAME,
    probes={"rq": Lazy(f"{__name__}.probe")},
    source=InSource(
        "rq",
        packages="(django_)?rq",
        markers=["enqueue", ".delay", ".schedule_job"],
        enqueues=[
            rf"{_RQ}(Queue|DjangoRQ|get_queue)\(\)\.(enqueue(_(call|at|in|many|job))?|schedule_job)",
            rf"{_RQ}job{DECORATED}\.(delay|enqueue)",
            r"django_rq\.(queues\.)?enqueue",
        ],
    ),
    client=LibraryClass("rq", "Queue", "an RQ queue"),
    defer=Lazy(f"{__name__}.defer", "defer"),
    relay=Lazy(f"{__name__}.relay", "RQTarget"),
    codec=pickled,
)
