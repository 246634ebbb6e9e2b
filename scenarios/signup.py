"""Sign-up inserts a user. The welcome job finds no such row, and raises."""

from racekit import Change, Scenario, Sent

scenario = Scenario("""
    CREATE TABLE users (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, email text NOT NULL);
""")


@scenario.request
def sign_up(db, enqueue):
    with db.transaction():
        insert = "INSERT INTO users (email) VALUES (%s) RETURNING id"
        (user_id,) = db.execute(insert, ["new@example.com"]).fetchone()
        enqueue(send_welcome, user_id)


@scenario.job(depends_on=Change("users"), effects=[Sent("mail")])
def send_welcome(job, user_id):
    user = job.read.execute("SELECT email FROM users WHERE id = %s", [user_id]).fetchone()
    if user is None:
        raise LookupError(f"no user {user_id}")
    job.send("mail", to=user[0])
