"""Findings from logs alone: files become lines, readers make events, the checker judges them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from racekit.logs.analysis import Analysis
from racekit.logs.checker import check
from racekit.logs.engine import connect
from racekit.logs.files import expand
from racekit.logs.loading import Loader
from racekit.logs.options import AnalysisOptions
from racekit.logs.recorded import has_blind_spots, prefer_the_recorder, suite_enqueues

__all__ = ["Analysis", "AnalysisOptions", "analyze"]


def analyze(paths: Sequence[Path], options: AnalysisOptions | None = None) -> Analysis:
    """Each path is a file, a directory, a glob pattern, or `-` for standard input."""
    options = options or AnalysisOptions()
    with connect() as database:
        loader = Loader(database, expand(paths), options)
        coverage = loader.load()
        notices = [*loader.notices, *prefer_the_recorder(database)]
        analysis = check(database, coverage, options, notices, loader.undecided)
        analysis = replace(analysis, blind=has_blind_spots(database))
        if enqueues := suite_enqueues(database, [file.file for file in coverage]):
            analysis = replace(analysis, of_tests=True)
            for finding in analysis.findings:
                if path := next(filter(None, map(enqueues.get, finding.evidence.lines)), None):
                    # No log can tell more, since no worker races a test.
                    finding.evidence = replace(finding.evidence, in_a_test=path, needs=None)
    if loader.safe_jobs:
        return replace(analysis, jobs=analysis.jobs + loader.safe_jobs, selection_matches=True)
    return analysis
