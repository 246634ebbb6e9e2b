"""Several jobs that one call publishes."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable

from racekit.probes.publications import Publication


class Batch(Publication):
    """Named from its distinct jobs. Those that a generator yields join during the call."""

    __slots__ = ("_ids", "_unsent")

    def __init__(self, library: str, parts: Iterable[Publication], unnamed: str = "group") -> None:
        super().__init__(library, unnamed, parts=list(parts))
        self.delayed = bool(self.parts) and self.parts[0].delayed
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
