"""What the user can tell an analysis that the logs do not."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from racekit.logs.selection import Selection


@dataclass(frozen=True)
class Options:
    timezone: str | None = None
    """The zone of timestamps that name none."""
    mapping: Path | None = None
    """A TOML file that names an application's own fields and events."""
    progress: Callable[[int, int | None], None] = lambda done, total: None
    """Called with the bytes read so far, and the total if it is known."""
    selection: Selection = field(default_factory=Selection)
    measure: bool = False
    """Whether to gather `Analysis.durations` and `start_gaps`, which costs another pass."""
