"""A price is cut. The indexing job succeeds, and copies the old price to the search index."""

from racekit import Change, Scenario, Sent

scenario = Scenario("""
    CREATE TABLE products (id int PRIMARY KEY, price int NOT NULL);
    INSERT INTO products VALUES (7, 100);
""")


@scenario.request
def cut_price(db, enqueue):
    db.execute("UPDATE products SET price = 80 WHERE id = %s", [7])
    enqueue(reindex, 7)
    db.commit()


@scenario.job(depends_on=Change("products", "price", to=80), effects=[Sent("search", price=80)])
def reindex(job, product_id):
    product = job.read.execute("SELECT price FROM products WHERE id = %s", [product_id]).fetchone()
    job.send("search", price=product[0])
