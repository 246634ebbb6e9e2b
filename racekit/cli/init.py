"""`racekit init`."""

from __future__ import annotations

import hashlib
import re
from argparse import ArgumentParser, Namespace
from importlib import resources
from pathlib import Path

from racekit.errors import RacekitError
from racekit.findings import ExitStatus
from racekit.output import create_text, write_text

INITIALIZER = Path("config/initializers/racekit.rb")
_APPLICATION = Path("config/application.rb")
_SEAL = "# racekit checksum: "
_NEXT = (
    "Next, run your tests and then `racekit analyze log/test.log`, or deploy it and analyze the "
    "logs of your web processes and workers together."
)


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("framework", choices=["rails"], help=f"rails: write {INITIALIZER}.")
    parser.add_argument(
        "path",
        metavar="PATH",
        nargs="?",
        type=Path,
        default=Path(),
        help="The application's folder. Default: this folder.",
    )
    parser.epilog = (
        "Exit status: 0 the file is up to date, 2 there is no application, or the file has been "
        "changed and was left as it is."
    )


def run(options: Namespace) -> int:
    _require_application(options.path)
    target, wanted = options.path / INITIALIZER, sealed(source())
    present = _read(target)
    if present is None:
        create_text(target, wanted)
        print(f"Wrote {target}.\n{_NEXT}")
    elif present == wanted:
        print(f"{target} is up to date.")
    elif _is_unchanged(present):
        write_text(target, wanted)
        print(f"Updated {target}, which another release of racekit wrote.")
    else:
        raise RacekitError(
            f"{target} has changes of your own, and was left as it is. To get this release's, move "
            "it away and run this again. RACEKIT_MODE sets the mode with no change to the file."
        )
    return ExitStatus.NOTHING_FOUND


def source() -> str:
    return (resources.files("racekit") / "recorder" / "racekit.rb").read_text("utf-8")


def sealed(text: str) -> str:
    """With its own checksum as the last line, by which any release can tell it is unchanged."""
    return f"{text}{_SEAL}{hashlib.sha256(text.encode()).hexdigest()[:16]}\n"


def _is_unchanged(text: str) -> bool:
    return text == sealed(text.rpartition(_SEAL)[0])


def _read(path: Path) -> str | None:
    """Git may have changed the line ends, which reading as text undoes."""
    try:
        return path.read_text("utf-8", errors="replace")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise RacekitError(f"cannot read {path}: {error.strerror}.") from None


def _require_application(folder: Path) -> None:
    if _is_application(folder):
        return
    above = next(filter(_is_application, folder.resolve().parents), None)
    advice = f"Try `racekit init rails {above}`." if above else "Give the application's folder."
    raise RacekitError(
        f"{folder.resolve()} is not a Rails application: it has no {_APPLICATION} that defines "
        f"one. {advice}"
    )


def _is_application(folder: Path) -> bool:
    path = folder / _APPLICATION
    return path.is_file() and bool(re.search(r"\bRails\b|\brails\b", _read(path) or ""))
