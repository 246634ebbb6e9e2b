"""Parses source, also that of a Python which is newer or older than the running one."""

from __future__ import annotations

import ast
import re
import warnings
from contextlib import suppress

_STRING_OR_COMMENT = re.compile(r"""#.*|(?<!\w)([a-zA-Z]{0,2})('{3}|"{3}|['"])|\w+""")
_STRING_PARTS = re.compile(r"""\\N\{[^}]*\}|\\[^{}]|\{\{|['"{]""")
_FIELD_PARTS = re.compile(r"""(?<!\w)([a-zA-Z]{0,2})('{3}|"{3}|['"])|[][(){}:]|\w+""")
_TYPE_ALIAS = re.compile(r"^([ \t]*)type( +\w+)(?= *[\[=])", re.MULTILINE)
_TYPE_PARAMETERS = re.compile(r"^[ \t]*(?:(?:async +)?def|class|type) +\w+ *(?=\[)", re.MULTILINE)
_BARE_EXCEPTIONS = re.compile(r"^([ \t]*except\*?) ([\w.]+(?: *, *[\w.]+)+) *:", re.MULTILINE)
_LAZY_IMPORT = re.compile(r"^([ \t]*)lazy( +)(import|from)\b", re.MULTILINE)
_BRACKET = re.compile(r"[][]")
_PYTHON_2 = (
    (r"(^[ \t]*|: )(print|exec) (?=[^=>(,\s])", r"\1\2,"),
    (r"(\braise [\w.]+),", r"\1+"),
    (r"\basync\b(?! +(def|for|with)\b)", "asynk"),
    (r"(?<![\w'\"])ur(?=['\"])", "r"),
    (r"(?<![\w.])0(\d+)\b", r"1\1"),
    (r"\b(\d+)L\b", r"\1 "),
)


def parse(text: str) -> ast.Module:
    """Foreign syntax is blanked out, so lines keep their numbers. It raises what `ast` raises."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(text)
        except SyntaxError:
            for rewrite in (_in_older_syntax, _from_python_2):
                with suppress(SyntaxError):
                    return ast.parse(rewrite(text))
            raise


def _in_older_syntax(text: str) -> str:
    text = _without_type_parameters(_without_formatted_strings(text))
    text = _TYPE_ALIAS.sub(lambda m: m[1] + m[2].strip().ljust(len(m[2]) + len("type")), text)
    text = _LAZY_IMPORT.sub(r"\1\3\2    ", text)
    return _BARE_EXCEPTIONS.sub(r"\1(\2):", text)


def _from_python_2(text: str) -> str:
    for pattern, same_length in _PYTHON_2:
        text = re.sub(pattern, same_length, text, flags=re.MULTILINE)
    return _BARE_EXCEPTIONS.sub(r"\1(\2):", text)


def _blank(text: str, line_end: str = "\n") -> str:
    """Columns count bytes."""
    return line_end.join(" " * len(line.encode()) for line in text.split("\n"))


def _without_type_parameters(text: str) -> str:
    parts: list[str] = []
    position = 0
    while definition := _TYPE_PARAMETERS.search(text, position):
        depth, end = 0, len(text)
        for bracket in _BRACKET.finditer(text, definition.end()):
            depth += 1 if bracket[0] == "[" else -1
            if depth == 0:
                end = bracket.end()
                break
        parts += text[position : definition.end()], _blank(text[definition.end() : end], "\\\n")
        position = end
    return "".join([*parts, text[position:]])


def _without_formatted_strings(text: str) -> str:
    """Since Python 3.12 their fields may hold the string's own quotes, and line breaks."""
    parts: list[str] = []
    kept = position = 0
    while found := _STRING_OR_COMMENT.search(text, position):
        position = found.end()
        if found[2]:
            position = _end_of_string(text, position, found[1], found[2])
            if _has_fields(found[1]):
                rest = _blank(text[found.start() + 2 : position], "\\\n")
                parts += text[kept : found.start()], '""', rest
                kept = position
    return "".join([*parts, text[kept:]])


def _has_fields(prefix: str) -> bool:
    return prefix.lower().strip("r") in ("f", "t")


def _end_of_string(text: str, position: int, prefix: str, quote: str) -> int:
    while found := _STRING_PARTS.search(text, position):
        position = found.end()
        if text.startswith(quote, found.start()):
            return found.start() + len(quote)
        if found[0] == "{" and _has_fields(prefix):
            position = _end_of_field(text, position)
    return len(text)


def _end_of_field(text: str, position: int) -> int:
    depth, in_format = 1, False
    while depth and (found := _FIELD_PARTS.search(text, position)):
        position = found.end()
        if found[2] and not in_format:
            position = _end_of_string(text, position, found[1], found[2])
        in_format |= found[0] == ":" and depth == 1
        depth += (found[0] in "([{") - (found[0] in ")]}")
    return position
