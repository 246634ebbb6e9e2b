"""Reads a scenario's set-up, and splits it into statements as psql would."""

from __future__ import annotations

import re
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from racekit.lab.scenario import ScriptError
from racekit.lab.scripts import Script

_TOKEN = re.compile(
    r"""
    (?P<comment>--[^\n]* | /\*(?:(?>/\*.*?\*/)|.)*?\*/)
    | [eE]'(?:[^'\\]++|\\.|'')*+' | '[^']*' | "[^"]*"
    | \$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$
    | \\[^\n]* | \w[\w$]* | \S
    """,
    re.VERBOSE | re.DOTALL,
)
_END_OF_DATA = re.compile(r"^\\\.\r?$", re.MULTILINE)
_FILE_NAME = re.compile(r"[^\n;]+\.sql")
# These guard or steer psql itself, and say nothing about the tables.
_HARMLESS = {"restrict", "unrestrict", "connect", "c", "encoding", "echo", "set", "unset", "timing"}
_LONGEST_SHAPE = 64
_LONGEST_SHOWN = 100


class Statement(NamedTuple):
    sql: str
    shape: str
    """Its first tokens, set apart by spaces and without comments. Keywords are in lower case."""
    source: str
    line: int
    data: str | None = None
    """The rows that follow a COPY from stdin."""

    def show(self, position: int = 0) -> str:
        """The line that has this character of the statement, and where that line is."""
        before = self.sql.count("\n", 0, position)
        text = self.sql.split("\n")[before].strip()[:_LONGEST_SHOWN]
        return f"line {self.line + before} of {self.source}: {text}"


def read(script: Script) -> list[list[Statement]]:
    """The statements of each part of the set-up."""
    return [list(split(*_text(part, script))) for part in script.scenario.setup]


def split(text: str, source: str) -> Iterator[Statement]:
    tokens: list[str] = []
    position = start = depth = counted = 0
    line, in_body = 1, False
    while found := _TOKEN.search(text, position):
        token, position = found[0], found.end()
        if found["comment"]:
            continue
        if not tokens:
            start = found.start()
            line, counted = line + text.count("\n", counted, start), start
        where = f"line {line} of {source}"
        if token[0] == "\\" and not tokens:
            if (command := token.split()[0])[1:] not in _HARMLESS:
                raise ScriptError(
                    f"{where} has {command}, which only psql can run. Take it out. For more "
                    'files, write Scenario(Path("one.sql"), Path("two.sql")).'
                )
        elif token != ";" or depth > 0:
            word = token if token[0] in "'\"$" else token.lower()
            # A rule's brackets, and a function's BEGIN ATOMIC, have semicolons inside.
            opens_body = word == "atomic" and tokens[-1:] == ["begin"]
            in_body |= opens_body
            depth += word == "(" or opens_body or (in_body and word == "case")
            depth -= word == ")" or (in_body and word == "end")
            tokens.append(word)
        elif tokens:
            data = None
            if tokens[0] == "copy" and " from stdin" in " ".join(tokens):
                if not (end := _END_OF_DATA.search(text, position)):
                    raise ScriptError(f"the COPY at {where} has no end, \\. Is the file cut short?")
                data, position = text[position : end.start()].partition("\n")[2], end.end()
            yield Statement(text[start : found.start()], _shape(tokens), source, line, data)
            tokens, depth, in_body = [], 0, False
    if tokens:
        yield Statement(text[start:], _shape(tokens), source, line)


def _shape(tokens: list[str]) -> str:
    # A long list of columns or arguments must not hide the end, which may name an owner.
    half = _LONGEST_SHAPE // 2
    return " ".join(tokens if len(tokens) <= _LONGEST_SHAPE else tokens[:half] + tokens[-half:])


def _text(part: str | PathLike[str], script: Script) -> tuple[str, str]:
    """The SQL of one part, and what messages call it."""
    if isinstance(part, str) and not _FILE_NAME.fullmatch(part):
        text, source = part.removeprefix("\ufeff"), "the setup SQL"
    else:
        beside = script.path.parent / part
        path = beside if beside.exists() else Path(part)
        try:
            text, source = path.read_text("utf-8-sig"), path.name
        except OSError as error:
            raise ScriptError(
                f"{script.path.name}: cannot read {part}: {error.strerror}. Give its path from "
                "the script's folder."
            ) from None
        except UnicodeDecodeError:
            text, source = "\0", path.name
    if "\0" in text:
        raise ScriptError(
            f"{script.path.name}: {source} is not SQL in UTF-8. Write it with "
            "`pg_dump --format=plain --encoding=UTF8 --file=FILE`."
        )
    return text, source
