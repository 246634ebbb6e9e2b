import pytest

from racekit.lab import scripts
from racekit.lab.scenario import ScriptError
from racekit.lab.strategies import strategies_for


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def __init__(self, size): pass", "creating Mine: TypeError"),
        ("async def enqueue(self, call): call.publish()", "enqueue must be a plain function"),
        ("def before_job(self, call, job, attempt): yield", "before_job must be a plain function"),
        ("tables = 'jobs'", "tables must be a tuple"),
        ("polled_by = 'wroker'", "polled_by must be"),
        ("polled_by = 'worker'", "needs a job table"),
    ],
)
def test_a_mistake_is_named(tmp_path, monkeypatch, body, message):
    monkeypatch.syspath_prepend(tmp_path)
    strategy = f"import racekit\nclass Mine(racekit.Strategy):\n    name = 'mine'\n    {body}\n"
    path = tmp_path / "mine.py"
    path.write_text(scripts.bundled()["checkout"].read_text() + strategy)
    with pytest.raises(ScriptError, match=message):
        strategies_for(scripts.load(str(path)))
