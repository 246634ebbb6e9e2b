"""An application's logs, with names that no word list has."""

import json
import os
import random
import re
import string

import pytest

from racekit.findings import ExitStatus
from racekit.logs import AnalysisOptions, analyze
from racekit.logs.draft import draft
from tests.logs.histories import analyze_files
from tests.logs.test_structured import PROVEN, WEB, WORKER, as_csv, as_json, as_logfmt, kinds

SEEDS = range(int(os.environ.get("RACEKIT_LOG_EXAMPLES", "8")))
NOISE = [
    {"event": "cache_warmed", "keys": 12},
    {"event": "heartbeat", "uptime": 31, "region": "eu-1"},
    {"event": "pool.resized", "size": 4, "level": "debug"},
]


def shipments(fates, *, without=(), write="shipment.sealed", read="shipment.loaded"):
    """The web log and the worker's, with one shipment for each fate: early, latent or safe."""
    web, worker = [], []
    for number, fate in enumerate(fates):
        row = {"shipment": f"9f2c{number:02}", "tenant_id": 3, "build": "v41"}
        request = {"request_id": f"r{number}", "service_role": "web"}
        job = {"job_id": f"j{number}", "service_role": "worker"}
        inside = {"in_transaction": fate != "safe"}
        seen = "open" if fate == "early" else "sealed"
        steps = {
            "write": (
                web,
                write,
                request | row | {"shipment_state": "sealed", "in_transaction": True},
            ),
            "enqueue": (web, "label.enqueued", job | request | row | inside),
            "start": (worker, "job.started", job | row),
            "read": (worker, read, job | row | {"shipment_state": seen}),
            "end": (worker, "label.skipped" if fate == "early" else "label.sent", job | row),
            "commit": (web, "db.committed", request),
        }
        order = {
            "early": "write enqueue start read end commit",
            "latent": "write enqueue commit start read end",
            "safe": "write commit enqueue start read end",
        }[fate]
        for second, step in enumerate(order.split()):
            log, event, fields = steps[step]
            record = {
                "time": f"2026-03-01T10:{number * 2:02}:00.{second}00Z",
                "event": event,
            } | fields
            log.append({name: value for name, value in record.items() if name not in without})
    return web, worker


def renamed(records, names):
    return [
        {names.get(k, k): names.get(v, v) if k == "event" else v for k, v in record.items()}
        for record in records
    ]


FATES = ["early", "safe", "latent", "early"]
LIKELY = {
    f"shipment=9f2c{n:02}": (fate, "likely") for n, fate in enumerate(FATES) if fate != "safe"
}


@pytest.mark.parametrize("layout", [as_json, as_logfmt, as_csv])
def test_the_entity_the_state_and_the_write_are_inferred(tmp_path, layout):
    analysis = analyze_files(tmp_path, *map(layout, shipments(FATES)))
    assert kinds(analysis) == LIKELY
    (notice,) = analysis.notices
    assert "the entity is in shipment; the state is in shipment_state; shipment.sealed" in notice


@pytest.mark.parametrize(
    "names",
    [
        {"shipment_state": "where"},
        {"request_id": "corr"},
        {"shipment.loaded": "label.weighed"},
        {"shipment.sealed": "shipment.updated"},
    ],
)
def test_other_names_are_inferred_too(tmp_path, names):
    logs = [as_json(renamed(log, names)) for log in shipments(FATES)]
    assert kinds(analyze_files(tmp_path, *logs)) == LIKELY


def test_the_worker_may_have_its_own_names(tmp_path):
    web, worker = shipments(FATES)
    worker = renamed(worker, {"shipment": "ref", "shipment_state": "had"})
    assert kinds(analyze_files(tmp_path, as_json(web), as_json(worker))) == LIKELY


def test_jobs_need_no_id(tmp_path):
    web, worker = shipments(FATES, without=["job_id", "tenant_id"])
    lines = as_json(sorted(web + worker, key=lambda record: record["time"]))
    assert kinds(analyze_files(tmp_path, lines)) == LIKELY


def test_one_job_is_enough(tmp_path):
    analysis = analyze_files(tmp_path, *map(as_json, shipments(["early"])))
    assert kinds(analysis) == {"shipment=9f2c00": ("early", "likely")}


def test_a_fixed_application_is_clean(tmp_path):
    analysis = analyze_files(tmp_path, *map(as_json, shipments(["safe"] * 4)))
    assert (analysis.exit_status, analysis.jobs) == (ExitStatus.NOTHING_FOUND, 4)


def test_a_field_that_always_differs_is_no_state(tmp_path):
    logs = shipments(["latent"] * 4, without=["shipment_state"], write="shipment.updated")
    analysis = analyze_files(tmp_path, *map(as_json, logs))
    assert {found.kind for found in analysis.findings} == {"latent"}
    assert "No field of shipment.loaded" in analysis.notices[-1]


def test_a_state_that_the_job_sets_is_not_one_that_it_saw(tmp_path):
    web, worker = shipments(["latent"] * 4, read="shipment.labelled")
    worker = [r | {"shipment_state": "labelled"} if "shipment_state" in r else r for r in worker]
    analysis = analyze_files(tmp_path, as_json(web), as_json(worker))
    assert {found.kind for found in analysis.findings} == {"latent"}
    assert "not understood: shipment.labelled (4 lines)" in analysis.notices[-1]


def test_other_things_that_a_job_loads_are_not_its_row(tmp_path):
    web, worker = shipments(["latent"] * 4, read="template.loaded")
    worker = [r | {"shipment_state": "draft"} if "shipment_state" in r else r for r in worker]
    logs = [as_json(renamed(log, {"shipment_state": "status"})) for log in (web, worker)]
    assert {found.kind for found in analyze_files(tmp_path, *logs).findings} == {"latent"}


def test_an_event_that_may_be_the_write_leaves_its_job_undecided(tmp_path):
    logs = shipments(["latent"] * 4, without=["shipment_state", "in_transaction"])
    analysis = analyze_files(tmp_path, *map(as_json, logs))
    assert analysis.exit_status is not ExitStatus.NOTHING_FOUND
    assert any("not understood: shipment.sealed" in notice for notice in analysis.notices)


def test_a_draft_proves_nothing_until_it_is_confirmed(tmp_path):
    analyze_files(tmp_path, *map(as_json, shipments(FATES)))
    logs, mapping = sorted(tmp_path.glob("*.log")), tmp_path / "mapping.toml"
    options, text = AnalysisOptions(mapping=mapping), draft(logs).toml
    mapping.write_text(text)
    assert kinds(analyze(logs, options)) == LIKELY
    mapping.write_text(re.sub(r"(?m)^# (.* = .*inferred)", r"\1", text))
    confirmed = analyze(logs, options)
    assert kinds(confirmed) == {row: (kind, "proven") for row, (kind, _) in LIKELY.items()}
    assert not confirmed.notices


def test_a_frameworks_messages_beside_known_lines_need_no_mapping(tmp_path):
    lines = [
        "[2026-03-01 10:00:00,000: INFO/MainProcess] "
        "Task shop.mail[0f0e0d0c-0000-4000-8000-000000000001] received",
        json.dumps({"name": "django.request", "message": "Payment Required: /checkout"}),
    ]
    analysis = analyze_files(tmp_path, lines)
    assert analysis.jobs == 1
    assert not [notice for notice in analysis.notices if "--init" in notice]


@pytest.mark.parametrize("seed", SEEDS)
def test_renaming_and_burying_never_turns_a_log_clean(tmp_path, seed):
    chance = random.Random(seed)
    names = sorted({name for r in WEB + WORKER for name in (*r, r["event"])})
    share = (1, 0.1, 0.25, 0.5)[seed % 4]
    new = {
        name: "".join(chance.choices(string.ascii_lowercase, k=9))
        for name in names
        # With the field of events renamed too, nothing is left to read.
        if chance.random() < share and (name != "event" or seed == 0)
    }

    def buried(records):
        lines = as_json(renamed(records, new))
        for _ in range(3):
            place = chance.choice([0, chance.randrange(len(lines)), len(lines)])
            lines[place:place] = as_json([chance.choice(NOISE)]) * chance.randrange(2000)
        return lines

    analysis = analyze_files(tmp_path, buried(WEB), buried(WORKER))
    truth = {row.partition("=")[2]: kind for row, (kind, _) in PROVEN.items()}
    found = [((one.entity or "").partition("=")[2], one) for one in analysis.findings]
    assert analysis.exit_status is not ExitStatus.NOTHING_FOUND
    assert all(key in truth for key, one in found if key and one.certainty == "proven")
    if {key: one.kind for key, one in found} != truth:
        unread = any(file.problem for file in analysis.files)
        assert unread or analysis.undecided or any("--init" in note for note in analysis.notices)


@pytest.mark.parametrize("seed", SEEDS)
def test_renaming_neither_hides_a_lone_race_nor_makes_one_up(tmp_path, seed):
    chance = random.Random(seed)
    raced, fixed = shipments(["safe", "early", "safe"]), shipments(["safe"] * 3)
    names = sorted({name for log in raced for r in log for name in (*r, r["event"])} - {"event"})
    new = {name: "".join(chance.choices("qwxzk", k=7)) for name in names if chance.random() < 0.3}

    def status(logs):
        return analyze_files(tmp_path, *(as_json(renamed(log, new)) for log in logs)).exit_status

    assert status(raced) is not ExitStatus.NOTHING_FOUND
    assert status(fixed) is not ExitStatus.FOUND


def test_a_few_records_are_inferred_among_very_many_others(tmp_path):
    noise = as_json(NOISE) * 20_000
    logs = [[*noise, *as_json(log), *noise] for log in shipments(FATES)]
    assert kinds(analyze_files(tmp_path, *logs)) == LIKELY
