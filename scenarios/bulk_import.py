"""An import enqueues a job for each new row. Any of them can run first and find nothing."""

from racekit import Change, Scenario, Sent

scenario = Scenario("""
    CREATE TABLE contacts (id serial PRIMARY KEY, email text NOT NULL);
""")


@scenario.request
def import_contacts(db, enqueue):
    emails = ["a@example.com", "b@example.com", "c@example.com"]
    with db.transaction():
        insert = "INSERT INTO contacts (email) SELECT unnest(%s::text[]) RETURNING id"
        for (contact_id,) in db.execute(insert, [emails]).fetchall():
            enqueue(invite, contact_id)


@scenario.job(depends_on=Change("contacts"), effects=[Sent("mail")])
def invite(job, contact_id):
    contact = job.read.execute("SELECT email FROM contacts WHERE id = %s", [contact_id]).fetchone()
    if contact:
        job.send("mail", to=contact[0])
