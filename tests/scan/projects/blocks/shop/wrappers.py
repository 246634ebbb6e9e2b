from contextlib import ContextDecorator, contextmanager
from functools import partial, wraps

from django.db import connection, transaction


@contextmanager
def traced_atomic():
    with transaction.atomic():
        yield


@contextmanager
def timed():
    yield


def retrying(times):
    def decorate(function):
        @wraps(function)
        def call(*args, **kwargs):
            for _ in range(times):
                with traced_atomic():
                    return function(*args, **kwargs)

        return call

    return decorate


def logged(function):
    @wraps(function)
    def call(*args, **kwargs):
        return function(*args, **kwargs)

    return call


def on_commit_only(function):
    def call(*args):
        transaction.on_commit(partial(function, *args))

    return call


def in_transaction(work):
    with transaction.atomic():
        work()


def call_event(function, *args):
    if connection.in_atomic_block:
        transaction.on_commit(lambda: function(*args))
    else:
        function(*args)


class Locked(ContextDecorator):
    def __enter__(self):
        self.block = transaction.atomic()
        self.block.__enter__()

    def __exit__(self, *error):
        return self.block.__exit__(*error)
