"""The job reads FOR UPDATE, so it waits for the commit. Only that lock keeps it right."""

from racekit import Change, Row, Scenario, Sent

scenario = Scenario("""
    CREATE TABLE orders (id int PRIMARY KEY, status text NOT NULL);
    CREATE TABLE receipts (order_id int REFERENCES orders);
    INSERT INTO orders VALUES (4821, 'pending');
""")


@scenario.request
def checkout(db, enqueue):
    with db.transaction():
        db.execute("UPDATE orders SET status = 'paid' WHERE id = %s", [4821])
        enqueue(send_receipt, 4821)


@scenario.job(
    depends_on=Change("orders", "status", to="paid"),
    effects=[Row("receipts", key="order_id"), Sent("mail")],
)
def send_receipt(job, order_id):
    locked = "SELECT status FROM orders WHERE id = %s FOR UPDATE"
    if job.write.execute(locked, [order_id]).fetchone()[0] != "paid":
        return
    job.write.execute("INSERT INTO receipts VALUES (%s)", [order_id])
    job.send("mail", subject=f"Receipt {order_id}")
