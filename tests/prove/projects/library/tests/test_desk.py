from django.test import TestCase, TransactionTestCase

from lending import desk, jobs
from lending.models import Book, Hold

once = [1]


class Desk(TestCase):
    @classmethod
    def setUpTestData(cls):
        cls.book = Book.objects.create()

    def test_a_book_with_no_hold(self):
        desk.lend(self.book, jobs.cancels_holds)
        desk.lend(self.book, jobs.counts_holds)
        desk.lend(self.book, jobs.counts_branches)

    def test_b_book_with_a_hold(self):
        Hold.objects.create(book_number=self.book.id)
        desk.lend(self.book, jobs.cancels_holds)
        desk.lend(self.book, jobs.counts_holds)

    def test_c_only_once(self):
        once.pop()
        desk.lend(self.book, jobs.counts_branches)

    def test_first_use(self):
        desk.register()

    def test_cache(self):
        for job in (jobs.marks_in_the_cache, jobs.takes_a_cache_lock):
            desk.lend(self.book, job)

    def test_read_through_cache(self):
        desk.lend(self.book, jobs.caches)
        jobs.caches(self.book.id)

    def test_lock(self):
        desk.lend(self.book, jobs.locks, countdown=300)

    def test_generator(self):
        desk.lend_all([self.book, Book.objects.create()])

    def test_chain(self):
        desk.lend_in_steps(self.book)

    def test_iterator(self):
        Book.objects.create()
        desk.take_stock()

    def test_relabel(self):
        desk.relabel(self.book)

    def test_relabel_fails(self):
        with self.assertRaises(ValueError):
            desk.relabel(self.book, fail=True)


class InSetUp(TestCase):
    def setUp(self):
        desk.lend(Book.objects.create(), jobs.from_a_fixture)

    def test_lent(self):
        assert Book.objects.get().state == "lent"


class Flushing(TransactionTestCase):
    def test_commits(self):
        desk.lend(Book.objects.create(), jobs.reads)
