from django.test import TestCase

from lending import desk, jobs
from lending.models import Book


class Elsewhere(TestCase):
    def test_qualified_name(self):
        desk.lend(Book.objects.create(), jobs.names_its_database)
