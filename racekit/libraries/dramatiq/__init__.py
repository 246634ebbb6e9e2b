"""Dramatiq. Its other modules are each loaded when they are first needed."""

from racekit.libraries.base import DECORATED, InSource, LibraryClass, QueueLibrary
from racekit.probes.registry import Lazy

NAME = "Dramatiq"
_DRAMATIQ = r"dramatiq\.(\w+\.)*"

LIBRARY = QueueLibrary(
    NAME,
    probes={"dramatiq": Lazy(f"{__name__}.probe")},
    source=InSource(
        "dramatiq",
        markers=[".send", "dramatiq"],
        enqueues=[
            rf"{_DRAMATIQ}(actor{DECORATED}|(Generic)?Actor(\(\))?)\.send(_with_options)?",
            rf"{_DRAMATIQ}(pipeline|group)\(\)\.run",
            rf"{_DRAMATIQ}(\w*Broker|get_broker)\(\)\.enqueue",
        ],
        unmistakable=["send_with_options"],
    ),
    client=LibraryClass("dramatiq", "Broker", "a Dramatiq broker"),
    task=LibraryClass("dramatiq", "Actor"),
    defer=Lazy(f"{__name__}.defer", "defer"),
    relay=Lazy(f"{__name__}.relay", "DramatiqTarget"),
)
