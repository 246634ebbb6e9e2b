"""Who takes part, and how to tell from the database that each has finished."""

import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

HERE = Path(__file__).parent
GRAPHILE = "graphile-worker@0.17.3"
BATCH_SIZE = 500
PAIRS = {
    "racekit": "Graphile Worker",
    "racekit, unbatched": "Graphile Worker, unbatched",
    "racekit, unbatched, 4 threads": "Graphile Worker, unbatched",
}


@dataclass(frozen=True)
class Contender:
    name: str
    program: tuple
    # Slow contenders get fewer jobs, so that each runs for a second or two.
    jobs: int
    batch_size: int
    table: str
    history: str | None = None
    unfinished: str = "true"
    concurrency: int = 1


def everyone(folder):
    """Installs Graphile Worker into `folder`."""
    npm = ["npm", "install", "--prefix", folder, "--ignore-scripts", "--no-audit", GRAPHILE]
    subprocess.run(npm, check=True, stdout=subprocess.DEVNULL)
    racekit = Contender(
        "racekit", _python("racekit"), 100_000, BATCH_SIZE, "racekit_jobs", "racekit_history"
    )
    graphile = Contender(
        "Graphile Worker",
        ("node", shutil.copy(HERE / "graphile.mjs", folder)),
        100_000,
        BATCH_SIZE,
        "graphile_worker._private_jobs",
        concurrency=24,
    )
    return [
        racekit,
        graphile,
        replace(racekit, name="racekit, unbatched", jobs=4000, batch_size=1),
        # One connection waits for each fsync alone, where Graphile's 24 share them.
        replace(
            racekit, name="racekit, unbatched, 4 threads", jobs=4000, batch_size=1, concurrency=4
        ),
        replace(graphile, name="Graphile Worker, unbatched", jobs=4000, batch_size=1),
        Contender(
            "PgQueuer",
            _python("pgqueuer"),
            15_000,
            BATCH_SIZE,
            "pgqueuer",
            "pgqueuer_log WHERE status = 'successful'",
        ),
        Contender(
            "Procrastinate",
            _python("procrastinate"),
            600,
            1,
            "procrastinate_jobs",
            "procrastinate_jobs WHERE status = 'succeeded'",
            "status <> 'succeeded'",
            concurrency=8,
        ),
        Contender("bare psycopg loop", _python("bare_loop"), 100_000, BATCH_SIZE, "jobs"),
    ]


def _python(library):
    return sys.executable, HERE / f"with_{library}.py"
