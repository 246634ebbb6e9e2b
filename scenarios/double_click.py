"""Pay is clicked twice. Both requests find the order pending, and the customer gets two mails."""

from racekit import Change, Scenario, Sent

scenario = Scenario("""
    CREATE TABLE orders (id int PRIMARY KEY, status text NOT NULL);
    INSERT INTO orders VALUES (4821, 'pending');
""")


@scenario.request(times=2)
def pay(db, enqueue):
    # With FOR UPDATE, the second request would wait here, and then find the order paid.
    order = db.execute("SELECT status FROM orders WHERE id = %s", [4821]).fetchone()
    if order[0] == "pending":
        db.execute("UPDATE orders SET status = 'paid' WHERE id = %s", [4821])
        enqueue(send_receipt, 4821)
    db.commit()


@scenario.job(depends_on=Change("orders", "status", to="paid"), effects=[Sent("mail")])
def send_receipt(job, order_id):
    job.send("mail", subject=f"Receipt {order_id}")
