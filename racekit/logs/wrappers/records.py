"""Wrappers that hold each line in a field of a JSON or CSV record."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from racekit.logs.engine import literal
from racekit.logs.tables import CsvTable, split
from racekit.logs.wrappers import prefixes
from racekit.logs.wrappers.layer import Layer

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


def in_json(sample: Sequence[str]) -> Layer | None:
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


def in_csv(tables: Sequence[CsvTable], sample: Sequence[str]) -> Layer | None:
    for table in tables:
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
    if sum(map(prefixes.begins, messages)) > len(messages) // 2:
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
