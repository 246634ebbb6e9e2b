"""The table and the connection that each case starts with. Its arguments name the servers."""

import sys

import psycopg
from psycopg.conninfo import conninfo_to_dict

CASE, CONNINFO, REDIS, NAME = sys.argv[1:]
PARAMS, calls = conninfo_to_dict(CONNINFO), []
db = psycopg.connect(CONNINFO, autocommit=True)
db.execute("CREATE TABLE orders (id int PRIMARY KEY, status text, note text)")
db.execute("INSERT INTO orders VALUES (1, 'pending'), (2, 'paid')")
PAY = "UPDATE orders SET status = 'paid'"
