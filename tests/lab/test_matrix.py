import json
import subprocess
import sys
from pathlib import Path

import pytest

from racekit.lab import scripts
from racekit.lab.experiment import open_experiment
from racekit.lab.faults import FAULTS
from racekit.lab.isolation import Isolation
from racekit.lab.matrix import compute, harms, recommend
from racekit.lab.sampling import sample
from racekit.lab.scheduling.tokens import Token
from racekit.lab.setup.brokers import open_broker
from racekit.lab.strategies import STRATEGIES, strategy_named
from racekit.logs import analyze
from racekit.reports.matrix import as_markdown, command, words
from tests.redis_server import needs_redis_program

ON_ONE_WORKER = pytest.mark.xdist_group("matrix")
COLUMNS = ["none", "rollback", "crash-after-commit", "broker-down", "relay-crash"]
EXPECTED = {
    "direct nested row-lock delay retry pg-queue-separate": "early phantom",
    "inline": "clean phantom",
    "after-commit transaction-hook model-hook auto-defer": "clean clean lost lost",
    "outbox": "clean clean clean duplicate duplicate",
    "outbox-idempotent": "clean clean clean clean clean",
    "pg-queue": "clean clean clean",
}


def cells_of(experiment, strategies=STRATEGIES, faults=FAULTS):
    rows = [strategy_named(name, experiment.env.script) for name in strategies]
    cells = compute(experiment, rows, [FAULTS[name] for name in faults], 10_000)
    return {(cell.strategy, cell.fault.name): cell for cell in cells}


@pytest.fixture(scope="module")
def checkout(server):
    with open_experiment(scripts.load("checkout"), server) as experiment:
        yield experiment


@pytest.fixture(scope="module")
def cells(checkout):
    return cells_of(checkout)


@ON_ONE_WORKER
def test_the_checkout_matrix(cells):
    for strategies, row in EXPECTED.items():
        for strategy in strategies.split():
            for fault, expected in zip(COLUMNS, row.split(), strict=False):
                outcome = cells[strategy, fault].outcome
                assert outcome.exhausted and outcome.schedules
                found = outcome.anomalies if outcome.witnesses else ["clean"]
                assert found == [expected], (strategy, fault)
    for strategy in "pg-queue", "outbox-idempotent":
        assert harms(cells[strategy, "worker-crash"].outcome) == ["duplicate outside"]
    for library in "procrastinate", "pgqueuer":
        assert [words(cells[library, fault]) for fault in COLUMNS[:3]] == [["clean"]] * 3
        assert harms(cells[library, "worker-crash"].outcome) == ["duplicate"]
        assert harms(cells[f"{library}-separate", "none"].outcome) == ["early"]
    assert harms(cells["after-commit", "worker-crash"].outcome) == ["duplicate"]
    assert harms(cells["after-commit", "replica-lag"].outcome) == ["stale"]
    assert cells["pg-queue", "broker-down"].outcome.not_applicable.endswith("needs a broker")


@ON_ONE_WORKER
def test_the_recommendation_follows_the_cells(cells):
    advice = recommend(list(cells.values()))
    assert advice.if_loss_is_tolerable.strategies[0] == "after-commit"
    assert advice.if_it_is_not.strategies == ["outbox-idempotent", "pg-queue"]
    fewer = [cell for cell in cells.values() if cell.strategy in ("direct", "inline", "outbox")]
    assert recommend(fewer).if_it_is_not.strategies == ["outbox"]
    assert recommend(fewer[:16]).if_loss_is_tolerable is None


@ON_ONE_WORKER
def test_the_published_table_is_current(cells):
    published = Path(__file__).parents[2] / "reports" / "matrix.md"
    assert published.read_text() == as_markdown(list(cells.values())), "run: make reports"


@ON_ONE_WORKER
def test_the_checker_names_each_failing_cells_kind(checkout, cells, tmp_path):
    expected = {}
    for (strategy, fault), cell in cells.items():
        for witness in cell.outcome.witnesses:
            path = tmp_path / f"{strategy} {fault} {len(expected)}"
            story = checkout.replay(Token.parse(str(witness.token)))
            path.write_text("".join(f"{event.to_json()}\n" for event in story.events))
            expected[str(path)] = witness.finding.kind, witness.finding.effect_lost, "proven"
    findings = analyze([tmp_path]).findings
    assert {
        f.evidence.lines[0].file: (f.kind, f.effect_lost, f.certainty) for f in findings
    } == expected


@ON_ONE_WORKER
@pytest.mark.parametrize("library", ["procrastinate", "pgqueuer"])
def test_a_librarys_timeline_reads_like_the_job_tables(checkout, cells, library):
    texts = [m.text for m in checkout.replay(cells[library, "none"].outcome.example).moments]
    assert {"INSERT the job's row", "claim a job, if there is one", "mark the job done"} < {*texts}
    assert not any(library in text or "WITH" in text for text in texts)


def test_a_cell_that_was_cut_short_is_undecided_whatever_it_found(experiment):
    scenario = experiment("bulk-import", isolation=Isolation.SERIALIZABLE)
    (cell,) = compute(scenario, [STRATEGIES["direct"]], [FAULTS["rollback"]], limit=1)
    assert (words(cell), cell.undecided) == (["phantom", "?"], True)
    assert command(cell).endswith("--isolation serializable")


@ON_ONE_WORKER
@needs_redis_program
def test_redis_gives_the_same_cells(server, cells):
    with (
        open_broker("redis") as broker,
        open_experiment(scripts.load("checkout"), server, broker=broker) as experiment,
    ):
        again = cells_of(experiment, ["direct", "retry", "after-commit", "outbox"])
    for key, cell in again.items():
        assert (words(cell), cell.outcome.tally) == (words(cells[key]), cells[key].outcome.tally)


@pytest.mark.parametrize("name", [name for name in scripts.bundled() if name != "checkout"])
def test_every_strategy_and_fault_runs_on_every_scenario(experiment, name):
    scenario = experiment(name)
    for strategy in STRATEGIES.values():
        outcome = sample(scenario, strategy, list(FAULTS.values()), seed=1, runs=4, wanted="never")
        assert outcome.schedules or outcome.not_applicable, (strategy.name, outcome.problem)
        if strategy.name in ("outbox-idempotent", "pg-queue"):
            assert not {"early", "phantom", "lost"} & set(outcome.anomalies)


def test_no_finally_block_helps_a_crashed_request(shop):
    request = """
        @scenario.request
        def request(db, enqueue):
            db.execute(PAY)
            try:
                db.commit()
                db.execute("SELECT 1")
            finally:
                enqueue(work, 1)
    """
    started = {}

    def note(trial):
        (point,) = trial.injector.struck.values()
        started[point] = any(record.started for record in trial.judge.records)

    fault = FAULTS["crash-after-commit"]
    outcome = shop(request).explore(STRATEGIES["direct"], fault, progress=note)
    assert (outcome.anomalies, started["request_1"]) == (["lost"], False)


BROKEN_FIXES = Path(__file__).parent / "projects" / "broken_fixes.py"


@pytest.mark.parametrize(
    ("sound", "broken", "fault", "kind"),
    [
        ("after-commit", "fires-on-savepoint", "none", "early"),
        ("outbox", "marks-first", "relay-crash", "lost"),
        ("pg-queue", "no-lock", "none", "duplicate"),
    ],
)
def test_a_broken_fix_changes_its_cell_and_the_search_shrinks_it(
    experiment, sound, broken, fault, kind
):
    experiment = experiment(BROKEN_FIXES)
    cells = cells_of(experiment, [sound, broken], [fault])
    assert kind not in cells[sound, fault].outcome.anomalies
    assert kind in cells[broken, fault].outcome.anomalies

    strategy = strategy_named(broken, experiment.env.script)
    found = sample(experiment, strategy, [FAULTS[fault]], seed=0, runs=300, wanted=kind)
    token = Token.parse(str(found.witnesses[0].token))
    assert (found.exhausted, token.requests, token.fault) == (False, 1, fault)
    assert experiment.replay(token).subject.kind == kind


def test_the_command_gives_a_scripts_own_strategy_a_row(scratch, tmp_path):
    script = tmp_path / "mine.py"
    script.write_text(
        scripts.bundled()["signup"].read_text()
        + "import racekit\nclass Never(racekit.Strategy):\n    name = 'never'\n"
        + "    def enqueue(self, call): print('noise')\n"
    )
    racekit = [sys.executable, "-m", "racekit"]
    options = ["--strategy", "never", "--dsn", scratch.conninfo, "--json"]
    done = subprocess.run([*racekit, "matrix", script, *options], capture_output=True, text=True)
    found = {cell["fault"]: cell for cell in json.loads(done.stdout)["cells"]}
    assert (done.returncode, found["none"]["anomalies"]) == (0, ["lost"])
    assert "throwaway cluster" in found["replica-lag"]["reason"]

    options = ["--strategy", "pg-queue", "--search", "--samples", "5", "--dsn", scratch.conninfo]
    done = subprocess.run([*racekit, "run", script, *options], capture_output=True, text=True)
    assert (done.returncode, "proves nothing" in " ".join(done.stdout.split())) == (3, True)
