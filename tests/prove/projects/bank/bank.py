"""An application whose tests run on a database that has other people's rows in it."""

import json
import os

from celery import Celery
from sqlalchemy import create_engine, text

engine = create_engine(os.environ["BANK_URL"], connect_args=json.loads(os.environ["BANK_LOGIN"]))
app = Celery(broker="memory://localhost")
STATUS = text("SELECT status FROM accounts WHERE id = 1")


def status():
    with engine.connect() as db:
        return db.scalar(STATUS)


@app.task
def write_letter():
    with engine.begin() as db:
        if db.scalar(STATUS) == "closed":
            db.execute(text("INSERT INTO letters (status) VALUES ('closed')"))


def close_account(db, job=write_letter, *arguments):
    with db.begin_nested() if db.in_transaction() else db.begin():
        db.execute(text("UPDATE accounts SET status = 'closed' WHERE id = 1"))
        job.delay(*arguments)


def close_account_safely(db, job=write_letter, *arguments):
    with db.begin():
        db.execute(text("UPDATE accounts SET status = 'closed' WHERE id = 1"))
    job.delay(*arguments)
