"""A timer starts a sweep while the last one still runs. Both find the same reminder due."""

from racekit import Change, Scenario, Sent

scenario = Scenario("""
    CREATE TABLE reminders (id int PRIMARY KEY, state text NOT NULL);
    INSERT INTO reminders VALUES (7, 'due');
""")


@scenario.request(times=2)
def sweep(db, enqueue):
    # With FOR UPDATE SKIP LOCKED, each reminder would go to one sweep.
    for (reminder_id,) in db.execute("SELECT id FROM reminders WHERE state = 'due'").fetchall():
        enqueue(remind, reminder_id)
        db.execute("UPDATE reminders SET state = 'queued' WHERE id = %s", [reminder_id])
    db.commit()


@scenario.job(depends_on=Change("reminders", "state", to="queued"), effects=[Sent("mail")])
def remind(job, reminder_id):
    job.send("mail", subject=f"Reminder {reminder_id}")
