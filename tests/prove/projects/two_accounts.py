"""An application script whose jobs each add one to an account. A test appends its settings."""

import dramatiq
from dramatiq.brokers.stub import StubBroker
from sqlalchemy import create_engine, text

PAIRS = [(1, 1), (2, 2), (3, 3), (4, 4)]
"""For each job, the account that it reads and the one that it writes."""
LEVEL = "READ COMMITTED"


def start(database):
    engine = create_engine("postgresql+psycopg://", creator=database.connect, isolation_level=LEVEL)
    with engine.begin() as db:
        db.execute(text("CREATE TABLE accounts (id int PRIMARY KEY, n int)"))
        db.execute(text("INSERT INTO accounts SELECT generate_series(1, 4), 0"))

    @dramatiq.actor(broker=StubBroker())
    def add_one(source, target):
        with engine.begin() as db:
            n = db.scalar(text("SELECT n FROM accounts WHERE id = :id"), {"id": source})
            db.execute(
                text("UPDATE accounts SET n = :n WHERE id = :id"), {"n": n + 1, "id": target}
            )

    def action():
        for pair in PAIRS:
            add_one.send(*pair)

    def check():
        with engine.begin() as db:
            assert db.scalar(text("SELECT sum(n) FROM accounts")) >= len(PAIRS)

    return action, check
