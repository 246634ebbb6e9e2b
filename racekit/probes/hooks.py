"""A callback that the application registered to run after a commit."""

from __future__ import annotations

from dataclasses import dataclass

from racekit.probes.links import Link


@dataclass(eq=False, slots=True, weakref_slot=True)
class CommitHook:
    callback: object
    link: Link
    ran: bool = False
    captured: bool = False
    """A test took it, and may call it by hand."""
