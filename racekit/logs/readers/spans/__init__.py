"""OpenTelemetry's spans, in every encoding. The .sql files beside this one run in this order:

documents    finds the JSON documents among a block's lines
encodings    turns each document into rows of the table `spans`
tree         finds the request or the run of a job that each span is part of
jobs         joins producers and consumers into jobs
steps        puts each request's statements and enqueues in order
evidence     sums up what each job's spans show, and what they lack
events       writes that down for the checker
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from racekit.logs.analysis import TRACES
from racekit.logs.engine import Database, define, exists, sql
from racekit.logs.options import AnalysisOptions
from racekit.logs.readers.base import Block, Reader
from racekit.text import count

_ENCODINGS = ("otlp", "jaeger", "console")
_NO_JOBS = (
    "None of the {} enqueues or runs a job. Instrument the queue library, so that it writes "
    "spans of the kinds producer and consumer."
)
_SAMPLING = "Traces show only the requests that were sampled and exported."
_LOSSY = (
    "Spans are missing from these traces, so no finding in them is proven and no job is cleared. "
    "Give the files of every service, and see that no exporter or Collector drops spans."
)


class SpanReader(Reader):
    name = TRACES
    sign = re.compile(
        r'"(resource_?[sS]pans"|startTimeUnixNano"|refType"|processID": ?"p\d|span_id": ?"0x)'
    )

    def __init__(self, options: AnalysisOptions, names: Sequence[str]) -> None:
        super().__init__(options, names)
        self.broken_files: list[int] = []
        """Those with a document or a span that could not be read."""

    def read(self, block: Block) -> str:
        _define(block.database)
        block.database.execute(_sql("documents:among_lines", file=block.file))
        _keep_spans(block.database)
        return _sql("documents:claimed")

    def read_whole(self, database: Database, file: int) -> bool:
        """Reads the block only if each of its lines is a document of spans, and says if it was."""
        _define(database)
        database.execute(_sql("documents:lines", file=file))
        found = _encodings(database)
        if None not in found:
            _keep_spans(database, found)
        return None not in found

    def read_pieces(self, database: Database, file: int) -> int:
        """Reads a block of the pieces that `exports` cuts a document into."""
        _define(database)
        database.execute(_sql("documents:pieces", file=file))
        _keep_spans(database)
        return 1

    def finish(self, database: Database) -> None:
        if exists(database, "span_fragments"):
            database.execute(_sql("documents:across_blocks"))
            _keep_spans(database)
        self.broken_files = [file for (file,) in database.execute(_sql("tree:broken")).fetchall()]
        if not exists(database, "spans WHERE role IN ('producer', 'consumer')"):
            ((spans,),) = database.execute("SELECT count(id) FROM spans").fetchall()
            self.notices += [_NO_JOBS.format(count(spans, "span"))] if spans else []
            return
        for step in ("tree:units", "jobs", "steps:texts"):
            database.execute(_sql(step))
        database.execute(sql("readers/statements:parse"))
        for step in ("steps:statements", "steps:order", "evidence", "events:tables"):
            database.execute(_sql(step))
        if exists(database, "events WHERE job_id IS NOT NULL"):
            database.execute(_sql("events:shared_with_logs"))
        database.execute(_sql("events:write"))
        self.notices.append(_LOSSY if exists(database, "span_loss WHERE lossy") else _SAMPLING)
        database.execute(_sql("events:tidy"))


def _sql(name: str, **parts: object) -> str:
    return sql(f"readers/spans/{name}", **parts)


def _define(database: Database) -> None:
    define(database, "readers/spans/encodings:definitions", unless_table="spans")


def _encodings(database: Database) -> list[str | None]:
    found = database.execute("SELECT DISTINCT encoding FROM documents").fetchall()
    return [encoding for (encoding,) in found]


def _keep_spans(database: Database, found: Sequence[str | None] = ()) -> None:
    for encoding in set(found or _encodings(database)) & set(_ENCODINGS):
        decoded = _sql(f"encodings:{encoding}", attributes=_sql("encodings:attributes"))
        database.execute(_sql("encodings:keep", decoded=decoded))
