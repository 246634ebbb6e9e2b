"""Runs a schedule again, to tell it in full and to see that it goes the same way."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from racekit.lab.outcomes import SearchResult, Story, is_harmed
from racekit.lab.scheduling.problems import Nondeterminism, Problem
from racekit.lab.scheduling.tokens import Token, WrongToken
from racekit.lab.tally import tally

Replay = Callable[[Token], Story]


def outcome_of(token: Token, replay: Replay) -> SearchResult:
    # Lazily, so that the tally hears of what stops the replay.
    return tally(story.schedule for story in map(replay, [token]))


def tell_worst(outcome: SearchResult, replay: Replay) -> tuple[SearchResult, Story | None]:
    """If it goes another way this time, there is no story, and the outcome says why."""
    token = outcome.witnesses[0].token if outcome.witnesses else outcome.example
    if token is None or outcome.problem:
        return outcome, None
    problem: Problem = Nondeterminism.because(
        "the same schedule went another way when it was run again"
    )
    try:
        story = replay(token)
        if _worst(tally([story.schedule])) == _worst(outcome):
            return outcome, story
    except WrongToken:
        pass
    except Problem as met:
        problem = met
    return replace(outcome, exhausted=False, problem=problem), None


def _worst(outcome: SearchResult) -> list[tuple[object, bool]]:
    return [(witness.finding.kind, is_harmed(witness.finding)) for witness in outcome.witnesses[:1]]
