"""Finds and loads scenario scripts, bundled or the user's own."""

from __future__ import annotations

import runpy
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from racekit.errors import unknown
from racekit.events import Site
from racekit.lab.scenario import Scenario, ScriptError, failure

_PACKAGE = Path(__file__).parent.parent
_BUNDLED = "scenarios/*.py"
_MODULE = "racekit_scenario"


@dataclass(frozen=True)
class Script:
    name: str
    """As it is typed on the command line."""
    path: Path
    summary: str
    scenario: Scenario
    classes: tuple[Any, ...] = ()
    """Those that the script defines."""

    def current_site(self) -> Site | None:
        return self.site_of(sys._getframe(1))

    def site_of(self, frame: FrameType | None) -> Site | None:
        """The innermost line of this script on the stack."""
        file = str(self.path)
        while frame and frame.f_code.co_filename != file:
            frame = frame.f_back
        return Site(file, frame.f_lineno) if frame else None


@dataclass(frozen=True)
class AppScript:
    """A script with `start(database)`, which sets an application up and gives (action, check)."""

    name: str
    path: Path
    start: Callable[[Any], Any]


def bundled() -> dict[str, Path]:
    """The scenarios that come with racekit, by name."""
    # A wheel has them inside the package, and a checkout has them beside it.
    paths = sorted(_PACKAGE.glob(_BUNDLED)) or sorted(_PACKAGE.parent.glob(_BUNDLED))
    return {path.stem.replace("_", "-"): path for path in paths}


def load(name: str) -> Script:
    if isinstance(script := load_any(name), AppScript):
        raise ScriptError(f"{name} drives an application, which has its own fix. Use racekit run.")
    return script


def load_any(name: str) -> Script | AppScript:
    path = bundled().get(name) or Path(name).absolute()
    if not path.is_file():
        if name.endswith(".py") or Path(name).name != name:
            raise ScriptError(f"there is no file {name}. `racekit new FILE` writes a scenario.")
        raise unknown("scenario", name, bundled())
    # As when Python runs a script: it can import its neighbours.
    if name not in bundled() and str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        namespace = runpy.run_path(str(path), run_name=_MODULE)
    except SyntaxError as error:
        where = f"{name}:{error.lineno}" if error.filename == str(path) else name
        line = f"\n    {error.text.strip()}" if error.text else ""
        raise ScriptError(f"{where}: syntax error: {error.msg}{line}") from None
    except (Exception, SystemExit) as error:
        raise failure(path, "the script failed while loading", error) from None
    scenarios = {value for value in namespace.values() if isinstance(value, Scenario)}
    if not scenarios and callable(namespace.get("start")):
        return AppScript(name, path, namespace["start"])
    if len(scenarios) != 1:
        raise ScriptError(
            f"{name} must create one Scenario, and creates {len(scenarios)}. "
            "`racekit new FILE` writes a script to start from."
        )
    scenario = scenarios.pop()
    if not scenario.requests:
        raise ScriptError(f"{name} has no request: mark a function with @scenario.request.")
    summary = " ".join((namespace.get("__doc__") or "").split())
    classes = (v for v in namespace.values() if isinstance(v, type) and v.__module__ == _MODULE)
    return Script(name, path, summary, scenario, tuple(classes))
