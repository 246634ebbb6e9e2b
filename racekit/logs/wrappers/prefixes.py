"""Wrappers that put something before each line. Patterns suit both Python and DuckDB."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from racekit.logs.engine import literal
from racekit.logs.wrappers.layer import Layer

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_ISO = rf"\d{{4}}-\d\d-\d\dT{_CLOCK}(?:Z|[+-]\d\d:?\d\d)"
_SYSLOG_TIME = (
    rf"[A-Z][a-z][a-z] [ \d]?\d {_CLOCK}|{_ISO}|[A-Z][a-z][a-z] \d{{4}}-\d\d-\d\d {_CLOCK} \w+"
)
_STRUCTURED_DATA = r'(?:\[[^\s\]]+(?: [^\s=]+="(?:[^"\\]|\\.)*")+\])+'
# PostgreSQL numbers the messages that it sends to syslog, and their parts.
_SEQUENCE = r"(?:\[\d+-\d+\] )?"
_NO_LEVEL = r"(?!(?i:debug|info|notice|warn|warning|error|fatal|critical|log|utc)\b[ :\[])"
# rsyslog spells control characters in octal.
_UNESCAPED = (
    "replace(replace(replace(replace({}, '#033[', chr(27) || '['), '#011', chr(9)), "
    "'#012', chr(10)), '#015', '')"
)


@dataclass(frozen=True)
class _Prefix:
    pattern: str
    telltale: str = ""
    """For a prefix that an application's own lines can resemble: how only a wrapped one begins."""
    message: str = "{}"

    def layer(self) -> Layer:
        groups = list(re.compile(self.pattern).groupindex)
        said: dict[str, str] = {
            name: f"parts.{name}" for name in ("time", "host", "source", "stream") if name in groups
        }
        if "flag" in groups:
            said["partial"] = "parts.flag = 'P'"
        pattern = literal(f"^(?P<prefix>{self.pattern})")
        rest = self.message.format("text[length(parts.prefix) + 1:]")
        return Layer(
            parts=f"regexp_extract(text, {pattern}, {['prefix', *groups]})",
            message=f"if(parts.prefix <> '', {rest}, NULL)",
            **said,
        )


_PREFIXES = (
    # CRI, as in a node's /var/log/pods
    _Prefix(rf"(?P<time>{_ISO}) (?P<stream>stdout|stderr) (?P<flag>[FP])(?: |$)"),
    # kubectl logs --prefix
    _Prefix(r"\[(?P<source>pod/[^\s\]]+)\](?: |$)"),
    # heroku logs
    _Prefix(rf"(?P<time>{_ISO}) (?:app|heroku)\[(?P<source>[\w.-]+)\]:(?: |$){_SEQUENCE}"),
    # RFC 5424. Heroku's drains leave out the structured data.
    _Prefix(
        rf"(?:\d+ )?<\d+>1 (?P<time>\S+) (?:-|(?P<host>\S+)) (?P<source>\S+ \S+) \S+"
        rf"(?: (?:-|{_STRUCTURED_DATA}))?(?: |$){_SEQUENCE}",
        message=_UNESCAPED,
    ),
    # RFC 3164, rsyslog's files, and journalctl's short formats
    _Prefix(
        rf"(?:<\d+>)?(?P<time>{_SYSLOG_TIME}) (?P<host>[\w.-]+) "
        rf"(?P<source>[\w./@()-]+(?:\[[\w.-]+\])?):(?: |$){_SEQUENCE}",
        telltale=rf"(?:<\d+>)?(?:{_SYSLOG_TIME}) {_NO_LEVEL}[\w.-]+ {_NO_LEVEL}"
        r"[\w./@()-]+(?:\[[\w.-]+\])?:(?: |$)",
        message=_UNESCAPED,
    ),
    # docker compose, foreman and honcho
    _Prefix(
        r"(?:\d\d:\d\d:\d\d )?(?P<source>[A-Za-z0-9][\w.-]*) +\|(?: |$)",
        telltale=rf"(?:\d\d:\d\d:\d\d )?{_NO_LEVEL}(?=\S*[a-z])[\w.-]+ +\|(?: |$)",
    ),
    # kubectl logs --timestamps and docker logs -t: nanoseconds, or a whole line behind the time
    _Prefix(
        rf"(?P<time>{_ISO})(?: |$)",
        telltale=rf"(?=\S+\.\d{{7}}){_ISO} (?!pid=|[A-Z]+ \d+ \d+ |\[\d+\] )"
        rf'|{_ISO} (?:[DIWEF], \[|\[?\d{{4}}-\d\d-\d\d|\{{"|(?:time|ts|timestamp)=)',
    ),
)
_TELLTALES = [(re.compile(prefix.telltale or prefix.pattern), prefix) for prefix in _PREFIXES]
_ANY = re.compile("|".join(re.sub(r"\?P<\w+>", "?:", sign.pattern) for sign, _ in _TELLTALES))


def begins(line: str) -> bool:
    return _ANY.match(line) is not None


def find(sample: Sequence[str]) -> Layer | None:
    wrapped = [line for line in sample if begins(line)]
    for telltale, prefix in _TELLTALES:
        lines = sum(telltale.match(line) is not None for line in wrapped)
        # One odd line must not cost all the others their own timestamps.
        if lines > (len(sample) // 5 if prefix.telltale else 0):
            return prefix.layer()
    return None
