"""The lab against isolationtester, a bare psycopg loop, and a bare server start."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import medians

from racekit.lab import scripts
from racekit.lab.experiment import open_experiment
from racekit.lab.strategies import STRATEGIES
from racekit.postgres.sources import Source, open_server

CHECKOUT, DIRECT = scripts.load("checkout"), STRATEGIES["direct"]
RESET = """
    DELETE FROM receipts; DELETE FROM reservations; DELETE FROM orders;
    INSERT INTO orders VALUES (4821, 'pending');
"""
# The worker's BEGIN is left out of the permutations, since psycopg sends it with the SELECT.
SPEC = f"""
setup {{ {RESET} }}
session request
step begin {{ BEGIN; }}
step pay {{ UPDATE orders SET status = 'paid' WHERE id = 4821; }}
step save {{ SAVEPOINT s; }}
step reserve {{ INSERT INTO reservations VALUES (4821); }}
step release {{ RELEASE s; }}
step commit {{ COMMIT; }}
session worker
setup {{ BEGIN; }}
step read {{ SELECT status FROM orders WHERE id = 4821; }}
step receipt {{ INSERT INTO receipts VALUES (4821); }}
step done {{ COMMIT; }}
"""
IMPORT = """
from racekit import Change, Row, Scenario, Sent

scenario = Scenario('''
    CREATE TABLE users (id int PRIMARY KEY);
    CREATE TABLE welcomes (user_id int PRIMARY KEY REFERENCES users);
''')

@scenario.request
def import_users(db, enqueue):
    for user in range({jobs}):
        db.execute("INSERT INTO users VALUES (%s)", [user])
        enqueue(welcome, user)

@scenario.job(depends_on=Change("users"), effects=[Row("welcomes", key="user_id"), Sent("mail")])
def welcome(job, user):
    if job.read.execute("SELECT 1 FROM users WHERE id = %s", [user]).fetchone():
        job.write.execute("INSERT INTO welcomes VALUES (%s)", [user])
        job.send("mail")
"""


def against_isolationtester(server, scratch):
    (tester, *_) = sorted(Path("/usr/lib/postgresql").rglob("isolationtester"), reverse=True)

    def permute(spec):
        done = subprocess.run(
            [tester, scratch.conninfo], input=spec, text=True, capture_output=True, check=True
        )
        return done.stdout.count("starting permutation")

    def verdict():
        assert experiment.explore(DIRECT).anomalies == ["early"]

    def first_verdict():
        with open_experiment(CHECKOUT, server) as fresh:
            assert fresh.explore(DIRECT).anomalies == ["early"]

    with open_experiment(CHECKOUT, server) as experiment:
        times = medians(
            9,
            every=partial(permute, SPEC),
            start_up=partial(permute, SPEC + "permutation read done"),
            verdict=verdict,
            first=first_verdict,
        )
    theirs = times["every"] - times["start_up"]
    print(f"isolationtester, {permute(SPEC)} permutations: {theirs * 1000:.1f} ms")
    print(f"racekit's search: {times['verdict'] * 1000:.1f} ms, {theirs / times['verdict']:.1f}x")
    print(f"  with database, tables and connections made first: {times['first'] * 1000:.0f} ms")


def against_a_bare_loop(server, scratch, rounds=200):
    def job(worker):
        status = worker.execute("SELECT status FROM orders WHERE id = %s", [4821]).fetchone()
        if status == ("paid",):
            worker.execute("INSERT INTO receipts VALUES (%s)", [4821])
        worker.commit()

    def bare():
        for early in (False, True) * rounds:
            admin.execute(RESET)
            with request.transaction():
                request.execute("UPDATE orders SET status = 'paid' WHERE id = %s", [4821])
                with request.transaction():
                    request.execute("INSERT INTO reservations VALUES (%s)", [4821])
                if early:
                    job(worker)
            if not early:
                job(worker)

    def steered():
        assert sum(experiment.explore(DIRECT).schedules for _ in range(rounds)) == 2 * rounds

    with (
        scratch.connect(autocommit=True) as admin,
        scratch.connect() as request,
        scratch.connect() as worker,
        open_experiment(CHECKOUT, server) as experiment,
    ):
        times = medians(7, bare=bare, steered=steered)
    rates = {name: 2 * rounds / seconds for name, seconds in times.items()}
    print(f"bare loop: {rates['bare']:.0f} schedules/s")
    print(f"racekit: {rates['steered']:.0f} schedules/s, {rates['steered'] / rates['bare']:.2f}x")


def cold_start():
    def server_alone():
        with open_server(source=Source.local):
            pass

    def command():
        run = [sys.executable, "-m", "racekit", "run", "checkout", "--postgres", "local"]
        assert subprocess.run(run, capture_output=True).returncode == 1

    times = medians(7, server=server_alone, command=command)
    print(f"initdb, server start and stop: {times['server']:.2f} s")
    print(f"racekit run checkout: {times['command'] - times['server']:.2f} s more")


def independent_jobs():
    def command(status, *arguments):
        def run():
            line = [sys.executable, "-m", "racekit", "run", *arguments, "--postgres", "local"]
            assert subprocess.run(line, capture_output=True).returncode == status

        return run

    with tempfile.TemporaryDirectory() as folder:
        twelve, eight = Path(folder, "twelve.py"), Path(folder, "eight.py")
        twelve.write_text(IMPORT.format(jobs=12))
        eight.write_text(IMPORT.format(jobs=8))
        times = medians(
            5,
            cold=command(1, "checkout"),
            early=command(0, twelve, "--expect", "early"),
            clean=command(0, eight, "--strategy", "after-commit"),
        )
    print(f"12 jobs, direct, early: {times['early'] / times['cold']:.2f} cold runs")
    print(f"8 jobs, after-commit, all clean: {times['clean'] / times['cold']:.2f} cold runs")


def whole_matrix():
    def command(*arguments):
        run = [sys.executable, "-m", "racekit", *arguments, "checkout", "--postgres", "local"]
        return lambda: subprocess.run(run, capture_output=True)

    times = medians(1, matrix=command("matrix")) | medians(5, run=command("run"))
    print(
        f"racekit matrix: {times['matrix']:.1f} s, {times['matrix'] / times['run']:.0f} cold runs"
    )


if __name__ == "__main__":
    with open_server(source=Source.local) as server, server.scratch() as scratch:
        with scratch.connect() as connection:
            connection.execute(CHECKOUT.scenario.setup[0])
        against_isolationtester(server, scratch)
        against_a_bare_loop(server, scratch)
    cold_start()
    independent_jobs()
    whole_matrix()
