"""Splits a call at its commas, and lays code out as black would, keeping its comments."""

from __future__ import annotations

import io
import tokenize
from dataclasses import dataclass, field
from itertools import accumulate


@dataclass(frozen=True)
class Style:
    width: int
    step: str
    """One level of indentation."""


@dataclass
class Item:
    code: Code
    above: list[str] = field(default_factory=list)
    """Comments."""
    beside: str = ""


@dataclass
class Bracketed:
    """A call, a list or a dict. Text in it is indented as if it stood at the left edge."""

    head: str
    items: list[Item]
    brackets: str = "()"
    trailing_comma: bool = False
    below: list[str] = field(default_factory=list)
    """Comments after the last item."""


Code = str | Bracketed


def margin_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t\f"))].rpartition("\f")[2]


def shifted(code: str, remove: str = "", add: str = "") -> str:
    """With the lines after the first indented anew, unless they are inside a string."""
    lines = code.split("\n")
    in_strings = {row for each in _tokens(code) for row in range(each.start[0], each.end[0])}
    return "\n".join(
        add + line.removeprefix(remove) if row and line and row not in in_strings else line
        for row, line in enumerate(lines)
    )


def split(code: str) -> Bracketed | None:
    """None if the code does not end in a bracket."""
    tokens = [token for token in _tokens(code) if token.type != tokenize.NL]
    signs = (token.string if token.type == tokenize.OP else "" for token in tokens)
    depths = list(accumulate((s in ("(", "[", "{")) - (s in (")", "]", "}")) for s in signs))
    if len(depths) < 2 or depths[-2] != 1:
        return None
    opening = max((at + 1 for at, depth in enumerate(depths[:-1]) if depth == 0), default=0)
    head = _text(code, tokens[:opening])
    whole = Bracketed(head, [], tokens[opening].string + tokens[-1].string)
    held: list[tokenize.TokenInfo] = []
    # The commas of `lambda a, b:` and of `for a, b in` do not end an item.
    in_parameters = in_a_loop = False
    for at in range(opening + 1, len(tokens) - 1):
        token, word = tokens[at], tokens[at].string if depths[at] == 1 else ""
        in_parameters = word == "lambda" or (in_parameters and word != ":")
        in_a_loop = in_a_loop or word == "for"
        if word == "," and not (in_parameters or in_a_loop):
            _add_item(whole, code, held)
            held = []
        elif held or token.type != tokenize.COMMENT:
            held.append(token)
        elif whole.items and tokens[at - 1].end[0] == token.start[0]:
            whole.items[-1].beside = f"{whole.items[-1].beside}  {token.string}".strip()
        else:
            whole.below.append(token.string)
    whole.trailing_comma = bool(whole.items) and not held
    if held:
        _add_item(whole, code, held)
    return whole


def laid_out(code: Code, style: Style, margin: str, before: str, after: str = "") -> str:
    """The code's text for a line that has `before` and `after` around it."""
    if (flat := _flat(code)) is not None and _fits(before + flat + after, style):
        return flat
    if isinstance(code, str):
        parts = None if "\n" in code else split(code)
        if not (parts and parts.items):
            return shifted(code, add=margin)
        # What was left on one line keeps the spaces before its bracket, as in `key: [`.
        parts.head += " " * (code[len(parts.head)] == " ")
        code = parts
    inner, body = margin + style.step, _flat_items(code)
    is_literal = not (code.head[-1:].isalnum() or code.head.endswith(("_", ")", "]")))
    lines = []
    if body is not None and _fits(inner + body, style) and not (is_literal and code.items[1:]):
        lines.append(body)
    else:
        comma = "," * (len(code.items) > 1 or code.trailing_comma)
        for item in code.items:
            text = laid_out(item.code, style, inner, inner, comma) + comma
            lines += [*item.above, f"{text}  {item.beside}" if item.beside else text]
        lines += code.below
    opening, closing = code.brackets[0], code.brackets[1]
    middle = "".join(f"{inner}{line}\n" for line in lines)
    return f"{shifted(code.head, add=margin)}{opening}\n{middle}{margin}{closing}"


def _tokens(code: str) -> list[tokenize.TokenInfo]:
    """Read inside brackets, where indentation means nothing. Rows count from 1."""
    tokens = list(tokenize.generate_tokens(io.StringIO(f"(\n{code}\n)").readline))[2:-4]
    return [
        token._replace(
            start=(token.start[0] - 1, token.start[1]), end=(token.end[0] - 1, token.end[1])
        )
        for token in tokens
    ]


def _text(code: str, tokens: list[tokenize.TokenInfo]) -> str:
    if not tokens:
        return ""
    (row, column), (end_row, end_column) = tokens[0].start, tokens[-1].end
    lines = code.split("\n")[row - 1 : end_row]
    margin = margin_of(lines[0])
    aligned = all(len(margin_of(line)) > column for line in lines[1:])
    lines[-1] = lines[-1][:end_column]
    lines[0] = lines[0][column:]
    return shifted("\n".join(lines), remove=margin.ljust(column) if aligned else margin)


def _add_item(whole: Bracketed, code: str, tokens: list[tokenize.TokenInfo]) -> None:
    end = max(at for at, token in enumerate(tokens) if token.type != tokenize.COMMENT) + 1
    item = Item(_text(code, tokens[:end]), above=whole.below)
    whole.items.append(item)
    whole.below = [comment.string for comment in tokens[end:]]
    if whole.below and tokens[end].start[0] == tokens[end - 1].end[0]:
        item.beside = whole.below.pop(0)


def _flat(code: Code) -> str | None:
    """None if it has a reason to stay on several lines."""
    if isinstance(code, str):
        return None if "\n" in code else code
    if (body := _flat_items(code)) is None or "\n" in code.head:
        return None
    return f"{code.head}{code.brackets[0]}{body}{code.brackets[1]}"


def _flat_items(code: Bracketed) -> str | None:
    if code.trailing_comma or code.below or any(item.above or item.beside for item in code.items):
        return None
    texts = [_flat(item.code) for item in code.items]
    return None if None in texts else ", ".join(map(str, texts))


def _fits(line: str, style: Style) -> bool:
    return len(line.expandtabs(4)) <= style.width
