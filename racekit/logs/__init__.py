"""Findings from logs alone: files become lines, readers make events, the checker judges them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from racekit.logs import checker, engine, files, readers
from racekit.logs.analysis import Analysis

__all__ = ["Analysis", "analyze"]


def analyze(paths: Sequence[Path]) -> Analysis:
    with engine.connect() as database:
        loaded = files.load(database, paths)
        readers.read(database, loaded)
        return checker.check(database, files.coverage(database, loaded))
