from mill.jobs import grind
from mill.models import Sack


def start(pk):
    return grind.delay(pk)


def ticket_for(pk):
    return start(pk).id


def record_and_start():
    grind.delay(Sack.objects.create().pk)


def try_to_record():
    try:
        record_and_start()
    except OSError:
        return "later"
    return "now"
