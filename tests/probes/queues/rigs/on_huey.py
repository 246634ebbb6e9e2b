import sys

from huey import RedisHuey

from tests.probes.queues.rigs.common import MODE, REDIS_URL, body

huey = RedisHuey(url=REDIS_URL, immediate=MODE == "inline", blocking=False)


@huey.task(retries=1)
def receipt(value):
    body(value)


mock_point = sys.modules[__name__], "receipt"


def send(value):
    receipt(value)


def send_later(value):
    receipt.schedule((value,), delay=600)


def work(wait):
    while task := huey.dequeue():
        huey.execute(task)
