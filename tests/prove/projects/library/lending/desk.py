import uuid

from celery import chain, group
from django.db import transaction

from lending import jobs
from lending.models import Book, Branch


@transaction.atomic
def lend(book, job, **options):
    Book.objects.filter(id=book.id).update(state="lent")
    job.apply_async([book.id], **options)


@transaction.atomic
def relabel(book, *, fail=False):
    Book.objects.filter(id=book.id).update(label=uuid.UUID(int=7))
    jobs.reads_the_label.delay(book.id)
    if fail:
        raise ValueError


@transaction.atomic
def register():
    Branch.objects.get_or_create(id=1)
    jobs.welcomes.delay(Book.objects.create().id)


@transaction.atomic
def lend_all(books):
    Book.objects.update(state="lent")
    (group(jobs.reads.si(book.id) for book in books) | jobs.idles.s()).delay()


@transaction.atomic
def lend_in_steps(book):
    Book.objects.update(state="lent")
    chain(jobs.idles.si(), jobs.after_a_scan.si(book.id)).delay()


def take_stock():
    for book in Book.objects.iterator(chunk_size=1):
        Book.objects.filter(id=book.id).update(state="counted")
        with transaction.atomic():
            Branch.objects.create()
    lend(book, jobs.after_a_scan)
