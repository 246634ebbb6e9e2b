"""CSV: finding a file's header, and taking its records apart in Python and in SQL."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from racekit.logs.engine import Database, literal, sql

DELIMITERS = ",;\t"
_INSIDE_QUOTES = '(?:[^"]|"")*'
_NO_HEADING = re.compile(r"\d|\[|.*=")


@dataclass(frozen=True)
class CsvTable:
    delimiter: str
    header: Sequence[str]

    @property
    def cell(self) -> str:
        """A pattern for one cell, whose group keeps its quotes. A stray quote is text."""
        mark = self.delimiter
        return f' *("{_INSIDE_QUOTES}"|[^ "{mark}][^{mark}]*|) *'

    @property
    def cells(self) -> str:
        """An expression for the cells of `text`, as a list. The macro `csv_text` unquotes one."""
        pattern = literal(self.cell + self.delimiter)
        return f"regexp_extract_all(text || '{self.delimiter}', {pattern}, 1)"

    def join_broken_records(self, database: Database) -> int:
        """Puts each record that has line breaks on its first line. Returns the rows that went."""
        mark, cell = self.delimiter, self.cell
        patterns = {
            "opens": f'(?:{cell}{mark})* *"{_INSIDE_QUOTES}',
            "closes": f'{_INSIDE_QUOTES}" *(?:{mark}{cell})*',
        }
        spans, first = [], None
        for line, opens, closes in database.execute(sql("tables:odd_quotes"), patterns).fetchall():
            if first and closes:
                spans.append(f"{first}-{line}")
                first = None
            elif opens:
                first = line
        if not spans:
            return 0
        whole = f"{cell}(?:{mark}{cell}){{{len(self.header) - 1}}}"
        database.execute(sql("tables:broken_records"), {"spans": " ".join(spans), "whole": whole})
        ((rows,),) = database.execute(sql("tables:join_lines")).fetchall()
        return int(rows)


def split(record: str, delimiter: str) -> list[str]:
    line = record[: csv.field_size_limit()].replace("\n", " ").replace("\r", " ")
    rows = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(rows, [])]


def candidates(head: Sequence[str]) -> Iterator[CsvTable]:
    """Each reading of the first lines as a header, the widest first: a title has few cells."""
    rows = [(split(line, mark), mark) for line in head if "{" not in line for mark in DELIMITERS]
    for header, delimiter in sorted(rows, key=lambda row: -len(set(row[0]))):
        if len(header) > 1 and not any(map(_NO_HEADING.match, header)):
            yield CsvTable(delimiter, header)
