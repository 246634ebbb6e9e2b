"""Each function gives a client, `send(name, argument)`, which returns an id, and `queued()`."""

from orders import CASE, NAME, PAY, REDIS, db

import racekit


def on_celery():
    import base64
    import json

    import redis
    from celery import Celery

    client = Celery(broker=REDIS)
    client.conf.task_default_queue = NAME

    def body(argument):
        pass

    tasks = {n: client.task(name=n)(body) for n in ("a", "urgent")}

    def send(name, argument):
        return tasks[name].delay(argument).id

    def queued():
        messages = map(json.loads, redis.from_url(REDIS).lrange(NAME, 0, -1))

        def first(message):
            return json.loads(base64.b64decode(message["body"]))[0][0]

        return {message["headers"]["id"]: first(message) for message in messages}

    return client, send, queued


def on_rq():
    import redis
    import rq

    client = rq.Queue(NAME, connection=redis.from_url(REDIS))

    def send(name, argument):
        return client.enqueue(name, argument).id

    def queued():
        return {job.id: job.args[0] for job in client.jobs}

    return client, send, queued


def on_dramatiq():
    import dramatiq
    from dramatiq.brokers.stub import StubBroker

    client = StubBroker()
    actors = {n: dramatiq.actor(print, actor_name=n, broker=client) for n in ("a", "urgent")}

    def send(name, argument):
        return actors[name].send(argument).message_id

    def queued():
        messages = map(dramatiq.Message.decode, client.queues["default"].queue)
        return {message.message_id: message.args[0] for message in messages}

    return client, send, queued


def on_huey():
    import huey

    client = huey.RedisHuey(NAME, url=REDIS)
    tasks = {n: client.task(name=n)(lambda argument: None) for n in ("a", "urgent")}

    def send(name, argument):
        return tasks[name](argument).id

    def queued():
        return {task.id: task.args[0] for task in client.pending()}

    return client, send, queued


client, send, queued = globals()[CASE]()

racekit.defer_enqueues(client, immediate=["urgent"])
with racekit.no_enqueue_in_transaction():
    with db.transaction(force_rollback=True):
        db.execute(PAY)
        send("a", "dropped")
    with db.transaction():
        db.execute(PAY)
        held = send("a", argument := ["as sent"])
        argument.clear()
        assert queued() == {}
assert queued() == {held: ["as sent"]}
with db.transaction(force_rollback=True):
    send("urgent", 1)
    with racekit.enqueue_now():
        send("a", 2)
send("a", 3)
assert len(queued()) == 4
