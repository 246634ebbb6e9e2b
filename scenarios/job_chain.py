"""One job waits for the request's lock, then enqueues another inside its own transaction."""

from racekit import Change, Row, Scenario, Sent

scenario = Scenario("""
    CREATE TABLE orders (id int PRIMARY KEY, status text NOT NULL);
    CREATE TABLE parcels (order_id int REFERENCES orders);
    INSERT INTO orders VALUES (4821, 'pending');
""")


@scenario.request
def checkout(db, enqueue):
    with db.transaction():
        db.execute("UPDATE orders SET status = 'paid' WHERE id = %s", [4821])
        enqueue(pack, 4821)


@scenario.job(
    depends_on=Change("orders", "status", to="paid"), effects=[Row("parcels", "order_id")]
)
def pack(job, order_id):
    with job.write.transaction():
        paid = "SELECT status = 'paid' FROM orders WHERE id = %s FOR UPDATE"
        if job.write.execute(paid, [order_id]).fetchone()[0]:
            job.write.execute("INSERT INTO parcels VALUES (%s)", [order_id])
            job.enqueue(announce_parcel, order_id)


@scenario.job(depends_on=Change("parcels", key="order_id"), effects=[Sent("mail")])
def announce_parcel(job, order_id):
    if job.read.execute("SELECT 1 FROM parcels WHERE order_id = %s", [order_id]).fetchone():
        job.send("mail", subject=f"Order {order_id} has shipped")
