"""Dead tuples against job rate, measured with autovacuum on, beside the doctor's projection.

Takes three minutes, and writes reports/dead-tuples.svg. It needs the programs of PostgreSQL 15 or
later, and matplotlib, which racekit does not depend on:

    uv pip install -p .venv/bin/python matplotlib
"""

import statistics
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
from matplotlib import rc_context
from matplotlib.figure import Figure

from racekit.doctor.vacuum import Autovacuum, project_rate
from racekit.postgres.account import SystemAccount
from racekit.postgres.binaries import find_installed
from racekit.postgres.cluster import THROWAWAY_SETTINGS, Cluster
from racekit.postgres.signals import unwind_on_termination
from racekit.postgres.workspace import workspace

RATES = (20, 100, 300, 1000)
# The default naptime of 60 s would need half an hour for as many cycles.
NAPTIME, KEEP, SECONDS, TICKS_A_SECOND = 5, 360, 150, 4
DELETE, KEPT = "delete finished rows", f"keep them {KEEP // 60} minutes"
PLOT = Path(__file__).parents[1] / "reports" / "dead-tuples.svg"

TABLE = """
    CREATE TABLE jobs (id bigint PRIMARY KEY, status text NOT NULL, payload text NOT NULL);
    CREATE INDEX ON jobs (id) WHERE status = 'pending'
"""
INSERT = """
    INSERT INTO jobs SELECT id, %s, repeat('x', 180) FROM generate_series(%s::int, %s::int) id
"""
SET_STATUS = "UPDATE jobs SET status = %s WHERE id BETWEEN %s AND %s"
REMOVE = "DELETE FROM jobs WHERE id BETWEEN %s AND %s"
SAMPLE = "SELECT n_dead_tup, autovacuum_count FROM pg_stat_user_tables"


class Load:
    """One jobs table, in a database of its own."""

    def __init__(self, db, policy, rate):
        self.db, self.policy, self.rate = db, policy, rate
        keep, updates = (KEEP, 2) if policy == KEPT else (0, 1)
        self.projected = project_rate(rate, keep, updates, Autovacuum(naptime_seconds=NAPTIME))
        self.kept = self.last_id = rate * keep
        self.highest = {}
        db.execute(TABLE)
        db.execute(INSERT, ["done", 1, self.kept])
        db.execute("VACUUM ANALYZE")

    def tick(self):
        first, last = self.last_id + 1, self.last_id + self.rate // TICKS_A_SECOND
        self.last_id = last
        self.db.execute(INSERT, ["pending", first, last])
        self.db.execute(SET_STATUS, ["running", first, last])
        if self.kept:
            self.db.execute(SET_STATUS, ["done", first, last])
        self.db.execute(REMOVE, [first - self.kept, last - self.kept])
        # Statistics can lag by a second, which is a large part of so short a naptime.
        self.db.execute("SELECT pg_stat_force_next_flush()")
        dead, vacuums = self.db.execute(SAMPLE).fetchone()
        self.highest[vacuums] = max(dead, self.highest.get(vacuums, 0))

    @property
    def peaks(self):
        """One for each whole cycle: the first began with the load, and the last was cut short."""
        return list(self.highest.values())[1:-1]


@contextmanager
def server():
    bindir = find_installed() or sys.exit("PostgreSQL is not installed.")
    account = SystemAccount.for_server()
    with unwind_on_termination(), workspace(account) as directory:
        cluster = Cluster(bindir, directory / "main.cluster", account)
        try:
            cluster.create()
            autovacuum = {"autovacuum": "on", "autovacuum_naptime": str(NAPTIME)}
            cluster.start(THROWAWAY_SETTINGS | autovacuum)
            yield lambda name: psycopg.connect(**cluster.params, dbname=name, autocommit=True)
        finally:
            cluster.stop()


def run(connect):
    loads = []
    with connect("postgres") as admin:
        print("PostgreSQL", admin.info.parameter_status("server_version"))
        for policy in (DELETE, KEPT):
            for rate in RATES:
                name = f"load_{len(loads)}"
                admin.execute(f"CREATE DATABASE {name}")
                loads.append(Load(connect(name), policy, rate))
    start, worst_lag = time.monotonic(), 0
    for tick in range(SECONDS * TICKS_A_SECOND):
        lag = time.monotonic() - start - tick / TICKS_A_SECOND
        worst_lag = max(worst_lag, lag)
        time.sleep(max(-lag, 0))
        for load in loads:
            load.tick()
    print(f"naptime {NAPTIME} s, for {SECONDS} s; the load fell at most {worst_lag:.2f} s behind")
    for load in loads:
        load.db.close()
    return loads


def show(loads):
    print("| Policy | Jobs/s | Cycles | Median peak | Highest | Projected | Median / projected |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for load in loads:
        median, projected = statistics.median(load.peaks), load.projected.peak_dead
        print(
            f"| {load.policy} | {load.rate:,} | {len(load.peaks)} | {median:,.0f} "
            f"| {max(load.peaks):,} | {projected:,.0f} | {median / projected:.2f} |"
        )


def plot(loads):
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for policy, colour, marker, dashes in (
        (KEPT, "#b34700", "s", "--"),
        (DELETE, "#0060a0", "o", "-"),
    ):
        own = [load for load in loads if load.policy == policy]
        medians = [statistics.median(load.peaks) for load in own]
        below = [median - min(load.peaks) for median, load in zip(medians, own, strict=True)]
        above = [max(load.peaks) - median for median, load in zip(medians, own, strict=True)]
        projected = [load.projected.peak_dead for load in own]
        axes.plot(RATES, projected, dashes, color=colour, linewidth=1, label=f"{policy}: projected")
        style = {"fmt": marker, "color": colour, "markersize": 5, "capsize": 5}
        axes.errorbar(RATES, medians, [below, above], label=f"{policy}: measured", **style)
    axes.set(xscale="log", yscale="log", xlabel="Jobs a second", ylabel="Dead tuples at the peak")
    axes.set_title(f"Median and range of autovacuum's cycles, with a {NAPTIME} s naptime", size=10)
    axes.set_xticks(RATES, [f"{rate:,}" for rate in RATES])
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.minorticks_off()
    axes.grid(color="#e4e4e4")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=9, loc="lower right")
    PLOT.parent.mkdir(exist_ok=True)
    # Text stays text, which keeps the file small.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "racekit"}):
        figure.savefig(PLOT, metadata={"Date": None})


if __name__ == "__main__":
    with server() as connect:
        loads = run(connect)
    show(loads)
    plot(loads)
