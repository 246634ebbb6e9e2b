"""Under CI, the lack of Docker is the only reason to skip."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SKIPPING_TESTS = Path(__file__).parent / "projects" / "skipping_tests.py"


@pytest.mark.parametrize(
    ("ci", "summary"),
    [("true", "1 failed, 1 skipped, 1 xfailed, 1 error"), ("", "3 skipped, 1 xfailed")],
)
def test_skips(tmp_path, ci, summary):
    shutil.copy(Path(__file__).parents[1] / "conftest.py", tmp_path)
    shutil.copy(SKIPPING_TESTS, tmp_path / "test_skips.py")
    (tmp_path / "test_module.py").write_text("import pytest; pytest.importorskip('absent')")
    finished = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--color=no", "--continue-on-collection-errors"],
        cwd=tmp_path,
        env=os.environ | {"CI": ci, "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    assert finished.stdout.splitlines()[-1].startswith(summary)
