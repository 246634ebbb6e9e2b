import threading

from asgiref.sync import async_to_sync, sync_to_async
from django.contrib.auth.models import Group
from django.contrib.sessions.backends.cache import SessionStore
from django.core.cache import cache, caches
from django.core.mail import send_mail
from django.db import transaction


@transaction.atomic
def edit(then):
    Group.objects.create(name="editors")
    then()


def deletes():
    cache.delete("menu")


def sets_many():
    caches["dummy"].set_many({"menu": 1, "footer": 2})


@async_to_sync
async def clears():
    await cache.aclear()


def deletes_on_commit():
    transaction.on_commit(lambda: cache.delete("menu"))


def sets_in_the_database():
    caches["table"].set("menu", 1)


def counts_and_reads():
    cache.add("edits", 0)
    cache.incr("edits")
    cache.get("menu")


def saves_a_session():
    SessionStore().create()
    SessionStore().delete("old")


@async_to_sync
async def awaits_a_query():
    await sync_to_async(Group.objects.count)()


def starts_a_thread_on_commit():
    transaction.on_commit(lambda: in_a_thread(deletes))


def in_a_thread(work):
    (thread := threading.Thread(target=work)).start()
    thread.join()


def deletes_in_a_thread():
    in_a_thread(deletes)


def mails():
    send_mail("Edited", "", "site@example.com", ["editor@example.com"])
