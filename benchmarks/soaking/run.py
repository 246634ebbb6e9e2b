"""One soak: starts everything, and deals out faults as the count of jobs run passes marks."""

import itertools
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
from psycopg.conninfo import make_conninfo

from benchmarks.soaking.audit import audit
from benchmarks.soaking.crew import Crew
from benchmarks.soaking.traffic import PRODUCERS, Traffic
from racekit import queue
from racekit.postgres import binaries
from racekit.postgres.account import SystemAccount
from racekit.postgres.cluster import CLUSTER_SUFFIX, Cluster
from racekit.postgres.dsn import libpq_variables_hidden
from racekit.postgres.signals import cleanup_stack, unwind_on_termination
from racekit.postgres.sources import MISSING, NoServerError
from racekit.postgres.workspace import workspace

DURABLE = {"fsync": "on", "synchronous_commit": "on", "full_page_writes": "on"}
# An aimed kill always comes between a job's effect and its commit. A blind one can come anywhere.
ROUND = [("aimed", "work")] * 2 + [("aimed", "relay"), ("blind", "work"), ("blind", "relay")]
# Under an alarm RabbitMQ reads nothing, so a kill then loses all that was sent without a confirm.
OUTAGES = [("alarm and kill", "broker"), ("kill", "broker"), ("alarm", "broker")]
FEWEST_JOBS_PER_FAULT = 200
PATIENCE_SECONDS = 120
# No unique constraint on the effects, which would hide a repeat.
TABLES = "CREATE TABLE orders (n int PRIMARY KEY); CREATE TABLE effects (role text, n int)"
FAILED_PUBLISHES = "SELECT sum(failures) FROM racekit_history WHERE queue = 'relay'"
SERVING = """
    SELECT application_name FROM pg_stat_activity
    WHERE query ~ 'BEGIN|racekit_jobs|effects|COMMIT'
"""


def soak(rabbitmq, *, jobs, rounds, crashes, outages, seed):
    """Returns figures, and counts of faults that should all be 0."""
    faults = ROUND * rounds + [("crash", "server")] * crashes
    faults += itertools.islice(itertools.cycle(OUTAGES), outages)
    random.Random(seed).shuffle(faults)
    step = jobs // (len(faults) + 2)
    if step < FEWEST_JOBS_PER_FAULT:
        raise ValueError(f"these faults need {(len(faults) + 2) * FEWEST_JOBS_PER_FAULT} jobs")
    with unwind_on_termination(), libpq_variables_hidden(), cleanup_stack() as stack:
        run = _Run(stack, rabbitmq, jobs, seed)
        started = time.monotonic()
        for number, (how, role) in enumerate(faults, 1):
            run.traffic.allowed = (number + 1) * step
            run.wait_for_runs("work", number * step)
            run.strike(how, role, then_allow=(number + 2) * step)
        run.finish()
        return run.results(Counter(faults), time.monotonic() - started)


@contextmanager
def _cluster():
    account = SystemAccount.for_server()
    with workspace(account) as folder:
        bindir = binaries.find_installed()
        if not bindir and (embedded := binaries.find_embedded()):
            bindir = binaries.embedded_within_reach(embedded, account, folder)
        if not bindir:
            raise NoServerError(MISSING[None])
        cluster = Cluster(bindir, folder / f"soak{CLUSTER_SUFFIX}", account)
        try:
            cluster.create()
            cluster.start(DURABLE)
            yield cluster, folder
        finally:
            cluster.stop()


class _Run:
    def __init__(self, stack, rabbitmq, jobs, seed):
        self._rabbitmq = rabbitmq
        self._jobs, self._chance, self._aimed_at = jobs, random.Random(seed), []
        self._cluster, self._folder = stack.enter_context(_cluster())
        self._dsn = make_conninfo(dbname="postgres", **self._cluster.params)
        self._db = psycopg.connect(self._dsn, autocommit=True)
        stack.callback(lambda: self._db.close())
        queue.install(self._db)
        self._db.execute(TABLES)
        # Counting the history instead would take longer than the jobs do.
        (self._folder / "runs").touch()
        self._new_runs, self._runs = stack.enter_context((self._folder / "runs").open()), Counter()
        threads = stack.enter_context(ThreadPoolExecutor(PRODUCERS + 1))
        self.traffic = Traffic(self._dsn, rabbitmq.url, self._folder.name, jobs, seed)
        stack.callback(self.traffic.ended.set)
        self._crew = Crew(self._dsn, self._folder, rabbitmq.url)
        stack.callback(self._crew.close)
        self._crew.start()
        self._producers = [threads.submit(self.traffic.produce, n) for n in range(PRODUCERS)]
        self._consumer = threads.submit(self.traffic.consume)
        self._wait_for_crew()

    def wait_for_runs(self, role, count):
        self._wait(f"{count} runs of {role}", lambda: self._count_runs()[role] >= count)

    def strike(self, how, role, *, then_allow):
        if role == "broker":
            self._disrupt_broker(how, then_allow)
            return
        if how == "blind":
            self._crew.kill_and_replace(self._chance.choice(self._crew.pids(role)))
            return
        if how == "crash":
            # A worker that has not started takes a missing server for a wrong DSN, and exits.
            self._wait_for_crew()
        roles = ("work", "relay") if how == "crash" else (role,)
        for each in roles:
            (self._folder / f"hold.{each}").touch()
        self.traffic.allowed = then_allow
        self._wait("a job in hand", lambda: len(self._held()) == len(roles))
        if how == "crash":
            self._crash()
        for held in self._held():
            _, its_role, pid, number = held.name.split(".")
            self._aimed_at.append((its_role, int(number)))
            if how == "aimed":
                self._crew.kill_and_replace(int(pid))
            held.unlink()

    def finish(self):
        self.traffic.allowed = self._jobs
        self._wait("the producers", lambda: all(each.done() for each in self._producers))
        self._wait("an empty table", lambda: not self._value("SELECT EXISTS (TABLE racekit_jobs)"))
        self.traffic.drain()
        for thread in (*self._producers, self._consumer):
            thread.result(PATIENCE_SECONDS)

    def results(self, dealt, seconds):
        lines = (self._folder / "runs").read_text().splitlines()
        runs = Counter((role, int(number)) for role, number in map(str.split, lines))
        again = Counter(role for role, _ in (runs - Counter(runs.keys())).elements())
        recoveries = (self._folder / "soak.log").read_text().count("automatic recovery in progress")
        figures = {
            "seconds": round(seconds),
            "jobs worked": sum(role == "work" for role, _ in runs),
            "messages relayed": sum(role == "relay" for role, _ in runs),
            "jobs and messages rolled back": 2 * len(self.traffic.rolled_back),
            "workers killed": dealt["aimed", "work"] + dealt["blind", "work"],
            "relays killed": dealt["aimed", "relay"] + dealt["blind", "relay"],
            "server recoveries": recoveries,
            "kills of RabbitMQ": dealt["kill", "broker"] + dealt["alarm and kill", "broker"],
            "memory alarms": dealt["alarm", "broker"] + dealt["alarm and kill", "broker"],
            "publishes that failed and were retried": self._value(FAILED_PUBLISHES),
            "jobs held between effect and commit for a fault": len(self._aimed_at),
            "jobs run again": again["work"],
            "messages published again": again["relay"],
            "repeats dropped by the consumer": self.traffic.repeats_dropped,
        }
        faults = audit(self._db, self._jobs, runs, self._aimed_at)
        faults["crashes without a recovery"] = dealt["crash", "server"] - recoveries
        return figures, faults

    def _disrupt_broker(self, how, then_allow):
        broker = self._rabbitmq
        if "alarm" in how:
            broker.set_memory_alarm(raised=True)
        relayed = self._count_runs()["relay"]
        self.traffic.allowed = then_allow
        if "alarm" in how:
            self._wait("a blocked relay", broker.is_blocking_a_publisher)
        else:
            self.wait_for_runs("relay", relayed + 1)
        if "kill" in how:
            broker.kill()
            broker.start()
        else:
            broker.set_memory_alarm(raised=False)

    def _crash(self):
        # An immediate shutdown: no checkpoint, and whatever is only in shared memory is lost.
        self._cluster.stop()
        self._db.close()
        self._cluster.start(DURABLE)
        self._db = psycopg.connect(self._dsn, autocommit=True)

    def _count_runs(self):
        self._runs.update(line.partition(" ")[0] for line in self._new_runs)
        return self._runs

    def _held(self):
        return list(self._folder.glob("held.*"))

    def _wait_for_crew(self):
        absent = set(self._crew.names.values())

        def all_seen():
            absent.difference_update(name for (name,) in self._db.execute(SERVING))
            return not absent

        self._wait("every process to connect", all_seen)

    def _value(self, sql):
        return self._db.execute(sql).fetchone()[0]

    def _wait(self, what, condition):
        """Gives up only when no job has run for a while, so that a slow machine is no fault."""
        progress = None
        while not condition():
            if (runs := self._count_runs().total()) != progress:
                progress, deadline = runs, time.monotonic() + PATIENCE_SECONDS
            for thread in (*self._producers, self._consumer):
                if thread.done():
                    thread.result()
            if (exited := self._crew.exited()) or time.monotonic() > deadline:
                why = "a process exited by itself" if exited else "stalled"
                log = self._crew.log.read_text()[-3000:]
                raise RuntimeError(f"{why} while waiting for {what}:\n{log}")
            time.sleep(0.05)
