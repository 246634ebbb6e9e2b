"""The last job of a batch reports it done. When two overlap, neither is the last."""

from racekit import Scenario

scenario = Scenario("""
    CREATE TABLE batches (id int PRIMARY KEY, state text NOT NULL);
    CREATE TABLE parts (id int PRIMARY KEY, batch_id int NOT NULL, done bool NOT NULL);
    INSERT INTO batches VALUES (1, 'new');
    INSERT INTO parts VALUES (1, 1, false), (2, 1, false);
""")


@scenario.request
def start_batch(db, enqueue):
    with db.transaction():
        db.execute("UPDATE batches SET state = 'started' WHERE id = 1")
        enqueue(convert, 1)
        enqueue(convert, 2)


@scenario.job
def convert(job, part_id):
    # If each job first locked the batch's row FOR UPDATE, the second would see the first's work.
    job.write.execute("UPDATE parts SET done = true WHERE id = %s", [part_id])
    if not job.write.execute("SELECT 1 FROM parts WHERE NOT done").fetchone():
        job.send("mail", subject="Your batch is done")


@scenario.check
def the_batch_is_reported_once(db, sent):
    assert len(sent) == 1, f"{len(sent)} mails were sent, and not 1"
