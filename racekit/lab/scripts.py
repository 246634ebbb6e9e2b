"""Finds and loads scenario scripts, bundled or the user's own."""

from __future__ import annotations

import difflib
import inspect
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from racekit.errors import RacekitError
from racekit.events import Site
from racekit.lab.scenario import Scenario, ScriptError

_BUNDLED = Path(__file__).parent.parent / "scenarios"


@dataclass(frozen=True)
class Script:
    name: str
    """As it is typed on the command line."""
    path: Path
    summary: str
    scenario: Scenario
    classes: tuple[Any, ...] = ()
    """Those that the script defines."""

    def own_strategies(self, base: type[Any], taken: Collection[str]) -> dict[str, Any]:
        own = [cls for cls in self.classes if issubclass(cls, base)]
        for cls in own:
            if cls.name in taken or not re.fullmatch(r"[\w-]+", str(cls.name), re.ASCII):
                raise ScriptError(
                    f"{self.path.name}: give the strategy {cls.__name__} a name of its own, in "
                    'letters, digits and hyphens, as in name = "my-outbox".'
                )
        strategies: dict[str, Any] = {}
        for cls in own:
            try:
                strategy = cls()
            except Exception as error:
                raise failure(self.path, f"creating {cls.__name__}", error) from None
            if mistake := _mistake_in(strategy):
                raise ScriptError(f"{self.path.name}: in the strategy {cls.__name__}, {mistake}.")
            strategies[cls.name] = strategy
        return strategies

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

    path: Path
    start: Callable[[Any], Any]


def _mistake_in(strategy: Any) -> str | None:
    """One that would otherwise pass for a verdict on the strategy, or for a server's failure."""
    never_run = (
        inspect.iscoroutinefunction,
        inspect.isgeneratorfunction,
        inspect.isasyncgenfunction,
    )
    for method in ("install", "enqueue", "poll", "before_job"):
        if any(test(getattr(strategy, method)) for test in never_run):
            return f"{method} must be a plain function, without async or yield"
    if not isinstance(strategy.tables, tuple | list):
        return 'tables must be a tuple, as in tables = ("jobs",)'
    if strategy.polled_by not in (None, "worker", "relay"):
        return 'polled_by must be "worker" or "relay"'
    if strategy.polled_by and not strategy.tables:
        return 'polled_by needs a job table, as in tables = ("jobs",)'
    return None


def bundled() -> dict[str, Path]:
    return {path.stem.replace("_", "-"): path for path in sorted(_BUNDLED.glob("*.py"))}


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
        namespace = runpy.run_path(str(path), run_name="racekit_scenario")
    except SyntaxError as error:
        where = f"{name}:{error.lineno}" if error.filename == str(path) else name
        line = f"\n    {error.text.strip()}" if error.text else ""
        raise ScriptError(f"{where}: syntax error: {error.msg}{line}") from None
    except (Exception, SystemExit) as error:
        raise failure(path, "the script failed while loading", error) from None
    scenarios = {value for value in namespace.values() if isinstance(value, Scenario)}
    if not scenarios and callable(namespace.get("start")):
        return AppScript(path, namespace["start"])
    if len(scenarios) != 1:
        raise ScriptError(
            f"{name} must create one Scenario, and creates {len(scenarios)}. "
            "`racekit new FILE` writes a script to start from."
        )
    scenario = scenarios.pop()
    if scenario.request_function is None:
        raise ScriptError(f"{name} has no request: mark a function with @scenario.request.")
    return Script(
        name,
        path,
        " ".join((namespace.get("__doc__") or "").split()),
        scenario,
        tuple(
            v
            for v in namespace.values()
            if isinstance(v, type) and v.__module__ == "racekit_scenario"
        ),
    )


def failure(path: Path, what: str, error: BaseException) -> ScriptError:
    """An exception from a script, as a message that shows the script's own line."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
    where = f"{path.name}:{frames[-1].lineno}" if frames else path.name
    cause = error if isinstance(error, RacekitError) else f"{what}: {describe(error)}"
    return ScriptError(f"{where}: {cause}" + (f"\n    {frames[-1].line}" if frames else ""))


def describe(error: BaseException) -> str:
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__


def unknown(what: str, name: str, known: Iterable[str]) -> RacekitError:
    names = list(known)
    close = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    return RacekitError(
        f"there is no {what} named {name!r}.{hint} Choose from: {', '.join(names)}."
    )
