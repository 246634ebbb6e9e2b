"""Words for an exception from a user's script."""

from __future__ import annotations

import traceback
from pathlib import Path

from racekit.errors import RacekitError
from racekit.lab.scenario import ScriptError


def failure(path: Path, what: str, error: BaseException) -> ScriptError:
    """An exception from a script, as a message that shows the script's own line."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
    where = f"{path.name}:{frames[-1].lineno}" if frames else path.name
    cause = error if isinstance(error, RacekitError) else f"{what}: {describe(error)}"
    return ScriptError(f"{where}: {cause}" + (f"\n    {frames[-1].line}" if frames else ""))


def describe(error: BaseException) -> str:
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
