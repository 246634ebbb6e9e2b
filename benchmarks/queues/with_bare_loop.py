"""The limit: one DELETE a batch, with no history, retries, run times or crash counts."""

import json

import psycopg
from roles import arguments, perform, play

INSTALL = "CREATE TABLE jobs (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, payload json)"
ENQUEUE = """
    WITH added AS (INSERT INTO jobs (payload) SELECT json_array_elements(%s::json))
    SELECT pg_notify('jobs', '')
"""
TAKE = """
    WITH taken AS (
        DELETE FROM jobs
        WHERE id = ANY (ARRAY(SELECT id FROM jobs ORDER BY id LIMIT %s FOR UPDATE SKIP LOCKED))
        RETURNING payload
    )
    SELECT json_agg(payload) FROM taken
"""


def enqueue_many(payloads):
    db.execute(ENQUEUE, [json.dumps(payloads)])


def work():
    db.execute("LISTEN jobs")
    db.execute("SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off")
    while True:
        with db.transaction():
            ((payloads,),) = db.execute(TAKE, [batch_size])
            for payload in payloads or ():
                perform(payload)
        if not payloads:
            list(db.notifies(timeout=1, stop_after=1))


url, batch_size, _ = arguments()
db = psycopg.connect(url, autocommit=True)
play(
    install=lambda: db.execute(INSTALL),
    enqueue_many=enqueue_many,
    enqueue=lambda payload: enqueue_many([payload]),
    work=work,
)
