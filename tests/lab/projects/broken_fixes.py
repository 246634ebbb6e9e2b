"""A checkout with three strategies, each a sound fix with one mistake put in."""

from uuid import uuid4

import racekit
from racekit import Change, Scenario, Sent
from racekit.lab.strategies import job_table
from racekit.probes.databases.psycopg import link_of
from racekit.queue.batch import Batch, Policy

scenario = Scenario("""
    CREATE TABLE orders (id int PRIMARY KEY, status text NOT NULL);
    INSERT INTO orders VALUES (1, 'pending');
""")


@scenario.job(depends_on=Change("orders", "status", to="paid"), effects=[Sent("mail")])
def work(job, key):
    if job.read.execute("SELECT status FROM orders WHERE id = 1").fetchone()[0] == "paid":
        job.send("mail")


@scenario.request
def request(db, enqueue):
    with db.transaction():  # noqa: SIM117
        with db.transaction():
            db.execute("UPDATE orders SET status = 'paid' WHERE id = 1")
            enqueue(work, 1)


class FiresOnSavepoint(racekit.Strategy):
    name = "fires-on-savepoint"

    def enqueue(self, call):
        link = link_of(call.db)
        link.prepare_callbacks()
        link.level.on_close[self] = lambda: link.ready.append(call.publish)


class MarksFirst(job_table.Outbox):
    name = "marks-first"

    def poll(self, poller):
        taken = []
        Batch(poller.db, Policy(), uuid4()).run(taken.append)
        for job in taken:
            poller.publish(job.payload, job.message_id)
        return bool(taken)


class NoLock(job_table.PgQueue):
    name = "no-lock"

    def install(self, db):
        super().install(db)
        (sql,) = db.execute("SELECT pg_get_functiondef('racekit_claim'::regproc)").fetchone()
        db.execute(sql.replace("FOR UPDATE SKIP LOCKED", "").encode())
