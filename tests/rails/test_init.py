import subprocess
import sys

import pytest

from racekit.cli import init
from tests.rails.ruby import PROJECT


@pytest.fixture
def application(tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "config" / "application.rb").write_text("class Shop < Rails::Application; end\n")
    return tmp_path


def racekit(folder, *arguments):
    """With -S there is only the standard library, as after `pip install --no-deps`."""
    command = [sys.executable, "-S", "-m", "racekit", "init", *map(str, arguments)]
    environment = {"PYTHONPATH": str(PROJECT)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_it_writes_the_file_once(application):
    assert racekit(application, "rails")[0] == 0
    written = (application / init.INITIALIZER).read_text()
    assert written.startswith(init.source())
    status, said = racekit(PROJECT, "rails", application)
    assert (status, "up to date" in said) == (0, True)
    assert (application / init.INITIALIZER).read_text() == written


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_it_updates_an_unchanged_file_of_another_release(application, line_end):
    target = application / init.INITIALIZER
    target.parent.mkdir()
    target.write_text(init.sealed("module Racekit\nend\n"), newline=line_end)
    status, said = racekit(application, "rails")
    assert (status, said.split()[0]) == (0, "Updated")
    assert target.read_text() == init.sealed(init.source())


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(b'"all")', b'"unsafe")'),
        lambda text: text + b"puts 1\n",
        lambda text: b"# caf\xe9\n",
        lambda text: b"",
    ],
    ids=["edited", "added to", "another file", "emptied"],
)
def test_it_leaves_a_changed_file(application, change):
    racekit(application, "rails")
    target = application / init.INITIALIZER
    target.write_bytes(changed := change(target.read_bytes()))
    status, said = racekit(application, "rails")
    assert (status, "left as it is" in said) == (2, True)
    assert target.read_bytes() == changed


def test_outside_an_application_it_writes_nothing(application, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    status, said = racekit(elsewhere, "rails")
    assert (status, "is not a Rails application" in said) == (2, True)
    assert not any(elsewhere.iterdir())
    assert f"racekit init rails {application}" in racekit(application / "config", "rails")[1]
