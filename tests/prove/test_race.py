import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(("stack", "tests"), [("django", 43), ("alchemy", 2)])
def test_the_race_fixture(request, stack, tests):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-s", "--tb=short", "races"],
        cwd=Path(__file__).parent / "projects" / f"{stack}_shop",
        env=os.environ
        | {"SHOP_DATABASE": json.dumps(request.getfixturevalue(f"{stack}_database"))},
        capture_output=True,
        text=True,
    )
    print(done.stdout)
    assert (done.returncode, f" {tests} passed" in done.stdout) == (0, True), done.stderr[-2000:]
