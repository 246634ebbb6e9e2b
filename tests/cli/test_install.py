"""Each way to install, into an empty environment that gets only the declared dependencies."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

PROJECT = Path(__file__).parents[2]
APPLICATION = Path(__file__).parent / "projects" / "shop"


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True)


def requirement(source, folder):
    if source == "git":
        return f"git+{PROJECT.as_uri()}"
    uv("build", f"--{source}", "--python", sys.executable, "--out-dir", folder, PROJECT)
    (built,) = folder.glob("racekit-*")
    return built


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_an_install_outside_the_checkout_does_every_job(source, scratch, tmp_path):
    venv, work = tmp_path / "venv", tmp_path / "work"
    uv("venv", "--python", sys.executable, venv)
    uv("pip", "install", "--python", venv, requirement(source, tmp_path / "dist"), "pytest")
    shutil.copytree(APPLICATION, work)

    def run(command, status):
        program, *arguments = command.split()
        done = subprocess.run(
            [venv / "bin" / program, *arguments],
            cwd=work,
            env=os.environ | {"PYTHONPATH": "", "RACEKIT_DSN": scratch.conninfo},
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    run("racekit new mine.py", 0)
    found = json.loads(run("racekit run mine.py --trace trace.jsonl --html run.html --json", 1))
    assert found["anomalies"] == ["early"]
    run("racekit matrix --strategy direct --strategy pg-queue --fault none --html matrix.html", 0)
    found = json.loads(run("racekit analyze trace.jsonl --html analyze.html --json", 1))
    assert [finding["kind"] for finding in found["findings"]] == ["early"]
    assert "latent" in run("pytest --racekit --racekit-html guard.html", 1)
    django_shop = PROJECT / "examples" / "django_celery"
    found = json.loads(run(f"racekit scan {django_shop} --html scan.html --json", 1))
    assert len(found["findings"]) == 4
    assert "send_receipt.delay(order.id)</mark>" in (work / "scan.html").read_text("utf-8")

    shutil.copytree(PROJECT / "examples" / "rails_sidekiq" / "config", work / "rails" / "config")
    run("racekit init rails rails", 0)
    assert "module Racekit" in (work / "rails/config/initializers/racekit.rb").read_text("utf-8")

    for name in "run", "matrix", "analyze":
        assert "<mark>early read</mark>" in (work / f"{name}.html").read_text("utf-8")
    assert "enqueue(&quot;send_receipt&quot;)</mark>" in (work / "guard.html").read_text("utf-8")
    assert list(venv.glob("lib/*/site-packages/racekit/py.typed"))
