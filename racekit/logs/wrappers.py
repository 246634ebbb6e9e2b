"""Takes what Docker, syslog and the like put around lines off the table `block`, layer by layer."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from racekit.errors import RacekitError
from racekit.logs.engine import Database, exists, literal, sql
from racekit.logs.stamps import stamp_columns
from racekit.logs.tables import CsvTable, candidates, split

_DEEPEST = 6
_SAMPLED_LINES = 120
# Colour codes, and the marks left by bad bytes and by joining files.
_DIRT = "\x1b\ufeff\ufffd\0"
_DIRT_PATTERN = re.compile(r"\x1b\[[0-9;]*[mK]|[\ufeff\ufffd\0]")
# Docker's and the kubelet's files name their container nowhere but in their path.
_CONTAINER_IN_PATH = re.compile(r"[0-9a-f]{64}|(?<=/pods/)[^/]+/[^/]+(?=/\d+\.log)")

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_ISO = rf"\d{{4}}-\d\d-\d\dT{_CLOCK}(?:Z|[+-]\d\d:?\d\d)"
_SYSLOG_TIME = (
    rf"[A-Z][a-z][a-z] [ \d]?\d {_CLOCK}|{_ISO}|[A-Z][a-z][a-z] \d{{4}}-\d\d-\d\d {_CLOCK} \w+"
)
_STRUCTURED_DATA = r'(?:\[[^\s\]]+(?: [^\s=]+="(?:[^"\\]|\\.)*")+\])+'
# PostgreSQL numbers the messages that it sends to syslog, and their parts.
_SEQUENCE = r"(?:\[\d+-\d+\] )?"
# A program and its pid. Some of rsyslog's templates put no colon after the pid.
_TAG = r"[\w./@()-]+(?:\[\d+\]|(?:\[[\w.-]+\])?:)"
_NO_LEVEL = r"(?!(?i:debug|info|notice|warn|warning|error|fatal|critical|log|utc)\b[ :\[])"
# rsyslog spells control characters in octal.
_UNESCAPED = (
    "replace(replace(replace(replace({}, '#033[', chr(27) || '['), '#011', chr(9)), "
    "'#012', chr(10)), '#015', '')"
)

# Some wrappers hold each line in a field of a JSON or CSV record.
# Field names in lower case, best first. A nested field goes by its last name, or its last two.
_MESSAGE = "log message @message msg textpayload _raw line body content text event".split()  # noqa: SIM905
_TIME = (  # noqa: SIM905
    "_source_realtime_timestamp __realtime_timestamp timestamp @timestamp time ts asctime date "
    "datetime dt _time created"
).split()
_HOST = ("_hostname", "hostname", "host", "host.name")
_SOURCE = (  # noqa: SIM905
    "container_id container_name container.id container pod_name pod dyno logstreamname logstream "
    "@logstream service _pid pid process thread thread_id threadname request_id"
).split()
# These formats have readers of their own, which need the other fields too.
_NATIVE = re.compile(r'"(?:error_severity|racekit)":|"tid":.*"lvl":')
_SEMANTIC = re.compile(r'"name": ?"(?:ActiveRecord|Rails|Rack|Sidekiq)"|"(?:Start|Completed) #')
_OWN_EVENT = re.compile(
    r"event|event_name|action|jid|job|entity|in_transaction"
    r"|(?!container|pod|docker|boot|machine|trace|span|thread|process|request|project)[a-z]+_id"
)
_WHOLE_LINE = (
    r"^(?:[DIWEF], \[|\[?\d{4}-\d\d-\d\d[T ]\d\d:|\d\d:\d\d:\d\d |\{\s*\"|\t|pid=\d+ tid="
    r"|\[ActiveJob\] |\[[\w-]{16,}\] |(?:Enqueued|Performing|Performed|Error performing) \S+ \(Job"
    r"|Started [A-Z]+ \"|Completed \d\d\d |\s*(?:\x1b\[[\d;]*m)*[\w:? ]*\(\d+\.\d+ms\)"
    r"|(?:\S+ ){0,6}Task \S+\[[^\]]+\] |Received task: |\(\d+\.\d+\) |[^{]*\{\"racekit\":)"
)
_PAIRS = r"^[^=]*\w=\S"


@dataclass(frozen=True)
class Layer:
    """One wrapper, as the SQL that takes a line apart."""

    parts: str
    """An expression over `text`. The others see its value as `parts`."""
    message: str
    """NULL for a line that this wrapper is not around."""
    time: str = "NULL"
    host: str = "NULL"
    source: str = "NULL"
    partial: str = "false"
    """The message goes on in the next line of the same `stream`."""
    stream: str = "NULL"

    def select(self) -> str:
        return f"""
            SELECT
                * EXCLUDE (parts),
                {self.message} AS message,
                nullif({self.time}::VARCHAR, '') AS said_time,
                nullif({self.host}::VARCHAR, '') AS said_host,
                nullif({self.source}::VARCHAR, '') AS said_source,
                coalesce({self.partial}, false) AS partial,
                {self.stream}::VARCHAR AS stream
            FROM (SELECT *, {self.parts} AS parts FROM block)
        """


def unwrap(database: Database, text: str, name: str, head: Sequence[str]) -> int:
    """`text` is the block as it was read. Returns how many of its rows were joined to others."""
    if any(mark in text for mark in _DIRT):
        database.execute(sql("wrappers:clean"))
    sample = [_DIRT_PATTERN.sub("", line) for line in _sample(text)]
    headers = list(candidates(head))
    joined = headers[0].join_broken_records(database) if headers else 0
    if joined:
        sample = _resample(database)
    layer = _in_csv(headers, sample) or _outermost(sample)
    if layer and (container := _CONTAINER_IN_PATH.search(name)):
        database.execute("UPDATE block SET source = hash(?)", [container[0]])
    for _ in range(_DEEPEST):
        if layer is None:
            break
        database.execute(f"CREATE OR REPLACE TEMP TABLE peeled AS {layer.select()}")
        if layer.partial != "false" and exists(database, "peeled WHERE partial"):
            ((rows,),) = database.execute(sql("wrappers:rejoin")).fetchall()
            joined += rows
        database.execute(sql("wrappers:settle", stamp_columns=_times(database)))
        if layer.host != "NULL":
            database.execute("INSERT INTO wrapper_hosts SELECT DISTINCT host FROM block")
        layer = _outermost(_resample(database))
    return joined


def forget_lone_host(database: Database) -> None:
    """A name tells hosts apart. With only one, the files' clocks are tested as if it had none."""
    ((hosts,),) = database.execute("SELECT count(DISTINCT host) FROM wrapper_hosts").fetchall()
    if hosts == 1:
        database.execute(sql("wrappers:lone_host"))


def _times(database: Database) -> str:
    said = "SELECT said_time FROM peeled WHERE said_time IS NOT NULL AND message IS NOT NULL"
    if examples := [time for (time,) in database.execute(f"{said} LIMIT 50").fetchall()]:
        # An export's 01/02/2026 is no reason to refuse lines that have times of their own.
        with suppress(RacekitError):
            return stamp_columns("said_time", examples)
    return "NULL AS stamp, NULL AS zoned, NULL AS resolution"


def _outermost(sample: Sequence[str]) -> Layer | None:
    return _semantic(sample) or _in_json(sample) or _in_prefix(sample)


def _semantic(sample: Sequence[str]) -> Layer | None:
    """semantic_logger's JSON, reworded as the lines that Rails and Sidekiq write without it."""
    records = (line for line in sample if line.startswith("{") and '"level_index":' in line)
    if not any(map(_SEMANTIC.search, records)):
        return None
    return Layer(sql("wrappers:semantic_record"), sql("wrappers:semantic_line"), host="parts.host")


def _resample(database: Database) -> list[str]:
    return [line for (line,) in database.execute(sql("wrappers:sample")).fetchall()]


def _sample(text: str) -> list[str]:
    """Lines from all over the text, found without splitting it."""
    lines, start = [], 0
    while (end := text.find("\n", start)) >= 0:
        lines.append(text[start:end])
        start = text.find("\n", max(end, start + len(text) // _SAMPLED_LINES)) + 1
        if not start:
            return lines
    return [*lines, text[start:]]


@dataclass(frozen=True)
class _Prefix:
    """A wrapper that puts something before each line. Patterns suit both Python and DuckDB."""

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
        rf"(?P<source>{_TAG}):?(?: |$){_SEQUENCE}",
        telltale=rf"(?:<\d+>)?(?:{_SYSLOG_TIME}) {_NO_LEVEL}(?!Task )[\w.-]+ {_NO_LEVEL}"
        rf"{_TAG}:?(?: |$)",
        message=_UNESCAPED,
    ),
    # supervisor-stdout
    _Prefix(r"(?P<source>[A-Za-z][\w.:-]*) std(?:out|err) \|(?: |$)"),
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


def _has_prefix(line: str) -> bool:
    return _ANY.match(line) is not None


def _in_prefix(sample: Sequence[str]) -> Layer | None:
    wrapped = [line for line in sample if _has_prefix(line)]
    for telltale, prefix in _TELLTALES:
        lines = sum(telltale.match(line) is not None for line in wrapped)
        # One odd line must not cost all the others their own timestamps.
        if lines > (len(sample) // 5 if prefix.telltale else 0):
            return prefix.layer()
    return None


def _in_json(sample: Sequence[str]) -> Layer | None:
    records = [dict(_leaves(record)) for record in _objects(sample)]
    paths = list(dict.fromkeys(path for record in records for path in record))
    for path in _named(paths, _MESSAGE):
        values = [record[path] for record in records if path in record]
        texts = [value for value in values if isinstance(value, str)]
        docker = path == ("log",) and any(text.endswith("\n") for text in texts)
        journal = path == ("MESSAGE",)
        others = [other for other in paths if other != path]
        shape = "" if docker or journal else _shape(texts, others)
        if shape is None:
            continue
        sources = _named(paths, _SOURCE)
        fields = [path, ("stream",), *_named(paths, _TIME)[:1], *_named(paths, _HOST)[:1], *sources]
        value = {field: f"parts[{fields.index(field) + 1}]" for field in fields}
        message = "journal_text(parts[1])" if journal else "parts[1]"
        if shape:
            native = f"regexp_matches(text, {literal(_NATIVE.pattern)})"
            message = (
                f"if(regexp_matches(parts[1], {literal(shape)}) AND NOT {native}, parts[1], NULL)"
            )
        pointers = ", ".join(literal(_pointer(field)) for field in fields)
        return Layer(
            parts=f"try(json_extract_string(text, [{pointers}]))",
            message=message,
            partial="NOT ends_with(parts[1], chr(10))" if docker else "false",
            stream="parts[2]",
            **_envelope(value),
        )
    return None


def _in_csv(headers: Sequence[CsvTable], sample: Sequence[str]) -> Layer | None:
    for table in headers:
        header: list[tuple[str, ...]] = [(name,) for name in table.header]
        for path in _named(header, _MESSAGE):
            column = header.index(path)
            rows = [split(line, table.delimiter) for line in sample]
            # A list of columns in a logged statement can pass for a header.
            if sum(len(row) == len(header) for row in rows) * 3 < len(rows):
                continue
            others = [other for other in header if other != path]
            if (shape := _shape([row[column] for row in rows if row[column:]], others)) is None:
                continue
            value = {field: f"csv_text(parts[{number}])" for number, field in enumerate(header, 1)}
            return Layer(
                parts=table.cells,
                message=f"if(regexp_matches({value[path]}, {literal(shape)}), {value[path]}, NULL)",
                **_envelope(value),
            )
    return None


def _shape(messages: Sequence[str], others: Sequence[tuple[str, ...]]) -> str | None:
    """The pattern of those messages that are another format's lines. None if there are none."""
    if sum(map(_has_prefix, messages)) > len(messages) // 2:
        return "."
    own_events = any(_OWN_EVENT.fullmatch(path[-1].lower()) for path in others)
    shape = _WHOLE_LINE if own_events else f"{_WHOLE_LINE}|{_PAIRS}"
    return shape if any(re.match(shape, message[:300]) for message in messages) else None


def _envelope(value: Mapping[tuple[str, ...], str]) -> dict[str, str]:
    said = {}
    for role, names in (("time", _TIME), ("host", _HOST)):
        for field in _named(value, names)[:1]:
            said[role] = value[field]
    if sources := _named(value, _SOURCE):
        said["source"] = f"concat_ws(' ', {', '.join(value[field] for field in sources)})"
    return said


def _named(paths: Iterable[tuple[str, ...]], names: Sequence[str]) -> list[tuple[str, ...]]:
    ranked = [
        (names.index(name), len(path), path)
        for path in paths
        for name in {path[-1].lower(), ".".join(path[-2:]).lower()}
        if name in names
    ]
    return [path for _, _, path in sorted(ranked)]


def _objects(sample: Sequence[str]) -> Iterator[dict[str, object]]:
    for line in sample:
        if line.startswith("{") and not _NATIVE.search(line[:2000]):
            try:
                yield json.loads(line)
            except (ValueError, RecursionError):
                continue


def _leaves(
    record: Mapping[str, object], parents: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], object]]:
    for name, value in record.items():
        if not isinstance(value, dict):
            yield (*parents, name), value
        elif len(parents) < 2 and name.isprintable():
            yield from _leaves(value, (*parents, name))


def _pointer(path: tuple[str, ...]) -> str:
    return "".join("/" + name.replace("~", "~0").replace("/", "~1") for name in path)
