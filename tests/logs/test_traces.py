"""Traces that real stacks wrote, against what really happened."""

import csv
import gzip
import json
import random
import re
import zipfile
from functools import cache
from pathlib import Path

import pytest
from typer.testing import CliRunner

from racekit.cli.commands import app
from racekit.findings import ExitStatus
from racekit.logs import AnalysisOptions, analyze, exports, files
from tests.logs import span_formats
from tests.logs.span_formats import ENCODINGS, RUNS, otlp_lines, recorded

NODE = "node_bullmq"
PYTHON = ["django_celery", "django_celery_links", "flask_sqlalchemy_rq"]
HARMED = ("raced", "phantom")
# A job that raced was also published too soon.
LABELS = {"early": ["raced"], "phantom": ["phantom"], "latent": ["latent", "raced"]}


def path_of(run):
    return RUNS / run / "traces.jsonl.gz"


def truth(run):
    jobs = json.loads((RUNS / run / "truth.json").read_text())["jobs"]
    return {job["job_id"]: job for job in jobs}


def labelled(run, *labels):
    return {job_id for job_id, job in truth(run).items() if job["label"] in labels}


def analyzed(*paths):
    return analyze(paths, AnalysisOptions(list_undecided=True))


@cache
def original(run):
    return analyzed(path_of(run))


def verdicts(analysis):
    found = {
        one.job_id: (one.kind, one.certainty, one.entity, one.at_risk, one.evidence.trace_id)
        for one in analysis.findings
    }
    return analysis.jobs, found, analysis.undecided, {j.job_id for j in analysis.undecided_jobs}


def saved(folder, text, name="traces.json"):
    (folder / name).write_text(text, newline="")
    return folder / name


def wrongly_sure(run, analysis):
    return [
        (one.job_id, one.kind, one.certainty)
        for one in analysis.findings
        if one.certainty != "suspect"
        and truth(run)[one.job_id]["label"] not in LABELS.get(one.kind, ())
    ]


def test_commit_spans_give_every_job_its_kind():
    analysis = original(NODE)
    for kind, label in ("early", "raced"), ("phantom", "phantom"), ("latent", "latent"):
        found = {one.job_id for one in analysis.findings if one.kind == kind}
        assert found == labelled(NODE, label)
    assert (analysis.jobs, analysis.undecided) == (43, {})
    assert "suspect" not in {one.certainty for one in analysis.findings}


@pytest.mark.parametrize("run", PYTHON)
def test_without_commit_spans_the_harmed_are_suspects(run):
    analysis, harmed = original(run), labelled(run, *HARMED)
    at_risk = {one.job_id for one in analysis.findings if one.at_risk}
    assert len(at_risk & harmed) >= max(0.9 * len(harmed), 0.75 * len(at_risk))
    assert {one.certainty for one in analysis.findings} == {"suspect"}
    assert len(analysis.findings) + analysis.undecided["no-commit-spans"] == analysis.jobs == 43
    assert analysis.exit_status is ExitStatus.INCONCLUSIVE


@pytest.mark.parametrize("run", [NODE, *PYTHON])
def test_a_finding_has_its_trace_and_no_wrong_row(run):
    producers = {
        (pair["value"]["stringValue"], span["traceId"])
        for span in recorded(run)
        for pair in span["attributes"]
        if span["kind"] == 4 and pair["key"].endswith(".id")
    }
    for one in original(run).findings:
        job = truth(run)[one.job_id]
        assert (one.job_id, one.evidence.trace_id) in producers
        shown = job["entity_type"] == "order" or run == "django_celery_links"
        assert one.entity == (f"{job['entity_type']}={job['entity_id']}" if shown else None)


@pytest.mark.parametrize("run", [NODE, "django_celery_links"])
@pytest.mark.parametrize("encode", ENCODINGS)
def test_every_encoding_gives_the_same_verdicts(tmp_path, run, encode):
    analysis = analyzed(saved(tmp_path, encode(recorded(run))))
    assert verdicts(analysis) == verdicts(original(run))
    assert (analysis.files[0].problem, analysis.lines_understood) == (None, analysis.lines)


@pytest.mark.parametrize("encode", ENCODINGS)
def test_documents_may_outgrow_lines_and_blocks(tmp_path, monkeypatch, encode):
    monkeypatch.setattr(exports, "_PART_CHARACTERS", 150_000)
    monkeypatch.setattr(exports, "_PIECE_CHARACTERS", 40_000)
    monkeypatch.setattr(files, "_BLOCK_CHARACTERS", 150_000)
    monkeypatch.setattr(files, "LINE_LIMIT", 40_000)
    text = "\ufeff" + encode(recorded(NODE)).replace("\n", "\r\n")
    analysis = analyzed(saved(tmp_path, text))
    assert verdicts(analysis) == verdicts(original(NODE))
    assert analysis.files[0].problem is None


@pytest.mark.parametrize("encode", [span_formats.tempo_old, span_formats.jaeger_indented])
def test_evidence_in_an_indented_document_is_the_spans_own_line(tmp_path, monkeypatch, encode):
    monkeypatch.setattr(exports, "_PIECE_CHARACTERS", 40_000)
    text = encode(recorded(NODE))
    findings, lines = analyzed(saved(tmp_path, text)).findings, text.split("\n")
    cited = {site.line for one in findings for site in one.evidence.lines}
    assert len(cited) > 4 * len(findings)
    assert all('"startTime' in lines[number - 1] for number in cited)


def test_spans_may_be_repeated_and_spread_over_files_and_encodings(tmp_path):
    spans = recorded(NODE)
    with zipfile.ZipFile(tmp_path / "more.zip", "w") as archive:
        archive.writestr("a.json", span_formats.jaeger_api(spans[1::3]))
        archive.writestr("b.json.gz", gzip.compress(span_formats.tempo_v2(spans[2::3]).encode()))
    saved(tmp_path, otlp_lines(spans[::3] + spans[100:200]))
    assert verdicts(analyzed(tmp_path)) == verdicts(original(NODE))


@pytest.mark.parametrize("encode", [otlp_lines, span_formats.python_console, span_formats.java_log])
def test_spans_may_be_among_a_containers_lines(tmp_path, encode):
    lines = ["Listening on :8000", *encode(recorded(NODE)).splitlines()]
    lines.insert(20, "GET /health 200")
    text = "".join(json.dumps({"log": f"{line}\n", "stream": "stdout"}) + "\n" for line in lines)
    assert verdicts(analyzed(saved(tmp_path, text))) == verdicts(original(NODE))


@pytest.mark.parametrize("run", [NODE, "django_celery_links"])
@pytest.mark.parametrize("share", [0.02, 0.1, 0.3])
@pytest.mark.parametrize("seed", range(3))
def test_dropped_spans_never_clear_a_harmed_job(tmp_path, run, share, seed):
    chance = random.Random(seed)
    spans = [span for span in recorded(run) if chance.random() > share]
    analysis = analyzed(saved(tmp_path, otlp_lines(spans)))
    shown = {
        pair["value"]["stringValue"]
        for span in spans
        for pair in span["attributes"]
        if span["kind"] in (4, 5) and pair["key"].endswith(".id")
    }
    listed = {one.job_id for one in analysis.findings if one.at_risk}
    listed |= {one.job_id for one in analysis.undecided_jobs}
    assert labelled(run, *HARMED) & shown <= listed
    assert wrongly_sure(run, analysis) == []
    assert analysis.exit_status is not ExitStatus.NOTHING_FOUND


@pytest.mark.parametrize("seed", range(3))
def test_a_job_whose_other_trace_was_not_sampled_is_undecided(tmp_path, seed):
    run, chance = "django_celery_links", random.Random(seed)
    kept = {t for t in sorted({s["traceId"] for s in recorded(run)}) if chance.random() < 0.5}
    spans = [span for span in recorded(run) if span["traceId"] in kept]
    analysis = analyzed(saved(tmp_path, otlp_lines(spans)))
    assert analysis.undecided["no-enqueue"]
    assert len(analysis.findings) + sum(analysis.undecided.values()) == analysis.jobs
    assert {one.certainty for one in analysis.findings} <= {"suspect"}


@pytest.mark.parametrize("encode", ENCODINGS)
def test_a_cut_file_says_so(tmp_path, encode):
    text = encode(recorded(NODE))
    analysis = analyzed(saved(tmp_path, text[: text.index("SELECT", len(text) * 2 // 3)]))
    assert analysis.files[0].problem == "broken-spans"
    assert analysis.jobs > 10
    assert wrongly_sure(NODE, analysis) == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n\x9a\x01\n\x1c\n\x1a\n\x0cservice.name\x12\n\n\x08shop-web\x12z\x00", "protobuf"),
        (
            b"{\n  traceId: '" + b"ab" * 16 + b"',\n  parentId: undefined,\n}\n",
            "console",
        ),
        (b'[{"traceId":"ab","id":"cd","localEndpoint":{"serviceName":"web"}}]', "Zipkin"),
        (b'{"Name":"a","SpanContext":{"TraceID":"ab","SpanID":"cd"}}\n', "console"),
        (b"Activity.TraceId:            " + b"ab" * 16 + b"\n", "console"),
        (b'{"traces":[{"traceID":"ab","rootServiceName":"web"}]}', "a search in Tempo"),
        (b'{"resource_spans": [{"scope_spans": []}]}\n', "not laid out as in"),
        (b'{"resourceSpans": [{"scopeSpans": [{"spans": [{"name": 7}]}]}]}', "damaged"),
    ],
)
def test_what_cannot_be_read_names_its_cause(tmp_path, content, cause):
    (tmp_path / "traces").write_bytes(content)
    result = CliRunner().invoke(app, ["analyze", str(tmp_path / "traces")])
    assert result.exit_code == ExitStatus.INCONCLUSIVE
    assert cause in result.output


def test_reports_name_the_trace_and_the_remedy_but_no_parameter(tmp_path):
    run = "django_celery_links"
    table, page = tmp_path / "found.csv", tmp_path / "found.html"
    arguments = ["analyze", str(path_of(run)), "--csv", str(table), "--html", str(page)]
    terminal = CliRunner().invoke(app, arguments).output
    found = CliRunner().invoke(app, [*arguments, "--json"]).stdout
    traces = [one["trace_id"] for one in json.loads(found)["findings"]]
    rows = csv.DictReader(table.read_text().splitlines())
    assert [row["trace_id"] for row in rows if row["kind"] != "undecided"] == traces
    assert all(trace in page.read_text() for trace in traces)
    assert set(re.findall("[0-9a-f]{32}", terminal)) & set(traces)
    assert "no spans for BEGIN and COMMIT" in " ".join(terminal.split())
    assert "racekit.record()" in terminal
    for report in terminal, found, *map(Path.read_text, (table, page)):
        assert "@example.com" not in report
        assert "=?" not in report.partition("<script")[0]
