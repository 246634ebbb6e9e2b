"""Findings from logs alone: files become lines, readers make events, the checker judges them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from racekit.logs import checker, engine, inputs
from racekit.logs.analysis import Analysis
from racekit.logs.loading import Loader
from racekit.logs.options import Options

__all__ = ["Analysis", "Options", "analyze"]


def analyze(paths: Sequence[Path], options: Options | None = None) -> Analysis:
    """Each path is a file, a directory, a glob pattern, or `-` for standard input."""
    options = options or Options()
    with engine.connect() as database:
        loader = Loader(database, inputs.expand(paths), options)
        files = loader.load()
        return checker.check(database, files, options, loader.notices, loader.undecided)
