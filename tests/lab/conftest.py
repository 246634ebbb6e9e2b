import textwrap
from contextlib import ExitStack

import pytest

from racekit.lab import scripts
from racekit.lab.experiment import open_experiment

HEADER = """\
from racekit import Change, Row, Scenario, Sent

scenario = Scenario('''
    CREATE TABLE orders (id int PRIMARY KEY, status text NOT NULL, email text);
    CREATE TABLE stock (id int PRIMARY KEY, units int);
    INSERT INTO orders VALUES (1, 'pending', 'a@example.com'), (2, 'pending', 'b@example.com');
    INSERT INTO stock VALUES (1, 10);
    {setup}
''')
paid_job = scenario.job(depends_on=Change("orders", "status", to="paid"), effects=[Sent("mail")])
PAY = "UPDATE orders SET status = 'paid' WHERE id = 1"
STATUS = "SELECT status FROM orders WHERE id = 1"
"""
REQUEST = """
@scenario.request
def request(db, enqueue):
    with db.transaction():
        db.execute(PAY)
        enqueue(work, 1)
"""
JOB = """
@paid_job
def work(job, key):
    if job.read.execute(STATUS).fetchone()[0] == "paid":
        job.send("mail")
"""


@pytest.fixture
def experiment(server):
    with ExitStack() as stack:
        yield lambda name, **options: stack.enter_context(
            open_experiment(scripts.load(str(name)), server, **options)
        )


@pytest.fixture
def shop(tmp_path, experiment):
    """An experiment on a small shop, with its request, its job or more tables replaced."""

    def build(request=REQUEST, job=JOB, setup="", extra="", **options):
        path = tmp_path / "shop.py"
        parts = HEADER.format(setup=setup), textwrap.dedent(request), textwrap.dedent(job), extra
        path.write_text("\n".join(parts))
        return experiment(path, **options)

    return build
