"""Every shape of function that a project may name."""

LIMIT = 3


def enqueue(job, *args):
    return "queued"


async def enqueue_async(job, *args):
    return "queued"


class Queue:
    def push(self, job, *args):
        return "queued"

    @staticmethod
    def push_static(job, *args):
        return "queued"

    @classmethod
    def push_class(cls, job, *args):
        return "queued"


default = Queue()
