"""What a user can get wrong in settings, options and allowances, and what SARIF must escape."""

import asyncio
import json

import pytest

import racekit
from racekit import RacekitError
from racekit.guard.guard import Guard
from racekit.guard.results import Advice, Results
from racekit.probes.publications import Publication, publishing
from racekit.rule import judging
from racekit.rule.allowing import allowances
from racekit.rule.project import Place, Project
from racekit.testing.run import GuardedRun, GuardOptions


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda **options: GuardedRun(Guard(tmp_path), GuardOptions(**options))


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("pyproject.toml", 'tool.racekit.allow = [{job = "a"}]', "needs a reason"),
        ("pyproject.toml", 'tool.racekit.allow = [{job = 1, reason = "b"}]', "its job by name"),
        ("pyproject.toml", 'tool.racekit.allow = {function = "a", reason = "b"}', "a caller too"),
        ("pyproject.toml", 'tool.racekit.entities = "order_id"', "write entities as in"),
        ("pyproject.toml", "[[tool.racekit]]", "as one table"),
        ("racekit-baseline.json", '{"version": 2}', "from a newer racekit"),
        ("pyproject.toml", 'tool.racekit.baseline = ""', "baseline is empty"),
        ("racekit-baseline.json", '{"version": 1, "findings": [{}]}', '1 in .* has no "job"'),
        ("racekit-baseline.json", "[]", "not a racekit baseline"),
    ],
)
def test_a_bad_file_is_explained(start, tmp_path, file, text, message):
    (tmp_path / file).write_text(text)
    with pytest.raises(RacekitError, match=message):
        start()


@pytest.mark.parametrize("option", ["json", "sarif", "html"])
@pytest.mark.parametrize(
    "name", ["__init__.py", "test_a.py::test_b", "doctest.rst", ".", "racekit-baseline.json"]
)
def test_a_report_replaces_nothing_but_a_report(start, tmp_path, option, name):
    (tmp_path / "__init__.py").touch()
    (tmp_path / "doctest.rst").write_text(">>> 1")
    with pytest.raises(RacekitError, match=f"--racekit-{option}"):
        start(**{option: name})


def test_a_named_baseline_must_exist_unless_it_is_to_be_written(start, tmp_path):
    with pytest.raises(RacekitError, match="there is no baseline"):
        start(baseline="known.json")
    start(baseline="known.json", update_baseline=True).finish(complete=True, skipped_some=False)
    assert json.loads((tmp_path / "known.json").read_text())["findings"] == []


def test_sarif_messages_hold_no_link_or_placeholder(start, tmp_path):
    run = start(sarif="out.sarif")
    run.results.advise(Advice("rule", Place("a.py", 1, "f"), r"jobs[0]({1}) \n"))
    run.finish(complete=True, skipped_some=False)
    (result,) = json.loads((tmp_path / "out.sarif").read_text())["runs"][0]["results"]
    assert result["message"]["text"] == r"jobs\[0\]({{1}}) \\n"


def test_an_allowance_names_its_job_with_a_string():
    with pytest.raises(RacekitError, match="its job by name"):
        racekit.allow("intended", job=print)


def test_allow_decorates_plain_and_async_functions():
    def reasons():
        return [allowance.reason for allowance in allowances.get()]

    @racekit.allow("async")
    async def view():
        await asyncio.sleep(0)
        return racekit.allow("plain")(reasons)()

    assert (asyncio.run(view()), reasons()) == (["async", "plain"], [])


def test_an_enqueue_that_cannot_be_judged_is_a_blind_spot(tmp_path, monkeypatch):
    monkeypatch.setattr(judging, "judge", lambda *_: 1 / 0)
    guard = Guard(tmp_path)
    with guard.attached(), guard.block(Results()), publishing(Publication("queue", "job")):
        pass
    (blind_spot,) = guard.collect().blind_spots
    assert "failed to judge an enqueue: ZeroDivisionError" in blind_spot


def test_a_package_named_build_is_source_and_an_environment_is_not(tmp_path):
    for name in ("ci/build/__init__.py", "build/lib/a.py", "env/conda-meta/history", "env/a.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    project = Project(tmp_path)
    assert list(project.application_files()) == [project.root / "ci/build/__init__.py"]
