"""Runs Ruby programs in a copy of a Rails application, and reads what they logged."""

import functools
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from racekit.cli import standalone

PROJECT = Path(__file__).parents[2]
SHOP = Path(__file__).parent / "projects" / "shop"
EXAMPLE = PROJECT / "examples" / "rails_sidekiq"
GEMS = (
    "railties activerecord activejob actionmailer sidekiq puma pg sqlite3 mysql2 "
    "delayed_job_active_record"
)


@functools.cache
def _missing():
    if not shutil.which("ruby"):
        return "ruby"
    script = "puts ARGV.select { |name| Gem::Specification.find_all_by_name(name).empty? }"
    found = subprocess.check_output(["ruby", "-e", script, *GEMS.split()], text=True)
    return ", ".join(found.split())


def require_rails():
    if missing := _missing():
        pytest.skip(f"Rails' tests need {missing}. .ci/run names Debian's packages")


def with_recorder(application, folder):
    require_rails()
    shutil.copytree(application, folder, dirs_exist_ok=True)
    assert standalone.run("init", ["rails", str(folder)]) == 0
    return folder


def ruby(folder, environment, *arguments):
    done = subprocess.run(
        ["ruby", *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return done


def recorded(text):
    return [json.loads(line) for line in re.findall(r'\{"racekit":.*', text)]


def analyze(*arguments, folder):
    """The exit status and the JSON."""
    command = [sys.executable, "-m", "racekit", "analyze", "--json", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)
