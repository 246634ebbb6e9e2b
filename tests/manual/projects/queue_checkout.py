import os

import psycopg

import shop.jobs

with psycopg.connect(os.environ["DSN"]) as db:
    shop.jobs.checkout(db, 7)
