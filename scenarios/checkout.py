"""Checkout marks an order paid. The receipt job finds it unpaid, and skips it in silence."""

from racekit import Change, Row, Scenario, Sent

scenario = Scenario("""
    CREATE TABLE orders (id int PRIMARY KEY, status text NOT NULL);
    CREATE TABLE reservations (order_id int REFERENCES orders);
    CREATE TABLE receipts (order_id int REFERENCES orders);
    INSERT INTO orders VALUES (4821, 'pending');
""")


@scenario.request
def checkout(db, enqueue):
    with db.transaction():
        db.execute("UPDATE orders SET status = 'paid' WHERE id = %s", [4821])
        reserve_stock(db, enqueue, 4821)


def reserve_stock(db, enqueue, order_id):
    with db.transaction():
        db.execute("INSERT INTO reservations VALUES (%s)", [order_id])
    enqueue(send_receipt, order_id)


@scenario.job(
    depends_on=Change("orders", "status", to="paid"),
    effects=[Row("receipts", key="order_id"), Sent("mail")],
)
def send_receipt(job, order_id):
    order = job.read.execute("SELECT status FROM orders WHERE id = %s", [order_id]).fetchone()
    if order[0] != "paid":
        return
    job.write.execute("INSERT INTO receipts VALUES (%s)", [order_id])
    job.send("mail", subject=f"Receipt {order_id}")
