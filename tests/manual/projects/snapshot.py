"""A worker whose session outlives its jobs, unless MENDED is set."""

import os

import psycopg
import pytest
from celery import Celery
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

engine = create_engine(
    "postgresql+psycopg://",
    creator=lambda: psycopg.connect(os.environ["DSN"]),
    isolation_level="REPEATABLE READ",
)
app, worker_session, indexed = Celery(broker="memory://localhost"), Session(engine), []


@app.task
def index_item(number):
    indexed.extend(
        worker_session.scalars(text("SELECT id FROM items WHERE id = :n"), {"n": number})
    )
    if os.environ.get("MENDED"):
        worker_session.close()


def add_item():
    with engine.begin() as connection:
        connection.execute(text("INSERT INTO items VALUES (1)"))
    index_item.delay(1)


@pytest.fixture(autouse=True)
def items():
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE IF NOT EXISTS items (id int)"))


# BLOCK: def test_a_job_sees_rows
