import csv
import io
import json
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from racekit.errors import RacekitError
from racekit.findings import ExitStatus
from racekit.logs import AnalysisOptions, analyze
from racekit.logs.draft import draft
from tests.logs.histories import analyze_files, verdicts

CASE = Path(__file__).with_name("samples") / "structlog_causal"
TRUTH = {job["job_id"]: job for job in json.loads((CASE / "truth.json").read_text())["jobs"]}
WEB, WORKER = (
    [json.loads(line) for line in (CASE / name).read_text().splitlines()]
    for name in ("web.jsonl", "worker.jsonl")
)
KINDS = {"raced": "early", "latent": "latent", "phantom": "phantom"}
EARLY = [("early", "proven", True)]


def as_json(records):
    return [json.dumps(record) for record in records]


def as_logfmt(records):
    return [" ".join(f"{key}={json.dumps(value)}" for key, value in r.items()) for r in records]


def as_csv(records, delimiter=","):
    text = io.StringIO()
    writer = csv.DictWriter(text, sorted(set().union(*records)), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().splitlines()


def as_export(records):
    return ["Exported events", "", *as_csv(records[::-1], ";")]


def as_data_frame(records):
    return as_csv([r | {k: float(r[k]) for k in r.keys() & {"order_id"}} for r in records], "\t")


def as_array(records):
    return ["[", *(f"  {line}," for line in as_json(records)), "]"]


def as_nested(records):
    return as_json(
        {
            "@timestamp": record["timestamp"],
            "status": record["level"],
            "event": {"action": record["event"].replace("_", ".")},
            "job": {"id": record.get("task_id"), "name": record.get("task_name")},
            "http": {"request": {"id": record.get("request_id")}},
            "order": {"id": record.get("order_id"), "status": record.get("status")},
            "payload": {
                "tenantId": 1,
                "userId": record.get("user_id", 5),
                "inTransaction": record.get("in_atomic_block"),
            },
        }
        for record in records
    )


def kinds(analysis):
    return {found.entity: (found.kind, found.certainty) for found in analysis.findings}


def entity(job):
    return f"{job['entity_type']}={job['entity_id']}"


def expected(job):
    """The log has no savepoints, so a job whose savepoint was rolled back looks early."""
    return "early" if job["scenario"] == "savepoint_rollback" else KINDS.get(job["label"])


PROVEN = {entity(job): (expected(job), "proven") for job in TRUTH.values() if expected(job)}


@pytest.mark.parametrize(
    "layout", [as_json, as_logfmt, as_array, as_data_frame, as_export, as_nested]
)
def test_every_layout_proves_the_truth(tmp_path, layout):
    analysis = analyze_files(tmp_path, layout(WEB), layout(WORKER))
    assert kinds(analysis) == PROVEN
    assert analysis.jobs == len(TRUTH)
    for found in analysis.findings:
        job = TRUTH[found.job_id]
        if job["label"] == "raced":
            assert found.effect_lost == job["side_effect_lost"]


@pytest.mark.parametrize("seconds", [-2, 2])
def test_a_shifted_worker_clock_changes_no_kind(tmp_path, seconds):
    shift = timedelta(seconds=seconds)
    worker = [
        r | {"timestamp": str(datetime.fromisoformat(r["timestamp"]) + shift)} for r in WORKER
    ]
    found = kinds(analyze_files(tmp_path, as_json(WEB), as_json(worker)))
    assert {row: kind for row, (kind, _) in found.items()} == {
        row: kind for row, (kind, _) in PROVEN.items()
    }


@pytest.mark.parametrize(
    "dropped",
    ["request_id task_id", "in_atomic_block", "timestamp", "timestamp in_atomic_block"],
)
def test_a_missing_field_blames_no_safe_job(tmp_path, dropped):
    records = sorted(WEB + WORKER, key=lambda record: record["timestamp"])
    lines = as_json({k: v for k, v in r.items() if k not in dropped.split()} for r in records)
    found = kinds(analyze_files(tmp_path, lines))
    for job in TRUTH.values():
        kind, certainty = found.get(entity(job), (None, "suspect"))
        if job["label"] == "raced" or certainty != "suspect":
            assert kind == expected(job)


STORY = [
    {"event": "order_updated", "order_id": 7, "status": "paid", "in_transaction": True},
    {"event": "receipt_enqueued", "order_id": 7},
    {"event": "job.started", "order_id": 7},
    {"event": "order_loaded", "order_id": 7, "status": "pending"},
    {"event": "receipt_skipped", "order_id": 7},
    {"event": "checkout committed", "order_id": 7},
]


def test_rare_events_and_fields_are_found(tmp_path):
    noise = as_json([{"event": "request_started", "path": "/"}]) * 10_000
    analysis = analyze_files(tmp_path, [*noise, *as_json(STORY), *noise])
    assert (verdicts(analysis), analysis.jobs) == (EARLY, 1)
    assert analysis.findings[0].evidence.lines[0].line == 10_001


def test_a_csv_record_may_have_line_breaks_and_stray_quotes(tmp_path):
    notes = ['\nsaid "hi",\n\n', "a\nb", "", "x,\n", "", "\n"]
    lines = as_csv([r | {"a_note": note} for r, note in zip(STORY, notes, strict=True)])
    lines[7] = f'5" disk{lines[7]}'
    analysis = analyze_files(tmp_path, lines)
    assert verdicts(analysis) == EARLY
    assert [site.line for site in analysis.findings[0].evidence.lines] == [2, 6, 8, 9, 11, 12]


def test_a_key_is_the_same_with_a_decimal_point(tmp_path):
    story = [STORY[0] | {"order_id": 7.0}, *STORY[1:]]
    assert verdicts(analyze_files(tmp_path, as_json(story))) == EARLY


def test_a_status_poll_is_not_the_job(tmp_path):
    write, enqueue, start, poll, _, commit = STORY
    story = [write, enqueue | {"in_transaction": True}, poll, commit, start]
    assert verdicts(analyze_files(tmp_path, as_json(story))) == [("latent", "proven", None)]


def test_other_things_that_a_job_loads_are_not_its_row(tmp_path):
    write, enqueue, start, look, _, commit = STORY
    template = look | {"event": "template_loaded", "status": "draft"}
    story = [write, enqueue | {"in_transaction": True}, start, template, commit]
    assert verdicts(analyze_files(tmp_path, as_json(story))) == [("latent", "proven", None)]


def test_unknown_names_are_mapped_from_a_draft(tmp_path):
    codes = dict(
        zip("ABCDEF", ["write", "published", "start", "observed", "skip", "commit"], strict=True)
    )
    log, mapping = tmp_path / "app.jsonl", tmp_path / "mapping.toml"
    records = [
        {"it's": code, "ref": 7, "phase": r.get("status"), "in_tx": r.get("in_transaction")}
        for code, r in zip(codes, STORY, strict=True)
    ]
    log.write_text("\n".join(as_json(records)))
    assert analyze([log]).exit_status is ExitStatus.INCONCLUSIVE

    drafted = draft([log])
    assert list(drafted.events) == [(code, 1, None) for code in codes]
    text = drafted.toml
    for blank, value in {"entity": "ref", "state": "phase"}.items():
        text = text.replace(f'{blank} = ""', f'{blank} = "{value}"')
    for code, kind in codes.items():
        text = text.replace(f'"{code}" = ""', f'"{code}" = "{kind}"')
    mapping.write_text(text)
    assert verdicts(analyze([log], AnalysisOptions(mapping=mapping))) == EARLY


def test_an_untouched_draft_changes_nothing(tmp_path):
    logs, mapping = sorted(CASE.glob("*.jsonl")), tmp_path / "mapping.toml"
    mapping.write_text(draft(logs).toml)
    assert kinds(analyze(logs, AnalysisOptions(mapping=mapping))) == PROVEN


def test_a_mapped_field_that_no_record_has_is_named(tmp_path):
    (tmp_path / "app.jsonl").write_text("\n".join(as_json(STORY)))
    (mapping := tmp_path / "mapping.toml").write_text('[fields]\nevent = "event"\nstate = "Status"')
    (notice,) = analyze([tmp_path], AnalysisOptions(mapping=mapping)).notices
    assert "gives state as Status" in notice


def test_records_without_events_point_to_init(tmp_path):
    analysis = analyze_files(tmp_path, as_json([{"event": "request_started"}]))
    assert analysis.files[0].problem == "unrecognised"
    assert "--init" in analysis.notices[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[fields", "not valid TOML"),
        ('[fields]\njobid = "x"', "Did you mean job_id"),
        ('[events]\nx = "comit"', "Did you mean commit"),
        ('[events]\njob.go = "start"', "quotes"),
    ],
)
def test_a_bad_mapping_says_what_to_change(tmp_path, text, message):
    (mapping := tmp_path / "mapping.toml").write_text(text)
    with pytest.raises(RacekitError, match=message):
        analyze([CASE / "web.jsonl"], AnalysisOptions(mapping=mapping))
