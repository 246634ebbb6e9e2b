"""The events that the readers make of some files, before the checker sees them."""

from pathlib import Path

from racekit.logs import AnalysisOptions, engine
from racekit.logs.loading import Loader

RECORDED = Path(__file__).parent / "recorded"


def events(columns: str, *paths: Path) -> list[tuple]:
    with engine.connect() as database:
        Loader(database, [str(path) for path in paths], AnalysisOptions()).load()
        return database.execute(
            f"SELECT {columns} FROM events WHERE kind IS NOT NULL ORDER BY file, line, stamp"
        ).fetchall()


def write(path: Path, lines) -> Path:
    path.write_text("".join(f"{line}\n" for line in lines))
    return path
