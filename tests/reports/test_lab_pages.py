"""The pages of `run` and `matrix`, for a reader who never ran racekit."""

import pytest

from racekit.events import EventKind
from racekit.findings import Kind, Moment
from racekit.lab import scripts
from racekit.lab.experiment import open_experiment
from racekit.lab.faults import FAULTS, REPLICA_LAG
from racekit.lab.strategies import STRATEGIES
from racekit.reports.html.markup import page
from racekit.reports.html.timeline import timeline

pytestmark = pytest.mark.xdist_group("chromium")


@pytest.fixture
def run_page(report_of, scratch):
    return lambda: report_of("run", "checkout", "--dsn", scratch.conninfo, status=1)


@pytest.fixture
def lagging_page(report_of, server):
    if server.standby() is None:
        pytest.skip("replica-lag needs a throwaway cluster")
    return lambda *more: report_of("run", "checkout", *(more or ["--fault=replica-lag"]), status=1)


def step_is_in_view(browser, within=""):
    step, stepper = browser.box(f"{within} [aria-current]"), browser.box(f"{within} .stepper")
    return step["top"] >= 0 and step["bottom"] <= min(
        stepper["top"], browser.evaluate("innerHeight")
    )


def test_the_current_step_is_never_under_the_stepper(browser, lagging_page):
    browser.open(lagging_page(), width=390, height=600)
    assert step_is_in_view(browser)

    browser.press("Tab", "Home")
    for _ in browser.texts(".timeline li"):
        assert step_is_in_view(browser)
        browser.press("ArrowRight")


def test_the_stepper_shows_what_the_replica_saw(browser, lagging_page):
    browser.open(lagging_page())

    assert browser.texts("[aria-current] mark") == ["stale read"]
    request, worker, replica = browser.texts(".stepper dd")
    assert request.endswith("status=paid.")
    assert worker == "Through the replica, still sees orders=4821: status=pending."
    assert replica == "Has not replayed the commit, and still sees orders=4821: status=pending."
    assert browser.texts(".change b") == ["read"]

    browser.press("Tab", "End")
    assert all(view.endswith("status=paid.") for view in browser.texts(".stepper dd"))


def test_a_read_before_the_commit_is_not_labelled_stale(browser, tmp_path):
    read = Moment("worker", EventKind.READ, "SELECT", culprit=True)
    commit = Moment("request", EventKind.COMMIT, "COMMIT")
    body = [timeline(moments, Kind.STALE) for moments in ([read, commit], [commit, read])]
    (file := tmp_path / "page.html").write_text(page("", "", body), "utf-8")

    browser.open(file)
    assert browser.texts("mark") == ["early read", "stale read"]


def test_of_a_retried_jobs_reads_the_one_after_the_commit_is_stale(browser, lagging_page, server):
    def reads_before_the_commit(story):
        texts = [moment.text for moment in story.moments]
        return any(text.startswith("SELECT") for text in texts[: texts.index("COMMIT")])

    schedules = []
    with open_experiment(scripts.load("checkout"), server) as experiment:
        experiment.explore(
            STRATEGIES["retry"], REPLICA_LAG, progress=lambda one: schedules.append(one.schedule())
        )
        stale = (one for one in schedules if one.findings[0].kind is Kind.STALE)
        token = next(s.token for s in stale if reads_before_the_commit(experiment.replay(s.token)))

    browser.open(lagging_page("--replay", token))
    assert browser.texts(".timeline mark") == ["stale read"]
    assert browser.texts("[aria-current] small") == ["status=paid"]


def test_the_run_marks_the_line_to_change(browser, run_page):
    browser.open(run_page())

    assert browser.texts(".source strong") == ["change this line"]
    assert "enqueue(" in browser.texts(".change mark")[0]
    assert "lost" not in browser.evaluate("document.body.innerText")


@pytest.mark.parametrize("paper", [500, 740])
def test_in_print_bands_and_arrows_are_on_their_steps(browser, run_page, paper):
    browser.open(run_page())
    browser.lay_out_for_paper(paper)

    for piece, kind in {
        ".opens": "begin",
        ".closes": "commit",
        ".tail": "published",
        ".head": "start",
    }.items():
        drawn, step = browser.box(piece), browser.box(f"[data-kind={kind}]")
        dot = browser.box(f"[data-kind={kind}] .dot")
        assert step["top"] <= drawn["top"] < drawn["bottom"] <= step["bottom"]
        assert drawn["left"] < dot["right"]
        assert drawn["right"] > dot["left"]
    across = browser.box(".across")
    assert across["left"] == pytest.approx(browser.box(".tail")["left"], abs=1)
    assert across["right"] == pytest.approx(browser.box(".head")["right"], abs=1)
    assert browser.box(".stepper")["height"] == 0


@pytest.mark.parametrize("width", [390, 1100])
def test_the_matrix_explains_itself_and_keeps_its_headings(browser, report_of, scratch, width):
    strategies = ["direct", "nested", "delay", "inline", "after-commit", "model-hook"]
    faults = ["none", "rollback", "savepoint-rollback", "crash-after-commit"]
    cells = [f"--strategy={name}" for name in strategies] + [f"--fault={name}" for name in faults]
    file = report_of("matrix", *cells, "--dsn", scratch.conninfo, status=0)
    browser.open(file, width=width, height=200)

    meanings = dict(zip(browser.texts("#names dt"), browser.texts("#names dd"), strict=True))
    assert meanings["delay"] == "Enqueues with a countdown of 5 seconds."
    assert all(meanings[name] for name in strategies)
    assert all(meanings[name] == FAULTS[name].summary for name in faults)

    last = "document.querySelector('.matrix tbody tr:last-child td:last-child')"
    browser.evaluate(f"{last}.scrollIntoView({{block: 'end', inline: 'end'}})")
    assert browser.box(".matrix")["top"] < 0
    for heading in ("thead th:last-child", "tbody tr:last-child th"):
        box = browser.box(f".matrix {heading}")
        assert -1 <= box["top"] < box["bottom"] <= 201
        assert 0 <= box["left"] < box["right"] <= width

    browser.open(file.rename(file.with_name("again.html")), width=width, height=500)
    browser.focus(".matrix a")
    browser.press("Enter")
    assert step_is_in_view(browser, ":target")
