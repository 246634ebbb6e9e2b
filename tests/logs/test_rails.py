import json
import re
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from racekit.findings import ExitStatus
from racekit.logs import analyze
from tests.logs.histories import analyze_files, verdicts
from tests.logs.loaded import events, write
from tests.logs.rails_histories import JOB_ID, REQUEST, rails_log

SAMPLES = Path(__file__).with_name("samples")
RUN = "w start; w select; w done"
EARLY = f"begin; update; enqueue; {RUN}; audit; commit"
KINDS = {"raced": "early", "latent": "latent", "phantom": "phantom"}


def logs(case):
    return sorted(path for path in (SAMPLES / case).iterdir() if path.name != "truth.json")


def truth(case):
    return {
        job["job_id"]: job
        for job in json.loads((SAMPLES / case / "truth.json").read_text())["jobs"]
    }


def kinds(analysis):
    return [(found.kind, found.certainty) for found in analysis.findings]


def early_scores(analysis, case):
    raced = {job_id for job_id, job in truth(case).items() if job["label"] == "raced"}
    flagged = {found.job_id for found in analysis.findings if found.kind == "early"}
    return len(raced & flagged) / len(raced), len(raced & flagged) / len(flagged)


def separately(tmp_path, *histories):
    """One log of several stories, each with its own ids, hour and job class. By story."""
    lines = [
        line.replace("0f8fad5b", f"{number:08}")
        .replace(JOB_ID, f"{number:08}{JOB_ID[8:]}")
        .replace("ReceiptJob", f"Job{number}")
        .replace("T10:", f"T{number:02}:")
        for number, history in enumerate(histories)
        for line in history
    ]
    found = {int(one.job[3:]): one for one in analyze_files(tmp_path, lines).findings}
    return [found.get(number) for number in range(len(histories))]


@pytest.mark.parametrize("case", ["rails_debug_text", "rails_debug_json"])
def test_debug_logs_give_the_truth(case):
    analysis = analyze(logs(case))
    assert analysis.lines_understood == analysis.lines
    assert {f.job_id: (f.kind, f.entity, f.effect_lost) for f in analysis.findings} == {
        job_id: (KINDS[j["label"]], f"{j['entity_type']}={j['entity_id']}", j["side_effect_lost"])
        for job_id, j in truth(case).items()
        if j["label"] != "safe"
    }
    early = [found.certainty for found in analysis.findings if found.kind == "early"]
    assert early.count("proven") >= 0.7 * len(early)


def test_info_level_gives_only_suspects():
    analysis = analyze(logs("rails_info"))
    recall, precision = early_scores(analysis, "rails_info")
    assert (recall >= 0.75, precision >= 0.65) == (True, True)
    assert {found.certainty for found in analysis.findings} == {"suspect"}
    assert {found.entity.split("=")[0] for found in analysis.findings} == {"order", "user"}


@pytest.mark.parametrize("seconds", [2, -2, 3600])
def test_a_shifted_worker_proves_no_early_job(tmp_path, seconds):
    def shift(match):
        return (datetime.fromisoformat(match[0]) + timedelta(seconds=seconds)).isoformat()

    texts = [
        path.read_text()
        if "web" in path.name
        else re.sub(r"[\d-]{10}T[\d:]{8}", shift, path.read_text())
        for path in logs("rails_debug_json")
    ]
    analysis = analyze_files(tmp_path, *(text.splitlines() for text in texts))
    assert min(early_scores(analysis, "rails_debug_json")) >= 0.9
    assert ("early", "proven") not in kinds(analysis)
    assert all(truth("rails_debug_json")[f.job_id]["label"] != "safe" for f in analysis.findings)


def test_deferred_jobs_are_not_races(tmp_path):
    assert (
        separately(
            tmp_path,
            rails_log(f"rails-7.2; begin; update; enqueue; audit; commit; {RUN}"),
            rails_log("begin; update; enqueue; rollback; completed"),
            rails_log("begin; savepoint; update; enqueue; rollback-to; audit; commit"),
            rails_log("begin; update; bulk; commit"),
        )
        == [None] * 4
    )


def test_a_job_that_got_out_is_a_race_on_any_version(tmp_path):
    found = separately(
        tmp_path,
        rails_log(f"rails-7.2; {EARLY}"),
        rails_log(f"begin; update; enqueue; rollback; {RUN}"),
    )
    assert [(f.kind, f.certainty) for f in found] == [("early", "proven"), ("phantom", "proven")]


def test_a_deferred_job_is_no_race_on_a_clock_that_is_behind(tmp_path):
    web = rails_log("begin; update; enqueue; " + "audit; " * 30 + "commit")
    worker = [line.replace("T10:00:00.", "T09:59:58.") for line in rails_log(RUN)]
    assert kinds(analyze_files(tmp_path, web, worker)) == []


def test_queues_and_connections(tmp_path):
    histories = {
        ("rails-7.1; " + EARLY, "Sidekiq"): "early",
        (f"begin; update; enqueue; commit; {RUN}", "Sidekiq"): "latent",
        ("begin; update; bulk; commit", "Sidekiq"): "latent",
        ("begin; update; enqueue; w start; w cached; w done; commit", "Sidekiq"): "latent",
        ("begin; update; enqueue; u select; audit; commit; w start; w done", "Sidekiq"): "latent",
        (f"begin; update; job-row; enqueue; commit; {RUN}", "SolidQueue"): None,
        ("begin; update; job-row; enqueue; rollback", "GoodJob"): None,
        (f"begin; update; begin; job-row; commit; enqueue; {RUN}; commit", "SolidQueue"): "early",
        (f"begin; update; begin; audit; commit; enqueue; rollback; {RUN}", "Sidekiq"): "phantom",
        (f"begin; update; begin; audit; rollback; commit; enqueue; {RUN}", "Sidekiq"): None,
        (f"begin; update; enqueue; commit; rollback; {RUN}", "Sidekiq"): "phantom",
        (f"begin; audit; restart; update; enqueue; {RUN}; commit", "Sidekiq"): "early",
        ("begin; update; enqueue; savepoint; cut-short", "Sidekiq"): None,
        (f"begin; update; savepoint; enqueue; rollback-to; {RUN}; commit", "Sidekiq"): "early",
        ("begin; update; j now; j select; j done; rollback", "Sidekiq"): None,
        ("begin; update; j start; j select; j done; enqueue; commit", "Inline"): None,
    }
    found = separately(tmp_path, *(rails_log(steps, adapter=name) for steps, name in histories))
    assert [one and one.kind for one in found] == list(histories.values())


def test_retry_on_rescues_and_discard_on_loses(tmp_path):
    missed = "begin; insert; enqueue; w start; w select"
    found = separately(
        tmp_path,
        rails_log(f"{missed}; w enqueue; w retry; w done; commit; {RUN}"),
        rails_log(f"{missed}; w enqueue; w retry; w done; commit"),
        rails_log(f"{missed}; w discard; w done; commit"),
    )
    assert [(f.kind, f.certainty, f.effect_lost) for f in found] == [
        ("early", "proven", lost) for lost in (False, None, True)
    ]


def test_spellings_of_one_race(tmp_path):
    gid = "#<GlobalID:0x00007f @uri=#<URI::GID gid://shop/Order/7>>"
    arguments = [gid, "{:order_id=>7}", "{order_id: 7}", '{"order_id" => "7"}', '"paid", 7']
    arguments.append(f'"OrderMailer", "receipt", "deliver_now", {{args: [{gid}]}}')
    plain = "\n".join(rails_log(EARLY))
    mysql = re.sub(r"\$\d  \[\[.*", "7", plain).replace('"', "`")
    found = separately(
        tmp_path,
        *(rails_log(EARLY, arguments=spelling) for spelling in arguments),
        rails_log(EARLY, tags=f"[shop] [10.0.0.1] {REQUEST}[user 5] "),
        rails_log(EARLY.replace("w start; w select", "u select; w start"), arguments=gid),
        mysql.split("\n"),
        plain.replace(" WHERE", "\n  WHERE").replace(" SET", "\nSET").split("\n"),
        plain.replace("  UPDATE", "  /* app:shop */ UPDATE").split("\n"),
        plain.replace("BEGIN", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE;\nBEGIN").split("\n"),
        plain.replace('[["id", 7]]', '[["id", 7], ["note", "NOT FOR SALE"]]').split("\n"),
        re.sub(r"(ms\)  .*)", r"\1 /*application='Shop'*/", mysql).split("\n"),
    )
    assert {f and (f.kind, f.certainty, f.entity) for f in found} == {
        ("early", "proven", "order=7")
    }


def test_without_a_request_id_nothing_is_proven(tmp_path):
    assert kinds(analyze_files(tmp_path, rails_log(EARLY, tags="[shop] "))) == [("early", "likely")]


def test_lines_without_a_prefix_take_the_wrappers_time(tmp_path):
    lines = [
        re.sub(r"I, \[(\S+) #(\d)\].*? -- : ", r"\1+00:00 app[web.\2]: ", line)
        for line in rails_log(EARLY)
    ]
    assert [found.kind for found in analyze_files(tmp_path, lines).findings] == ["early"]


def sidekiq_log(style):
    job = {"retry": 0, "args": [7], "class": "ReceiptWorker", "jid": "a1b2"}
    error, name = "Couldn't find Order with 'id'=7", "ActiveRecord::RecordNotFound"
    context = {"class": "ReceiptWorker", "jid": "a1b2"}
    raised = {"context": "Job raised exception", "job": job}
    records = [("x", context, "start"), ("y", {"class": "Other", "jid": "c3"}, "start")]
    records.append(("x", context | {"elapsed": 0.004}, "fail"))
    if "6" in style:
        records += [("x", {}, json.dumps(raised, separators=",:")), ("x", {}, f"{name}: {error}")]
    else:
        records.append(("x", raised, f"{error} ({name})"))
    for number, (tid, fields, message) in enumerate(records):
        time = f"2026-03-01T10:00:00.{number:03}Z"
        pairs = "".join(f" {key}={value}" for key, value in fields.items()).replace("'", '"')
        head = f"{time} pid=5 tid={tid}" + pairs.replace('": ', '" => ')
        if "json" in style:
            line = {"ts": time, "pid": 5, "tid": tid, "lvl": "INFO", "msg": message, "ctx": fields}
            yield json.dumps(line)
        elif "8" in style:
            yield f"\x1b[1;34mINFO \x1b[0m {head}: {message}"
        else:
            yield f"{head} INFO: {message}"


@pytest.mark.parametrize("style", ["text 6", "text 7", "text 8", "json 6", "json 8"])
def test_sidekiq_joins_an_error_to_its_job(tmp_path, style):
    analysis = analyze_files(tmp_path, list(sidekiq_log(style)))
    assert verdicts(analysis) == [("early", "suspect", None)]
    (found,) = analysis.findings
    assert (found.job, found.job_id, found.entity) == ("ReceiptWorker", "a1b2", "order=7")
    assert (analysis.jobs, analysis.lines_understood) == (2, analysis.lines)


def test_an_old_rails_shows_that_jobs_get_out_unless_sidekiq_may_hold_them(tmp_path):
    history = f"rails-7.1; begin; update; enqueue; commit; {RUN}"
    sidekiq, resque = separately(tmp_path, rails_log(history), rails_log(history, adapter="Resque"))
    assert (sidekiq, resque.kind, resque.certainty) == (None, "latent", "likely")


def test_a_last_line_that_may_be_half_a_savepoints_rollback_is_left_out(tmp_path):
    (tmp_path / "worker.log").write_text("\n".join(rails_log(RUN)).replace("00:00.", "00:01."))
    web = rails_log("begin; update; enqueue; savepoint; audit; rollback")
    (tmp_path / "web.log").write_text("\n".join(web))
    analysis = analyze([tmp_path])
    assert (kinds(analysis), analysis.undecided) == ([], {"unfinished-transaction": 1})
    assert "web.log:6 has no line break" in analysis.notices[0]


def without_prefix(lines):
    """As Rails 8 logs in production."""
    return [line.partition(" -- : ")[2] for line in lines]


@pytest.mark.parametrize("gathered", ["end to end", "by compose"])
def test_untimed_lines_of_two_processes_prove_nothing_by_their_order(tmp_path, gathered):
    web = without_prefix(rails_log("begin; update; enqueue; audit; commit"))
    worker = without_prefix(rails_log(RUN))
    lines = [*worker, *web]
    if gathered == "by compose":
        web, worker = [f"web-1  | {x}" for x in web], [f"job-1  | {x}" for x in worker]
        lines = [*web[:3], *worker, *web[3:]]
    analysis = analyze_files(tmp_path, lines)
    assert (kinds(analysis), analysis.undecided) == ([], {"maybe-deferred": 1})
    assert "have no times" in analysis.notices[0]


def test_a_job_is_one_job_when_rails_and_sidekiq_share_standard_output(tmp_path):
    head = "2026-03-01T10:00:00.0{}Z pid=2 tid=x class=ReceiptJob jid=a1b2{} INFO: {}"
    lines = rails_log(f"begin; update; commit; enqueue; {RUN}")
    lines.insert(4, head.format(45, "", "start"))
    lines.append(head.format(75, " elapsed=0.03", "done"))
    analysis = analyze_files(tmp_path, lines)
    assert (analysis.jobs, analysis.exit_status) == (1, ExitStatus.NOTHING_FOUND)


def test_sidekiq_8_names_the_active_job_that_failed(tmp_path):
    job = (
        '{"retry" => true, "wrapped" => "ReceiptJob", "args" => [{"job_class" => "ReceiptJob", '
        f'"job_id" => "{JOB_ID}", "provider_job_id" => nil, "arguments" => [7]}}], "jid" => "a1"}}'
    )
    head = "INFO 2026-03-01T10:00:00.000Z pid=5 tid=x"
    lines = [
        f"{head} jid=a1 class=ReceiptJob: start",
        f"{head} jid=a1 class=ReceiptJob elapsed=0.004: fail",
        f"{head} context=Job raised exception job={job}: Couldn't find Order with 'id'=7 "
        "(ActiveRecord::RecordNotFound)",
    ]
    assert events("job_id", write(tmp_path / "sidekiq.log", lines)) == [(JOB_ID,)] * 2
