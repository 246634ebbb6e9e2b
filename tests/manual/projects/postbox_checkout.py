import sqlite3

import postbox

import racekit

with racekit.no_enqueue_in_transaction(), sqlite3.connect(":memory:") as db:
    db.execute("CREATE TABLE orders (status)")
    db.execute("INSERT INTO orders VALUES ('paid')")
    postbox.Client().send("send_receipt", 7)
