"""Spans as each tool exports them. A span is OTLP's, with its `resource` and `scope` inside it."""

import base64
import gzip
import json
from datetime import UTC, datetime, timedelta
from itertools import chain, groupby
from pathlib import Path

RUNS = Path(__file__).parent / "traces"
KINDS = ["UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"]
STATUSES = ["UNSET", "OK", "ERROR"]


def recorded(run):
    lines = gzip.decompress((RUNS / run / "traces.jsonl.gz").read_bytes()).splitlines()
    return [
        span | {"resource": batch["resource"], "scope": scoped["scope"]}
        for line in lines
        for batch in json.loads(line)["resourceSpans"]
        for scoped in batch["scopeSpans"]
        for span in scoped["spans"]
    ]


def _batches(spans, scopes="scopeSpans", scope="scope"):
    def bare(span):
        return {key: value for key, value in span.items() if key not in ("resource", "scope")}

    return [
        {"resource": resource, scopes: [{scope: library, "spans": list(map(bare, group))}]}
        for (resource, library), group in groupby(spans, lambda s: (s["resource"], s["scope"]))
    ]


def _plain(attributes):
    def value(typed):
        ((kind, content),) = typed.items() or [(None, None)]
        if kind == "arrayValue":
            return list(map(value, content["values"]))
        return int(content) if kind == "intValue" else content

    return {pair["key"]: value(pair["value"]) for pair in attributes or ()}


def _as_protobuf_prints(span):
    def with_ids(record):
        names = {"traceId", "spanId", "parentSpanId"} & record.keys()
        return record | {n: base64.b64encode(bytes.fromhex(record[n])).decode() for n in names}

    return with_ids(span) | {
        "kind": f"SPAN_KIND_{KINDS[span['kind']]}",
        "status": {"code": f"STATUS_CODE_{STATUSES[span['status'].get('code', 0)]}"},
        "links": list(map(with_ids, span.get("links", ()))),
    }


def otlp_lines(spans):
    documents = ({"resourceSpans": [batch]} for batch in _batches(spans))
    return "".join(json.dumps(one, separators=(",", ":")) + "\n" for one in documents)


def otlp_one_line(spans):
    return json.dumps({"resourceSpans": _batches(spans)})


def otlp_indented(spans):
    return json.dumps({"resourceSpans": _batches(spans)}, indent=2)


def java_log(spans):
    prefix = "[otel.javaagent] INFO OtlpJsonLoggingSpanExporter - "
    return "".join(f"{prefix}{json.dumps(batch)}\n" for batch in _batches(spans))


def tempo_old(spans):
    names = "instrumentationLibrarySpans", "instrumentationLibrary"
    return json.dumps({"batches": _batches(map(_as_protobuf_prints, spans), *names)}, indent=2)


def tempo_v2(spans):
    batches = _batches(map(_as_protobuf_prints, spans))
    return json.dumps({"trace": {"resourceSpans": batches}, "metrics": {"inspectedBytes": "9"}})


def tempo_joined(spans):
    """As `cat` joins downloads, which end with no line break."""
    batches = _batches(map(_as_protobuf_prints, spans))
    return "".join(json.dumps({"batches": [batch]}) for batch in batches)


def grafana(spans):
    """Each trace by itself. A service's first span gives the resource and the scope of them all."""

    def rounded(span):
        times = {key: int(float(span[key])) for key in ("startTimeUnixNano", "endTimeUnixNano")}
        events = [event | {"name": ""} for event in span.get("events", ())]
        return span | times | {"kind": f"SPAN_KIND_{KINDS[span['kind']]}", "events": events}

    traces = {}
    for span in spans:
        service = _plain(span["resource"]["attributes"])["service.name"]
        own = traces.setdefault(span["traceId"], {}).setdefault(service, [])
        own.append(rounded(span) | {key: (own or [span])[0][key] for key in ("resource", "scope")})
    names = "instrumentationLibrarySpans", "instrumentationLibrary"
    return "".join(
        json.dumps({"batches": _batches(chain(*trace.values()), *names)}, indent=2)
        for trace in traces.values()
    )


def _jaeger_traces(spans):
    def tags(values):
        return [
            {"key": key, "value": json.dumps(value) if isinstance(value, list) else value}
            for key, value in values.items()
        ]

    traces = {}
    for span in sorted(spans, key=lambda span: int(span["startTimeUnixNano"])):
        trace_id = span["traceId"].lstrip("0")
        trace = traces.setdefault(trace_id, {"traceID": trace_id, "spans": [], "processes": {}})
        resource = _plain(span["resource"]["attributes"])
        process = {"serviceName": resource.pop("service.name"), "tags": tags(resource)}
        known = (name for name, other in trace["processes"].items() if other == process)
        name = next(known, f"p{len(trace['processes']) + 1}")
        trace["processes"][name] = process
        references = [("FOLLOWS_FROM", o["traceId"], o["spanId"]) for o in span.get("links", ())]
        if parent := span.get("parentSpanId"):
            references.insert(0, ("CHILD_OF", trace_id, parent))
        own = {"span.kind": KINDS[span["kind"]].lower(), "otel.scope.name": span["scope"]["name"]}
        if span["status"].get("code") == 2:
            own["error"] = True
        start, end = (int(span[f"{edge}TimeUnixNano"]) // 1000 for edge in ("start", "end"))
        trace["spans"].append(
            {
                "traceID": trace_id,
                "spanID": span["spanId"],
                "operationName": span["name"],
                "references": [
                    {"refType": kind, "traceID": trace, "spanID": other}
                    for kind, trace, other in references
                ],
                "startTime": start,
                "duration": end - start,
                "tags": tags(_plain(span.get("attributes")) | own),
                "logs": [
                    {"fields": tags({"event": event["name"]} | _plain(event.get("attributes")))}
                    for event in span.get("events", ())
                ],
                "processID": name,
                "warnings": None,
            }
        )
    return list(traces.values())


def jaeger_api(spans):
    return json.dumps({"data": _jaeger_traces(spans), "total": 0, "errors": None})


def jaeger_indented(spans):
    return json.dumps({"data": _jaeger_traces(spans)}, indent=4)


def jaeger_array(spans):
    return json.dumps(_jaeger_traces(spans), indent=1)


def python_console(spans):
    def context(record):
        ids = {"trace_id": f"0x{record['traceId']}", "span_id": f"0x{record['spanId']}"}
        return ids | {"trace_state": "[]"}

    def time(nanoseconds):
        epoch = datetime(1970, 1, 1, tzinfo=UTC)
        return f"{epoch + timedelta(microseconds=int(nanoseconds) // 1000):%Y-%m-%dT%H:%M:%S.%fZ}"

    documents = (
        {
            "name": span["name"],
            "context": context(span),
            "kind": f"SpanKind.{KINDS[span['kind']]}",
            "parent_id": f"0x{span['parentSpanId']}" if span.get("parentSpanId") else None,
            "start_time": time(span["startTimeUnixNano"]),
            "end_time": time(span["endTimeUnixNano"]),
            "status": {"status_code": STATUSES[span["status"].get("code", 0)]},
            "attributes": _plain(span.get("attributes")),
            "events": [
                {"name": event["name"], "attributes": _plain(event.get("attributes"))}
                for event in span.get("events", ())
            ],
            "links": [{"context": context(link)} for link in span.get("links", ())],
            "resource": {"attributes": _plain(span["resource"]["attributes"]), "schema_url": ""},
        }
        for span in spans
    )
    return "".join(json.dumps(document, indent=4) + "\n" for document in documents)


ENCODINGS = [
    otlp_lines,
    otlp_one_line,
    otlp_indented,
    tempo_old,
    tempo_v2,
    tempo_joined,
    grafana,
    jaeger_api,
    jaeger_indented,
    jaeger_array,
    python_console,
]
