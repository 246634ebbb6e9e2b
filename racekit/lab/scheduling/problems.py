"""The ways in which a schedule or a search can fail to reach its end."""

from __future__ import annotations

from collections.abc import Mapping


class NotApplicable(Exception):
    """This strategy or fault cannot be used with this scenario. The message says why."""


class TooManySchedules(Exception):
    """The search has reached its limit with orders left to try."""

    def __init__(self, sampled: int = 0) -> None:
        self.sampled = sampled
        """How many likely and random orders were tried besides."""


class StoppedAtFinding(TooManySchedules):
    """The search has found what it was looking for, and there are many orders left."""


class Problem(Exception):
    """No verdict for this schedule. The message is for the script's author."""

    name = ""


class Deadlock(Problem):
    name = "deadlock"


class Hang(Problem):
    name = "hang"


class BrokenRequest(Problem):
    name = "broken-request"


class Contention(Problem):
    """The server, and not the script, keeps an order from being repeated."""

    name = "nondeterministic"

    def __init__(self, sampled: int = 0) -> None:
        sample = f" A sample of {sampled:,} orders showed nothing more." if sampled else ""
        super().__init__(
            "Several actors wait for one lock, and PostgreSQL picks who gets it, so not every "
            f"order could be tried.{sample} Use fewer jobs on that row for an exhaustive search."
        )


class Nondeterminism(Problem):
    name = "nondeterministic"

    @classmethod
    def between(
        cls, step: int, first: Mapping[str, str], second: Mapping[str, str]
    ) -> Nondeterminism:
        actor = next(name for name in {**first, **second} if first.get(name) != second.get(name))
        return cls.because(
            f"after the same {step} steps, the next one was once "
            f"{first.get(actor, 'nothing')} and once {second.get(actor, 'nothing')}"
        )

    @classmethod
    def because(cls, difference: str) -> Nondeterminism:
        return cls(
            f"The script is nondeterministic: {difference}. Remove what differs between runs, "
            "such as a branch on a random number, the clock or a global variable."
        )
