from celery import Celery
from django.core.cache import cache
from django.core.mail import send_mail
from django.db import connection, transaction

from lending.models import Book, Branch, Hold

app = Celery(broker="memory://localhost", backend="cache+memory://")


@app.task
def reads(number):
    Book.objects.get(id=number)


@app.task
def idles(*results):
    pass


@app.task
def cancels_holds(number):
    for hold in Hold.objects.filter(book_number=number):
        hold.delete()


@app.task
def counts_holds(number):
    Hold.objects.filter(book_number=number).count()


@app.task
def counts_branches(number):
    Branch.objects.count()


@app.task
def welcomes(number):
    send_mail(Branch.objects.get_or_create(id=1)[0].name, "", None, ["reader@example.com"])


@app.task
def caches(number):
    cache.get_or_set(f"book {number}", lambda: Book.objects.get(id=number).state)


@app.task
def marks_in_the_cache(number):
    cache.set("lent", True)


@app.task
def takes_a_cache_lock(number):
    if cache.add("lock", 1):
        Branch.objects.count()
        cache.delete("lock")


@app.task
def locks(number):
    with transaction.atomic():
        Book.objects.select_for_update().get(id=number)


@app.task
def names_its_database(number):
    with connection.cursor() as cursor:
        cursor.execute(f"DELETE FROM {connection.settings_dict['NAME']}.lending_hold")


@app.task
def after_a_scan(number):
    reads(number)


@app.task
def from_a_fixture(number):
    reads(number)


@app.task
def reads_the_label(number):
    reads(number)
