from celery import Celery

app = Celery("club", broker="memory://")
spool = []


@app.task
def welcome(member_id):
    return member_id


def enqueue(name, *args):
    """The club's own queue, which no probe knows."""
    spool.append((name, *args))
